"""Prototypes of example pictures, and what they make of any feature in the same space."""

import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from etude.core.errors import InputError
from etude.core.task import column_key
from etude.lab.pictures import Array, pictures_in
from etude.lab.result import Report
from etude.lab.scores import Floats, compare

LOGISTIC, NEAREST = "logistic regression", "the nearest prototype"
COMMONEST = "the commonest class"
WHITE, MOST_CLASSES = 245, 255
INVERSE_PENALTY = 100
"""At the paper's 1, features of length 1 are held to little more than their classes' means."""


def without_border(picture: Pillow.Image) -> Pillow.Image:
    return picture.crop(picture.point(lambda level: 255 * (level < WHITE)).getbbox())


def prototype(patches: Array) -> Array:
    each = normalize(patches.reshape(-1, patches.shape[-1]))
    return np.asarray(normalize(each.mean(0, keepdims=True))[0])


def without_white(picture: Pillow.Image, patches: Array) -> Array:
    """The white around a cut-out thing would make all prototypes alike. An example that is
    nearly all white, such as paper, is kept whole."""
    small = np.array(picture.resize(patches.shape[1::-1], Pillow.Resampling.BOX))
    is_white = small.min(2) >= WHITE
    return patches if is_white.mean() > 0.9 else patches[~is_white]


@dataclass(frozen=True)
class Examples:
    """`parts` has each file's class, and the subfolder of that which it is in, if any."""

    files: list[Path]
    parts: list[tuple[str, ...]]
    classes: list[str]

    @classmethod
    def of(cls, folder: Path) -> "Examples":
        files = pictures_in(folder)
        parts = [path.relative_to(folder).parts[:-1][:2] for path in files]
        if () in parts:
            raise InputError(f"{files[parts.index(())]} must be in a folder named for its class.")
        classes = sorted({part[0] for part in parts})
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(f"{folder} needs 2 to {MOST_CLASSES} classes, a folder for each.")
        return cls(files, parts, classes)

    def indices(self, names: list[str], origin: object) -> Array:
        """Of those classes. No name is -1."""
        known = {column_key(name): index for index, name in enumerate(self.classes)} | {"": -1}
        if unknown := Counter(name for name in names if column_key(name) not in known):
            raise InputError(f"{origin} has the class {next(iter(unknown))!r}, with no examples.")
        return np.array([known[column_key(name)] for name in names], int)


class Classifier:
    """Parts are merged into their class after the argmax. The `chosen` method's are written."""

    def __init__(self, examples: Examples, prototypes: Array, chosen: str) -> None:
        self.chosen = chosen
        parts = sorted(set(examples.parts))
        self._class_of = np.array([examples.classes.index(part[0]) for part in parts])
        self._prototypes = prototypes
        self._part_of = np.array([parts.index(part) for part in examples.parts])
        regression = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # At many classes.
            self._regression = regression.fit(prototypes, self._part_of)

    def __call__(self, features: Array) -> dict[str, Array]:
        """The class of each row, by each method."""
        nearest = self._part_of[(features @ self._prototypes.T).argmax(1)]
        return {
            LOGISTIC: self._class_of[self._regression.predict(features)],
            NEAREST: self._class_of[nearest],
        }


def overlaps(truth: Array, found: Array, classes: int) -> Floats:
    """Each class's hits, true count and found count, which sum over scans as confusions do."""
    truth, found = truth[truth >= 0], found[truth >= 0]
    counted = (truth[truth == found], truth, found)
    return np.array([np.bincount(each, minlength=classes) for each in counted], float)


def ious(counts: Floats) -> Floats:
    """NaN for a class that the truth lacks."""
    hits, true, found = counts
    return np.where(true > 0, hits / np.maximum(true + found - hits, 1), np.nan)


def mean_iou(counts: Floats) -> float:
    return float(np.nanmean(ious(counts))) if counts[1].any() else 0.0


def report_ious(
    report: Report, counts: dict[str, list[Floats]], classes: list[str], unit: str
) -> None:
    true = np.array(counts[LOGISTIC])[:, 1]
    commonest = np.eye(len(classes))[true.sum(0).argmax()]
    baselines = {name: np.array(each) for name, each in counts.items()}
    baselines[COMMONEST] = np.stack([true * commonest, true, true.sum(1)[:, None] * commonest], 1)
    own = baselines.pop(LOGISTIC)
    report.add(compare("Mean IoU", unit, {LOGISTIC: own}, baselines, pooled=mean_iou))
    rows = zip(classes, ious(own.sum(0)), ious(baselines[NEAREST].sum(0)), strict=True)
    report.table("IoU by class", [{"class": c, LOGISTIC: a, NEAREST: b} for c, a, b in rows])
