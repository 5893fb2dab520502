"""The lab's tools beside their baselines, where that takes more than one command.

    python benchmarks/lab.py grocery|coco|tables|actions|flow|world DATA --out FOLDER

DATA has grocery/, coco/ and penguins/. For the last three it is what their example wrote.
"""

import argparse
import csv
import io
import json
import runpy
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from PIL import Image
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression, Ridge

from etude import lab
from etude.lab.imputation.job import model_folder
from etude.lab.imputation.network import CellNetwork, in_context
from etude.lab.result import Result, in_words
from etude.lab.scores import Comparison, by_unit, compare
from etude.lab.training import load
from etude.stats.intervals import mean_interval

EXAMPLES = Path(__file__).parents[1] / "examples"
DRAWS, SHOTS, COCO_CLASSES = 5, 3, 8


def show(*comparisons: Comparison) -> None:
    print(str(Result("", Path(), list(comparisons))).rpartition("\n")[0], flush=True)


def picture(cell: bytes) -> Image.Image:
    return Image.open(io.BytesIO(cell))


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def over_draws(found: list[Comparison]) -> None:
    for score in found[0].scores:
        print(score.method, in_words(mean_interval([each[score.method].value for each in found])))
    gains = [c["logistic regression"].value - c["the nearest prototype"].value for c in found]
    print("Over the draws, less the nearest prototype:", in_words(mean_interval(gains), "+"))


def grocery(data: Path, out: Path) -> None:
    train, test = (
        pyarrow.parquet.read_table(data / f"grocery/{split}.parquet").to_pylist()
        for split in ("train", "test")
    )
    for number, row in enumerate(test):
        save(picture(row["image"]["bytes"]), out / f"test/{row['label']}/{number}.png")
    found = []
    for draw in range(DRAWS):
        taken: Counter[str] = Counter()
        for number in np.random.default_rng(draw).permutation(len(train)):
            taken[name := train[number]["label"]] += 1
            if taken[name] <= SHOTS:
                save(picture(train[number]["image"]["bytes"]), out / f"{draw}/{name}/{number}.png")
        result = lab.label(out / "test", examples=out / str(draw), out=out / f"run-{draw}")
        show(*result.comparisons)
        found += result.comparisons
    over_draws(found)


def coco(data: Path, out: Path) -> None:
    """Examples are cut out of half of the pictures, and the other half are scored."""
    rows = pyarrow.parquet.read_table(data / "coco/images.parquet").to_pylist()
    cut, scored = rows[::2], rows[1::2]
    areas = [Counter[str](), Counter[str]()]
    for own, half in zip(areas, (cut, scored), strict=True):
        for each in (each for row in half for each in row["objects"]):
            own[each["label"]] += int(np.array(picture(each["mask"])).sum())
    classes = ["background", *(name for name, _ in (areas[0] & areas[1]).most_common(COCO_CLASSES))]
    cutouts = defaultdict(list)
    for number, row in enumerate(rows):
        photo = picture(row["image"]["bytes"]).convert("RGB")
        levels = np.zeros(photo.size[::-1], np.uint8)
        masks = [(each["label"], np.array(picture(each["mask"]))) for each in row["objects"]]
        for name, mask in masks:
            levels[mask] = classes.index(name) if name in classes else 255
        if number % 2:
            save(photo, out / f"test/images/{number}.png")
            save(Image.fromarray(levels), out / f"test/masks/{number}.png")
            continue
        for name, mask in [*masks, ("background", levels == 0)]:
            if name in classes and mask.sum() >= 1000:
                cutouts[name].append(
                    Image.fromarray(np.where(mask[..., None], photo, np.uint8(255)))
                )
    (out / "test/classes.txt").write_text("\n".join(classes))
    print({name: len(own) for name, own in cutouts.items()})
    found = []
    for draw in range(DRAWS):
        for name, own in cutouts.items():
            for number in np.random.default_rng(draw).permutation(len(own))[:SHOTS]:
                save(own[number], out / f"{draw}/{name}/{number}.png")
        given = {"examples": out / str(draw), "unit": "pixels", "out": out / f"run-{draw}"}
        found += lab.label(out / "test", **given).comparisons
        show(found[-1])
    over_draws(found)


def tables(data: Path, out: Path) -> None:
    """15% of the cells are removed, so the errors are of cells that `fill` never saw."""
    if model_folder().exists():
        shuffled_labels()
    with (data / "penguins/penguins.csv").open() as file:
        penguins = np.array([row for row in list(csv.reader(file))[1:] if "NA" not in row], object)
    real = {"penguins": penguins}
    for name in ("wine", "breast_cancer", "diabetes"):
        loaded = getattr(datasets, f"load_{name}")(
            **{"scaled": False} if name == "diabetes" else {}
        )
        target = loaded.target_names[loaded.target] if name != "diabetes" else loaded.target
        real[name] = np.column_stack([loaded.data.astype(object), target.astype(object)])
    for name, cells in real.items():
        is_gap = np.random.default_rng(0).random(cells.shape) < 0.15
        with (out / f"{name}.csv").open("w", newline="") as file:
            header = [f"column {number}" for number in range(cells.shape[1])]
            csv.writer(file).writerows([header, *np.where(is_gap, "", cells)])
        result = lab.fill(out / f"{name}.csv", out=out / name, progress=False)
        with (out / name / "filled.csv").open(encoding="utf-8-sig") as file:
            filled = np.array([row[:-1] for row in list(csv.reader(file))[1:]], object)
        errors = {"fill": np.zeros(cells.shape), "IterativeImputer": np.zeros(cells.shape)}
        is_class = [
            str(own[0]).isalpha() or own[0] == "class_0" or len(set(own)) == 2 for own in cells.T
        ]
        parts = [
            1.0 * (own[:, None] == np.unique(own)) if kind else _standard(own, own)[:, None]
            for own, kind in zip(cells.T, is_class, strict=True)
        ]
        owner = np.repeat(range(len(parts)), [part.shape[1] for part in parts])
        imputed = IterativeImputer().fit_transform(
            np.where(is_gap[:, owner], np.nan, np.hstack(parts))
        )
        for n, (truth, part) in enumerate(zip(cells.T, parts, strict=True)):
            theirs = imputed[:, owner == n]
            if is_class[n]:
                errors["fill"][:, n] = filled[:, n] != truth.astype(str)
                others, known = imputed[:, owner != n], ~is_gap[:, n]  # As `fill` does with it.
                theirs = Ridge().fit(others[known], part[known]).predict(others)
                errors["IterativeImputer"][:, n] = theirs.argmax(1) != part.argmax(1)
            else:
                errors["fill"][:, n] = (_standard(filled[:, n], truth) - part[:, 0]) ** 2
                errors["IterativeImputer"][:, n] = (theirs - part)[:, 0] ** 2
        by_row = {way: by_unit(own[is_gap], is_gap.nonzero()[0]) for way, own in errors.items()}
        ours = {"fill": by_row.pop("fill")}
        show(
            *result.comparisons,
            compare(f"{name}, removed cells", "rows", ours, by_row, is_error=True),
        )
        print(Counter(row["filled by"] for row in result.tables["Error by column"]))


def shuffled_labels() -> None:
    """The in-context model's accuracy on wines, which a shuffled context must bring to chance."""
    network, wine = load(model_folder(), "fill", CellNetwork), datasets.load_wine()
    is_asked, classes = np.arange(len(wine.target)) % 3 == 0, np.array([0] * 13 + [3])
    shuffled = np.random.default_rng(0).permutation(wine.target)
    for name, labels in (("true", wine.target), ("shuffled", shuffled)):
        cells = np.column_stack([wine.data, np.where(is_asked, np.nan, labels)])
        right = in_context(network, cells, classes, 13) == wine.target[is_asked]
        print(f"With {name} labels, {right.sum()} of {len(right)} wines are right")


def _standard(values: Any, like: Any) -> Any:
    return (values.astype(float) - like.astype(float).mean()) / like.astype(float).std()


def actions(data: Path, out: Path) -> None:
    """Held-out demonstrations are also decoded and replayed on the table."""
    replay = runpy.run_path(str(EXAMPLES / "tabletop/table.py"))["replay"]
    steps = map(json.loads, (data / "demos.jsonl").read_text().splitlines())
    layouts = {str(step["episode_index"]): step["observation.state"][3:] for step in steps}
    for seed in range(3):
        for name, weight in (("with", 6.25e-4), ("without", 0)):
            run = out / f"{name}-{seed}"
            given = {"order_weight": weight, "ablation": False, "steps": 1500, "seed": seed}
            show(*lab.actions(data / "demos.jsonl", out=run, progress=False, **given).comparisons)
            decoded = lab.actions(run / "test.jsonl", model=run, out=run / "decoded").out
            tasks, moves = (
                list(map(json.loads, path.read_text().splitlines()))
                for path in (run / "test.jsonl", decoded / "actions.jsonl")
            )
            episodes = defaultdict(list)
            for move in moves:
                episodes[tasks[move["row"] - 1]["episode"]].append(move["action"])
            solved = [replay(layouts[n][:3], layouts[n][3:], own) for n, own in episodes.items()]
            print(f"{name} the order losses, seed {seed}: {sum(solved)} of {len(solved)} replays")


def flow(data: Path, out: Path) -> None:
    """Each task is judged by a program."""
    if not (out / "run/result.json").exists():
        print(lab.flow(data / "train", test=data / "test", out=out / "run"))

    def grey(path: Path) -> Any:
        return np.array(Image.open(path).convert("RGB")).mean(2) / 255

    def middle(pixels: Any) -> Any:
        return (np.indices(pixels.shape) * pixels).sum((1, 2)) / max(pixels.sum(), 1e-9)

    taught, asked = (json.loads((data / s / "about.json").read_text()) for s in ("train", "test"))
    labels = {name: about["label"] for name, about in taught.items() if "label" in about}
    garments = [grey(data / f"train/target/{name}.png").ravel() for name in labels]
    judge = LogisticRegression(max_iter=300).fit(garments, list(labels.values()))

    def is_right(name: str, drawn: Any) -> bool:
        target = grey(data / f"test/target/{name}.png")
        if name.startswith("draw"):
            return bool(judge.predict([drawn.ravel()])[0] == asked[name]["label"])
        if name.startswith("move"):
            return bool(np.linalg.norm(middle(drawn) - middle(target)) < 1.5)
        left, top, right, bottom = asked[name]["box"]
        inside = np.zeros(target.shape, bool)
        inside[top : bottom + 1, left : right + 1] = True
        return all(np.abs(drawn - target)[part].mean() < 0.05 for part in (inside, ~inside))

    folders = {"the flow": out / "run/output", "copying the input": data / "test/input"}
    folders |= {each.name: each for each in (out / "run/baselines").iterdir()}
    for task in ("draw", "move", "erase"):
        names = [name for name in asked if name.startswith(task)]
        right = {
            way: [is_right(name, grey(folder / f"{name}.png")) for name in names]
            for way, folder in folders.items()
        }
        show(compare(task, "pairs", {"the flow": right.pop("the flow")}, right))


def world(data: Path, out: Path) -> None:
    """The agent's cell and the event are read out of each frame."""
    if not (out / "run/result.json").exists():
        print(lab.world(data / "train", test=data / "test", out=out / "run"))
    read = runpy.run_path(str(EXAMPLES / "lab/grid.py"))["read"]
    right: Any = defaultdict(lambda: defaultdict(list))
    for path in (out / "run/rollouts").iterdir():
        truth = [np.array(Image.open(data / f"test/{path.stem}/{n}.png")) for n in range(33)]
        made = dict(np.load(path)) | {"repeating the last frame": [truth[0]] * 32}
        for steps in (1, 8, 32):
            has_event = any(read(frame)[1] for frame in truth[: steps + 1])
            for way, frames in made.items():
                right[steps, has_event][way].append(read(frames[steps - 1]) == read(truth[steps]))
    for (steps, has_event), own in sorted(right.items()):
        ours = {name: own.pop(name) for name in ("the student", "before distribution matching")}
        show(compare(f"Step {steps}, {'an' if has_event else 'no'} event", "episodes", ours, own))


def main() -> None:
    parts = {part.__name__: part for part in (grocery, coco, tables, actions, flow, world)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    parts[given.part](given.data, given.out)


if __name__ == "__main__":
    main()
