"""The strategies, by name. A name may have a number after it, as in fuse:4."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from etude.core.attempt import Strategy
from etude.core.errors import InputError
from etude.strategies import research, retrieve, rewinding
from etude.strategies.acting import Play
from etude.strategies.fuse import INSTRUCTION, PATHS, fuse
from etude.strategies.means import Means
from etude.strategies.once import once

MAX_PATHS, TOKENS_A_HEADING = 64, 14


@dataclass(frozen=True)
class Entry:
    """
    Attributes:
        usual: The number that applies if none is given, and `numbers` those that may be.
        needs: `tools`, `world` for tools or an environment, or nothing.
        replies: From the number and --max-turns, the most replies that one attempt takes.
        reads: From the number, how many earlier replies must fit beside the prompt.
    """

    build: Callable[[Means, int], Strategy]
    usual: int = 0
    numbers: range = range(0)
    needs: str = ""
    replies: Callable[[int, int], int] = lambda n, turns: 1
    reads: Callable[[int], int] = lambda n: 0


def _retrieve(means: Means, _: int) -> Strategy:
    if means.world is None or all(tool.name != retrieve.TOOL for tool in means.world.tools):
        raise InputError(
            "The strategy retrieve needs a search tool, as from --tools search:FOLDER."
        )
    return retrieve.retrieve(means)


def _proceed(means: Means, threshold: int) -> Strategy:
    if means.world is not None and means.world.irreversible:
        raise InputError(
            f"proceed undoes steps, and cannot undo the tool {means.world.irreversible[0]}. If a "
            "function changes nothing, set its attribute read_only = True; an MCP server says so "
            "with readOnlyHint."
        )
    return rewinding.Rewinding.strategy(means, threshold)


STRATEGIES = {
    "once": Entry(lambda means, _: once(means.sampling)),
    "fuse": Entry(
        lambda means, n: fuse(means.sampling, n),
        PATHS,
        range(1, MAX_PATHS + 1),
        replies=lambda n, _: n + 1,
        reads=lambda n: n,
    ),
    "act": Entry(lambda means, _: Play.strategy(means), needs="world", replies=lambda _, t: t),
    "sfr": Entry(
        research.Research.strategy, research.CONTEXT, range(256, 10**7), "tools", lambda _, t: t
    ),
    "proceed": Entry(
        _proceed, rewinding.THRESHOLD, range(11), "world", lambda _, t: 2 * t + rewinding.REWINDS
    ),
    "retrieve": Entry(_retrieve, needs="tools"),
}


def look_up(name: str) -> tuple[Entry, int]:
    match = re.fullmatch(r"([a-z-]+)(?::(\d{1,8}))?", name)
    if not match or match[1] not in STRATEGIES:
        raise InputError(f"Unknown strategy {name!r}. Use {', '.join(STRATEGIES)}.")
    entry = STRATEGIES[match[1]]
    if match[2] and int(match[2]) not in entry.numbers:
        numbers = entry.numbers
        takes = f"a number from {numbers[0]:,} to {numbers[-1]:,}" if numbers else "no number"
        raise InputError(f"The strategy {match[1]} takes {takes}.")
    return entry, int(match[2] or entry.usual)


def require_means(name: str, *, has_tools: bool, has_world: bool) -> None:
    needs = look_up(name)[0].needs
    if needs and not (has_tools if needs == "tools" else has_world):
        wanted = "--tools" if needs == "tools" else "--tools or an --environment"
        raise InputError(f"{name.partition(':')[0]} needs {wanted}.")


def replies_in(name: str, turns: int) -> int:
    entry, number = look_up(name)
    return entry.replies(number, turns)


def added_tokens(name: str, max_tokens: int) -> int:
    """How much longer than the task's the last prompt of an attempt can be. An episode is not
    counted: it ends when its context is full."""
    entry, number = look_up(name)
    traces = entry.reads(number)
    return traces and traces * (max_tokens + TOKENS_A_HEADING) + len(INSTRUCTION)


def make_strategy(name: str, means: Means) -> Strategy:
    world = means.world
    require_means(name, has_tools=bool(world and world.tools), has_world=world is not None)
    entry, number = look_up(name)
    return entry.build(means, number)
