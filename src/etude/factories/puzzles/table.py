"""The generators, by name. Each that computes its answer checks it in a second way."""

import random
import sqlite3
from collections.abc import Callable
from contextlib import closing

from etude.core.task import CHECKER
from etude.factories.pipeline import Rejected, Row
from etude.factories.puzzles.bits import bits
from etude.factories.puzzles.reports import reports
from etude.tasks.reversal import STIMULI, Trials, right_response


def arithmetic(chance: random.Random, difficulty: int) -> Row:
    """So many operations, from left to right."""
    value = chance.randint(10, 99)
    text, steps = str(value), list[str]()
    for _ in range(difficulty):
        sign = chance.choice("+-*")
        other = chance.randint(2, 9) if sign == "*" else chance.randint(10, 99)
        result = {"+": value + other, "-": value - other, "*": value * other}[sign]
        text = f"({text}) {sign} {other}" if steps else f"{text} {sign} {other}"
        steps.append(f"{value} {sign} {other} = {result}")
        value = result
    with closing(sqlite3.connect(":memory:")) as calculator:
        if calculator.execute(f"SELECT {text}").fetchone() != (value,):
            raise Rejected("the working is wrong")
    reply = "\n".join([*steps, f"Answer: {value}"])
    return {"prompt": f"What is {text}?", "answer": str(value), "reply": reply, CHECKER: "number"}


def sorting(chance: random.Random, difficulty: int) -> Row:
    numbers = chance.sample(range(10, 100), 1 + 2 * difficulty)
    left = list(numbers)
    picked = [left.pop(left.index(min(left))) for _ in numbers]
    if picked != sorted(numbers) or picked == numbers:
        raise Rejected("sorted already" if picked == numbers else "the working is wrong")
    shown, answer = (" ".join(map(str, each)) for each in (numbers, picked))
    prompt = f"Sort from least to greatest, with spaces between: {shown}"
    return {"prompt": prompt, "answer": answer, "reply": answer, CHECKER: "exact"}


def reversal(chance: random.Random, difficulty: int) -> Row:
    """Each stimulus has been shown so many times. The sides swap in a quarter of the puzzles: in
    half, no cue alone would say anything of the answer, and learning would have no first step."""
    trials = Trials.draw(chance, first=chance.randrange(2), rounds=difficulty)
    stimulus, context = chance.choice(list(STIMULI)), trials.first ^ (chance.random() < 0.25)
    side = right_response(stimulus, context)
    row = {"prompt": trials.prompt(stimulus, context), "answer": side, "reply": side}
    return row | {"condition": stimulus, "regime": str(context), CHECKER: "exact"}


GENERATORS: dict[str, Callable[[random.Random, int], Row]] = {
    "arithmetic": arithmetic,
    "sorting": sorting,
    "bits": bits,
    "reports": reports,
    "reversal": reversal,
}
