"""How many flipped labels `etude audit` finds, and how much of what it lists is sound.

Each seed draws some of a file's labels and 1,000 of their rows, and gives a tenth of those rows
another label at random. The same rows are also audited as they are.

    python benchmarks/noisy_labels.py banking77/train.csv --column category --labels 10 20 77
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from etude.core.progress import Progress
from etude.core.task import Task
from etude.embed.encoder import DEFAULT_EMBEDDER, Encoder, Vectors
from etude.evaluation.audit.labels import audit_labels
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_tasks


def embed_each_text_once() -> None:
    """The draws share most of their texts."""
    known: dict[str, Vectors] = {}
    queries = Encoder.queries

    def remembered(encoder: Encoder, texts: Sequence[str]) -> Vectors:
        if new := sorted(set(texts) - known.keys()):
            known.update(zip(new, queries(encoder, new), strict=True))
        return np.stack([known[text] for text in texts])

    Encoder.queries = remembered


def listed(tasks: Sequence[Task], embedder: str) -> set[str]:
    findings = audit_labels(tasks, ["exact"], embedder, Progress())
    return {row.origin for finding in findings for row in finding.rows}


def trial(tasks: list[Task], size: int, seed: int, given: argparse.Namespace) -> list[float]:
    """The share found, the share of the list that is sound, and the rows listed with no flips."""
    draw = random.Random(seed)
    labels = draw.sample(sorted({task.answer for task in tasks}), size)
    own = [task for task in tasks if task.answer in labels]
    clean = draw.sample(own, min(given.rows, len(own)))
    noisy, flipped = list(clean), set()
    for at in draw.sample(range(len(clean)), round(given.noise * len(clean))):
        step = 1 if given.habitual else draw.randrange(1, size)
        other = labels[(labels.index(clean[at].answer) + step) % size]
        noisy[at] = replace(clean[at], answers=(other,))
        flipped.add(clean[at].origin)
    found = listed(noisy, given.embedder)
    sound = len(found - flipped) / max(1, len(found))
    return [len(found & flipped) / len(flipped), sound, len(listed(clean, given.embedder))]


def spread(values: Sequence[float], form: str) -> str:
    return f"{fmean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--column", required=True, help="The one with the labels.")
    parser.add_argument("--labels", type=int, nargs="+", required=True, help="How many to draw.")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--habitual", action="store_true", help="Flip each label to one other.")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    given = parser.parse_args()

    embed_each_text_once()
    tasks = load_tasks(given.file, Reading(Wanted(None, given.column)), Progress()).tasks
    print("| Labels | Found | Sound among the listed | Listed with no flips |")
    for size in given.labels:
        trials = [trial(tasks, size, seed, given) for seed in range(given.seeds)]
        found, sound, unflipped = zip(*trials, strict=True)
        figures = [spread(found, ".0%"), spread(sound, ".0%"), spread(unflipped, ".0f")]
        print(f"| {size} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
