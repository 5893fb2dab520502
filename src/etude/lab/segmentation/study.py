"""Which masks a segmenter fails on: the small, or the scattered?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from etude.lab.pictures import Array, overlaid, side_by_side
from etude.lab.result import Report
from etude.lab.scores import q_values, rank_biserial, spearman
from etude.lab.segmentation.network import in_regions
from etude.lab.segmentation.volumes import Volume
from etude.reporting.plots import BLUE, GREY

PROPERTIES = ("volume", "components", "largest share")
FEWEST_CASES = 10


def dice(first: Array, second: Array) -> float:
    """Two empty masks score 1."""
    voxels = int(first.sum()) + int(second.sum())
    return 2 * int((first & second).sum()) / voxels if voxels else 1.0


def properties(mask: Array, spacing: Array) -> dict[str, Any]:
    """Its volume is in cubic millimetres. Voxels that touch at a corner are joined."""
    numbered, components = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(numbered[mask])
    largest = float(sizes.max() / sizes.sum()) if components else 1.0
    volume = float(mask.sum() * spacing.prod())
    return dict(zip(PROPERTIES, (volume, int(components), largest), strict=True))


class Study:
    def __init__(self, regions: Sequence[Sequence[int]]) -> None:
        self._regions = regions
        self._rows: list[dict[str, Any]] = []
        self._slices: list[tuple[float, str, list[Array]]] = []
        self._empty = 0

    def dice(self, truth: Array, found: Array) -> float:
        """The mean over the regions."""
        pairs = zip(in_regions(truth, self._regions), in_regions(found, self._regions), strict=True)
        return float(np.mean([dice(*pair) for pair in pairs]))

    def add(self, name: str, truth: Volume, found: Array, image: Array | None = None) -> None:
        mask = truth.voxels[0]
        for region in self._regions:
            wanted, given = np.isin(mask, region), np.isin(found, region)
            self._empty += not (wanted.any() and given.any())
            row = {"case": name, "region": "+".join(map(str, region)), "dice": dice(wanted, given)}
            self._rows.append(row | properties(wanted, truth.spacing))
        z = (mask > 0).sum((0, 1)).argmax()
        grey = np.zeros(mask.shape[:2]) if image is None else image[:, :, z]
        grey = np.interp(grey, np.percentile(grey, [1, 99]) + np.array([0, 1e-9]), [0, 255])
        shown = np.repeat(np.rot90(grey)[..., None], 3, 2).astype(np.uint8)
        panels = [overlaid(shown, np.rot90(each[:, :, z]) - 1) for each in (mask, found)]
        self._slices = sorted([*self._slices, (self.dice(mask, found), name, panels)])[:6]

    def write(self, report: Report) -> None:
        tests = []
        for region in dict.fromkeys(row["region"] for row in self._rows):
            rows = [row for row in self._rows if row["region"] == region and row["volume"]]
            if len(rows) >= FEWEST_CASES:
                tests += _tests(region, rows)
        for test, q in zip(tests, q_values([test["p"] for test in tests]), strict=True):
            test["q"] = q
            if q < 0.05:
                way = "lower" if test["Spearman with Dice"] > 0 else "higher"
                report.note(f"Region {test['region']} fails more with {way} {test['property']}.")
        if not tests:
            report.note(f"The study of failures needs {FEWEST_CASES} cases with a region.")
        elif min(test["q"] for test in tests) >= 0.05:
            report.note("Neither a mask's volume nor its scatter clearly explains the failures.")
        if self._empty:
            report.note(f"Regions with an empty mask, which score 1 or 0: {self._empty:,}.")
        report.table("What goes with failure", tests)
        report.table("Cases, the worst first", sorted(self._rows, key=lambda row: row["dice"]))
        report.plot("Dice by volume", self._draw)
        for score, name, panels in self._slices:
            report.picture(f"{name}, Dice {score:.2f}: truth, prediction", side_by_side(panels))

    def _draw(self, axes: Axes) -> None:
        volumes, scores = ([row[name] for row in self._rows] for name in ("volume", "dice"))
        axes.scatter(volumes, scores, s=12, color=BLUE)
        axes.set_xlabel("volume of the true region, mm³", color=GREY)


def _tests(region: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The lowest tenth are the failures."""
    rows = sorted(rows, key=lambda row: row["dice"])
    columns = {name: np.array([row[name] for row in rows], float) for name in ("dice", *PROPERTIES)}
    failures, tests = len(rows) // 10, []
    for name in PROPERTIES:
        values = columns[name]
        rho, p = spearman(values, columns["dice"], None if name == "volume" else columns["volume"])
        effect = rank_biserial(values[:failures], values[failures:])[0]
        test = {"region": region, "property": name, "rank-biserial of failures": effect}
        tests.append(test | {"Spearman with Dice": rho, "p": p})
    return tests
