"""Writes sums.jsonl, word problems with large numbers, and calls.jsonl, a few demonstrations.

The demonstrations show how to hand a sum to Python, on other stories. Which sum each of the
problems calls for is left to reinforcement learning.
"""

import json
import operator
import random
from pathlib import Path

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
STORIES = {
    "*": [
        "A depot has {a} crates with {b} bolts in each. How many bolts are there?",
        "A ticket costs {a} yen. What do {b} tickets cost?",
        "A field is {a} metres long and {b} metres wide. What is its area?",
        "A press prints {a} pages a day. How many does it print in {b} days?",
    ],
    "+": [
        "One town has {a} people and another has {b}. How many live in both together?",
        "A library had {a} books and bought {b} more. How many has it now?",
        "A ship sailed {a} miles, and then another {b}. How far did it sail?",
    ],
    "-": [
        "A shop had {a} nails and sold {b}. How many are left?",
        "One peak is {a} feet high and another {b} feet. How much higher is the first?",
        "Of {a} voters, {b} stayed at home. How many voted?",
    ],
}
SHOWN = {
    "*": ["What is {a} times {b}?", "A hall has {a} rows of {b} seats. Count the seats."],
    "+": ["What is {a} plus {b}?", "Ann saved {a} coins, and Bo {b}. Give their total."],
    "-": ["What is {a} minus {b}?", "A tank held {a} litres, and {b} leaked out. What remains?"],
}
chance = random.Random(0)


def numbers(sign: str) -> tuple[int, int, int]:
    a, b = sorted((chance.randrange(10_000, 100_000) for _ in range(2)), reverse=True)
    return a, b, OPERATIONS[sign](a, b)


def story() -> dict:
    sign, text = chance.choice([(sign, text) for sign in STORIES for text in STORIES[sign]])
    a, b, result = numbers(sign)
    return {"prompt": text.format(a=a, b=b), "answer": result}


def demonstration(sign: str) -> dict:
    a, b, result = numbers(sign)
    call = {"function": {"name": "python", "arguments": {"code": f"{a} {sign} {b}"}}}
    return {
        "messages": [
            {"role": "user", "content": chance.choice(SHOWN[sign]).format(a=a, b=b)},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": str(result)},
            {"role": "assistant", "content": str(result)},
        ]
    }


for name, rows in (
    ("sums.jsonl", [story() for _ in range(1000)]),
    ("calls.jsonl", [demonstration(sign) for sign in list(OPERATIONS) * 24]),
):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
