"""The task that `etude train` runs when it is given none."""

import random
from typing import Any

NAME = "largest"
DESCRIPTION = "find the largest of five numbers"
SIZE = 2000
SETTINGS: dict[str, Any] = {"max_tokens": 6, "steps": 40, "audit": False}


def _puzzle(draw: random.Random) -> tuple[str, str]:
    numbers = draw.sample(range(10, 100), 5)
    return f"Which is the largest: {', '.join(map(str, numbers))}?", str(max(numbers))


def generate(seed: int, n: int = SIZE) -> list[dict[str, Any]]:
    """Rows as a task file has them.

    Worked examples come first, so that the untrained model already answers in the right form and
    any gain is in the answers.
    """
    lead = [{"role": "system", "content": "Reply with the number only."}]
    for example in range(2):
        question, answer = _puzzle(random.Random(f"example {example}"))
        lead += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    draw = random.Random(seed)
    return [
        {"messages": [*lead, {"role": "user", "content": question}], "answer": answer}
        for question, answer in (_puzzle(draw) for _ in range(n))
    ]
