"""A worker of a search: it claims a trial, runs it and publishes it, until the time is up. The
folder that began the search then verifies the winner, and makes the last run."""

import itertools
import random
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean, median
from typing import Any

from filelock import Timeout

from etude.core.credentials import masked
from etude.core.errors import DiskFull, EtudeError, InputError
from etude.core.progress import Progress
from etude.core.text import describe, printable
from etude.experience.searching.overview import Overview
from etude.experience.searching.proposing import ALGORITHMS, Position, Proposal
from etude.experience.searching.space import Space, in_words, key_of
from etude.jobs.search import trial as trials
from etude.jobs.search.plan import SearchJob
from etude.jobs.search.weights import drop_weights
from etude.runs.lifecycle import ResumeRefused
from etude.store.contribution import Changes, Contribution, Node, Trial, Value
from etude.store.files import writing
from etude.store.run import RunFolder
from etude.store.search_folder import FINAL, TRIALS, SearchClock
from etude.store.search_record import SETUP, SearchRecord

VERIFICATION = "verification"
"""The name of its claim, as `FINAL` is that of the last run."""
ERROR_FILE = "error.txt"
FINAL_SHARE = 0.4
MOST_STARTS, MOST_FAILURES = 3, 5
"""Of a trial that keeps killing its worker; and of trials that fail one after another."""
CLOCK_SECONDS = 5
OF_ANY_TRIAL = (trials.TasksChanged, ResumeRefused, DiskFull)
"""Errors that are not due to a trial's settings, so it is not recorded as failed."""


class WorkerKilled(EtudeError):
    """Again and again in one trial."""


def _trial_in(node: Node) -> Trial:
    assert node.content.trial is not None
    return node.content.trial


class Worker:
    def __init__(
        self, job: SearchJob, record: SearchRecord, root: Node, progress: Progress
    ) -> None:
        assert root.content.setup is not None
        self._job, self._record, self._root = job, record, root
        self._setup, self._folder = root.content.setup, job.folder
        self._progress, self._of_runs = progress, trials.TrialProgress(progress)
        self._site = job.folder.state().site
        self._clock = SearchClock(job.folder, job.started)
        self._counted_at = 0.0
        self._failures = 0

    @property
    def is_owner(self) -> bool:
        return self._site == self._setup.site

    def overview(self) -> Overview:
        return Overview.of(self._record, self._root)

    def work(self) -> None:
        while self._run_unfinished(waits=False) or self._claim_trial():
            pass
        if self.is_owner:
            with self._turn(FINAL):
                while self._run_unfinished(waits=True):
                    pass
                if self.overview().report is None:
                    self._conclude()
        self._record.sync(insists=True)
        drop_weights(self._folder, self.overview(), self._job.settings.keep_models)

    @contextmanager
    def _turn(self, name: str) -> Iterator[None]:
        lock = self._folder.lock(name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            self._progress.begin("Waiting for another worker")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _seconds_left(self) -> float:
        return 60 * self._job.settings.minutes - self._clock.spent()

    def _has_time(self, overview: Overview) -> bool:
        """For one more trial, and for the owner's two runs on another seed and its last one."""
        own = (trial for _, trial in overview.measured if trial.site == self._site)
        taken = [trial.seconds for trial in own if trial.status == "finished"]
        needed = median(taken) if taken else 60 * self._setup.trial_minutes
        if self.is_owner:
            needed = 3 * needed + FINAL_SHARE * 60 * self._job.settings.minutes
        return self._seconds_left() >= needed

    def _space(self, overview: Overview) -> Space:
        given: dict[str, Any] = vars(self._job.sample.settings) | self._pinned()
        defaults = {n: given[n] for n in self._job.choices if isinstance(given[n], Value)}
        if overview.of_defaults:
            defaults |= overview.of_defaults[0][1].used
        splits = self._job.sample.splits
        if splits.labels and splits.system == self._job.sample.settings.system:
            defaults["list_labels"] = False
        return Space.around(defaults, self._job.choices, fixed=self._job.arguments)

    def _pinned(self) -> dict[str, str]:
        return {"model": self._setup.model} if self._setup.model else {}

    def _claim_trial(self) -> bool:
        """False once there is nothing more to try, or no time for it."""
        settings = self._job.settings
        with self._folder.lock("claiming"):
            self._record.sync()
            overview, claims = self.overview(), self._record.claims()
            number = len(claims.keys() - {SETUP})
            is_over = bool(claims.keys() & {VERIFICATION, FINAL})
            is_enough = number >= (settings.trials or number + 1) or not self._has_time(overview)
            is_needed = self.is_owner and not (overview.of_defaults or self._unfinished(overview))
            if is_over or (is_enough and not is_needed):
                return False
            taken = {*claims, *(key_of(n.content.settings, t.seed) for n, t in overview.measured)}
            for proposal, seed in self._proposals(overview, number):
                name = key_of(proposal.changes, seed)
                if name not in taken and self._claim(name, proposal, seed):
                    return True
                taken.add(name)
        self._progress.note("Every choice of settings within reach has been tried.")
        return False

    def _proposals(self, overview: Overview, number: int) -> Iterator[tuple[Proposal, int]]:
        """All else is measured from the defaults. While they run, others try them on more seeds."""
        seed = self._job.sample.settings.seed
        if not overview.of_defaults:
            return ((Proposal({}, (self._root.id,)), each) for each in itertools.count(seed))
        position = Position(
            graph=overview.graph,
            space=self._space(overview),
            defaults=overview.of_defaults[0][0],
            number=number,
            draw=random.Random(f"{seed} {number}"),
        )
        return ((each, seed) for each in ALGORITHMS[self._job.settings.algorithm](position))

    def _claim(self, name: str, proposal: Proposal, seed: int) -> Node | None:
        trial = Trial(
            site=self._site,
            run=FINAL if name == FINAL else f"{TRIALS}/{key_of(proposal.changes, seed)}",
            seed=seed,
            minutes=self._setup.trial_minutes,
        )
        reseeded = "" if seed == self._job.sample.settings.seed else f", seed {seed}"
        content = Contribution(
            kind="claim",
            description=in_words(proposal.changes) + reseeded,
            settings=proposal.changes,
            trial=trial,
        )
        return self._record.claim(name, content, proposal.parents)

    def _unfinished(self, overview: Overview) -> list[Node]:
        """The claims of this folder's trials that have no result yet."""
        done = {(_trial_in(node).site, _trial_in(node).run) for node in overview.trials}
        return [
            claim
            for name, claim in self._record.claims().items()
            if name not in (VERIFICATION, FINAL) and (trial := claim.content.trial)
            if trial.site == self._site and (trial.site, trial.run) not in done
            if trial.run != FINAL and self._space(overview).allows(claim.content.settings)
        ]

    def _run_unfinished(self, *, waits: bool) -> bool:
        """One that was just claimed, or whose worker is gone. False if there is none."""
        for claim in self._unfinished(self.overview()):
            name = _trial_in(claim).run
            try:
                with self._turn(name) if waits else self._folder.lock(name).acquire(timeout=0):
                    if claim in self._unfinished(self.overview()):
                        self._run_trial(claim, is_verification=False)
                    return True
            except Timeout:
                continue
        return False

    def _arguments(self, changes: Changes, seed: int) -> dict[str, Any]:
        space = self._space(self.overview())
        if not space.allows(changes):
            raise InputError(f"The search has chosen {in_words(changes)}. Give the same --vary.")
        arguments = space.held_with(changes) | self._job.arguments | self._pinned() | changes
        return arguments if seed == self._job.sample.settings.seed else arguments | {"seed": seed}

    def _keep_time(self) -> None:
        if time.monotonic() - self._counted_at > CLOCK_SECONDS:
            self._counted_at = time.monotonic()
            self._clock.spent()

    def _run_trial(self, claim: Node, *, is_verification: bool) -> None:
        overview, changes = self.overview(), claim.content.settings
        trial, run = _trial_in(claim), self._folder.run(_trial_in(claim).run)
        label = "Verifying" if is_verification else "Trying"
        self._progress.note(printable(f"{label} {claim.content.description}, in {run.path}."))
        arguments = self._arguments(changes, trial.seed)
        arguments |= {"validation": self._job.validation, "minutes": trial.minutes}
        if changes or trial.seed != self._job.sample.settings.seed:
            arguments["audit"] = False  # The first trial has made it.
        lowest = min([0.0, *(min(each.scores) for _, each in overview.measured)])
        finished = [each for _, each in overview.measured if each.status == "finished"]
        if is_verification or not changes:
            finished = []
        is_weak = trials.stopping_if_weak(run, finished, lowest)

        def after_step(step: Any, attempts: Any) -> bool:
            self._keep_time()
            return is_weak(step)

        started = time.monotonic()
        try:
            with self._counting_starts(trial.run):
                arguments["callbacks"] = after_step
                trials.train(arguments, run, self._setup, self._of_runs, is_trial=True)
            trial = trials.measured(trial, run, self._job.choices, lowest)
            self._failures = 0
        except Exception as error:
            if not changes or isinstance(error, OF_ANY_TRIAL):
                raise  # The fault is not in what this trial changed.
            trial = self._failed(trial, run, error)
        seconds = max(trial.seconds, round(time.monotonic() - started, 1))
        self._publish(claim, trial.model_copy(update={"seconds": seconds}), is_verification)
        if self._failures >= MOST_FAILURES:
            raise EtudeError(f"{MOST_FAILURES} trials in a row have failed.")

    @contextmanager
    def _counting_starts(self, name: str) -> Iterator[None]:
        """Only a kill leaves its start on the count, as when the memory runs out."""
        with self._folder.changing_state() as state:
            starts = state.starts[name] = state.starts.get(name, 0) + 1
        try:
            if starts > MOST_STARTS:
                raise WorkerKilled(f"Its worker was killed {MOST_STARTS} times. Is memory short?")
            yield
        finally:
            with self._folder.changing_state() as state:
                state.starts.pop(name, None)

    def _failed(self, trial: Trial, run: RunFolder, error: Exception) -> Trial:
        cause = masked(str(error)) if isinstance(error, EtudeError) else describe(error)
        cause = cause.partition("\n")[0]
        self._progress.warn(printable(f"That trial failed, and the search goes on. {cause}"))
        with writing(run.path):
            run.path.mkdir(parents=True, exist_ok=True)
            (run.path / ERROR_FILE).write_text(f"{cause}\n", encoding="utf-8", errors="replace")
        self._failures += 1
        return trial.model_copy(update={"status": "failed", "error": type(error).__name__})

    def _publish(self, claim: Node, trial: Trial, is_verification: bool) -> None:
        verdict = self.overview().verify(claim.parents, trial)[1] if is_verification else None
        content = Contribution(
            kind="verification" if is_verification else "result",
            description=claim.content.description,
            settings=claim.content.settings,
            metric=fmean(trial.scores) if trial.scores else None,
            verdict=verdict,
            trial=trial,
        )
        node = self._record.publish(content, claim.parents)
        overview = self.overview()
        if content.metric is not None:
            score, outcome = overview.in_words(content.metric), overview.entry(node).outcome
            self._progress.note(printable(f"{content.description}: {score}, {outcome}."))
        drop_weights(self._folder, overview, self._job.settings.keep_models)

    def _conclude(self) -> None:
        """Each choice is in the record, so a search that is resumed makes the same ones."""
        self._record.sync(insists=True)
        if not self.overview().of_defaults:
            raise EtudeError("The trial of the defaults has no result.")
        if FINAL not in self._record.claims():
            self._verify()
            self._claim(FINAL, self._choice(), self._job.sample.settings.seed)
        claim = self._record.claims()[FINAL]
        while not self._run_last(claim, choice := self._choice()):
            pass
        report = Contribution(
            kind="report",
            description=self.overview().verdict,
            settings=choice.changes,
            trial=_trial_in(claim).model_copy(update={"status": "finished"}),
        )
        self._record.publish(report, choice.parents)
        self._clock.spent()

    def _verify(self) -> None:
        """The best trial, if it beat the defaults, and the defaults too, on the next seed."""
        overview, seed = self.overview(), self._job.sample.settings.seed + 1
        best = overview.best(self._space(overview).allows)
        if VERIFICATION not in self._record.claims() and best and best.content.settings:
            assert best.content.metric is not None and overview.default_metric is not None
            if best.content.metric > overview.default_metric + 1e-9:
                self._claim(VERIFICATION, Proposal(best.content.settings, (best.id,)), seed)
        if (claim := self._record.claims().get(VERIFICATION)) is None:
            return
        if len(overview.of_defaults) < 2:
            self._claim(key_of({}, seed), Proposal({}, (overview.of_defaults[0][0].id,)), seed)
            self._run_unfinished(waits=True)
        if overview.verification is None:
            self._run_trial(claim, is_verification=True)

    def _choice(self) -> Proposal:
        """The winner, unless it has since failed, or lost to the defaults."""
        overview = self.overview()
        verified = overview.verification
        if verified is not None and verified.content.verdict != "failed":
            return Proposal(verified.content.settings, (verified.id,))
        return Proposal({}, (overview.of_defaults[0][0].id,))

    def _run_last(self, claim: Node, choice: Proposal) -> bool:
        """False if the winner fails in it, which is then its verdict."""
        trial, run = _trial_in(claim), self._folder.run(FINAL)
        self._progress.note(printable(f"{self.overview().verdict} Now the last run."))
        arguments = self._arguments(choice.changes, trial.seed)
        if not run.exists:
            minutes = max(self._seconds_left() / 60, self._setup.trial_minutes)
            arguments["minutes"] = float(f"{minutes:.3g}")
        try:
            trials.train(arguments, run, self._setup, self._of_runs, is_trial=False)
        except EtudeError as error:
            if not choice.changes or isinstance(error, OF_ANY_TRIAL):
                raise
            name = f"{TRIALS}/{secrets.token_hex(6)}"
            failed = self._folder.run(name)
            if run.path.exists():
                with writing(failed.path):
                    run.path.rename(failed.path)
            trial = self._failed(trial.model_copy(update={"run": name}), failed, error)
            self._publish(self._record.claims()[VERIFICATION], trial, is_verification=True)
            return False
        return True
