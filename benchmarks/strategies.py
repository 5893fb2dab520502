"""The strategies on one run's model, each beside a vote that takes as many tokens.

    python benchmarks/strategies.py RUN TASKS --limit 60

A vote's accuracy between two sizes is interpolated in the logarithm of its tokens.
"""

import argparse
from pathlib import Path

import numpy as np

import etude
from etude.reporting.findings import workings_in_words

VOTES = ["once", "vote:4", "vote:8", "vote:16"]
OTHERS = ["best-of:8", "deepconf:8", "deepconf-online:8:warmup=4", "plan", "fuse", "debate"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("tasks")
    parser.add_argument("--limit", type=int, default=60)
    parser.add_argument("--strategies", nargs="+", default=VOTES + OTHERS)
    parser.add_argument("--out", type=Path, default=Path("runs/strategies"))
    given = parser.parse_args()

    options = {"model": given.run, "limit": given.limit, "out": given.out}
    rows = etude.eval(given.tasks, strategy=given.strategies, **options).strategies
    votes = [row for row in rows if row.strategy in VOTES]
    curve = np.log([vote.tokens for vote in votes]), [vote.accuracy for vote in votes]
    print("| strategy | accuracy | tokens | sampled | a vote at those tokens | workings |")
    for row in rows:
        print(
            f"| {row.strategy} | {row.accuracy:.0%} ({row.low:.0%} to {row.high:.0%}) | "
            f"{row.tokens:,.0f} | {row.reply_tokens:,.0f} | "
            f"{np.interp(np.log(row.tokens), *curve):.0%} | {workings_in_words(row.workings)} |"
        )


if __name__ == "__main__":
    main()
