"""Times etude and TRL's GRPOTrainer on the same work, one after the other.

Each measurement is a fresh process. Its first step warms up and is left out of the mean. Unless
--trl-micro-batch says which to use, one step of each size is tried and TRL gets the fastest.
Run it with nothing else on the machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import workloads

MICRO_BATCHES = {"short": (2, 4, 8), "long": (1, 2, 4)}


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]
    peak_bytes: int

    @property
    def mean(self) -> float:
        return fmean(self.seconds[1:] or self.seconds)

    def __str__(self) -> str:
        steps = ", ".join(f"{seconds:.1f}" for seconds in self.seconds)
        return f"{self.mean:6.1f} s a step, {self.peak_bytes / 1e9:4.1f} GB at the peak ({steps})"


def measure(trainer: str, workload: str, gsm8k: Path, *flags: object) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "seconds.json"), Path(folder, "log")
        program = Path(__file__).with_name("trainers.py")
        command = map(str, (sys.executable, program, trainer, workload, gsm8k, result, *flags))
        with log.open("w") as output:
            process = subprocess.Popen(list(command), stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{trainer} failed on {workload}:\n{log.read_text()[-2000:]}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Measurement(json.loads(result.read_text()), usage.ru_maxrss * unit)


def best_micro_batch(workload: str, gsm8k: Path) -> int:
    seconds = {}
    for size in MICRO_BATCHES[workload]:
        try:
            trial = measure("trl", workload, gsm8k, "--steps", 1, "--micro-batch", size)
        except RuntimeError as error:  # Larger sizes may not fit in memory.
            if not seconds:
                raise
            print(error, file=sys.stderr)
            break
        seconds[size] = trial.mean
        print(f"  trying TRL with micro-batches of {size}: {trial}", flush=True)
    return min(seconds, key=seconds.__getitem__)


def machine() -> str:
    # In a process of its own, so that torch's memory is not inherited by the measurements.
    script = (
        "import torch; from etude.engine.hardware import choose_device, choose_dtype;"
        "d = choose_device('auto'); cpu = torch.cpu.get_capabilities()['cpu_name'];"
        "name = torch.cuda.get_device_name() if d == 'cuda' else cpu;"
        "print(name, torch.get_num_threads(), 'threads,', choose_dtype('auto', d))"
    )
    found = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    return f"{found}; " + ", ".join(f"{p} {version(p)}" for p in ("torch", "transformers", "trl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl, gzipped or not")
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--trl-micro-batch", type=int, nargs="+", help="one for each workload")
    args = parser.parse_args()
    if not args.gsm8k.is_file():
        parser.error(f"{args.gsm8k} does not exist")
    sizes = args.trl_micro_batch or [None] * len(args.workloads)
    if len(sizes) != len(args.workloads):
        parser.error("give one --trl-micro-batch for each workload")

    print(machine())
    for workload, size in zip(args.workloads, sizes, strict=True):
        print(workload, flush=True)
        size = size or best_micro_batch(workload, args.gsm8k)
        ours = measure("etude", workload, args.gsm8k, "--steps", args.steps)
        print(f"  etude {ours}", flush=True)
        theirs = measure("trl", workload, args.gsm8k, "--steps", args.steps, "--micro-batch", size)
        print(f"  TRL   {theirs}, micro-batches of {size}")
        print(f"  ratio {theirs.mean / ours.mean:6.2f}", flush=True)


if __name__ == "__main__":
    main()
