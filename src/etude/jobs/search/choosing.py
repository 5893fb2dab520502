"""Whether a worker begins another trial, and which."""

import itertools
import random
from collections.abc import Iterator
from statistics import median

from etude.experience.searching.overview import Overview
from etude.experience.searching.proposing import ALGORITHMS, Position, Proposal
from etude.experience.searching.space import key_of
from etude.jobs.search.worker import VERIFICATION, Worker
from etude.store.search_folder import FINAL
from etude.store.search_record import SETUP

FINAL_SHARE = 0.4
"""Of the time, what is kept for the last run."""


def claim_trial(worker: Worker) -> bool:
    """False once there is nothing more to try, or no time for it."""
    settings = worker.job.settings
    with worker.folder.lock("claiming"):
        worker.record.sync()
        overview, claims = worker.overview(), worker.record.claims()
        number = len(claims.keys() - {SETUP})
        is_over = bool(claims.keys() & {VERIFICATION, FINAL})
        is_enough = number >= (settings.trials or number + 1) or not _has_time(worker, overview)
        is_needed = worker.is_owner and not (overview.of_defaults or worker.unfinished(overview))
        if is_over or (is_enough and not is_needed):
            return False
        taken = {*claims, *(key_of(n.content.settings, t.seed) for n, t in overview.measured)}
        for proposal, seed in _proposals(worker, overview, number):
            name = key_of(proposal.changes, seed)
            if name not in taken and worker.claim(name, proposal, seed):
                return True
            taken.add(name)
    worker.progress.note("Every choice of settings within reach has been tried.")
    return False


def _proposals(worker: Worker, overview: Overview, number: int) -> Iterator[tuple[Proposal, int]]:
    """All else is measured from the defaults. While they run, others try them on more seeds."""
    seed = worker.job.sample.settings.seed
    if not overview.of_defaults:
        return ((Proposal({}, (worker.root.id,)), each) for each in itertools.count(seed))
    position = Position(
        graph=overview.graph,
        space=worker.space(overview),
        defaults=overview.of_defaults[0][0],
        number=number,
        draw=random.Random(f"{seed} {number}"),
    )
    proposals = ALGORITHMS[worker.job.settings.algorithm](position)
    return ((each, seed) for each in proposals if position.space.is_affordable(each.changes))


def _has_time(worker: Worker, overview: Overview) -> bool:
    """For one more trial, and for the owner's two runs on another seed and its last one."""
    own = (trial for _, trial in overview.measured if trial.site == worker.site)
    taken = [trial.seconds for trial in own if trial.status == "finished"]
    needed = median(taken) if taken else 60 * worker.setup.trial_minutes
    if worker.is_owner:
        needed = 3 * needed + FINAL_SHARE * 60 * worker.job.settings.minutes
    return worker.seconds_left() >= needed
