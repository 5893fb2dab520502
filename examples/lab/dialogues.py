"""Simulated dialogues for `etude lab gaze`. They differ in both gaze and base rate.

python dialogues.py dialogues --effect 1.5
"""

import argparse
import csv
from pathlib import Path

import numpy as np


def write(folder, effect, count=30, moments=40, seed=0):
    """`effect` is what the giver's looking at the partner throughout adds to the log-odds."""
    chance = np.random.default_rng(seed)
    intervals = [["dialogue", "who", "start", "end", "category"]]
    labels = [["dialogue", "start", "end", "who", "label"]]
    for dialogue in range(count):
        base_rate, looks = chance.normal(), {}
        for who in ("giver", "follower"):
            habit = chance.dirichlet([3, 4, 1])
            looks[who] = chance.choice(["partner", "task", "away"], 4 * moments, p=habit)
            intervals += [[dialogue, who, t, t + 1, look] for t, look in enumerate(looks[who])]
        for start in range(0, 4 * moments, 4):
            share = np.mean(looks["giver"][start : start + 3] == "partner")
            label = int(chance.logistic() < base_rate + effect * (share - 0.4))
            labels.append([dialogue, start, start + 1.5, "giver", label])
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("intervals.csv", intervals), ("labels.csv", labels)):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effect", type=float, default=1.5)
    write(**vars(parser.parse_args()))
