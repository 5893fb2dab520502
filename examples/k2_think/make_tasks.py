"""Writes chains of sums, some with worked traces. A rule stands in for K2-Think's teacher model;
for a real one, give the first stage `tasks = "problems.jsonl"` and `teacher = "MODEL"`."""

import json
import random
from pathlib import Path

chance = random.Random(1)


def problem(with_trace: bool) -> dict[str, str]:
    total, *terms = numbers = [chance.randint(10, 99) for _ in range(4)]
    steps = [f"{total}+{term}={(total := total + term)}" for term in terms]
    row = {"prompt": f"Add {', '.join(map(str, numbers))}.", "answer": str(total)}
    return row | ({"reply": "\n".join([*steps, f"Answer: {total}"])} if with_trace else {})


for name, size in {"traces": 240, "problems": 400, "test": 60}.items():
    rows = [json.dumps(problem(name == "traces")) + "\n" for _ in range(size)]
    Path(f"{name}.jsonl").write_text("".join(rows), encoding="utf-8")
