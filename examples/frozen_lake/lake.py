"""Gymnasium's FrozenLake as an environment. `python lake.py` writes lakes.jsonl.

etude train lakes.jsonl --environment lake.py:Lake --max-tokens 4 --max-turns 3 --steps 12
"""

import itertools
import json
import re
from pathlib import Path

import gymnasium

MOVES = ["left", "down", "right", "up"]
TILES = {"S": "ice", "F": "ice", "H": "a hole", "G": "the goal"}
PROMPT = (
    "Cross lake {}. Reach the goal and avoid holes. Reply with one word: up, down, left or right."
)


class Lake:
    def reset(self, task):
        self.rows = task.fields["map"]
        self.game = gymnasium.make("FrozenLake-v1", desc=self.rows, is_slippery=False)
        self.place, _ = self.game.reset(seed=0)
        return self.look()

    def step(self, action):
        if not (named := re.search("|".join(MOVES), action.lower())):
            return f"That is no move. {self.look()}", 0, False
        self.place, reward, ended, cut, _ = self.game.step(MOVES.index(named[0]))
        return self.look(), reward, ended or cut

    def close(self):
        self.game.close()

    def look(self):
        y, x = divmod(self.place, len(self.rows[0]))
        around = zip(MOVES, [(y, x - 1), (y + 1, x), (y, x + 1), (y - 1, x)], strict=True)
        size = range(len(self.rows))
        return " ".join(
            f"{move.capitalize()} is {TILES[self.rows[row][column]]}."
            for move, (row, column) in around
            if row in size and column in size
        )


def maps():
    """Every lake of 3 by 3 whose goal is a step or two from a start in the middle."""
    for goal, *holes in itertools.permutations([0, 1, 2, 3, 5, 6, 7, 8], 3):
        beside = {0: {1, 3}, 2: {1, 5}, 6: {3, 7}, 8: {5, 7}}.get(goal)
        if holes == sorted(holes) and set(holes) != beside:
            tiles = {4: "S", goal: "G"} | dict.fromkeys(holes, "H")
            yield ["".join(tiles.get(3 * y + x, "F") for x in range(3)) for y in range(3)]


if __name__ == "__main__":
    rows = ({"prompt": PROMPT.format(n), "map": lake} for n, lake in enumerate(maps(), 1))
    Path("lakes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
