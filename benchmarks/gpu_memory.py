"""Trains within the memory of smaller GPUs, on the random models of `gpu.py`.

torch's allocator is held to the budget, less CUDA's own share, so a plan that does not fit fails.
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

from against_trl import describe
from gpu import random_model, timed
from trainers import etude_steps
from turns import Report, Runner
from workloads import Workload

CONTEXT_GB = 0.6
CASES = {  # The model, LoRA's rank, the workload, its prompts, and the budget in GB.
    "full": ("1.5B", 0, "short", 16, 37),
    "streamed": ("1.5B", 0, "short", 4, 22),
    "offload": ("1.5B", 16, "huge", 1, 8),
    "lora": ("7B", 16, "short", 4, 22),
    "four-bit": ("7B", 16, "short", 4, 11),
}
SHOWN = ("batch_tokens", "resident_tokens", "streamed", "four_bit")


def steps_within(report: Report, folder: Path, work: Workload, budget: float) -> None:
    import torch

    def with_plan(step: dict) -> None:
        plan = json.loads((folder / "run/run.json").read_text())["plan"]
        report(step | {"plan": {name: plan[name] for name in SHOWN}})

    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((budget - CONTEXT_GB) * 1e9 / total)
    etude_steps(with_plan, folder, work, {"memory": budget})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    args = parser.parse_args()
    with ExitStack() as stack:
        sizes = {CASES[case][0] for case in args.cases}
        models = {size: stack.enter_context(random_model(size, "cuda")) for size in sizes}
        for case in args.cases:
            size, lora, name, prompts, budget = CASES[case]
            work = Workload(name, *models[size], lora, prompts)
            steps = timed(Runner(steps_within, work, budget), 2)
            print(f"{case}, in {budget} GB: {describe(steps)}; {steps[0]['plan']}", flush=True)


if __name__ == "__main__":
    main()
