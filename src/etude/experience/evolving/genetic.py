"""HypoEvolve: a genetic search with tournaments, crossover and mutation."""

import random
from collections.abc import Sequence
from itertools import count

from etude.core.sampling import derive_seed
from etude.core.waiting import together
from etude.experience.evolving.lineage import Version
from etude.experience.evolving.search import Search
from etude.experience.evolving.writer import Writer

CROSSING, MUTATING = 0.6, 0.15
FOUND = "Write a good one. If there is one above, take another approach."
CROSSOVERS = (
    "Combine the strengths of these two into one.",
    "Rewrite the first, with an idea taken from the second.",
)
MUTATIONS = (
    "Replace one part of it with something better, and keep the rest.",
    "Rethink it from the start.",
)
Birth = tuple[str, str, list[Version], str]
"""A text, any fault of it, its parents, and how it was made."""


def tournament(pool: Sequence[Version], chance: random.Random) -> Version:
    return max(chance.sample(pool, min(2, len(pool))), key=lambda each: each.fitness or 0)


async def breed(writer: Writer, pool: Sequence[Version], *seed: int) -> Birth:
    """Two calls at most. A plain copy could add nothing, so what is not crossed is mutated."""
    chance = random.Random(derive_seed(writer.seed, *seed))
    parents, made_by = [tournament(pool, chance)], []
    text, fault = parents[0].text, ""
    if len(pool) > 1 and chance.random() < CROSSING:
        parents.append(tournament([each for each in pool if each is not parents[0]], chance))
        texts, made_by = [each.text for each in parents], ["crossover"]
        text, fault = await writer.draft(texts, chance.choice(CROSSOVERS), (), *seed)
    if not fault and (not made_by or chance.random() < MUTATING):
        text, fault = await writer.draft([text], chance.choice(MUTATIONS), (), *seed, "mutation")
        made_by.append("mutation")
    return text, fault, parents, " and ".join(made_by)


async def _found(writer: Writer, start: Version, *seed: int) -> Birth:
    return *await writer.draft([start.text], FOUND, (), *seed), [start], "variation"


async def genetic(search: Search) -> None:
    """Parents and offspring are ranked together, on the same training tasks. At the end the
    fittest challenges the start on the validation tasks, where there are any."""
    arena, writer, size, start = search.arena, search.writer, search.population, search.best
    tasks, pool = search.train[: search.period], [start] * bool(start.text or search.validation)
    writer.guarded = [*search.train[:1], *search.train[-16:]] * bool(search.validation)
    reserved = arena.duel_cost([start.text, None], search.validation)
    for generation in count():
        is_founding = len(pool) < 2
        cost = 2 * size + arena.rank_cost([*(each.text for each in pool), *[None] * size], tasks)
        if search.is_stuck or cost + reserved > search.budget.left:
            break
        births = await together(
            _found(writer, start, generation, i)
            if is_founding
            else breed(writer, pool, generation, i)
            for i in range(size)
        )
        pool += filter(None, [writer.enter(*birth) for birth in births])
        if pool:
            for each, fitness in zip(
                pool, await arena.rank([v.text for v in pool], tasks), strict=True
            ):
                each.fitness = fitness
        pool = sorted(pool, key=lambda each: -(each.fitness or 0))[:size]
        search.end_round()
    if pool and search.validation:
        await search.challenge(pool[0], search.validation)
    elif pool:
        search.best, pool[0].fate = pool[0], "kept"
