"""From `--tools`, `--environment` and `--agent` to the means of a strategy."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from etude.checkers.ballot import CheckerBallot
from etude.checkers.specs import Conditions, Spec, build_checker, parse_specs
from etude.checkers.stopping import stops_at_run_on
from etude.config.common import ENDPOINTS, IN_SANDBOX, WorldSettings
from etude.core.credentials import OPENAI_KEY, SERVER_KEY
from etude.core.env import EnvFactory
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Sampling
from etude.core.task import Task
from etude.core.text import count
from etude.core.user_code import IN_PYTHON, Passed, load_file, load_target, split_target
from etude.core.worker import Worker
from etude.embed.encoder import Encoder
from etude.projects.browser import Browser
from etude.remote.budget import estimate_text
from etude.runs.trained import without_pickles
from etude.sandbox.conversation import Kernels
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox
from etude.strategies.context import StrategyContext
from etude.tasks.passages import read_documents
from etude.tools.base import Tool
from etude.tools.environment import Environments
from etude.tools.functions import function_tool, functions_in
from etude.tools.library import Library
from etude.tools.mcp_servers import mcp_tools
from etude.tools.python import python_tool
from etude.tools.toolbox import Toolbox
from etude.tools.workspace import browser_tool, workspace_tools

if TYPE_CHECKING:
    from etude.engine.model import LocalModel

MAX_CHARACTERS = 200_000_000
"""Of documents to search."""


@asynccontextmanager
async def open_env_factory(
    settings: WorldSettings, progress: Progress
) -> AsyncIterator[EnvFactory | None]:
    async with AsyncExitStack() as stack:
        worker = Worker(settings.tool_timeout)
        stack.callback(worker.close)
        if settings.environment:
            load = partial(load_target, settings.environment, "environment", "class")
            yield Environments(await worker.run(load, timed=False), worker, settings.tool_output)
        elif settings.tools:
            sources = _Sources(settings, worker, stack, progress)
            tools = [tool for name in settings.tools for tool in await sources.tools(name)]
            progress.note(f"Tools: {', '.join(tool.spec.name for tool in tools)}.")
            yield Toolbox(tools, settings.tool_output, settings.time_column)
        else:
            yield None


@asynccontextmanager
async def open_strategy_context(
    settings: WorldSettings,
    specs: Sequence[Spec],
    conditions: Conditions,
    progress: Progress,
    scorer: str | None = None,
) -> AsyncIterator[StrategyContext]:
    """All that does not depend on the model. `means_of` adds the rest."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        env_factory = await enter(open_env_factory(settings, progress))
        ballot = await enter(aclosing(CheckerBallot(specs, conditions)))
        strategy_context = StrategyContext(
            Sampling(1), env_factory, settings.turns, count=estimate_text, ballot=ballot
        )
        strategy_context = replace(
            strategy_context, stops_at_run_on=partial(stops_at_run_on, specs, conditions.labels)
        )
        if scorer is not None:
            check = build_checker(
                parse_specs(scorer.value if isinstance(scorer, Passed) else scorer), conditions
            )
            try:
                check.validate(Task("", (Message.of("user", "?"),), origin="It"))
            except InputError:
                raise InputError(
                    "A scorer gets no answer and no other column. Use judge:RUBRIC, regex:PATTERN "
                    "or file.py:function."
                ) from None
            strategy_context = replace(strategy_context, scorer=await enter(check))
        if settings.agent:
            from etude.server.agent import open_agent

            limits = settings.agent_processes, settings.tool_timeout
            strategy_context = replace(
                strategy_context, agent=await enter(open_agent(settings.agent, *limits))
            )
        yield strategy_context


def strategy_context_of(
    opened: StrategyContext, sampling: Sampling, model: "LocalModel | None"
) -> StrategyContext:
    strategy_context = replace(opened, sampling=sampling)
    if model is None:
        return strategy_context
    context = min(filter(None, (model.context, model.plan.longest)), default=None)
    return replace(
        strategy_context,
        context=context,
        inert=model.chat.inert,
        encode=lambda text: model.chat.encode_reply(text)[:-1],
        count=lambda text: len(model.chat.encode_text(text)),
    )


class _Sources:
    def __init__(
        self, settings: WorldSettings, worker: Worker, stack: AsyncExitStack, progress: Progress
    ) -> None:
        self._settings, self._worker, self._stack, self._progress = (
            settings,
            worker,
            stack,
            progress,
        )
        self._files: dict[str, Any] = {}

    async def tools(self, name: str) -> list[Tool]:
        settings, (kind, _, argument) = self._settings, name.partition(":")
        if name in IN_SANDBOX:
            limits = Limits(settings.tool_timeout, settings.code_memory * MB)
            sandbox = Sandbox(limits, isolated=settings.sandbox)
            await sandbox.require(sandbox.python)
            if name == "browser":
                self._stack.push_async_callback((browser := Browser(sandbox)).close)
                return [browser_tool(browser)]
            return [python_tool(Kernels(sandbox))] if name == "python" else workspace_tools(sandbox)
        if kind == "mcp":
            keys = [getattr(settings, variable, None) for variable in ENDPOINTS.values()]
            withheld = [OPENAI_KEY, SERVER_KEY, *filter(None, keys)]
            server = mcp_tools(argument, settings.tool_timeout, withheld)
            return await self._stack.enter_async_context(server)
        if kind == "search":
            library = await self._worker.run(partial(self._library, argument), timed=False)
            tools = (function_tool(f, self._worker) for f in (library.search, library.read))
            return [replace(tool, is_replayable=True) for tool in tools]
        functions = await self._worker.run(partial(self._functions, name), timed=False)
        made = [function_tool(function, self._worker) for function in functions]
        for tool in made if settings.time_column else ():
            if not tool.takes_time:
                self._progress.warn(
                    f"{tool.spec.name} takes no as_of, so nothing keeps it from the future."
                )
        return made

    def _functions(self, target: str) -> list[Callable[..., Any]]:
        if target.startswith(IN_PYTHON):
            return [load_target(target, "tool")]
        file, name = split_target(target)
        if file not in self._files:  # Once, so that its functions share its state.
            self._files[file] = load_file(file, "tool")
        found: list[Any] = (
            [getattr(self._files[file], name, None)] if name else functions_in(self._files[file])
        )
        if not (found and callable(found[0])):
            raise InputError(f"{file} has no function {name}".strip() + ".")
        return found

    def _library(self, folder: str) -> Library:
        settings, documents = self._settings, read_documents(folder, self._progress, MAX_CHARACTERS)
        self._progress.begin(f"Indexing {count(len(documents), 'document')}")
        encoder = (
            None
            if settings.embedder.lower() == "none"
            else Encoder(without_pickles(settings.embedder))
        )
        return Library(documents, encoder, settings.search_results)
