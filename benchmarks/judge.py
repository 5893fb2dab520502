"""The pairwise judge's agreement with LLMBar's labels, and its bias for a position.

python benchmarks/judge.py PAIRS.jsonl --limit 60
"""

import argparse
import asyncio
import json
import random
from pathlib import Path

from etude.checkers.pairwise import PairwiseJudge, leanings
from etude.config.common import CheckSettings
from etude.core.waiting import mapped
from etude.policy.judge import open_judge
from etude.stats.intervals import clustered_share


async def rule(rows: list[dict], settings: CheckSettings) -> list:
    async with open_judge(settings) as (sampler, tokens):
        pairwise_judge = PairwiseJudge(sampler, tokens)
        return await mapped(
            rows, lambda r: pairwise_judge(r["input"], r["output_1"], r["output_2"]), 4
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--base-url")
    parser.add_argument("--limit", type=int, default=60)
    given = parser.parse_args()

    rows = [json.loads(line) for line in given.file.read_text(encoding="utf-8").splitlines()]
    rows = random.Random(0).sample(rows, min(given.limit, len(rows)))
    settings = CheckSettings(judge_model=given.model, judge_url=given.base_url)
    judges = {given.model: asyncio.run(rule(rows, settings))}
    judges |= {
        f"{name}, recorded": [row["judges"][name] for row in rows] for name in rows[0]["judges"]
    }
    print("| judge | rulings right | right both ways | same both ways | first | second | unread |")
    for name, rulings in judges.items():
        shares = [
            list(picks).count(row["label"]) / 2 for picks, row in zip(rulings, rows, strict=True)
        ]
        right = clustered_share(shares, 2 * len(rows))
        counts = " | ".join(map(str, [shares.count(1), *leanings(rulings).values()]))
        print(f"| {name} | {right.value:.0%} ({right.low:.0%} to {right.high:.0%}) | {counts} |")


if __name__ == "__main__":
    main()
