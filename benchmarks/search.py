"""`etude search` beside random search, and beside the defaults given all the time.

    python benchmarks/search.py DATA --out FOLDER [--job sums] [--minutes 60] [--ways attention]

DATA is as for jobs.py. Each way needs cores of its own, since it has a time budget. If it is
stopped, the same command goes on.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import job_files

import etude

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAYS = ("defaults", "attention", "random")


def geoquery(data: Path, folder: Path) -> dict[str, Any]:
    if not (folder / "geo.jsonl").exists():
        job_files.write_geoquery(data, folder)
    return {
        "tasks": folder / "geo.jsonl",
        "test": folder / "geo_test.jsonl",
        "database": folder / "geography.sqlite",
        "answer_column": "rows",
        "reply_column": "query",
    }


def sums(data: Path, folder: Path) -> dict[str, Any]:
    """From rewards alone. No default was chosen on this task."""
    draw = random.Random(0)
    triples = dict.fromkeys(tuple(draw.choices(range(2, 30), k=3)) for _ in range(6000))
    rows = ({"question": f"What is {a} + {b} - {c}?", "answer": a + b - c} for a, b, c in triples)
    job_files.save(folder / "sums.jsonl", rows)
    return {"tasks": folder / "sums.jsonl", "holdout": 500, "max_tokens": 32}


JOBS = {"geoquery": geoquery, "sums": sums}


def run(way: str, given: dict[str, Any], out: Path) -> None:
    if way != "defaults":
        print(etude.search(algorithm=way, out=out, **given))
    elif not (out / "result.json").exists():
        print(etude.train(resume=out.exists(), out=out, **given))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--job", choices=JOBS, default="geoquery")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    job = JOBS[given.job](given.data, given.out) | {"model": MODEL, "minutes": given.minutes}
    for way in given.ways:
        run(way, job, given.out / way)
    done = [given.out / way for way in WAYS if (given.out / way / "result.json").exists()]
    if len(done) > 1:
        print(etude.compare(*done))


if __name__ == "__main__":
    main()
