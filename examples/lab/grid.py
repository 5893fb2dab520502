"""Recordings of a grid world with day, night and snow, for `etude lab world`.

    python grid.py grid

The test episodes have other walls, and no training frame follows the key left in the snow.
"""

import argparse
import csv
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

SIDE, CELL = 4, 8
KEYS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
GROUND = {"": (70, 160, 70), "night": (15, 20, 70), "snow": (235, 240, 250)}
WALL, AGENT = (120, 120, 120), (255, 40, 0)
HELD_OUT = ("left", "snow")


def picture(walls, agent, event):
    cells = np.full((SIDE, SIDE, 3), GROUND[event], np.uint8)
    for wall in walls:
        cells[wall] = WALL
    cells[agent] = AGENT
    return cells.repeat(CELL, 0).repeat(CELL, 1)


def read(frame):
    """The agent's cell and the event, as a frame shows them."""
    cells = frame.reshape(SIDE, CELL, SIDE, CELL, 3).mean((1, 3)).reshape(-1, 3)
    event = min(GROUND, key=lambda name: np.abs(np.median(cells, 0) - GROUND[name]).sum())
    return divmod(int(np.abs(cells - AGENT).sum(1).argmin()), SIDE), event


def write_episode(folder, walls, frames, is_test, chance):
    free = [cell for cell in itertools.product(range(SIDE), repeat=2) if cell not in walls]
    agent, event, rows = free[chance.integers(len(free))], "", []
    changes = 0.1 * (chance.random() < 0.5) if is_test else 0.15
    folder.mkdir(parents=True)
    for frame in range(frames):
        if frame and chance.random() < changes:
            event = str(chance.choice(list(GROUND)))
        key = chance.choice([each for each in KEYS if is_test or (each, event) != HELD_OUT])
        key = key if frame and chance.random() < 0.9 else None
        if key and (moved := tuple(np.add(agent, KEYS[key]).tolist())) in free:
            agent = moved
        Image.fromarray(picture(walls, agent, event)).save(folder / f"{frame}.png")
        rows.append([*(int(key == each) for each in KEYS), event])
    with (folder / "controls.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*KEYS, "event"], *rows])


def write(folder, counts=(460, 100), frames=33):
    chance = np.random.default_rng(0)
    maps = list(itertools.combinations(itertools.product(range(SIDE), repeat=2), 3))
    for number, index in enumerate(chance.permutation(len(maps))[: sum(counts)]):
        is_test = number >= counts[0]
        own = folder / ("test" if is_test else "train") / f"episode{number}"
        write_episode(own, maps[index], frames, is_test, chance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write(**vars(parser.parse_args()))
