"""ProCeed on the lakes of examples/frozen_lake, with a critic that is taught to know a fall."""

import random
import runpy
from pathlib import Path
from typing import Any

from trial_starts import LEARNING, once, scored, show

import etude
from etude.strategies.rewinding import REFINE, REVIEW

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/frozen_lake/lake.py"))
FELL, SEEDS = "You fell into a hole.", (0, 1, 2)


class Lake(EXAMPLE["Lake"]):
    def step(self, action: str) -> tuple[str, float, bool]:
        seen, reward, done = super().step(action)
        return FELL if done and not reward else seen, reward, done


def _lessons(row: dict[str, Any], chance: random.Random) -> list[dict[str, Any]]:
    """A move at random and its critique. After a fall, another move at random."""
    lake, (move, other) = Lake(), chance.sample(EXAMPLE["MOVES"], 2)
    opening = f"{row['prompt']}\n\n{lake.reset(etude.Task('', (), fields=row))}"
    seen, _, _ = lake.step(move)
    critique = "Score: 0" if seen == FELL else "Score: 8"
    chats = [[opening, move, f"{seen}\n\n{REVIEW}", critique]]
    if seen == FELL:
        chats.append([f"{opening}\n\n{REFINE.format(move, critique)}", other])
    roles = ("user", "assistant") * 2
    return [
        {"messages": [{"role": r, "content": text} for r, text in zip(roles, chat, strict=False)]}
        for chat in chats
    ]


def rewinding(data: Path, out: Path) -> None:
    """The start is taught to move at random and to score a fall as 0. Sampled, it is measured with
    and without rewinding. Then `proceed` and the default each train it, for 6 steps and 24."""
    chance = random.Random(0)
    lakes = [
        {"prompt": EXAMPLE["PROMPT"].format(n), "map": lake}
        for n, lake in enumerate(EXAMPLE["maps"](), 1)
    ]
    chance.shuffle(lakes)
    train, test = lakes[:100], lakes[100:]
    lessons = [lesson for row in train for lesson in _lessons(row, chance)]
    teaching = {"prompts_per_step": 8, "epochs": 4, **LEARNING}
    start = once(etude.distill, lessons, out / "lake-start", **teaching)
    playing = {"environment": f"{__file__}:Lake", "max_tokens": 4, "max_turns": 3}
    sampled = {"samples": 4, "temperature": 1, **playing}

    def weights_scored(name: str, **settings: Any) -> Path:
        return once(etude.eval, test, out / f"lake-{name}", model=start / "model", **settings)

    plain = weights_scored("act", **sampled)
    show("The start", plain)
    show("With rewinding", weights_scored("rewinds", strategy="proceed", **sampled), plain)
    lengths = {
        "lake": {"steps": 6, "prompts_per_step": 4},
        "lake-long": {"steps": 24, "prompts_per_step": 8, "lr": 5e-6},
    }
    for name, length in lengths.items():
        shape = {"model": start / "model", **length, **playing, **LEARNING}
        ends = {}
        for method in ("grpo-token", "proceed"):
            folders = {seed: out / f"{name}-{method}-{seed}" for seed in SEEDS}
            runs = [
                once(etude.train, train, folder, method=method, seed=seed, **shape)
                for seed, folder in folders.items()
            ]
            ends[method] = [scored(run, test, **playing) for run in runs]
        show(f"{name}, grpo-token", ends["grpo-token"])
        show(f"{name}, proceed", ends["proceed"], ends["grpo-token"])
