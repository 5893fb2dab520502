"""Tries a frozen model on tasks, and counts the calls against a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from etude.core.attempt import Attempt, Group, Strategy, Verdict
from etude.core.errors import RequestFailed, TooLong
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import Task
from etude.core.waiting import mapped, together
from etude.evaluation.scores import verdicts_of
from etude.evaluation.solver import Solver, judge, require_working_checker
from etude.tasks.prompting import with_system


@dataclass
class Budget:
    """Work begins only if its worst case fits, so none is ever broken off."""

    limit: int
    spent: int = 0

    @property
    def left(self) -> int:
        return self.limit - self.spent


@dataclass(frozen=True)
class CountingSampler:
    sampler: Sampler
    budget: Budget

    async def sample(self, request: Request) -> list[Completion]:
        self.budget.spent += request.n
        return await self.sampler.sample(request)


@dataclass(frozen=True)
class RolloutRunner:
    """`cost` is the most calls for one task. A task has the same seeds whatever the prompt."""

    solver: Solver
    samples: int
    seed: int
    cost: int
    concurrency: int
    progress: Progress = field(default_factory=Progress)

    def with_strategy(self, strategy: Strategy) -> "RolloutRunner":
        return replace(self, solver=replace(self.solver, strategy=strategy))

    async def attempts(
        self, tasks: Sequence[Task], system: str | None, label: str = ""
    ) -> list[Group]:
        """With a `label` it shows progress, and raises if no attempt could be judged."""

        async def one(task: Task, sample: int) -> tuple[Attempt, Verdict]:
            try:
                attempt = await self.solver.attempt(task, self.seed, 0, sample)
            except (RequestFailed, TooLong) as error:
                return Attempt(""), Verdict.failure(str(error).rstrip("."))
            return attempt, await judge(self.solver.check, task, attempt)

        async def group(task: Task) -> Group:
            pairs = await together(one(task, sample) for sample in range(self.samples))
            attempts, verdicts = zip(*pairs, strict=True)
            return Group(task, attempts, verdicts)

        shown = self.progress if label else Progress()
        shown.begin(label, len(tasks))
        groups = await mapped(with_system(tasks, system), group, self.concurrency, shown.advance)
        if label:
            require_working_checker(verdicts_of(groups))
        return groups
