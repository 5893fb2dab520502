"""A worker of a search: it runs the trials that its folder has claimed, and publishes them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from filelock import Timeout

from etude.core.credentials import masked
from etude.core.errors import DiskFull, EtudeError, InputError
from etude.core.files import writing
from etude.core.progress import Progress
from etude.core.text import describe, printable
from etude.experience.searching.overview import Overview
from etude.experience.searching.proposing import Proposal
from etude.experience.searching.space import Space, in_words, key_of
from etude.jobs.search import trial as trials
from etude.jobs.search.plan import SearchJob
from etude.jobs.search.weights import drop_weights
from etude.runs.lifecycle import ResumeRefused
from etude.store.contribution import Changes, Contribution, Node, Trial, Value
from etude.store.run import RunFolder
from etude.store.search_folder import FINAL, TRIALS, SearchClock
from etude.store.search_record import SearchRecord

VERIFICATION = "verification"
"""The name of its claim, as `FINAL` is that of the last run."""
ERROR_FILE = "error.txt"
MOST_STARTS, MOST_FAILURES = 3, 5
"""Of a trial that keeps killing its worker; and of trials that fail one after another."""
CLOCK_SECONDS = 5
OVERRUN = 1.5
"""Of a trial's time, or of what the defaults took, the multiple at which it is stopped."""
OF_ANY_TRIAL = (trials.TasksChanged, ResumeRefused, DiskFull)
"""Errors that are not due to a trial's settings, so it is not recorded as failed."""


class WorkerKilled(EtudeError):
    """Again and again in one trial."""


def trial_in(node: Node) -> Trial:
    assert node.content.trial is not None
    return node.content.trial


class Worker:
    def __init__(
        self, job: SearchJob, record: SearchRecord, root: Node, progress: Progress
    ) -> None:
        assert root.content.setup is not None
        self.job, self.record, self.root = job, record, root
        self.setup, self.folder = root.content.setup, job.folder
        self.progress, self.of_runs = progress, trials.TrialProgress(progress)
        self.site = job.folder.state().site
        self.clock = SearchClock(job.folder, job.started)
        self._counted_at = 0.0
        self._failures = 0

    @property
    def is_owner(self) -> bool:
        return self.site == self.setup.site

    def overview(self) -> Overview:
        return Overview.of(self.record, self.root)

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        lock = self.folder.lock(name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            self.progress.begin("Waiting for another worker")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def seconds_left(self) -> float:
        return 60 * self.job.settings.minutes - self.clock.spent()

    def space(self, overview: Overview) -> Space:
        given: dict[str, Any] = vars(self.job.sample.settings) | self._pinned()
        defaults = {n: given[n] for n in self.job.choices if isinstance(given[n], Value)}
        if overview.of_defaults:
            defaults |= overview.of_defaults[0][1].used
        splits = self.job.sample.splits
        if splits.labels and splits.system == self.job.sample.settings.system:
            defaults["list_labels"] = False
        return Space.around(defaults, self.job.choices, fixed=self.job.arguments)

    def _pinned(self) -> dict[str, str]:
        return {"model": self.setup.model} if self.setup.model else {}

    def claim(self, name: str, proposal: Proposal, seed: int) -> Node | None:
        trial = Trial(
            site=self.site,
            run=FINAL if name == FINAL else f"{TRIALS}/{key_of(proposal.changes, seed)}",
            seed=seed,
            minutes=self.setup.trial_minutes,
        )
        reseeded = "" if seed == self.job.sample.settings.seed else f", seed {seed}"
        content = Contribution(
            kind="claim",
            description=in_words(proposal.changes) + reseeded,
            settings=proposal.changes,
            trial=trial,
        )
        return self.record.claim(name, content, proposal.parents)

    def unfinished(self, overview: Overview) -> list[Node]:
        """The claims of this folder's trials that have no result yet."""
        done = {(trial_in(node).site, trial_in(node).run) for node in overview.trials}
        return [
            claim
            for name, claim in self.record.claims().items()
            if name not in (VERIFICATION, FINAL) and (trial := claim.content.trial)
            if trial.site == self.site and (trial.site, trial.run) not in done
            if trial.run != FINAL and self.space(overview).allows(claim.content.settings)
        ]

    def run_unfinished(self, *, waits: bool) -> bool:
        """One that was just claimed, or whose worker is gone. False if there is none."""
        for claim in self.unfinished(self.overview()):
            name = trial_in(claim).run
            try:
                with self.turn(name) if waits else self.folder.lock(name).acquire(timeout=0):
                    if claim in self.unfinished(self.overview()):
                        self.run_trial(claim, is_verification=False)
                    return True
            except Timeout:
                continue
        return False

    def arguments(self, changes: Changes, seed: int) -> dict[str, Any]:
        space = self.space(self.overview())
        if not space.allows(changes):
            raise InputError(f"The search has chosen {in_words(changes)}. Give the same --vary.")
        arguments = space.held_with(changes) | self.job.arguments | self._pinned() | changes
        return arguments if seed == self.job.sample.settings.seed else arguments | {"seed": seed}

    def _keep_time(self) -> None:
        if time.monotonic() - self._counted_at > CLOCK_SECONDS:
            self._counted_at = time.monotonic()
            self.clock.spent()

    def run_trial(self, claim: Node, *, is_verification: bool) -> None:
        overview, changes = self.overview(), claim.content.settings
        trial, run = trial_in(claim), self.folder.run(trial_in(claim).run)
        label = "Verifying" if is_verification else "Trying"
        self.progress.note(printable(f"{label} {claim.content.description}, in {run.path}."))
        arguments = self.arguments(changes, trial.seed)
        arguments |= {"validation": self.job.validation, "minutes": trial.minutes}
        if changes or trial.seed != self.job.sample.settings.seed:
            arguments["audit"] = False  # The first trial has made it.
        lowest = min([0.0, *(min(each.scores) for _, each in overview.measured)])
        finished = [each for _, each in overview.measured if each.status == "finished"]
        taken = [each.seconds for _, each in overview.of_defaults]
        most_seconds: float | None = OVERRUN * max([60 * trial.minutes, *taken])
        if is_verification or not changes:
            finished, most_seconds = [], None
        is_weak = trials.stopping_if_weak(run, finished, lowest)

        def after_step(step: Any, attempts: Any) -> bool:
            self._keep_time()
            return is_weak(step)

        started = time.monotonic()
        try:
            with self._counting_starts(trial.run):
                arguments["callbacks"] = after_step
                trials.train(
                    arguments,
                    run,
                    self.setup,
                    self.of_runs,
                    is_trial=True,
                    most_seconds=most_seconds,
                )
            trial = trials.measured(trial, run, self.job.choices, lowest)
            self._failures = 0
        except Exception as error:
            if not changes or isinstance(error, OF_ANY_TRIAL):
                raise  # The fault is not in what this trial changed.
            trial = self.failed(trial, run, error)
        seconds = max(trial.seconds, round(time.monotonic() - started, 1))
        self.publish(claim, trial.model_copy(update={"seconds": seconds}), is_verification)
        if self._failures >= MOST_FAILURES:
            raise EtudeError(f"{MOST_FAILURES} trials in a row have failed.")

    @contextmanager
    def _counting_starts(self, name: str) -> Iterator[None]:
        """Only a kill leaves its start on the count, as when the memory runs out."""
        with self.folder.changing_state() as state:
            starts = state.starts[name] = state.starts.get(name, 0) + 1
        try:
            if starts > MOST_STARTS:
                raise WorkerKilled(f"Its worker was killed {MOST_STARTS} times. Is memory short?")
            yield
        finally:
            with self.folder.changing_state() as state:
                state.starts.pop(name, None)

    def failed(self, trial: Trial, run: RunFolder, error: Exception) -> Trial:
        cause = masked(str(error)) if isinstance(error, EtudeError) else describe(error)
        cause = cause.partition("\n")[0]
        self.progress.warn(printable(f"That trial failed, and the search goes on. {cause}"))
        with writing(run.path):
            run.path.mkdir(parents=True, exist_ok=True)
            (run.path / ERROR_FILE).write_text(f"{cause}\n", encoding="utf-8", errors="replace")
        self._failures += 1
        return trial.model_copy(update={"status": "failed", "error": type(error).__name__})

    def publish(self, claim: Node, trial: Trial, is_verification: bool) -> None:
        verdict = self.overview().verify(claim.parents, trial)[1] if is_verification else None
        content = Contribution(
            kind="verification" if is_verification else "result",
            description=claim.content.description,
            settings=claim.content.settings,
            metric=fmean(trial.scores) if trial.scores else None,
            verdict=verdict,
            trial=trial,
        )
        node = self.record.publish(content, claim.parents)
        overview = self.overview()
        if content.metric is not None:
            score, outcome = overview.in_words(content.metric), overview.entry(node).outcome
            self.progress.note(printable(f"{content.description}: {score}, {outcome}."))
        drop_weights(self.folder, overview, self.job.settings.keep_models)
