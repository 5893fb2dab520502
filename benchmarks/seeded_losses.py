"""The losses of three seeded steps of every method, to show that a refactor changes no number.

Rounding differs between machines, so run both commits on one:

    git switch main && python benchmarks/seeded_losses.py --out before.json
    git switch - && python benchmarks/seeded_losses.py --against before.json

It takes the tests' tiny random model, and exits with 1 if a number differs.
"""

import argparse
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import etude
from etude.experimental import METHODS

TINY_MODEL = Path(__file__).parents[1] / "tests/fixtures/format-1/base"
TASKS = [{"prompt": f"{i:02d}", "answer": "a", "kind": "xy"[i % 2]} for i in range(6)]
PAIRS = [{"prompt": f"{i:02d}", "chosen": f"yes {i}", "rejected": f"no {i}"} for i in range(8)]
PASSAGES = [{"text": f"Passage number {i} has a few words."} for i in range(4)]
COMMON = {
    "steps": 3,
    "prompts_per_step": 2,
    "lr": 1e-2,
    "holdout": 0,
    "validation": 0,
    "audit": False,
    "list_labels": False,
    "device": "cpu",
    "dtype": "float32",
    "batch_tokens": 1000,  # Otherwise it follows the free memory, and changes the rounding.
    "progress": False,
}
SAMPLING = {
    "samples": 4,
    "max_tokens": 6,
    "score_truncated": True,
    "updates_per_batch": 2,  # With one, the ratio is always 1 and several methods are the same.
}


def by_chance(reply: str, task: etude.Task) -> float:
    """Right for half of all replies, so that a random model's groups have signal."""
    return float(zlib.crc32(reply.encode()) % 2)


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


add.read_only = True  # So that proceed may undo a step.


OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"options": {"critic_warmup": 1}},
    "sp3o": {"options": {"critic_warmup": 1}},
    "spiral": {"options": {"paths": 2, "fusions": 2}},
    "g2rpo": {"options": {"entropy": [0, 0.1]}},
    "sfr": {"tools": [add], "max_turns": 2, "max_tokens": 32},
    "proceed": {"tools": [add], "max_turns": 2, "max_tokens": 32},
}


def cases() -> dict[str, Callable[..., Any]]:
    train = partial(etude.train, TASKS, checker=by_chance, **SAMPLING)
    found = {
        f"train {method}": partial(train, method=method, **OWN_SETTINGS.get(method, {}))
        for method in METHODS
    }
    compo = {"margin": 1000, "pairs": 3, "draws": 100}
    return found | {
        "train with LoRA and KL": partial(train, method="grpo", lora=2, kl=0.1),
        "distill sft": partial(etude.distill, TASKS),
        "distill text": partial(etude.distill, PASSAGES, method="text"),
        "prefer dpo": partial(etude.prefer, PAIRS, method="dpo"),
        "prefer simpo": partial(etude.prefer, PAIRS, method="simpo"),
        "prefer compo": partial(etude.prefer, PAIRS, method="compo", options=compo),
    }


def copy_model(folder: Path) -> None:
    """With room for a list of tools, and so many end tokens that most replies end."""
    shutil.copytree(TINY_MODEL, folder)
    changes = {
        "config.json": {"max_position_embeddings": 16384},
        "generation_config.json": {"eos_token_id": list(range(2, 12))},
    }
    for name, change in changes.items():
        file = folder / name
        file.write_text(json.dumps(json.loads(file.read_text()) | change))


def numbers_of(step: Any) -> dict[str, float | None]:
    measures = {name: value for name, value in step.measures.items() if "seconds" not in name}
    return {"loss": step.loss, "grad_norm": step.grad_norm, "reward": step.reward, **measures}


def measure() -> dict[str, list[dict[str, float | None]]]:
    torch.set_num_threads(1)
    measured = {}
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        copy_model(model)
        for name, call in cases().items():
            result = call(model=model, out=Path(scratch, name), **COMMON)
            measured[name] = [numbers_of(step) for step in result.steps]
            print(f"{name:24}", *(step.loss for step in result.steps), flush=True)
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="A JSON file to save the numbers in.")
    parser.add_argument("--against", type=Path, help="The --out of another commit.")
    arguments = parser.parse_args()

    measured = measure()
    if arguments.out:
        arguments.out.write_text(json.dumps(measured, indent=1))
    if arguments.against:
        before = json.loads(arguments.against.read_text())
        if differing := [name for name in before if measured.get(name) != before[name]]:
            sys.exit(f"These differ from {arguments.against}: {', '.join(differing)}.")
        print(f"All {len(before)} cases are the same, bit for bit.")


if __name__ == "__main__":
    main()
