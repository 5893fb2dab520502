"""The methods for agents on SmolLM2-135M, each for a few steps from the same warm start.

    python benchmarks/agent_methods.py RUN

RUN is the folder that examples/tool_use/recipe.toml made. Its sums.jsonl must be in this folder.
"""

import argparse
from pathlib import Path
from statistics import fmean

import etude

METHODS = ("grpo-roc", "sfr", "air", "proceed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--holdout", type=int, default=40)
    given = parser.parse_args()

    print("| method | before | after | gain | sampled tokens | own measures |")
    for method in given.methods:
        result = etude.train(
            "sums.jsonl",
            model=given.run / "1-distill",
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
