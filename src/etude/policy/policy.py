"""Connects a model, local or remote, with a strategy, for every command that asks one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from etude.checkers.specs import Spec
from etude.config.common import ENV_KINDS, AskSettings, ConnectionSettings
from etude.config.predict import ServeSettings
from etude.core.attempt import Strategy
from etude.core.progress import Progress
from etude.core.sampling import Sampler, Sampling, with_logprobs
from etude.evaluation.solver import LOCAL_AT_ONCE
from etude.experience.blending import Blender
from etude.policy.constraints import holding_to, with_grammars
from etude.policy.environments import open_strategy_context, strategy_context_of
from etude.policy.judge import checker_conditions
from etude.policy.thinking import check_thinking
from etude.runs.answering import Answering
from etude.runs.inherit import LOCAL_TOKENS, LONG_TOKENS, single_strategy
from etude.runs.run import run_at
from etude.runs.weights import attached_method, weights_of
from etude.strategies.context import StrategyContext
from etude.strategies.table import acts, make_strategy, replies_in, require_support

if TYPE_CHECKING:
    from etude.engine.model import LocalModel

Connection = tuple[Sampler, "LocalModel | None", str]
"""The sampler, the model if it is local, and the name of what answers."""


@dataclass(frozen=True)
class Policy:
    """A model that is ready to answer.

    Attributes:
        model: None for an endpoint.
        strategy: Gives the model's own replies.
        blender: Is there if a rival has a say in what is served.
    """

    settings: AskSettings
    answering: Answering
    sampler: Sampler
    model: "LocalModel | None"
    name: str
    strategy_context: StrategyContext
    strategy: Strategy
    blender: Blender | None

    def served(self, own: Strategy) -> Strategy:
        """What gives the answers that are served, where `own` gives the model's."""
        return own if self.blender is None else self.blender.around(own)

    @property
    def concurrency(self) -> int:
        """The attempts to have in flight."""
        if self.model is None:
            return self.settings.concurrency
        return max(8, LOCAL_AT_ONCE // replies_in(self.settings.strategy, 1))


def usual_tokens(model: "LocalModel | None") -> int:
    return LOCAL_TOKENS if model is not None and not model.chat.thinks else LONG_TOKENS


@asynccontextmanager
async def connect(
    settings: ConnectionSettings,
    progress: Progress,
    name: str | None = None,
    key_flag: str = "--api-key-env",
    *,
    is_companion: bool = False,
) -> AsyncIterator[Connection]:
    """`name` is the one that an endpoint gave its model before."""
    if not settings.base_url:
        progress.begin(f"Loading {settings.model}")
        from etude.policy.loading import load_sampler

        arguments = settings.chat_template_kwargs
        model, sampler = await load_sampler(
            settings.model, settings, arguments, progress, is_companion=is_companion
        )
        yield sampler, model, weights_of(settings.model)
        return
    from etude.remote.endpoint import Endpoint
    from etude.remote.sampler import RemoteSampler

    assert isinstance(settings.extra_body, dict)
    body = settings.extra_body
    if settings.chat_template_kwargs:
        body = {"chat_template_kwargs": settings.chat_template_kwargs} | body
    endpoint = Endpoint(
        settings.base_url,
        key_variable=settings.api_key_env,
        concurrency=settings.concurrency,
        timeout=settings.request_timeout,
        extra_body=body,
        key_flag=key_flag,
    )
    if not name and settings.model and not run_at(settings.model):
        name = settings.model  # A run's path means nothing to an endpoint, which is then asked.
    async with aclosing(RemoteSampler(endpoint, name or None, progress.warn)) as remote:
        name = await remote.settle_model()
        yield remote, None, name


@asynccontextmanager
async def open_policy(
    settings: AskSettings,
    answering: Answering,
    specs: Sequence[Spec],
    labels: Sequence[str],
    progress: Progress,
    name: str | None = None,
) -> AsyncIterator[Policy]:
    """`specs` and `labels` say how answers are read and compared."""
    require_support(settings.strategy, settings.kind)
    used = settings
    if settings.is_interactive and not acts(settings.strategy):
        progress.note(f"The strategy {settings.strategy} uses no tools, environment or agent.")
        used = settings.model_copy(update=dict.fromkeys(ENV_KINDS))
    async with AsyncExitStack() as stack:
        conditions = checker_conditions(settings, labels)
        opened = await stack.enter_async_context(
            open_strategy_context(used, specs, conditions, progress, settings.scorer)
        )
        if settings.cases:
            from etude.policy.memory import open_retriever

            is_blind = not isinstance(settings, ServeSettings)
            opened = replace(opened, recall=await open_retriever(settings, progress, is_blind))
        sampler, model, name = await stack.enter_async_context(connect(settings, progress, name))
        if model is None and settings.logprobs:
            sampler = with_logprobs(sampler)
        if model is None and not settings.model:
            settings = settings.model_copy(update={"model": name})
        sampling = Sampling(
            max_tokens=settings.max_tokens or max(usual_tokens(model), settings.tokens_for_budget),
            temperature=settings.temperature or 0.0,
            thinking_budget=settings.thinking_budget,
        )
        if model is not None:
            check_thinking(settings, model, progress)
        strategy_context = strategy_context_of(opened, sampling, model)
        if model is not None and settings.constrain:
            strategy_context = with_grammars(strategy_context, model)
        strategy_context = replace(
            strategy_context,
            constraint_for=holding_to(answering.answer_format),
            plain_vote=settings.plain_vote,
            single=single_strategy(settings) if opened.kind else "",
            attached="" if model is None else attached_method(model.name),
        )
        blender = None
        if answering.rival is not None:
            from etude.policy.rival import open_blender

            assert model is not None
            progress.begin("Loading the rival")
            blender = await open_blender(
                answering.rival, settings.embedder, model, answering.answer_format
            )
        strategy = make_strategy(settings.strategy, strategy_context)
        yield Policy(
            settings=settings,
            answering=answering,
            sampler=sampler,
            model=model,
            name=name,
            strategy_context=strategy_context,
            strategy=strategy,
            blender=blender,
        )
