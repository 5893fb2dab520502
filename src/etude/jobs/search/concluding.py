"""The end of a search, in the folder that began it: the verification, and the last run."""

import secrets

from etude.core.errors import EtudeError
from etude.core.files import writing
from etude.core.text import printable
from etude.experience.searching.proposing import Proposal
from etude.experience.searching.space import key_of
from etude.jobs.search import trial as trials
from etude.jobs.search.worker import OF_ANY_TRIAL, VERIFICATION, Worker, trial_in
from etude.store.contribution import Contribution, Node
from etude.store.search_folder import FINAL, TRIALS


def conclude(worker: Worker) -> None:
    """One worker does it, once the others' trials have ended. They wait for it."""
    with worker.turn(FINAL):
        while worker.run_unfinished(waits=True):
            pass
        if worker.overview().report is None:
            _finish(worker)


def _finish(worker: Worker) -> None:
    """Each choice is in the record, so a search that is resumed makes the same ones."""
    worker.record.sync(insists=True)
    if not worker.overview().of_defaults:
        raise EtudeError("The trial of the defaults has no result.")
    if FINAL not in worker.record.claims():
        _verify(worker)
        worker.claim(FINAL, _choice(worker), worker.job.sample.settings.seed)
    claim = worker.record.claims()[FINAL]
    while not _run_last(worker, claim, choice := _choice(worker)):
        pass
    report = Contribution(
        kind="report",
        description=worker.overview().verdict,
        settings=choice.changes,
        trial=trial_in(claim).model_copy(update={"status": "finished"}),
    )
    worker.record.publish(report, choice.parents)
    worker.clock.spent()


def _verify(worker: Worker) -> None:
    """The best trial, if it beat the defaults, and the defaults too, on the next seed."""
    overview, seed = worker.overview(), worker.job.sample.settings.seed + 1
    best = overview.best(worker.space(overview).allows)
    if VERIFICATION not in worker.record.claims() and best and best.content.settings:
        assert best.content.metric is not None and overview.default_metric is not None
        if best.content.metric > overview.default_metric + 1e-9:
            worker.claim(VERIFICATION, Proposal(best.content.settings, (best.id,)), seed)
    if (claim := worker.record.claims().get(VERIFICATION)) is None:
        return
    if len(overview.of_defaults) < 2:
        worker.claim(key_of({}, seed), Proposal({}, (overview.of_defaults[0][0].id,)), seed)
        worker.run_unfinished(waits=True)
    if overview.verification is None:
        worker.run_trial(claim, is_verification=True)


def _choice(worker: Worker) -> Proposal:
    """The winner, unless it has since failed, or lost to the defaults."""
    overview = worker.overview()
    verified = overview.verification
    if verified is not None and verified.content.verdict != "failed":
        return Proposal(verified.content.settings, (verified.id,))
    return Proposal({}, (overview.of_defaults[0][0].id,))


def _run_last(worker: Worker, claim: Node, choice: Proposal) -> bool:
    """False if the winner fails in it, which is then its verdict."""
    trial, run = trial_in(claim), worker.folder.run(FINAL)
    worker.progress.note(printable(f"{worker.overview().verdict} Now the last run."))
    arguments = worker.arguments(choice.changes, trial.seed)
    if not run.exists:
        minutes = max(worker.seconds_left() / 60, worker.setup.trial_minutes)
        arguments["minutes"] = float(f"{minutes:.3g}")
    try:
        trials.train(arguments, run, worker.setup, worker.of_runs, is_trial=False)
    except EtudeError as error:
        if not choice.changes or isinstance(error, OF_ANY_TRIAL):
            raise
        name = f"{TRIALS}/{secrets.token_hex(6)}"
        failed = worker.folder.run(name)
        if run.path.exists():
            with writing(failed.path):
                run.path.rename(failed.path)
        trial = worker.failed(trial.model_copy(update={"run": name}), failed, error)
        worker.publish(worker.record.claims()[VERIFICATION], trial, is_verification=True)
        return False
    return True
