"""Times `etude grade`, from a CSV file to the verdicts, at two sizes that are ten times apart."""

import argparse
import random
import tempfile
import time
from pathlib import Path

import etude


def seconds_for(rows: int, folder: Path) -> float:
    draw, path = random.Random(0), folder / f"{rows}.csv"
    with path.open("w") as file:
        file.write("question,answer,reply\n")
        for _ in range(rows):
            a, b = draw.randrange(10**6), draw.randrange(10**6)
            total = a + b + draw.randrange(2)
            file.write(f"What is {a} + {b}?,{a + b},{a} + {b} = {total}. The answer is {total}.\n")
    started = time.perf_counter()
    result = etude.grade(path, progress=False)
    seconds = time.perf_counter() - started
    print(f"{result.n:>9,} rows {seconds:6.1f} s, accuracy {result.accuracy:.3f}", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=100_000, help="of the larger file")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        _, small, large = (seconds_for(size, Path(name)) for size in (100, rows // 10, rows))
    print(f"ratio {large / small:.1f}")
