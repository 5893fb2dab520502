"""The methods of `etude train` on the built-in task, at equal sampled tokens.

Every run takes 4 updates a batch, since with one the ratio is always 1 and several methods are the
same. The default and the six that differ only in advantage and loss run over several seeds, the
others once. Runs that are already in --out are not made again.
"""

import argparse
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

import etude
from etude.store.run import RunFolder

DEFAULT = "grpo-token"
SEEDED = (DEFAULT, "grpo", "dr-grpo", "rloo", "dapo", "gspo", "cispo")
ONCE = ("ppo", "sp3o", "g2rpo", "hicra", "spiral", "cera-moa")
OPTIONS = {"ppo": {"critic_warmup": 1}, "sp3o": {"critic_warmup": 1}}
SETTINGS = {"updates_per_batch": 4, "schedule": "constant", "warmup_steps": 1}
SPLIT = {"holdout": 100, "validation": 0}


def run(method: str, seed: int, tokens: int, out: Path) -> Path:
    folder = RunFolder(out / f"{method}-{seed}")
    if not (folder.exists and folder.result()):
        shutil.rmtree(folder.path, ignore_errors=True)
        settings: dict[str, Any] = {"method": method, "options": OPTIONS.get(method), "seed": seed}
        etude.train(
            out=folder.path, token_budget=tokens, progress=False, **settings | SETTINGS | SPLIT
        )
        for large in (folder.model, folder.path / "checkpoints"):
            shutil.rmtree(large)
    return folder.path


def points(gain: Any) -> str:
    return f"{100 * gain.value:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"


def row(method: str, runs: list[Path], default: list[Path]) -> str:
    results = [RunFolder(path).result() for path in runs]
    steps = [step for result in results for step in result["steps"]]
    clipped = [s["measures"]["clipped_share"] for s in steps if "clipped_share" in s["measures"]]
    cells = [
        f"`{method}`",
        ", ".join(f"{100 * result['after']['accuracy']:.1f}" for result in results),
        points(etude.compare(runs).gain),
        points(etude.compare(default, runs).gain) if method in SEEDED[1:] else "",
        f"{fmean(clipped):.1%}" if clipped else "",
        f"{len(steps) / len(runs):.1f}",
        f"{sum(step['sampled_tokens'] for step in steps) / len(runs):,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/methods"))
    parser.add_argument("--tokens", type=int, default=950, help="sampled in each run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=SEEDED + ONCE, default=SEEDED + ONCE)
    arguments = parser.parse_args()

    def runs(method: str) -> list[Path]:
        seeds = range(arguments.seeds if method in SEEDED else 1)
        return [run(method, seed, arguments.tokens, arguments.out) for seed in seeds]

    print("| Method | After, % | Gain | Over the default | Clipped | Steps | Sampled tokens |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for method in arguments.methods:
        print(row(method, runs(method), runs(DEFAULT) if method in SEEDED else []), flush=True)


if __name__ == "__main__":
    main()
