"""Makes checked attempts. Training and evaluation both go through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

from etude.checkers.base import Checker
from etude.core.attempt import Attempt, Case, Check, Group, Strategy, Verdict
from etude.core.errors import EtudeError
from etude.core.sampling import Sampler, derive_seed
from etude.core.scale import groups_on_one_scale
from etude.core.task import Problem, Task
from etude.core.waiting import together

TASK_BATCH = 1024
LOCAL_AT_ONCE = 512
"""Requests in flight that keep a local model's batches full."""
_Judged = tuple[Attempt, Verdict]


async def judge(check: Check, task: Task, attempt: Attempt) -> Verdict:
    """A broken tool is treated as a failed checker is: it is counted, and never learned from."""
    return Verdict.failure(attempt.trouble) if attempt.trouble else await check(task, attempt)


def judges_groups(check: Check) -> bool:
    return isinstance(check, Checker) and check.judges_groups


async def judge_group(check: Check, cases: Sequence[Case]) -> list[Verdict]:
    """For the attempts at one prompt, which a checker may want to see together."""
    if not (isinstance(check, Checker) and check.judges_groups):
        return await together(judge(check, *case) for case in cases)
    sound = [(task, attempt) for task, attempt in cases if not attempt.trouble]
    verdicts = iter(await check.group(sound) if sound else ())
    return [Verdict.failure(a.trouble) if a.trouble else next(verdicts) for _, a in cases]


@dataclass(frozen=True)
class Solver:
    strategy: Strategy
    sampler: Sampler
    check: Check

    async def attempt(self, task: Task, seed: int, place: int, sample: int) -> Attempt:
        problem = Problem(task.messages, derive_seed(seed, place, task.id, sample), task)
        return await self.strategy(problem, self.sampler)

    async def solve(
        self,
        tasks: Sequence[Task],
        samples: int = 1,
        seed: int = 0,
        on_attempt: Callable[[], None] = lambda: None,
    ) -> list[Group]:
        """A group for each task."""

        async def judged_together(place: int, numbers: Sequence[int]) -> list[_Judged]:
            task = tasks[place]
            made = await together(self.attempt(task, seed, place, sample) for sample in numbers)
            verdicts = await judge_group(self.check, [(task, attempt) for attempt in made])
            for _ in made:
                on_attempt()
            return list(zip(made, verdicts, strict=True))

        async def group(place: int) -> Group:
            size = samples if judges_groups(self.check) else 1
            batches = (range(start, start + size) for start in range(0, samples, size))
            judged = await together(judged_together(place, batch) for batch in batches)
            attempts, verdicts = zip(*chain.from_iterable(judged), strict=True)
            return Group(tasks[place], attempts, verdicts)

        groups: list[Group] = []
        for start in range(0, len(tasks), TASK_BATCH):
            groups += await together(map(group, range(len(tasks))[start : start + TASK_BATCH]))
        return groups_on_one_scale(groups)


def require_working_checker(verdicts: Sequence[Verdict]) -> None:
    if verdicts and all(verdict.failed for verdict in verdicts):
        raise EtudeError(
            f"None of {len(verdicts):,} attempts could be judged: {verdicts[0].reason}."
        )
