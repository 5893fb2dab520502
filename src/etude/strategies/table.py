"""The strategies, by name. A number and options may follow, as in deepconf:16:keep=0.1."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from etude.core.attempt import Attempt, Strategy
from etude.core.errors import InputError
from etude.core.parallel import MOST_PATHS
from etude.core.sampling import Constrained, Sampler, until_run_on
from etude.core.task import Problem
from etude.strategies import chains, hops, rewinding, sfr, team
from etude.strategies.acting import EpisodeRunner
from etude.strategies.context import StrategyContext
from etude.strategies.debate import debate
from etude.strategies.deepconf import WARM_UP, deepconf
from etude.strategies.fuse import PATHS, fuse, parathinker
from etude.strategies.once import once
from etude.strategies.panorama import panorama
from etude.strategies.plan import plan
from etude.strategies.research.compiling import PLANS
from etude.strategies.research.strategy import MOST_REPLIES, research
from etude.strategies.steps import Teachable
from etude.strategies.vote import best_of, vote

MAX_PATHS = 64
MANY, FEW = range(1, 1025), range(1, MAX_PATHS + 1)
ACTING, ANY = ("tools", "environment"), ("", "tools", "agent")
FLAGS = {"tools": "--tools", "environment": "an --environment", "agent": "an --agent"}
KEEP = (0.9, Annotated[float, Field(gt=0, le=1)])
TEMPERATURE = (0.0, Annotated[float, Field(ge=0.01, le=100)])


@dataclass(frozen=True)
class StrategyEntry:
    """How to build a strategy, and what it accepts.

    Attributes:
        build: Takes the context, the number, and the options by keyword.
        usual: The number that applies if none is given, and `numbers` those that may be.
        kinds: The values of `StrategyContext.kind` that it works with. With none, it never acts.
        replies: From the number, --max-turns and the options, the most that one attempt takes.
        options: Each one's default and type.
        is_program: Whether it uses the tools itself. Then it is `Teachable`, and the model's last
            reply can be held to a format.
    """

    build: Callable[..., Strategy]
    usual: int = 0
    numbers: range = range(0)
    kinds: tuple[str, ...] = ()
    replies: Callable[..., int] = lambda n, turns, **_: turns
    options: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    is_program: bool = False


def usual_strategy(kind: str, tools: Sequence[str] = (), *, is_local: bool = False) -> str:
    """`tools` are the values of `--tools`. A small model cannot run a free loop, so it gets a
    program where there is one for those."""
    sources = [tool.partition(":")[0] for tool in tools]
    if sources == ["graph"]:
        return "chains"
    if sources == ["search"] and is_local:
        return "hops"
    if sources == ["memory"] and is_local:  # Its one search already follows aliases.
        return "retrieve"
    return {"": "once", "agent": "agent"}.get(kind, "act")


def is_program(name: str) -> bool:
    return look_up(name)[0].is_program


def is_trainable(name: str) -> bool:
    """Whether it makes one attempt with tools, which any method can learn from."""
    return name.partition(":")[0] in ("act", "research", "team") or is_program(name)


def _of_one_attempt(context: StrategyContext) -> str:
    """Without its selector, a model of panorama gives no answer."""
    if context.attached == "panorama":
        return "panorama"
    tools = [source.name for source in context.toolbox.sources] if context.toolbox else []
    is_local = context.encode is not None
    return context.single or usual_strategy(context.kind, tools, is_local=is_local)


def single_attempt(context: StrategyContext) -> Strategy:
    return make_strategy(_of_one_attempt(context), context.varied)


def _voters(context: StrategyContext, size: int, temperature: float) -> list[Strategy]:
    name = _of_one_attempt(context)
    first, other = (make_strategy(name, each) for each in context.voters(temperature))
    return [first, *[other] * (size - 1)]


def _proceed(context: StrategyContext, threshold: int) -> Strategy:
    if context.env_factory is not None and context.env_factory.irreversible:
        tool = context.env_factory.irreversible[0]
        raise InputError(
            f"proceed undoes steps, and cannot undo the tool {tool}. If a "
            "function changes nothing, set its attribute read_only = True; an MCP server says so "
            "with readOnlyHint."
        )
    return rewinding.Rewinding.strategy(context, threshold)


def _team(context: StrategyContext, size: int, rounds: int) -> Strategy:
    """The values of `--tools` are dealt out to the agents. The first with each is not sampled."""
    parts = context.toolbox.parts() if context.toolbox else []
    if len(parts) > 1 or context.single.startswith("team"):
        context = replace(context, single="")
    if len(parts) < 2:
        return team.Team(context, _voters(context, size, 0), rounds, are_alike=True)
    if len(parts) > size:
        raise InputError(f"A team with {len(parts)} --tools needs team:{len(parts)}, or more.")
    strategies = []
    for place in range(size):
        sampled = context if place < len(parts) else context.varied
        own = replace(sampled, env_factory=parts[place % len(parts)])
        strategies.append(make_strategy(_of_one_attempt(own), own))
    return team.Team(context, strategies, rounds, are_alike=False)


def _agent(context: StrategyContext, _: int) -> Strategy:
    assert context.agent is not None
    return context.agent(context)


def _online(
    context: StrategyContext, size: int, keep: float, warmup: int, temperature: float
) -> Strategy:
    warm_up = warmup or min(WARM_UP, max(2, size // 4))
    return deepconf(context, size, warm_up, keep, by="lowest", temperature=temperature)


def _each(n: int, turns: int, **_: Any) -> int:
    return n * turns


STRATEGIES = {
    "once": StrategyEntry(lambda context, _: once(context.sampling)),
    "vote": StrategyEntry(
        lambda context, n, temperature: vote(context, _voters(context, n, temperature)),
        options={"temperature": TEMPERATURE},
        usual=8,
        numbers=MANY,
        kinds=ANY,
        replies=_each,
    ),
    "best-of": StrategyEntry(
        lambda context, n, temperature: best_of(context, _voters(context, n, temperature)),
        options={"temperature": TEMPERATURE},
        usual=8,
        numbers=MANY,
        kinds=ANY,
        replies=_each,
    ),
    "deepconf": StrategyEntry(
        lambda context, n, **options: deepconf(context, size=n, warm_up=n, **options),
        usual=16,
        numbers=MANY,
        replies=_each,
        options={
            "keep": KEEP,
            "by": ("lowest", Literal["lowest", "bottom", "tail", "mean"]),
            "temperature": TEMPERATURE,
        },
    ),
    "deepconf-online": StrategyEntry(
        _online,
        usual=16,
        numbers=MANY,
        replies=_each,
        options={
            "keep": KEEP,
            "warmup": (0, Annotated[int, Field(ge=1)]),
            "temperature": TEMPERATURE,
        },
    ),
    "plan": StrategyEntry(
        lambda context, n: plan(context, single_attempt(context), n),
        usual=3,
        numbers=FEW,
        kinds=ANY,
        # Each has a triage, a plan and its turns, and all but the first have two rulings.
        replies=lambda n, turns: n * (turns + 4) - 2,
    ),
    "fuse": StrategyEntry(fuse, usual=PATHS, numbers=FEW, replies=lambda n, _: n + 1),
    "parathinker": StrategyEntry(
        parathinker, usual=PATHS, numbers=range(1, MOST_PATHS + 1), replies=lambda n, _: n + 1
    ),
    "panorama": StrategyEntry(lambda context, _: panorama(context), replies=lambda *_: 1),
    "debate": StrategyEntry(
        debate,
        usual=3,
        numbers=range(2, 17),
        replies=lambda n, _, rounds: n * (rounds + 1),
        options={"rounds": (2, Annotated[int, Field(ge=1, le=16)])},
    ),
    "act": StrategyEntry(
        lambda context, _: EpisodeRunner.strategy(context),
        kinds=ACTING,
        replies=lambda _, turns: turns + 1,  # It may be asked to conclude.
    ),
    "sfr": StrategyEntry(
        sfr.SelfCleaning.strategy,
        usual=sfr.CONTEXT,
        numbers=range(256, 10**7),
        kinds=("tools",),
    ),
    "proceed": StrategyEntry(
        _proceed,
        usual=rewinding.THRESHOLD,
        numbers=range(11),
        kinds=ACTING,
        replies=lambda _, turns: 2 * turns + rewinding.REWINDS,  # A critique follows each turn.
    ),
    "retrieve": StrategyEntry(
        lambda context, _: hops.Hops(context, searches=1),
        kinds=("tools",),
        replies=lambda *_: 1,
        is_program=True,
    ),
    "hops": StrategyEntry(
        hops.Hops,
        usual=hops.SEARCHES,
        numbers=range(1, 17),
        kinds=("tools",),
        replies=lambda n, _: n,
        is_program=True,
    ),
    "chains": StrategyEntry(
        chains.Chains,
        usual=chains.HOPS,
        numbers=range(1, 17),
        kinds=("tools",),
        replies=lambda n, _, write: 1 + chains.MOST_CHAINS * n + write,
        options={"write": (False, bool)},
        is_program=True,
    ),
    "research": StrategyEntry(
        lambda context, _, plan: research(context, plan),
        kinds=("tools",),
        replies=lambda *_, plan: MOST_REPLIES,
        options={"plan": (PLANS[0], Literal[PLANS])},
    ),
    "team": StrategyEntry(
        _team,
        usual=team.AGENTS,
        numbers=range(2, 17),
        kinds=("", "tools"),
        replies=lambda n, turns, rounds: n * rounds * (turns + (turns > 1)),
        options={"rounds": (team.ROUNDS, Annotated[int, Field(ge=1, le=16)])},
    ),
    "agent": StrategyEntry(_agent, kinds=("agent",)),
}


def look_up(name: str) -> tuple[StrategyEntry, int, dict[str, Any]]:
    base, *parts = name.split(":")
    if (entry := STRATEGIES.get(base)) is None:
        raise InputError(f"Unknown strategy {name!r}. Use {', '.join(STRATEGIES)}.")
    number, options = entry.usual, {key: usual for key, (usual, _) in entry.options.items()}
    for key, equals, value in (part.partition("=") for part in parts):
        if not equals:
            if not (key.isdecimal() and len(key) < 9 and int(key) in entry.numbers):
                span = entry.numbers
                takes = f"a number from {span[0]:,} to {span[-1]:,}" if span else "no number"
                raise InputError(f"The strategy {base} takes {takes}.")
            number = int(key)
        elif key not in options:
            has = f"Its options are {', '.join(options)}." if options else "It has none."
            raise InputError(f"The strategy {base} has no option {key!r}. {has}")
        else:
            try:
                options[key] = TypeAdapter(entry.options[key][1]).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{base}'s {key}: {error.errors()[0]['msg'].lower()}.") from None
    return entry, number, options


def acts(name: str) -> bool:
    """Whether it uses tools, an environment or an agent where there are any."""
    return bool(look_up(name)[0].kinds)


def require_support(name: str, kind: str) -> None:
    if (kinds := look_up(name)[0].kinds) and kind not in kinds:
        wanted = " or ".join(FLAGS[each] for each in kinds if each)
        cause = f"does not work with {FLAGS[kind]}" if "" in kinds else f"needs {wanted}"
        raise InputError(f"{name.partition(':')[0]} {cause}.")


def replies_in(name: str, turns: int) -> int:
    """`turns` is 1 where there is nothing to act with."""
    entry, number, options = look_up(name)
    return entry.replies(number, turns if entry.kinds else 1, **options)


def teacher_of(name: str, context: StrategyContext) -> Teachable:
    entry, number, options = look_up(name)
    strategy = entry.build(context, number, **options)
    assert isinstance(strategy, Teachable)
    return strategy


def make_strategy(name: str, context: StrategyContext) -> Strategy:
    require_support(name, context.kind)
    entry, number, options = look_up(name)
    # Both are for the problem as it was posed, and not as a strategy rewrites it for another.
    inner = replace(context, recall=None, constraint_for=lambda problem: None)
    strategy = entry.build(inner, number, **options)
    takes_turns = context.kind and entry.kinds and not entry.is_program

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        constraint = None if takes_turns else context.constraint_for(problem)
        notes: dict[str, float] = {}
        if context.recall is not None:
            problem, notes = await context.recall(problem, context)
        task = problem.setting
        if constraint is not None:
            sampler = Constrained(sampler, constraint)
        elif not context.kind and task is not None and context.stops_at_run_on(task):
            sampler = until_run_on(sampler, problem.messages)
        attempt = await strategy(problem, sampler)
        return replace(attempt, notes={**attempt.notes, **notes})

    return answer
