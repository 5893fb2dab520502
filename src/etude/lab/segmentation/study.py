"""Masks beside the mean mask, and which ones a segmenter fails on: the small, or the scattered?"""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy import ndimage

from etude.core.errors import InputError
from etude.lab.pictures import Array, overlaid, side_by_side
from etude.lab.result import Report
from etude.lab.scores import by_unit, compare, q_values, rank_biserial, spearman
from etude.lab.segmentation.network import Regions, in_regions
from etude.lab.segmentation.volumes import Volume
from etude.reporting.plots import BLUE

BASELINE, PROPERTIES = "the mean mask", ("volume", "components", "largest share")
FEWEST_CASES, MOST_PICTURES = 10, 6
Masks = dict[str, Array]


def dice(truth: Array, found: Array, regions: Regions) -> Array:
    """Of each region. Two empty masks score 1."""
    wanted, given = in_regions(truth, regions), in_regions(found, regions)
    voxels = wanted.sum((1, 2, 3)) + given.sum((1, 2, 3))
    return np.where(voxels, 2 * (wanted & given).sum((1, 2, 3)) / voxels.clip(1), 1.0)


def properties(mask: Array, spacing: Array) -> dict[str, Any]:
    """Its volume is in cubic millimetres. Voxels that touch at a corner are joined."""
    numbered, components = ndimage.label(mask, np.ones((3, 3, 3)))
    largest = float(np.bincount(numbered[mask]).max() / mask.sum()) if components else 1.0
    volume = float(mask.sum() * spacing.prod())
    return dict(zip(PROPERTIES, (volume, int(components), largest), strict=True))


class Study:
    def __init__(self, regions: Regions) -> None:
        self._regions, self._units, self._empty = regions, list[str](), 0
        self._scores: dict[str, list[float]] = defaultdict(list)
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._labels = {"true": set[int](), "predicted": set[int]()}
        self._worst: list[tuple[float, str, list[Array]]] = []

    def add(self, case: str, unit: str, shown: Volume, truth: Array, found: Masks) -> None:
        """`found` has each method's mask. The failures are those of the first."""
        self._units.append(unit)
        dices = [dice(truth, each, self._regions) for each in found.values()]
        for method, own in zip(found, dices, strict=True):
            self._scores[method].append(own.mean())
        mask, scores = next(iter(found.values())), dices[0]
        self._labels["true"].update(np.unique(truth[truth > 0]).tolist())
        self._labels["predicted"].update(np.unique(mask[mask > 0]).tolist())
        for region, score in zip(self._regions, scores.tolist(), strict=True):
            wanted, name = np.isin(truth, region), "+".join(map(str, region))
            self._empty += not (wanted.any() and np.isin(mask, region).any())
            row = {"case": case, "region": name, "dice": score}
            self._rows[name].append(row | properties(wanted, shown.spacing))
        z = (truth > 0).sum((0, 1)).argmax()
        grey = np.rot90(shown.voxels[0, :, :, z])
        grey = np.interp(grey, np.percentile(grey, [1, 99]) + np.array([0, 1e-9]), [0, 255])
        panels = [overlaid(grey[..., None], np.rot90(each[:, :, z]) - 1) for each in (truth, mask)]
        self._worst = sorted([*self._worst, (scores.mean(), case, panels)])[:MOST_PICTURES]

    def write(self, report: Report) -> None:
        for kind, labels in self._labels.items():
            stray = sorted(labels.difference(*self._regions))
            if stray and len(stray) == len(labels):
                raise InputError(f"No {kind} label is in the regions {self._regions}: {stray[:9]}.")
            if stray:
                report.note(f"These {kind} labels are in no region, and not scored: {stray[:9]}.")
        own = {method: by_unit(each, self._units) for method, each in self._scores.items()}
        unit = "cases" if len(own[BASELINE]) == len(self._units) else "patients"
        baseline = {BASELINE: own.pop(BASELINE)}
        report.add(compare("Dice", unit, own, baseline))
        tests = [test for region, rows in self._rows.items() for test in _tests(region, rows)]
        for test, q in zip(tests, q_values([test["p"] for test in tests]), strict=True):
            test["q"], way = q, "lower" if test["Spearman with Dice"] > 0 else "higher"
            if q < 0.05:
                report.note(f"Region {test['region']} fails more with {way} {test['property']}.")
        if not tests:
            report.note(f"The study of failures needs {FEWEST_CASES} cases with a region.")
        elif min(test["q"] for test in tests) >= 0.05:
            report.note("Neither a mask's volume nor its scatter clearly explains the failures.")
        if self._empty:
            report.note(f"Regions with an empty mask, which score 1 or 0: {self._empty:,}.")
        rows = sorted((row for own in self._rows.values() for row in own), key=lambda r: r["dice"])
        report.table("What goes with failure", tests)
        report.table("Cases, the worst first", rows)
        points = [row["volume"] for row in rows], [row["dice"] for row in rows]
        report.plot("Dice by true volume, in mm³", lambda axes: axes.scatter(*points, 12, BLUE))
        for score, name, panels in self._worst:
            report.picture(f"{name}, Dice {score:.2f}: truth, prediction", side_by_side(panels))


def _tests(region: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of the cases that have the region, the lowest tenth are the failures."""
    rows = sorted((row for row in rows if row["volume"]), key=lambda row: row["dice"])
    if len(rows) < FEWEST_CASES:
        return []
    columns = {name: np.array([row[name] for row in rows], float) for name in ("dice", *PROPERTIES)}
    failures, tests = len(rows) // 10, []
    for name in PROPERTIES:
        values = columns[name]
        rho, p = spearman(values, columns["dice"], None if name == "volume" else columns["volume"])
        effect = rank_biserial(values[:failures], values[failures:])[0]
        test = {"region": region, "property": name, "rank-biserial of failures": effect}
        tests.append(test | {"Spearman with Dice": rho, "p": p})
    return tests
