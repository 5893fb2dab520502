"""Labels whole pictures and their pixels, and hands scans to the point network."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image as Pillow
from pydantic import Field
from torch.nn import functional

from etude.core.errors import InputError
from etude.core.images import digest_of
from etude.core.progress import Progress
from etude.engine.vision.patches import PatchEncoder
from etude.lab import training
from etude.lab.arguments import Count, Device, Holdout, Minutes, PathName, Seed, Width, validated
from etude.lab.labelling import points, scans
from etude.lab.labelling.classifier import (
    COMMONEST,
    LOGISTIC,
    NEAREST,
    Classifier,
    Examples,
    overlaps,
    prototype,
    report_ious,
    without_border,
    without_white,
)
from etude.lab.pictures import (
    Array,
    by_stem,
    child,
    colours,
    folder_at,
    legend,
    overlaid,
    pictures_in,
    read_levels,
    read_picture,
    side_by_side,
)
from etude.lab.result import Report, Result
from etude.lab.scenes import scenes_in
from etude.lab.scores import compare
from etude.lab.training import Budget, held_out, seeded
from etude.tasks.readers.files import readable
from etude.tasks.readers.raw import read_text

IGNORED, FINEST_GRID = 255, 128


@validated
def label(
    folder: PathName,
    *,
    examples: PathName,
    unit: Literal["pictures", "pixels", "points"] = "pictures",
    nearest: bool = False,
    encoder: str = "facebook/dinov2-small",
    image_size: Annotated[int, Field(ge=28, le=2048)] = 224,
    model: PathName | None = None,
    holdout: Holdout = 0.25,
    width: Width = 64,
    minutes: Minutes = 1,
    steps: Count | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Label pictures, pixels or points from a few examples a class.

    Args:
        folder: Pictures, which are scored if they lie in a folder for each class. For pixels,
            they are scored if it has images/, masks/ and classes.txt. For points, a folder for
            each scan.
        examples: A folder for each class, with two or three pictures. Give the background one too.
            Folders in a class's folder are its parts.
        unit: What gets a label.
        nearest: Write the labels of the nearest prototype, and not of logistic regression.
        encoder: A DINOv2 model, by its name or folder.
        image_size: Pictures are scaled to the area of a square of this side.
        model: For points, an earlier run, whose network serves any examples untrained.
        holdout: For points, the share of the scans with cameras that only test.
        width: Of the point network.
    """
    folder, given = folder_at(folder), Examples.of(folder_at(examples))
    report = Report("label", out, progress)
    budget, place = Budget(minutes, steps, report.progress), training.device_named(device)
    if model is not None and unit != "points":
        raise InputError("--model is a point network, for --unit points. --encoder names DINOv2.")
    network = None if model is None else training.load(model, "label", points.PointNetwork)
    if network is not None:
        encoder, image_size = network.settings["encoder"], network.settings["image_size"]
    encode = PatchEncoder(encoder, image_size, place)
    prototypes = []
    for path in report.track("Reading the examples", given.files):
        picture = without_border(read_picture(path))
        if unit == "pictures":
            prototypes.append(encode.class_token(picture))
        else:
            prototypes.append(prototype(without_white(picture, encode(picture))))
    classify = Classifier(given, np.array(prototypes), NEAREST if nearest else LOGISTIC)
    report.note(f"All {unit} got one of the {len(given.classes)} classes, by {classify.chosen}.")
    if unit != "pictures":
        report.note(legend(given.classes))
    if unit != "points":
        work = _label_pictures if unit == "pictures" else _label_pixels
        work(folder, given, classify, encode, report)
        return report.finish()

    found, by_height = scenes_in(folder, *points.CLOUDS), None
    scored = [scan for scan in found if child(scan, "labels.txt")]
    for scan in scored:
        scans.read_truth(scan, given, len(points.read_points(scan)))
    if network is None:
        if not (filmed := [scan for scan in found if child(scan, *scans.CAMERAS)]):
            raise InputError(f"No scan in {folder} has pictures to learn from. Give --model.")
        if (both := [scan for scan in scored if scan in filmed]) and len(filmed) > 1:
            apart = held_out(both, holdout, seed, "scans") if len(both) > 1 else both
            filmed = [scan for scan in filmed if scan not in apart]
        scored = [scan for scan in scored if scan not in filmed]
        taught = [points.taught_by(s, encode, seed) for s in report.track("Projecting", filmed)]
        with seeded(seed):
            network = points.PointNetwork(
                width=width, features=len(prototypes[0]), encoder=encoder, image_size=image_size
            )
            losses = points.train(network.to(place), taught, budget)
        training.keep(network, losses, report)
        by_height = scans.height_rule(taught, classify)
    scans.label_scans(
        found,
        scored,
        network=network.to(place),
        examples=given,
        classify=classify,
        encode=encode,
        by_height=by_height,
        report=report,
    )
    return report.finish()


def _label_pictures(
    folder: Path, examples: Examples, classify: Classifier, encode: PatchEncoder, report: Report
) -> None:
    given = {digest_of(path.read_bytes()) for path in examples.files}
    files = pictures_in(folder)
    names = [path.relative_to(folder) for path in files]
    folders = [name.parts[0] if len(name.parts) > 1 else "" for name in names]
    try:
        truth = examples.indices(folders, folder)
    except InputError as error:
        report.note(f"Nothing is scored, since {error}")
        truth = np.full(len(files), -1)
    features = []
    for path in report.track("Labelling", files):
        features.append(encode.class_token(without_border(read_picture(path))))
    is_example = np.array([digest_of(path.read_bytes()) in given for path in files])
    found, known = classify(np.array(features)), (truth >= 0) & ~is_example
    labels = [examples.classes[index] for index in found[classify.chosen]]
    rows = [{"picture": n.as_posix(), "label": each} for n, each in zip(names, labels, strict=True)]
    report.write_rows("labels.csv", rows)
    if known.any():
        found[COMMONEST] = np.full(len(files), np.bincount(truth[known]).argmax())
        right = {name: (classes == truth)[known] for name, classes in found.items()}
        report.add(compare("Accuracy", "pictures", {LOGISTIC: right.pop(LOGISTIC)}, right))
    shown = np.flatnonzero(known & (found[classify.chosen] != truth) if known.any() else ~known)
    for index in np.random.default_rng(0).permutation(shown)[:12]:
        small = side_by_side([np.array(read_picture(files[index]))])
        report.picture(f"{names[index]}: labelled {labels[index]}", small)


def _label_pixels(
    folder: Path, examples: Examples, classify: Classifier, encode: PatchEncoder, report: Report
) -> None:
    pictures, masks = by_stem(child(folder, "images") or folder), dict[str, Path]()
    classes = np.array([], int)
    if masks_folder := child(folder, "masks"):
        masks = by_stem(masks_folder)
        listing = child(folder, "classes.txt") or folder / "classes.txt"
        with readable(listing):
            classes = examples.indices(read_text(listing).rstrip().splitlines(), listing)
    if lone := sorted(masks.keys() - pictures.keys()):
        raise InputError(f"{masks[lone[0]]} has no picture of its name.")
    counts = defaultdict(list)
    for name, path in report.track("Labelling", pictures.items()):
        picture = read_picture(path)
        found = _by_pixel(encode(picture), classify, picture.size)
        with report.file(f"masks/{name}.png") as target:
            mask = Pillow.fromarray(found[classify.chosen])
            mask.putpalette(colours(np.arange(256)).tobytes())
            mask.save(target)
        shown = [found[classify.chosen]]
        if name in masks:
            shown.insert(0, truth := _read_truth(masks[name], classes, picture.size))
            for method, each in found.items():
                counts[method].append(overlaps(truth, each, len(examples.classes)))
        panels = [overlaid(np.array(picture), each) for each in shown]
        report.picture(f"{name}: {'truth, ' * (name in masks)}labels", side_by_side(panels))
    with report.file("classes.txt") as target:
        target.write_text("".join(f"{name}\n" for name in examples.classes), encoding="utf-8")
    if counts:
        report_ious(report, counts, examples.classes, "pictures")


def _by_pixel(patches: Array, classify: Classifier, size: tuple[int, int]) -> dict[str, Array]:
    """Features are interpolated first, so that a class may end within a patch."""
    grid, times = torch.tensor(patches).permute(2, 0, 1), FINEST_GRID // max(patches.shape[:2])
    finer = functional.interpolate(grid[None], scale_factor=max(1, times), mode="bilinear")[0]
    found = {}
    for method, classes in classify(functional.normalize(finer.flatten(1).T).numpy()).items():
        small = Pillow.fromarray(classes.reshape(finer.shape[1:]).astype(np.uint8))
        found[method] = np.array(small.resize(size, Pillow.Resampling.NEAREST))
    return found


def _read_truth(path: Path, classes: Array, size: tuple[int, int]) -> Array:
    levels = read_levels(path).astype(int)
    if levels.shape != size[::-1]:
        raise InputError(f"{path} is not of its picture's size, {size[0]} by {size[1]}.")
    if (most := levels[levels != IGNORED].max(initial=0)) >= len(classes):
        raise InputError(f"{path} has the level {most}, and classes.txt only {len(classes)} lines.")
    return np.where(levels == IGNORED, -1, classes[levels.clip(0, len(classes) - 1)])
