"""From `--tools`, `--environment` and `--agent` to the context that a strategy is built with."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.checkers.ballot import CheckerBallot
from etude.checkers.base import Checker
from etude.checkers.specs import Conditions, Spec, build_checker, parse_specs
from etude.checkers.stopping import stops_at_run_on
from etude.config.common import IN_SANDBOX, SCREEN, EnvSettings, SandboxSettings
from etude.config.merging import ENDPOINTS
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
from etude.embed.reranker import Reranker
from etude.projects.browser import Browser
from etude.projects.snapshot import read_tree
from etude.remote.budget import estimate_text
from etude.runs.weights import without_pickles
from etude.sandbox.conversation import Kernels
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox
from etude.strategies.context import StrategyContext
from etude.tasks.clips import read_clips
from etude.tasks.passages import read_documents
from etude.tasks.triples import read_triples
from etude.tools.base import Tool
from etude.tools.entity_memory import EntityMemory
from etude.tools.environment import Environments
from etude.tools.functions import function_tool, functions_in
from etude.tools.graph import Graph
from etude.tools.library import Library
from etude.tools.mcp_servers import mcp_tools
from etude.tools.python import python_tool
from etude.tools.screen import Screens
from etude.tools.toolbox import Toolbox, ToolSource
from etude.tools.workspace import browser_tool, workspace_tools

if TYPE_CHECKING:
    from etude.engine.model import LocalModel

MAX_CHARACTERS = 200_000_000
"""Of documents to search."""


@asynccontextmanager
async def open_env_factory(
    settings: EnvSettings, progress: Progress
) -> AsyncIterator[EnvFactory | None]:
    async with AsyncExitStack() as stack:
        worker = Worker(settings.tool_timeout)
        stack.callback(worker.close)
        if settings.is_on_screen:
            opening = open_screens(settings.environment or "", settings, settings.tool_timeout)
            yield await stack.enter_async_context(opening)
        elif settings.environment:
            load = partial(load_target, settings.environment, "environment", "class")
            yield Environments(await worker.run(load, timed=False), worker, settings.tool_output)
        elif settings.tools:
            loader = _ToolLoader(settings, worker, stack, progress)
            sources = [await loader.load(name) for name in settings.tools]
            is_team = getattr(settings, "strategy", "").startswith("team") and len(sources) > 1
            toolbox = Toolbox(
                sources, settings.tool_output, settings.time_column, is_dealt_out=is_team
            )
            progress.note(f"Tools: {', '.join(toolbox.by_name)}.")
            yield toolbox
        else:
            yield None


@asynccontextmanager
async def open_screens(
    environment: str, settings: SandboxSettings, seconds: float
) -> AsyncIterator[Screens]:
    tree = read_tree(Path(environment.removeprefix(SCREEN)), ())
    browser = Browser(
        Sandbox(Limits(seconds, settings.code_memory * MB), isolated=settings.sandbox)
    )
    try:
        await browser.start()
        yield Screens(browser, tree, seconds)
    finally:
        await browser.close()


@asynccontextmanager
async def open_strategy_context(
    settings: EnvSettings,
    specs: Sequence[Spec],
    conditions: Conditions,
    progress: Progress,
    scorer: str | None = None,
) -> AsyncIterator[StrategyContext]:
    """All that does not depend on the model. `strategy_context_of` adds the rest."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        env_factory = await enter(open_env_factory(settings, progress))
        ballot = await enter(aclosing(CheckerBallot(specs, conditions)))
        scoring = await enter(_build_scorer(scorer, conditions)) if scorer is not None else None
        agent = None
        if settings.agent:
            from etude.server.agent import open_agent

            agent = await enter(
                open_agent(settings.agent, settings.agent_processes, settings.tool_timeout)
            )
        yield StrategyContext(
            sampling=Sampling(max_tokens=1),  # A placeholder, until the model is known.
            env_factory=env_factory,
            turns=settings.turns,
            count=estimate_text,
            ballot=ballot,
            scorer=scoring,
            agent=agent,
            stops_at_run_on=partial(stops_at_run_on, specs, conditions.labels),
        )


def _build_scorer(scorer: str, conditions: Conditions) -> Checker:
    specs = parse_specs(scorer.value if isinstance(scorer, Passed) else scorer)
    checker = build_checker(specs, conditions)
    try:
        checker.validate(Task("", (Message.of("user", "?"),), origin="It"))
    except InputError:
        raise InputError(
            "A scorer gets no answer and no other column. Use judge:RUBRIC, regex:PATTERN "
            "or file.py:function."
        ) from None
    return checker


def strategy_context_of(
    opened: StrategyContext, sampling: Sampling, model: "LocalModel | None"
) -> StrategyContext:
    """`opened`, with how to sample and, for a local model, its tokenizer and context length."""
    if model is None:
        return replace(opened, sampling=sampling, thinks=True)
    return replace(
        opened,
        sampling=sampling,
        context=min(filter(None, (model.context, model.plan.longest)), default=None),
        thinks=model.chat.thinks,
        inert=model.chat.inert,
        encode=lambda text: model.chat.encode_reply(text)[:-1],  # Without the end token.
        count=lambda text: len(model.chat.encode_text(text)),
    )


class _ToolLoader:
    """Makes the tools that each value of `--tools` stands for. `stack` closes them."""

    def __init__(
        self, settings: EnvSettings, worker: Worker, stack: AsyncExitStack, progress: Progress
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._stack = stack
        self._progress = progress
        self._files: dict[str, Any] = {}

    async def load(self, name: str) -> ToolSource:
        kind, _, argument = name.partition(":")
        if kind == "search":
            embedder, results = self._settings.embedder, self._settings.search_results
            load = partial(load_library, argument, embedder, results, self._progress)
            library = await self._worker.run(load, timed=False)
            return ToolSource(_read_only(self._worker, library.search, library.read), name, library)
        if kind == "graph":
            graph = await self._worker.run(partial(self._graph, argument), timed=False)
            patient = Worker(timeout=None)  # The first name that is misspelled has all embedded.
            self._stack.callback(patient.close)
            return ToolSource(_read_only(patient, graph.neighbours, graph.paths), name, graph=graph)
        if kind == "memory":
            memory = await self._worker.run(partial(self._memory, argument), timed=False)
            return ToolSource(_read_only(self._worker, memory.search), name)
        return ToolSource(await self._tools(name), name)

    async def _tools(self, name: str) -> list[Tool]:
        settings = self._settings
        kind, _, argument = name.partition(":")
        if name in IN_SANDBOX:
            limits = Limits(settings.tool_timeout, settings.code_memory * MB)
            sandbox = Sandbox(limits, isolated=settings.sandbox)
            await sandbox.require(sandbox.python)
            if name == "browser":
                browser = Browser(sandbox)
                self._stack.push_async_callback(browser.close)
                return [browser_tool(browser)]
            return [python_tool(Kernels(sandbox))] if name == "python" else workspace_tools(sandbox)
        if kind == "mcp":
            keys = [getattr(settings, variable, None) for variable in ENDPOINTS.values()]
            withheld = [OPENAI_KEY, SERVER_KEY, *filter(None, keys)]
            server = mcp_tools(argument, settings.tool_timeout, withheld)
            return await self._stack.enter_async_context(server)
        functions = await self._worker.run(partial(self._functions, name), timed=False)
        made = [function_tool(function, self._worker) for function in functions]
        for tool in made:
            if settings.time_column and not tool.takes_time:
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
        module = self._files[file]
        found: list[Any] = [getattr(module, name, None)] if name else functions_in(module)
        if not (found and callable(found[0])):
            raise InputError(f"{file} has no function {name}".strip() + ".")
        return found

    def _memory(self, file: str) -> EntityMemory:
        settings = self._settings
        clips = read_clips(file, needs_times=bool(settings.time_column))
        self._progress.begin(f"Indexing {count(len(clips), 'clip')}")
        load_encoder = _encoder_loader(settings.embedder)
        encoder = load_encoder() if load_encoder else None
        return EntityMemory(clips, encoder, settings.search_results)

    def _graph(self, file: str) -> Graph:
        triples = read_triples(file, self._progress)
        graph = Graph(triples, _encoder_loader(self._settings.embedder))
        size = f"{count(len(triples), 'triple')} about {count(len(graph.names.all), 'name')}"
        self._progress.note(f"{file}: {size}.")
        return graph


def load_library(
    folder: str, embedder: str, results: int, progress: Progress, reranker: str = "none"
) -> Library:
    documents = read_documents(folder, progress, MAX_CHARACTERS)
    progress.begin(f"Indexing {count(len(documents), 'document')}")
    load_encoder = _encoder_loader(embedder)
    return Library(
        documents=documents,
        encoder=load_encoder() if load_encoder else None,
        results=results,
        reranker=None if reranker.lower() == "none" else Reranker(without_pickles(reranker)),
    )


def _encoder_loader(embedder: str) -> Callable[[], Encoder] | None:
    return None if embedder.lower() == "none" else lambda: Encoder(without_pickles(embedder))


def _read_only(worker: Worker, *functions: Callable[..., Any]) -> list[Tool]:
    return [replace(function_tool(each, worker), is_replayable=True) for each in functions]
