"""Peak memory and time of whole runs under a budget, from loading the model to saving it."""

import argparse
from pathlib import Path

from floor import machine
from trainers import etude_steps
from turns import Runner, once
from workloads import Workload

SMALL_MACHINE = 12.8
"""The default budget on a machine with 16 GB."""
FEW = {"lora": 16, "prompts": 2, "samples": 4}
CASES = {  # The workload, changes to it, the budget in GB, and steps.
    "long": ("long", {}, 5, 2),
    "ten-times": ("long", {"prompts": 40}, 5, 2),
    "huge-prompt": ("huge", {"prompts": 1}, 5, 2),
    "1.7B": ("long", FEW | {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}, SMALL_MACHINE, 3),
    "moe": (
        "long",
        FEW | {"model": "ibm-granite/granite-3.1-1b-a400m-instruct"},
        SMALL_MACHINE,
        3,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl, gzipped or not")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    args = parser.parse_args()
    if not args.gsm8k.is_file():
        parser.error(f"{args.gsm8k} does not exist")

    print(once(machine)["text"])
    for case in args.cases:
        name, changes, budget, count = CASES[case]
        work = Workload(name, str(args.gsm8k), **changes)
        with Runner(etude_steps, work, {"memory": budget, "steps": count}) as runner:
            steps = [runner.turn() for _ in range(count)]
            peak = runner.turn()["peak"]
        seconds = ", ".join(f"{step['seconds']:.1f}" for step in steps)
        print(f"{case:12} {peak / 1e9:5.2f} GB of {budget:4} GB; steps of {seconds} s", flush=True)


if __name__ == "__main__":
    main()
