"""`etude search` beside random search, and beside the defaults given all the time, on GeoQuery.

    python benchmarks/search.py DATA --out FOLDER [--minutes 60] [--ways defaults attention random]

DATA is as for jobs.py. Each way needs cores of its own, since it has a time budget. If it is
stopped, the same command goes on.
"""

import argparse
from pathlib import Path

import job_files

import etude

WAYS = ("defaults", "attention", "random")


def run(way: str, folder: Path, minutes: float) -> None:
    given = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "test": folder / "geo_test.jsonl",
        "database": folder / "geography.sqlite",
        "answer_column": "rows",
        "reply_column": "query",
        "minutes": minutes,
        "out": folder / way,
    }
    if way != "defaults":
        print(etude.search(folder / "geo.jsonl", algorithm=way, **given))
    elif not (folder / way / "result.json").exists():
        print(etude.train(folder / "geo.jsonl", resume=(folder / way).exists(), **given))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    given = parser.parse_args()
    if not (given.out / "geo.jsonl").exists():
        given.out.mkdir(parents=True, exist_ok=True)
        job_files.write_geoquery(given.data, given.out)
    for way in given.ways:
        run(way, given.out, given.minutes)
    done = [given.out / way for way in WAYS if (given.out / way / "result.json").exists()]
    if len(done) > 1:
        print(etude.compare(*done))


if __name__ == "__main__":
    main()
