"""`etude search` beside random search, and beside the defaults given all the time.

    python benchmarks/search.py DATA --out FOLDER [--job banking] [--minutes 60] [--ways attention]

DATA is as for jobs.py. Each way needs cores of its own, since it has a time budget. If it is
stopped, the same command goes on.
"""

import argparse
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


def banking(data: Path, folder: Path) -> dict[str, Any]:
    """Labels from rewards alone, as when only a checker knows them."""
    return {
        "tasks": data / "banking77/train.csv",
        "holdout": 500,
        "method": "grpo-token",
        "learn_from_reference": False,
        "list_labels": False,
    }


JOBS = {"geoquery": geoquery, "banking": banking}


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
