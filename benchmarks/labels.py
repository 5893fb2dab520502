"""`etude make verified` on generated arithmetic, with a fifth of the labels corrupted.

python benchmarks/labels.py --limit 100
"""

import argparse
import json
import random
from pathlib import Path

import etude
from etude.stats.intervals import wilson


def share(part: set, whole: set) -> str:
    if not whole:
        return "none"
    found = wilson(len(part & whole), len(whole))
    return f"{len(part & whole)} of {len(whole)} ({found.low:.0%} to {found.high:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--difficulty", type=int, default=1)
    parser.add_argument("--routes", nargs="+", default=["solve,code", "code"])
    given = parser.parse_args()

    sums = etude.make("puzzles", "arithmetic", limit=given.limit, difficulty=given.difficulty).out
    rows, chance = list(map(json.loads, sums.read_text().splitlines())), random.Random(0)
    tasks = {row["prompt"]: int(row["answer"]) for row in rows}
    corrupted = set(chance.sample(sorted(tasks), len(tasks) // 5))
    tasks |= {
        prompt: tasks[prompt] + chance.choice([-10, -1, 1, 10]) for prompt in sorted(corrupted)
    }
    print("| routes | precision | recall | sound labels kept | corrupted among the kept |")
    for routes in given.routes:
        options = {"model": given.model, "routes": routes, "max_tokens": 96}
        result = etude.make("verified", list(tasks.items()), out=Path(f"{routes}.jsonl"), **options)
        suspects = {each["prompt"] for each in result.suspects}
        kept = {json.loads(line)["prompt"] for line in result.out.read_text().splitlines()}
        pairs = (
            (corrupted, suspects),
            (suspects, corrupted),
            (kept, tasks.keys() - corrupted),
            (corrupted, kept),
        )
        print(f"| {routes} | {' | '.join(share(*pair) for pair in pairs)} |", flush=True)


if __name__ == "__main__":
    main()
