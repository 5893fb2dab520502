"""Real jobs: each is one `etude train` with no tuning flags, beside its cheap rival.

python benchmarks/jobs.py DATA --out FOLDER [--jobs geoquery ...] [--seeds 0 1 2] [--slower 2]

DATA holds the folders banking77, snips and geoquery. Each row is saved in FOLDER as it ends, and is
not run again. Run it on an otherwise idle machine, since every job has a time budget.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import job_files

SNIPS = "--answer-column intent --answer-column slots"
GEOQUERY = "--test geo_test.jsonl --database geography.sqlite --answer-column rows"
GEOQUERY += " --reply-column query"
REFERENCE_RATE = 350e9
"""The minutes are for a machine with so many operations a second."""


@dataclass(frozen=True)
class Job:
    command: str
    minutes: float


JOBS = {
    "geoquery": Job(f"etude train geo.jsonl {GEOQUERY}", 20),
    "snips-300": Job(f"etude train snips300.jsonl --test snips_test.jsonl {SNIPS}", 10),
    "snips-calls": Job("etude train calls1000.jsonl --test calls_test.jsonl", 15),
    "banking77": Job("etude train banking_train.csv --test banking_test.csv", 30),
    "titles": Job(f"python {Path(__file__).resolve().with_name('jobs_titles.py')}", 10),
    # What the rewards, the trainer and a larger model are worth.
    "geoquery-supervised": Job(f"etude distill geo.jsonl {GEOQUERY}", 20),
    "geoquery-supervised-longer": Job(f"etude distill geo.jsonl {GEOQUERY} --epochs 100", 20),
    "geoquery-trl": Job(f"python {Path(__file__).resolve().with_name('jobs_trl.py')}", 20),
    "snips-300-360m": Job(
        f"etude train snips300.jsonl --test snips_test.jsonl {SNIPS} "
        "--model HuggingFaceTB/SmolLM2-360M-Instruct",
        10,
    ),
}


def matrix_rate() -> tuple[str, float]:
    """The dtype that a run would use, and its operations a second."""
    import torch

    from etude.engine.memory.hardware import choose_dtype

    dtype = choose_dtype("auto", "cpu")
    tokens = torch.randn(1024, 576, dtype=getattr(torch, dtype))
    weight = torch.randn(1536, 576, dtype=tokens.dtype)
    times = []
    for _ in range(100):
        started = time.perf_counter()
        tokens @ weight.T
        times.append(time.perf_counter() - started)
    return dtype, 2 * len(tokens) * weight.numel() / min(times)


def run(name: str, seed: int, minutes: float, folder: Path) -> dict[str, Any]:
    out = f"{name}-{minutes:g}-{seed}"
    shutil.rmtree(folder / out, ignore_errors=True)  # A resumed run's time would not count.
    command = f"{JOBS[name].command} --minutes {minutes:g} --seed {seed}"
    program, *arguments = shlex.split(f"{command} --out {out} --json")
    module = ["-m", "etude"] if program == "etude" else []
    started = time.perf_counter()
    with (folder / f"{out}.log").open("w") as log:
        printed = subprocess.check_output(
            [sys.executable, *module, *arguments], cwd=folder, stderr=log
        )
    seconds = time.perf_counter() - started
    return {"command": command, "seconds": seconds, "result": json.loads(printed)}


def gain(interval: dict[str, float]) -> str:
    value, low, high = (100 * interval[end] for end in ("value", "low", "high"))
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f}){', a tie' if low <= 0 <= high else ''}"


def line(row: dict[str, Any]) -> str:
    result = row["result"]
    after, rival = result["after"], result.get("rival")
    cells = [row["job"], row["seed"], f"{row['minutes']:g}", f"{row['seconds'] / 60:.1f}"]
    cells.append(f"{after['accuracy']:.1%} ({after['low']:.1%} to {after['high']:.1%})")
    for key in ("served", "unconstrained"):
        cells.append(f"{result[key]['accuracy']:.1%}" if result.get(key) else "")
    for other in (result.get("supervised"), rival):
        cells.append(f"{other['accuracy']:.1%}; {gain(other['gain'])}" if other else "")
    for seconds in (result.get("answer_seconds"), rival and rival.get("answer_seconds")):
        cells.append(f"{1000 * seconds:.1f}" if seconds else "")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--slower", type=float, help="By default from the matrix rate, up to 2.")
    given = parser.parse_args()

    job_files.write(given.data, given.out)
    dtype, rate = matrix_rate()
    slower = given.slower or round(min(2, max(1, REFERENCE_RATE / rate)), 1)
    print(f"{rate / 1e9:.0f} GFLOP/s in {dtype}; {slower:g} times the minutes.", flush=True)
    for name in given.jobs:
        for seed in given.seeds:
            minutes = slower * JOBS[name].minutes
            path = given.out / f"{name}-{minutes:g}-{seed}.json"
            if not path.exists():
                facts = {"job": name, "seed": seed, "minutes": minutes, "rate": rate}
                path.write_text(json.dumps(facts | run(name, seed, minutes, given.out)))

    print(
        "| Job | Seed | Minutes | Taken | Model | Served | Unconstrained | Supervised start; gain "
        "| Rival; gain | Model, ms | Rival, ms |"
    )
    for path in sorted(given.out.glob("*.json")):
        print(line(json.loads(path.read_text())))


if __name__ == "__main__":
    main()
