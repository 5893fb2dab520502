"""A run's graded record: its held-out tasks, those given since, and its server's feedback."""

from collections.abc import Sequence

from etude.api import preparation
from etude.api.answerer import Answerer
from etude.api.origin import Origin, asked_as, changeable, mark_of
from etude.api.settings import AskSettings
from etude.checkers.specs import Spec, build_checker, parse_specs
from etude.core.attempt import Attempt, Verdict
from etude.core.errors import InputError, RequestFailed, TooLong
from etude.core.progress import Progress
from etude.core.sampling import Completion, Finish, Sampler, derive_seed, with_logprobs
from etude.core.task import Problem, Task
from etude.core.text import count
from etude.core.waiting import mapped
from etude.evaluation.solver import judge
from etude.experience.calibrating import Graded
from etude.experience.evidence import logprobs_of
from etude.experience.gauge import is_answer
from etude.store.feedback import graded_in
from etude.store.run import FEEDBACK
from etude.tasks.prompting import with_system
from etude.tasks.splitting import content_key, overlap, sample_by_content, without_overlap

LEAST, SPLIT = 20, "calibration"
"""The fewest attempts, and the split of the store that keeps the tasks given."""


class Record:
    def __init__(
        self,
        origin: Origin,
        asking: AskSettings,
        specs: list[Spec],
        limit: int | None,
        progress: Progress,
    ) -> None:
        self._origin, self._asking, self.specs = origin, asking, specs
        self._limit, self._progress = limit, progress
        self.warnings: list[str] = []

    def tasks(self, new: Sequence[Task]) -> list[Task]:
        """Each prompt once. Of those with the same, the newest given."""
        origin = self._origin
        known = [*new, *origin.tasks(SPLIT), *(origin.tasks("test") if origin.checker else [])]
        if seen := len(overlap(new, learned := origin.seen())):
            self._progress.note(f"Left out {count(seen, 'task')} that the run learned from.")
        return sample_by_content(without_overlap(known, learned), self._limit or len(known), 0)

    def feedback(self) -> dict[str, Graded]:
        """The latest on each prompt, where the reply was made as the run now answers."""
        served, mark = graded_in(self._origin.folder.path / FEEDBACK), mark_of(self._asking)
        usable = [each for each in served if each.mark == mark]
        if other := len(served) - len(usable):
            self._progress.note(
                f"Left out {count(other, 'grade')} of replies made with other weights or settings."
            )
        found = {}
        for each in reversed(usable):
            (task,) = with_system([each.task], self._asking.system)
            made = Completion(
                each.reply,
                Finish.STOP if each.is_whole else Finish.LENGTH,
                logprobs=tuple(each.logprobs),
            )
            graded = Graded(
                Problem(task.messages, 0, task),
                Attempt(each.reply, (made,)),
                bool(each.correct),
                True,
            )
            found[content_key(task)] = graded
        return found

    async def attempts(
        self, tasks: list[Task], answerer: Answerer, sampler: Sampler, needs_logprobs: bool
    ) -> list[Graded]:
        """The run's own where they can be used, and else new ones."""
        origin, asking = self._origin, self._asking
        if not tasks:
            return []
        specs = self.specs or preparation.settle_checker(
            parse_specs(origin.checker), tasks, self._progress
        )
        own, _ = asked_as(origin.folder.path, {})
        is_alike = mark_of(asking) == mark_of(own) and asking.temperature in (0, 1)
        is_alike &= not changeable(asking)
        stored = {
            g.task.messages: g.attempts[0]
            for g in origin.held_out()
            if is_alike and g.attempts[0].completions
        }
        sampler = with_logprobs(sampler) if needs_logprobs else sampler
        failures: list[str] = []

        async def graded(task: Task) -> Graded | None:
            problem = Problem(task.messages, derive_seed(content_key(task)), task)
            attempt = stored.get(task.messages)
            try:
                if (
                    attempt is None
                    or attempt.trouble
                    or (needs_logprobs and not logprobs_of(attempt))
                ):
                    attempt = await answerer.strategy(problem, sampler)
                verdict = await judge(check, task, attempt)
            except (TooLong, RequestFailed) as error:
                verdict = Verdict.failure(str(error).rstrip("."))
            if verdict.failed or attempt is None:
                failures.append(verdict.reason)
                return None
            return Graded(problem, attempt, verdict.correct)

        self._progress.begin("Answering", len(tasks))
        async with build_checker(specs, asking.conditions(origin.record["labels"])) as check:
            made = await mapped(tasks, graded, answerer.at_once, self._progress.advance)
        if failures:
            self.warnings.append(
                f"Left out {count(len(failures), 'task')} that could not be judged: {failures[0]}."
            )
        return [each for each in made if each is not None]

    def halves(
        self, attempts: list[Graded], feedback: list[Graded]
    ) -> tuple[list[Graded], list[Graded]]:
        """By the prompt's hash, so that a task stays on its side when others are added. People
        choose what they grade, so feedback is held out only for lack of anything else."""
        self.require(len(attempts) + len(feedback))
        if len(attempts) < LEAST:
            attempts, feedback = attempts + feedback, []
            self.warnings.append(
                "The figures rest on feedback. They hold only if what was graded is a fair sample."
            )

        def is_held_out(each: Graded) -> int:
            assert each.problem.setting is not None
            return derive_seed("half", content_key(each.problem.setting)) % 2

        fitting = [each for each in attempts if not is_held_out(each)] + feedback
        held_out = list(filter(is_held_out, attempts))
        if not held_out or sum(is_answer(each.attempt) for each in fitting) < 2:
            raise InputError(
                "Too few replies came to an end. Evaluate the run with a higher --max-tokens, and "
                "calibrate that evaluation."
            )
        return fitting, held_out

    def require(self, n: int) -> None:
        if n < LEAST:
            raise InputError(
                f"The run has {count(n, 'graded attempt')}, and calibration needs {LEAST} at the "
                "very least. Give tasks that the run did not learn from."
                + "".join(f" {warning}" for warning in self.warnings)
            )
