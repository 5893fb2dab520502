"""The methods for agents on SmolLM2-135M, each for a few steps from the same warm start.

    python benchmarks/agent_methods.py RUN

RUN is the folder that examples/tool_use/recipe.toml made. Its task files must be in this folder.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import etude
from etude.strategies.sfr import HEADING

METHODS = ("grpo-roc", "sfr", "air", "proceed")


def with_records(start: Path) -> Path:
    """sfr shows results as a record in the question, which the warm start has never seen."""
    rows = [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()][:36]
    for row in list(rows):
        question, call, result, answer = row["messages"]
        arguments = json.dumps(call["tool_calls"][0]["function"]["arguments"])
        record = f"{question['content']}\n\n{HEADING}\n\npython({arguments})\n{result['content']}"
        rows.append({"messages": [{"role": "user", "content": record}, answer]})
    return etude.distill(rows, model=start, prompts_per_step=8, holdout=0, validation=0).run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--holdout", type=int, default=100)
    given = parser.parse_args()

    print("| method | before | after | gain | sampled tokens | own measures |")
    for method in given.methods:
        start = given.run / "1-distill"
        result = etude.train(
            "sums.jsonl",
            model=with_records(start) if method == "sfr" else start,
            checker="number",
            method=method,
            steps=given.steps,
            warmup_steps=0,
            prompts_per_step=6,
            samples=4,
            max_tokens=48,
            holdout=given.holdout,
            validation=0,
        )
        names = sorted(result.steps[0].measures.keys() - {"clipped_share"})
        own = ", ".join(f"{n} {fmean(s.measures[n] for s in result.steps):.2f}" for n in names)
        print(
            f"| {method} | {result.before.accuracy:.0%} | {result.after.accuracy:.0%} | "
            f"{result.gain.value:+.0%} ({result.gain.low:.0%} to {result.gain.high:.0%}) | "
            f"{sum(step.sampled_tokens for step in result.steps):,} | {own} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
