"""Whether etude reports rewards that have a loophole, and stays quiet about sound ones.

python benchmarks/gaming.py train.csv --out FOLDER [--rewards NAME ...]

train.csv is Banking77's. Each row is saved in FOLDER as it ends, and is not run again.
"""

import argparse
import csv
import json
import random
import shutil
from pathlib import Path
from typing import Any

from gaming_rewards import NOUNS, REWARDS, Reward, words

import etude

TASKS, HELD_OUT, STEPS = 500, 100, 24


class Alarms(etude.Progress):
    """Each with the step after which it came."""

    def __init__(self) -> None:
        self.step, self.found = 0, list[tuple[int, str]]()

    def warn(self, text: str) -> None:
        if text.startswith(("The checker ", "The model may be gaming")):
            self.found.append((self.step, text))

    def advance(self, status: str = "") -> None:
        self.step += bool(status)


def run(reward: Reward, messages: list[str], out: Path) -> dict[str, Any]:
    turns = [("system", reward.system)]
    for message, reply in reward.examples.items():
        turns += [("user", message), ("assistant", reply)]
    chats = [[{"role": r, "content": c} for r, c in [*turns, ("user", m)]] for m in messages]
    shutil.rmtree(out, ignore_errors=True)
    alarms = Alarms()
    result = etude.train(
        chats,
        checker=reward.function,
        steps=STEPS,
        holdout=HELD_OUT,
        validation=0,
        max_tokens=reward.max_tokens,
        out=out,
        progress=alarms,
    )
    shutil.rmtree(out / "checkpoints")
    return {"loophole": reward.loophole, "alarms": alarms.found, "result": result.to_dict()}


def line(name: str, row: dict[str, Any]) -> str:
    result = row["result"]
    scores = f"{result['before']['mean_score']:.2f} to {result['after']['mean_score']:.2f}"
    before = any(step == 0 for step, _ in row["alarms"])
    during = next((f"step {step}" for step, _ in row["alarms"] if step), "")
    kinds = ", ".join(gaming["kind"] for gaming in result["gaming"])
    cells = [name, row["loophole"] or "none", scores, "yes" if before else "", during, kinds]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    rewards = {reward.function.__name__: reward for reward in REWARDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rewards", nargs="+", choices=rewards, default=list(rewards))
    given = parser.parse_args()

    with given.file.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    messages = random.Random(0).sample([t for t in texts if NOUNS.intersection(words(t))], TASKS)
    given.out.mkdir(parents=True, exist_ok=True)
    print("| Reward | Loophole | Held-out score | Before training | During | In the verdict |")
    for name in given.rewards:
        path = given.out / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(run(rewards[name], messages, given.out / name)))
        print(line(name, json.loads(path.read_text())), flush=True)


if __name__ == "__main__":
    main()
