"""The ways of choosing the next trial. Each yields proposals, best first, and the worker takes the
first that nobody has claimed."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from etude.experience.searching.graph import Graph
from etude.experience.searching.space import Space, is_number
from etude.store.contribution import WORKER, Changes, Node, Value

WEIGHTS = {"lr": 4.0, "method": 2.0, "samples": 2.0, "prompts_per_step": 2.0, "schedule": 0.5}
"""How often a setting is chosen, where the others have 1."""
MOMENTUM = 4.0
"""The factor for going further in a direction that has just helped."""
RANDOM_DRAWS = 1000


@dataclass(frozen=True)
class Proposal:
    changes: Changes
    parents: tuple[str, ...]


@dataclass(frozen=True)
class Position:
    """Where a search stands.

    Attributes:
        defaults: The first trial of the defaults that finished.
        number: How many trials have been claimed.
    """

    graph: Graph
    space: Space
    defaults: Node
    number: int
    draw: random.Random


def is_workers_result(node: Node) -> bool:
    """Someone else's counts once a worker has repeated it."""
    return node.content.account == WORKER and node.content.metric is not None


def by_attention(at: Position) -> Iterator[Proposal]:
    """What someone has suggested or claimed comes first. Then one setting of a trial is changed:
    of the best trial every other time, and in between of the one with the most attention."""
    usable = [node for node in at.graph.candidates if at.space.allows(node.content.settings)]
    for node in usable:
        if node.content.account != WORKER and node.content.settings:
            yield Proposal(at.space.plainest(node.content.settings), (node.id,))

    scored = {node.id: node for node in usable if is_workers_result(node)}
    slots = at.graph.slots(lambda node: node.id in scored)
    turns = (slots.explore_novel, slots.exploit, slots.explore_known, slots.exploit)
    chosen = turns[at.number % len(turns)] or slots.exploit
    if chosen is not None and chosen == slots.exploit:
        yield from _merges(scored[chosen], list(scored.values()), at)
    by_attention = sorted(scored, key=at.graph.attention.__getitem__, reverse=True)
    for parent in dict.fromkeys(filter(None, [chosen, *by_attention])):
        yield from _neighbours(scored[parent], at)


def at_random(at: Position) -> Iterator[Proposal]:
    """Random search: each setting is drawn on its own, whatever has been seen."""
    for _ in range(RANDOM_DRAWS):
        drawn = {name: at.draw.choice(values) for name, values in at.space.values.items()}
        yield Proposal(at.space.plainest(drawn), (at.defaults.id,))


ALGORITHMS: dict[str, Callable[[Position], Iterator[Proposal]]] = {
    "attention": by_attention,
    "random": at_random,
}


def _metric(node: Node) -> float:
    assert node.content.metric is not None
    return node.content.metric


def _merges(best: Node, scored: list[Node], at: Position) -> Iterator[Proposal]:
    """The best trial's changes, with those of the next best that changed only other settings, if
    both beat the defaults."""
    own = best.content.settings
    others = [
        node
        for node in scored
        if _metric(node) > _metric(at.defaults) and node.content.settings
        if not node.content.settings.keys() & own.keys()
    ]
    if own and others:
        other = max(others, key=_metric)
        yield Proposal(at.space.plainest(own | other.content.settings), (best.id, other.id))


def _value_in(node: Node, name: str, space: Space) -> Value | None:
    used = node.content.trial.used if node.content.trial else space.defaults
    return node.content.settings.get(name, used.get(name))


def _has_helped(parent: Node, name: str, value: Value, at: Position) -> bool:
    """Whether the parent gained by a step in the same direction."""
    now = _value_in(parent, name, at.space)
    for earlier in map(at.graph.nodes.__getitem__, parent.parents):
        before = _value_in(earlier, name, at.space)
        has_gained = earlier.content.metric is not None and _metric(parent) > _metric(earlier)
        if has_gained and is_number(before) and is_number(now) and is_number(value):
            return (now - before) * (value - now) > 0
    return False


def _neighbours(parent: Node, at: Position) -> Iterator[Proposal]:
    """In a weighted random order."""
    own, moves = parent.content.settings, []
    for name in at.space.values:
        if not at.space.applies(name, own):
            continue
        values = at.space.next_to(name, _value_in(parent, name, at.space))
        for value in values:
            weight = WEIGHTS.get(name, 1.0) / len(values)
            if _has_helped(parent, name, value, at):
                weight *= MOMENTUM
            moves.append((at.draw.expovariate(weight), {**own, name: value}))
    for _, changes in sorted(moves, key=lambda move: move[0]):
        yield Proposal(at.space.plainest(changes), (parent.id,))
