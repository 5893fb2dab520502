"""Find the rule behind pairs of bit strings, by search with backtracking."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from etude.core.task import CHECKER, GROUP
from etude.factories.pipeline import Rejected, Row

LEVELS = [(4, 1), (8, 1), (4, 2), (8, 2), (8, 3)]
"""Bits in a string, and bases in a rule."""
EXAMPLES, MOST_BASES = 8, 3

Line = tuple[dict[str, str], str]
"""One position of one example: each base's bit, and the output's."""


def bases_of(bits: str) -> dict[str, str]:
    """The input, and its shifts and rotations."""
    found = {"x": bits}
    for k in range(1, len(bits)):
        found |= {f"L{k}": bits[k:] + "0" * k, f"R{k}": "0" * k + bits[:-k]}
        found[f"O{k}"] = bits[k:] + bits[:k]
    return found


def lines_of(pairs: Sequence[tuple[str, str]]) -> list[Line]:
    return [
        ({name: bits[place] for name, bits in bases.items()}, bit)
        for bases, output in ((bases_of(given), output) for given, output in pairs)
        for place, bit in enumerate(output)
    ]


def table_of(lines: Sequence[Line], names: Sequence[str]) -> dict[str, str] | None:
    """None after a collision: two lines that agree on these bases, but not in their output."""
    table: dict[str, str] = {}
    for bits, output in lines:
        if table.setdefault("".join(bits[name] for name in names), output) != output:
            return None
    return table


def applied(table: dict[str, str], names: Sequence[str], bits: str) -> str:
    columns = zip(*(bases_of(bits)[name] for name in names), strict=True)
    return "".join(table.get("".join(column), "?") for column in columns)


def clues_in(lines: Sequence[Line]) -> list[set[str]]:
    """For each 0 of an output, the bases in which the nearest 1 differs. A rule uses one."""
    ones = [bits for bits, output in lines if output == "1"]
    return [
        min(({name for name in zero if zero[name] != one[name]} for one in ones), key=len)
        for zero, output in lines
        if output == "0" and ones
    ]


def _sets(
    clues: list[set[str]], every: list[str], chosen: tuple[str, ...], size: int
) -> Iterator[tuple[str, ...]]:
    """Depth first, those of this size that meet every clue, the commonest base first."""
    left = [clue for clue in clues if clue.isdisjoint(chosen)]
    if len(chosen) == size:
        if not left:
            yield tuple(sorted(chosen))
        return
    counts = Counter(name for clue in left for name in clue)
    options = min(left, key=len) if left else set(every) - set(chosen)
    for name in sorted(options, key=lambda name: (-counts[name], name)):
        yield from _sets(clues, every, (*chosen, name), size)


def search(pairs: Sequence[tuple[str, str]], query: str) -> tuple[list[str], str]:
    """The steps, dead ends included, and the answer."""
    lines = lines_of(pairs)
    clues, steps = clues_in(lines), []
    if fixed := sorted({name for clue in clues if len(clue) == 1 for name in clue}):
        steps.append(f"Needed: {' '.join(fixed)}")
    for size in range(1, MOST_BASES + 1):
        for names in dict.fromkeys(_sets(clues, list(lines[0][0]), (), size)):
            if (table := table_of(lines, names)) is None:
                steps.append(f"Try {' '.join(names)}: collision, back")
                continue
            steps.append(f"Try {' '.join(names)}: fits")
            steps.append("Table: " + ", ".join(f"{k}>{table[k]}" for k in sorted(table)))
            steps += [f"{name} = {bases_of(query)[name]}" for name in names]
            return steps, applied(table, names, query)
        steps.append(f"No rule of {size}")
    return steps, ""


def drawn(chance: random.Random, difficulty: int) -> tuple[list[tuple[str, str]], str]:
    """The pairs, of which the last is asked for, and the rule."""
    width, size = LEVELS[difficulty - 1]
    names = sorted(chance.sample(list(bases_of("0" * width)), size))
    outputs = f"{chance.randrange(1, 2**2**size - 1):0{2**size}b}"
    table = {f"{place:0{size}b}": bit for place, bit in enumerate(outputs)}
    given = [f"{n:0{width}b}" for n in chance.sample(range(2**width), EXAMPLES + 1)]
    return [(bits, applied(table, names, bits)) for bits in given], f"{' '.join(names)} {outputs}"


def bits(chance: random.Random, difficulty: int) -> Row:
    (*pairs, (query, truth)), rule = drawn(chance, difficulty)
    lines = lines_of(pairs)
    if len({output for _, output in lines}) == 1:
        raise Rejected("underdetermined")
    for size in range(1, MOST_BASES + 1):  # Exhaustively, and so apart from the search.
        tables = ((table_of(lines, names), names) for names in combinations(lines[0][0], size))
        if answers := {applied(table, names, query) for table, names in tables if table}:
            break
    steps, found = search(pairs, query)
    if answers != {truth} or found != truth:
        raise Rejected("underdetermined" if answers != {truth} else "the search goes wrong")
    shown = "\n".join(f"{given} -> {output}" for given, output in pairs)
    return {
        "prompt": f"One rule of shifts, rotations and logic gives:\n{shown}\n{query} -> ?",
        "answer": truth,
        "reply": "\n".join([*steps, f"Answer: {truth}"]),
        GROUP: rule,
        CHECKER: "exact",
    }
