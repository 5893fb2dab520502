"""What a run is calibrated on: its held-out tasks, those given since, and its feedback."""

from collections.abc import Mapping
from dataclasses import replace

from etude.checkers.specs import build_checker
from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.errors import InputError, RequestFailed, TooLong
from etude.core.progress import Progress
from etude.core.sampling import Completion, Finish, Sampler, derive_seed
from etude.core.task import Problem, Task
from etude.core.text import count
from etude.core.waiting import mapped
from etude.evaluation.solver import judge, require_working_checker
from etude.experience.calibrating import Graded
from etude.experience.confidence_model import is_answer
from etude.experience.evidence import logprobs_of
from etude.jobs import dataset
from etude.jobs.calibrate.plan import CalibrateJob
from etude.policy.judge import checker_conditions
from etude.policy.policy import Policy
from etude.runs.approval import approve_checkers
from etude.runs.fingerprint import own_fingerprint, policy_file_digests, policy_fingerprint
from etude.runs.prompts import shared_prompt
from etude.runs.stored_columns import Readers
from etude.store.feedback import graded_in
from etude.store.run import FEEDBACK
from etude.tasks.shared_prompt import Chat
from etude.tasks.splitting import Clusters, content_key, not_trained_on, sample_by_content

LEAST_ATTEMPTS = 20
SPLIT = "calibration"
"""Where the run keeps the tasks that calibrations were given."""


def _task_of(graded: Graded) -> Task:
    assert graded.problem.setting is not None
    return graded.problem.setting


class CalibrationData:
    """Gathers graded attempts, and splits them. `warnings` go into the result."""

    def __init__(self, job: CalibrateJob, progress: Progress) -> None:
        self._job = job
        self._progress = progress
        self._prompt = shared_prompt(job.run, job.settings.system)
        self.warnings: list[str] = []

    def unseen(self) -> tuple[list[Task], list[Graded]]:
        """The tasks and the feedback, less all that is related to what the run learned from.

        Each prompt comes once. Of tasks with the same, the newest given counts.
        """
        run = self._job.run
        given = map(self._prompt.apply, [*self._job.new_tasks, *run.tasks(SPLIT)])
        known = [*given, *(run.tasks("test") if run.checker else [])]
        known = sample_by_content(known, len(known), 0)  # It drops repeated prompts.
        keys = set(map(content_key, known))
        feedback = [each for key, each in self._feedback().items() if key not in keys]

        served = [_task_of(each) for each in feedback]
        learned = run.seen()
        clusters = Clusters(known, served, learned, time_column=self._job.settings.time_column)
        tasks = not_trained_on(clusters.unrelated(known, learned), learned)
        usable = set(map(id, not_trained_on(clusters.unrelated(served, learned), learned)))
        if left_out := len(known) - len(tasks):
            self._progress.note(
                f"Left out {count(left_out, 'task')} that the run learned from, or learned a near "
                "copy, the group or the conversation of."
            )
        return (
            sample_by_content(tasks, self._job.options.limit or len(tasks), 0),
            [each for each in feedback if id(_task_of(each)) in usable],
        )

    def _feedback(self) -> dict[str, Graded]:
        """The latest on each prompt, where the reply was made as the run now answers."""
        served = graded_in(self._job.run.folder.path / FEEDBACK, self._progress)
        fingerprint = policy_fingerprint(self._job.settings, self._job.answering)
        usable = [each for each in served if each.mark == fingerprint]
        if other := len(served) - len(usable):
            self._progress.note(
                f"Left out {count(other, 'grade')} of replies made with other weights or settings."
            )
        found = {}
        for each in reversed(usable):
            task = self._prompt.apply(each.task)
            made = Completion(
                each.reply,
                Finish.STOP if each.is_whole else Finish.LENGTH,
                logprobs=tuple(each.logprobs),
            )
            graded = Graded(
                Problem(task.messages, 0, task),
                Attempt(each.reply, (made,)),
                bool(each.correct),
                is_feedback=True,
            )
            found[content_key(task)] = graded
        return found

    def stored_attempts(self, needs_logprobs: bool) -> dict[Chat, Attempt]:
        """The run's own at its held-out tasks, by prompt, where they can be used."""
        run, settings = self._job.run, self._job.settings
        fingerprint = policy_fingerprint(settings, self._job.answering.by_model)
        is_same_policy = fingerprint == own_fingerprint(run)
        # An attempt does not say which version of an editable file it was made with.
        has_editable_files = bool(policy_file_digests(settings))
        if not is_same_policy or has_editable_files or settings.temperature not in (0, 1):
            return {}
        firsts = {group.task.messages: group.attempts[0] for group in run.held_out()}
        return {
            prompt: attempt
            for prompt, attempt in firsts.items()
            if attempt.completions
            and not attempt.trouble
            and (logprobs_of(attempt) or not needs_logprobs)
        }

    async def attempts(
        self,
        tasks: list[Task],
        stored: Mapping[Chat, Attempt],
        policy: Policy,
        sampler: Sampler,
    ) -> list[Graded]:
        """As they would be served, from the model's `stored` attempts or else from new ones. One
        that cannot be judged counts as wrong, since such a reply would be served too."""
        run, settings = self._job.run, self._job.settings
        if not tasks:
            return []
        specs = self._job.specs or dataset.resolve_checkers(
            approve_checkers(run.folder, [], run.checker), tasks, self._progress, settings.database
        )
        tasks = Readers.of(specs, settings).restored(tasks, run.record, self._progress)

        async def own(problem: Problem, sampler: Sampler) -> Attempt:
            return stored.get(problem.messages) or await policy.strategy(problem, sampler)

        strategy = policy.served(own)

        async def judged(task: Task) -> tuple[Graded, Verdict]:
            problem = Problem(task.messages, derive_seed(content_key(task)), task)
            try:
                attempt = await strategy(problem, sampler)
            except (TooLong, RequestFailed) as error:
                attempt, verdict = Attempt(""), Verdict.failure(str(error).rstrip("."))
            else:
                verdict = await judge(check, task, attempt)
            return Graded(problem, attempt, verdict.correct, is_unjudged=verdict.failed), verdict

        self._progress.begin("Answering", len(tasks))
        conditions = checker_conditions(settings, run.record.labels)
        async with build_checker(specs, conditions) as check:
            made = await mapped(tasks, judged, policy.concurrency, self._progress.advance)
        verdicts = [verdict for _, verdict in made]
        require_working_checker(verdicts)
        if any(verdict.outcome is Outcome.SCORED for verdict in verdicts):
            raise InputError(
                "Calibration needs a checker that says right or wrong. Return a bool, a score "
                "from 0 to 1, or a Verdict."
            )
        if failures := [verdict.reason for verdict in verdicts if verdict.failed]:
            self.warnings.append(
                f"{count(len(failures), 'task')} could not be judged, and so count as wrong: "
                f"{failures[0]}."
            )
        return [graded for graded, _ in made]

    def halves(
        self, attempts: list[Graded], feedback: list[Graded]
    ) -> tuple[list[Graded], list[Graded]]:
        """By the prompt's hash, so that a task stays on its side when others are added. Related
        tasks share a side. People choose what they grade, so feedback is held out only for lack of
        anything else."""
        self.require(len(attempts) + len(feedback))
        if len(attempts) < LEAST_ATTEMPTS:
            attempts, feedback = attempts + feedback, []
            self.warnings.append(
                "The figures rest on feedback. They hold only if what was graded is a fair sample."
            )
        clusters = Clusters(map(_task_of, attempts + feedback))
        names: dict[int, str] = {}
        for task in map(_task_of, attempts):
            number, key = clusters.number(task), content_key(task)
            names[number] = min(key, names.get(number, key))
        held = {number for number, name in names.items() if derive_seed("half", name) % 2}

        def is_held_out(each: Graded) -> bool:
            return clusters.number(_task_of(each)) in held

        fitting = [each for each in attempts + feedback if not is_held_out(each)]
        held_out = [
            replace(each, cluster=clusters.number(_task_of(each)))
            for each in filter(is_held_out, attempts)
        ]
        if not (fitting and held_out):
            raise InputError(
                f"The tasks form only {count(len(names), 'group')} of related ones, which cannot "
                "fill two independent halves. Give more varied tasks."
            )
        if sum(is_answer(each.attempt) for each in fitting) < 2:
            raise InputError(
                "Too few replies came to an end. Evaluate the run with a higher --max-tokens, and "
                "calibrate that evaluation."
            )
        return fitting, held_out

    def require(self, n: int) -> None:
        if n < LEAST_ATTEMPTS:
            raise InputError(
                f"The run has {count(n, 'graded attempt')}, and calibration needs {LEAST_ATTEMPTS} "
                "at the very least. Give tasks that the run did not learn from."
                + "".join(f" {warning}" for warning in self.warnings)
            )
