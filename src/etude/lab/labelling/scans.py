"""Labels point clouds, with no camera once the point network is trained."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image as Pillow
from scipy.spatial import KDTree

from etude.core.errors import InputError
from etude.lab.labelling.classifier import LOGISTIC, Classifier, Examples, overlaps, report_ious
from etude.lab.labelling.points import PointNetwork, Taught, projected, read_points, surroundings
from etude.lab.pictures import Array, child, colours, side_by_side
from etude.lab.result import Report
from etude.tasks.readers.files import readable
from etude.tasks.readers.raw import read_text

CAMERAS = ("color", "colour", "rgb")
PROJECTED, HEIGHT = "labels projected from the pictures", "a rule on height"
AT_ONCE, MOST_PROJECTED = 8192, 100_000


def height_rule(taught: list[Taught], classify: Classifier) -> Callable[[Array], Array]:
    """The commonest projected label in each of 32 bands, so it too has seen no truth."""
    heights = np.concatenate([scan.heights for scan in taught])
    labels = np.concatenate([classify(scan.features.float().numpy())[LOGISTIC] for scan in taught])
    edges = np.quantile(heights, np.arange(1, 32) / 32)
    bands = np.digitize(heights, edges)
    winners = np.array([np.bincount(labels[bands == n], minlength=1).argmax() for n in range(32)])
    return lambda points: winners[np.digitize(points[:, 2], edges)]


@torch.no_grad()
def label_scans(
    scans: list[Path],
    scored: list[Path],
    *,
    network: PointNetwork,
    examples: Examples,
    classify: Classifier,
    encode: Callable[[Pillow.Image], Array],
    by_height: Callable[[Array], Array] | None,
    report: Report,
) -> None:
    counts = defaultdict(list)
    have_cameras = all(child(scan, *CAMERAS) for scan in scored)
    for scan in report.track("Labelling", scans):
        points = read_points(scan)
        tree, starts = KDTree(points), range(AT_ONCE, len(points), AT_ONCE)
        parts = [
            classify(network(surroundings(points, some, tree)).cpu().numpy())
            for some in np.split(np.arange(len(points)), starts)
        ]
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        with report.file(f"scans/{scan.name}/labels.txt") as path:
            lines = (f"{examples.classes[index]}\n" for index in found[classify.chosen])
            path.write_text("".join(lines), encoding="utf-8")
            cloud = trimesh.PointCloud(points, colours(found[classify.chosen]))
            cloud.export(path.with_name("points.ply"))
        if scan in scored:
            truth = read_truth(scan, examples, len(points))
            if have_cameras:  # A point that no camera sees takes the label of the nearest seen.
                drawn = np.random.default_rng(0).permutation(len(points))[:MOST_PROJECTED]
                seen, features = projected(scan, points, drawn, encode)
                nearest = KDTree(points[seen]).query(points)[1]
                found[PROJECTED] = classify(features)[LOGISTIC][nearest]
            if by_height is not None:
                found[HEIGHT] = by_height(points)
            for name, classes in found.items():
                counts[name].append(overlaps(truth, classes, len(examples.classes)))
            panels = [_from_above(points, each) for each in (truth, found[classify.chosen])]
            report.picture(f"{scan.name}, from above: truth, labels", side_by_side(panels))
        elif not scored:
            panels = [_from_above(points, found[classify.chosen])]
            report.picture(f"{scan.name}, from above", side_by_side(panels))
    if counts:
        report_ious(report, counts, examples.classes, "scans")


def read_truth(scan: Path, examples: Examples, points: int) -> Array:
    path = child(scan, "labels.txt")
    assert path is not None
    with readable(path):
        names = read_text(path).splitlines()
    if len(names) < points or "".join(names[points:]).strip():
        raise InputError(f"{path} has {len(names):,} lines, for {points:,} points.")
    return examples.indices(names[:points], path)


def _from_above(points: Array, classes: Array, side: int = 80) -> Array:
    flat = points[:, :2] - points[:, :2].min(0)
    cells = (flat / max(flat.max(), 1e-9) * (side - 1)).astype(int)
    rising = np.argsort(points[:, 2])
    picture = np.full((side, side, 3), 255, np.uint8)
    picture[side - 1 - cells[rising, 1], cells[rising, 0]] = colours(classes[rising])
    return picture
