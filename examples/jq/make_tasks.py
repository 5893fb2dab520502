"""Writes manual.md, shown.jsonl and problems.jsonl: a little of jq, with jq itself as the checker.

Expected outputs come from Python, never from a jq program, so a wrong reference cannot hide.
"""

import json
import random
from pathlib import Path

FIELDS = ["price", "age", "size", "score", "weight", "year", "rank", "stock", "depth", "speed"]
# The wordings, the filter, and the same in Python. The last wording is never demonstrated.
KINDS = [
    (["Add up every {f}.", "Give the total {f}."], "map(.{f}) | add", lambda v, n: sum(v)),
    (["Find the largest {f}.", "Give the highest {f}."], "map(.{f}) | max", lambda v, n: max(v)),
    (["Find the smallest {f}.", "Give the lowest {f}."], "map(.{f}) | min", lambda v, n: min(v)),
    (["Sort every {f}.", "List each {f} in order."], "map(.{f}) | sort", lambda v, n: sorted(v)),
    (
        ["Count the rows whose {f} is above {n}.", "How many have a {f} over {n}?"],
        "map(select(.{f} > {n})) | length",
        lambda v, n: sum(x > n for x in v),
    ),
    (
        ["Count the rows whose {f} is below {n}.", "How many have a {f} under {n}?"],
        "map(select(.{f} < {n})) | length",
        lambda v, n: sum(x < n for x in v),
    ),
]
MANUAL = """# jq
A jq filter turns JSON into JSON. `a | b` gives the output of a to b. `.name` is a field.
`map(f)` applies f to each item of a list, and `select(test)` keeps an item if the test holds.
`add` sums a list, `max` and `min` give its extremes, `sort` orders it and `length` counts it.
"""
chance = random.Random(0)


def row(wordings: slice) -> tuple[dict, str]:
    texts, program, solve = chance.choice(KINDS)
    field, n = chance.choice(FIELDS), chance.randrange(20, 80)
    tests = []
    for size in (5, 8, 11):
        values = [*chance.sample(range(100), size), n]
        given = json.dumps([{field: value, "id": i} for i, value in enumerate(values)])
        tests.append({"input": given, "output": json.dumps(solve(values, n), separators=",:")})
    prompt = chance.choice(texts[wordings]).format(f=field, n=n)
    return {"prompt": prompt, "tests": tests}, program.format(f=field, n=n)


shown = [row(slice(1)) for _ in range(64)]
files = {
    "shown.jsonl": [task | {"reply": f"```jq\n{program}\n```"} for task, program in shown],
    "problems.jsonl": [row(slice(1, 2))[0] for _ in range(400)],
}
for name, rows in files.items():
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in rows))
Path("manual.md").write_text(MANUAL)
