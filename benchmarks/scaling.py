"""Times `etude grade`, from a CSV file to the verdicts, at 100,000 rows and at ten times that."""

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
    with tempfile.TemporaryDirectory() as name:
        _, small, large = (seconds_for(rows, Path(name)) for rows in (1000, 100_000, 1_000_000))
    print(f"ratio {large / small:.1f}")
