"""What a command builds its program from, and the program: the stages that the loop runs. The loop
itself knows no command and no method."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.checkers.base import Checker
from etude.config.train import LearnSettings, TrainSettings
from etude.constraints.base import AnswerFormat
from etude.constraints.calls import tools_of
from etude.core.attempt import Check, Group
from etude.core.constraint import Constraint
from etude.core.env import EnvFactory
from etude.core.errors import InputError
from etude.core.launch import launch
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Sampler, Sampling, TokenSequence
from etude.core.task import Task
from etude.core.text import count
from etude.engine.forward.tree import count_nodes
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.evaluation.solver import Solver
from etude.jobs.train.plan import TrainJob
from etude.policy.constraints import holding_to, with_grammars
from etude.policy.environments import strategy_context_of
from etude.runs.answering import as_measured
from etude.runs.weights import ATTACHED_FILES
from etude.strategies.context import StrategyContext
from etude.strategies.table import make_strategy, usual_strategy
from etude.training.learner import Learner
from etude.training.offline_stage import Item, OfflineStage, OtherLoss
from etude.training.optimiser import Optimiser
from etude.training.seams import Loss, Part, Stage

SCORED_AT_ONCE = 128


@dataclass(frozen=True)
class TrainProgram:
    stages: Sequence[Stage]
    parts: Mapping[str, Part] = field(default_factory=dict)
    strategy: str | None = None
    """How the model answers, if not in the usual way."""
    sampler: Sampler | None = None
    """What answers, if that is not simply the model."""
    save: Callable[[Path], None] | None = None
    """What writes the result, if that is not simply the model."""
    evaluate: Callable[[Sequence[Task]], Awaitable[list[Group]]] | None = None
    """What judges held-out tasks, if that is not the checker on the model's replies."""
    held_out: Sequence[Item] = ()
    """Each held-out task's given replies or passage, whose loss is measured before and after."""
    validating: Sequence[Item] = ()
    """The same for each validation task, or its chosen and rejected reply. Their loss has a part
    in choosing the best step."""
    review: Callable[[], Awaitable[dict[str, Any]]] | None = None
    """The result's findings, from the weights that are kept."""
    warm_start: bool = False
    """Whether the first stage only prepares for the second, and is measured as a baseline."""
    reply_tokens: float | None = None
    """The mean length of the replies that are taught, if any are."""


@dataclass(frozen=True)
class TrainContext:
    """What a program is built from, once the model is loaded."""

    job: TrainJob
    model: LocalModel
    sampler: Sampler
    checker: Checker
    learner: Learner
    progress: Progress
    base_strategy_context: StrategyContext
    """With the run's tools or environment, which are open."""
    rollout_sampler: Sampler | None = None
    """What samples the attempts to learn from, if that is another engine."""

    @property
    def env_factory(self) -> EnvFactory | None:
        return self.base_strategy_context.env_factory

    @property
    def settings(self) -> LearnSettings:
        return self.job.settings

    def require_one_process(self) -> None:
        """For a method with a loop of its own."""
        if launch().processes > 1 or self.rollout_sampler:
            raise InputError(f"{self.settings.method} runs in one process, and without vLLM.")

    def strategy_of(self, program: TrainProgram) -> str:
        return program.strategy or self.strategy

    @property
    def strategy(self) -> str:
        """A run with tools that names none was trained in the free loop."""
        return self.settings.strategy or usual_strategy(self.settings.kind)

    def strategy_context(self, sampling: Sampling) -> StrategyContext:
        context = strategy_context_of(self.base_strategy_context, sampling, self.model)
        if self.settings.constrain and not (self.rollout_sampler and self.model.chat.thinks):
            context = with_grammars(context, self.model)
        return replace(
            context,
            constraint_for=holding_to(self.answer_format),
            attached=self.settings.method if self.settings.method in ATTACHED_FILES else "",
        )

    @cached_property
    def answer_format(self) -> AnswerFormat | None:
        return as_measured(self.job.record).answer_format

    def constraint_for(self, task: Task, *, reply: str) -> Constraint | None:
        """None also if it would not allow `reply`."""
        form, tools = self.answer_format, tools_of(task)
        if form is None or not form.accepts(reply, task.messages, tools):
            return None
        return form.constraint_for(task.messages, tools)

    def greedy_solver(
        self,
        program: TrainProgram,
        *,
        max_tokens: int | None = None,
        check: Check | None = None,
    ) -> Solver:
        """Answers as the run is measured."""
        return self.solver_under(self.answer_format, program, max_tokens=max_tokens, check=check)

    def solver_under(
        self,
        answer_format: AnswerFormat | None,
        program: TrainProgram,
        *,
        max_tokens: int | None = None,
        check: Check | None = None,
    ) -> Solver:
        settings = self.settings
        greedy = Sampling(
            max_tokens=max_tokens or settings.max_tokens or 1,
            temperature=0,
            # What distill teaches with a budget is to need none.
            thinking_budget=settings.thinking_budget if isinstance(settings, TrainSettings) else 0,
        )
        context = replace(self.strategy_context(greedy), constraint_for=holding_to(answer_format))
        strategy = make_strategy(self.strategy_of(program), context)
        return Solver(strategy, program.sampler or self.sampler, check or self.checker)

    def sequence(self, messages: tuple[Message, ...], reply: str | Message) -> TokenSequence:
        chat = self.model.chat
        tools = self.env_factory.tools if self.env_factory else ()
        text = reply if isinstance(reply, str) else chat.written(reply)
        return TokenSequence.of_reply(chat.encode(messages, tools), chat.encode_reply(text))

    async def logprobs(
        self, sequences: Sequence[TokenSequence], label: str = ""
    ) -> dict[TokenSequence, float]:
        """Each one's sum, under the present weights. Between batches it can be stopped."""
        found: dict[TokenSequence, float] = {}
        ordered = sorted(set(sequences), key=lambda sequence: (sequence.ids, sequence.targets[0]))
        starts = range(0, len(ordered), SCORED_AT_ONCE)
        progress = self.progress if label else Progress()
        progress.begin(label, len(starts))
        for start in starts:
            batch = ordered[start : start + SCORED_AT_ONCE]
            found |= zip(batch, await compute(self.model.logprobs, batch), strict=True)
            progress.advance()
        return found

    def fitting(self, items: Sequence[Item], noun: str, *, in_one_pass: bool = False) -> list[Item]:
        """Without those that are too long, since none is ever shortened."""
        kept = [item for item in items if all(map(self.fits, item))]
        if in_one_pass:
            most = self.model.plan.longest or math.inf
            kept = [item for item in kept if self._tokens_in_pass(item) <= most]
        if not kept:
            raise InputError(f"Every {noun} is too long for the model's context or for the memory.")
        if long := len(items) - len(kept):
            self.progress.warn(
                f"Left out {count(long, noun)}, too long for the context or the memory."
            )
        return kept

    def _tokens_in_pass(self, item: Item) -> int:
        ids = [sequence.ids for sequence in item]
        return count_nodes(ids) if self.model.runner.shares_prefixes else sum(map(len, ids))

    def fits(self, sequence: TokenSequence) -> bool:
        model, length = self.model, len(sequence.ids)
        is_in_memory = length <= (model.plan.longest or length)
        return is_in_memory and sequence.positions <= (model.context or sequence.positions)

    def within_limits(self, items: Iterable[Iterable[TokenSequence]]) -> list[Item]:
        return [kept for item in items if (kept := tuple(filter(self.fits, item)))]

    def offline_stage(
        self,
        items: Sequence[Item],
        loss: Loss,
        vary: Callable[[int, int], Item] | None = None,
        other_loss: OtherLoss | None = None,
        seed: int | None = None,
    ) -> Stage:
        """It takes `--steps`, or else `--epochs` over the items."""
        settings = self.settings
        assert settings.lr is not None
        stage = OfflineStage(
            items=items,
            loss=loss,
            learner=self.learner,
            per_step=settings.prompts_per_step,
            updates=settings.updates_per_batch,
            seed=settings.seed if seed is None else seed,
            vary=vary,
            other_loss=other_loss,
        )
        return Stage("Training", settings.steps_for(len(items)), settings.lr, stage.prepare)


Builder = Callable[[TrainContext], Awaitable[TrainProgram]]


def new_optimiser(model: LocalModel, settings: LearnSettings) -> Optimiser:
    return Optimiser(
        model, max_grad_norm=settings.max_grad_norm, weight_decay=settings.weight_decay
    )
