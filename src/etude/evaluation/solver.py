"""Makes checked attempts. Training and evaluation both go through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from etude.core.attempt import Attempt, Check, Group, Strategy, Verdict
from etude.core.errors import EtudeError
from etude.core.sampling import Sampler, derive_seed
from etude.core.scale import groups_on_one_scale
from etude.core.task import Problem, Task
from etude.core.waiting import together

TASK_BATCH = 1024
LOCAL_AT_ONCE = 512
"""Requests in flight that keep a local model's batches full."""


async def judge(check: Check, task: Task, attempt: Attempt) -> Verdict:
    """A broken tool is treated as a failed checker is: it is counted, and never learned from."""
    return Verdict.failure(attempt.trouble) if attempt.trouble else await check(task, attempt)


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

        async def attempt(task: Task, place: int, sample: int) -> tuple[Attempt, Verdict]:
            made = await self.attempt(task, seed, place, sample)
            verdict = await judge(self.check, task, made)
            on_attempt()
            return made, verdict

        async def group(place: int) -> Group:
            pairs = await together(attempt(tasks[place], place, i) for i in range(samples))
            attempts, verdicts = zip(*pairs, strict=True)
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
