"""Milliseconds to recall from a large memory, beyond embedding the query.

python benchmarks/recall.py --cases 100000
"""

import argparse
import time

import numpy as np

from etude.experience.memory import Case, Memory, Query
from etude.stats.linear import Logistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=384)
    given = parser.parse_args()

    chance = np.random.default_rng(0)
    vectors = chance.normal(size=(given.cases, given.width)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cases = [Case(str(i), str(i), "q", str(i % 77), True, time=i) for i in range(given.cases)]
    memory = Memory(cases, vectors, Logistic.fit(chance.random((50, 3)), np.arange(50) % 2))
    for by in ("similar", "learned"):
        times = []
        for i in chance.integers(given.cases, size=200):
            started = time.perf_counter()
            memory.recall(Query(vectors[i], str(i), str(i), i), 4, by)
            times.append(1000 * (time.perf_counter() - started))
        print(f"{by}: median {np.median(times):.1f} ms, slowest {max(times):.1f} ms")


if __name__ == "__main__":
    main()
