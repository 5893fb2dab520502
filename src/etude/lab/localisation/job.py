"""Answers one description or a file of them, and scores the boxes that are known."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.lab.arguments import Count, Device, PathName, Seed, validated
from etude.lab.localisation.perception import ByColour, InPhotographs, Perception
from etude.lab.localisation.query import Query
from etude.lab.localisation.steps import Scene, box_iou, box_of
from etude.lab.pictures import Array, folder_at, overlaid, side_by_side
from etude.lab.result import Report, Result
from etude.lab.scenes import frames_of, scenes_in
from etude.lab.scores import by_unit, compare
from etude.lab.tables import column, find_column, keys, numbers, read_table, texts
from etude.lab.training import device_named

CORNERS = ("x_min", "y_min", "z_min", "x_max", "y_max", "z_max")
ALL_STEPS = "the whole program"
METHODS = (ALL_STEPS, "tracking alone", "the best frame alone", "a random instance")


@dataclass(frozen=True)
class Asked:
    scene: Path
    text: str
    truth: Array | None = None


@validated
def locate(
    folder: PathName,
    query: str | None = None,
    *,
    queries: PathName | None = None,
    by: Literal["models", "colour"] = "models",
    detector: str = "facebook/detr-resnet-50",
    segmenter: str = "facebook/sam-vit-base",
    frames: Count = 64,
    track: Count = 32,
    expand: Count = 32,
    depth_scale: PositiveFloat = 1000,
    seed: Seed = 0,
    device: Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Find a described object's 3D box in depth frames with poses.

    Args:
        folder: A scene as ScanNet exports it, with color/, depth/, pose/ and intrinsic/. Or a
            folder of scenes.
        query: As in "the chair nearest the couch". It is read by rule, for a class and one of
            nearest, farthest, largest, smallest, highest and lowest.
        queries: A file with the columns scene and query. With x_min to z_max too, it is scored.
        by: How objects are found. In drawn scenes, a colour is a class.
        detector: A DETR model, whose classes can be asked for.
        segmenter: A SAM model.
        frames: The most that are used of a scene, evenly spaced.
        track: The most frames that are tracked.
        expand: The most that are added because they see the object's middle.
        depth_scale: A depth map's levels to a metre.
        seed: Of the baseline that chooses at random.
    """
    if (query is None) == (queries is None):
        raise InputError("Give either a description or --queries.")
    scenes, report = scenes_in(folder_at(folder), "depth"), Report("locate", out, progress)
    asked = _read_queries(queries, scenes) if queries else [Asked(s, str(query)) for s in scenes]
    filmed = {scene: frames_of(scene, with_depth=True) for scene in {a.scene for a in asked}}
    perception: Perception = ByColour()
    if by == "models":
        perception = InPhotographs(detector, segmenter, device_named(device))
    parsed = _parse(asked, perception, report)
    shown, chance = report.progress, np.random.default_rng(seed)
    rows: list[dict[str, Any]]
    rows = [
        {"scene": each.scene.name, "query": each.text} | dict.fromkeys(CORNERS) for each in asked
    ]
    ious, last = {name: np.zeros(len(asked)) for name in METHODS}, None
    is_repeated = np.zeros(len(asked), bool)
    for row, each in sorted(enumerate(asked), key=lambda pair: pair[1].scene):
        if each.scene != last:
            last, own = each.scene, filmed[each.scene]
            kept = np.linspace(0, len(own) - 1, min(frames, len(own)), dtype=int)
            scene = Scene([own[n] for n in kept], perception, depth_scale, shown.advance)
            shown.begin(f"Looking through {each.scene.name}", len(kept))
        if (wanted := parsed.get(each.text)) is None or (chosen := scene.choose(wanted)) is None:
            continue
        is_repeated[row] = len(scene.instances(chosen[0], wanted.name)) > 1
        boxes = _boxes(scene, wanted, chosen, each, (track, expand), chance, report)
        if (box := boxes[ALL_STEPS]) is not None:
            rows[row] |= dict(zip(CORNERS, box.ravel().round(3).tolist(), strict=True))
            if len(asked) == 1:
                low, high = box.round(3).tolist()
                report.note(f"The box goes from {low} to {high}, in metres.")
        if each.truth is not None:
            for name, found in boxes.items():
                ious[name][row] = box_iou(found, each.truth)
    report.write_rows("boxes.csv", rows)
    missed = sum(row["x_min"] is None for row in rows)
    report.note(f"Found {len(rows) - missed:,} of {len(rows):,} objects. They are in boxes.csv.")
    if asked[0].truth is not None:
        _score(np.array([each.scene.name for each in asked]), is_repeated, ious, report)
        rows = [row | {"IoU": iou} for row, iou in zip(rows, ious[ALL_STEPS].tolist(), strict=True)]
    report.table("Boxes", rows)
    return report.finish()


def _read_queries(file: PathName, scenes: list[Path]) -> list[Asked]:
    table, named = read_table(file), {scene.name.casefold(): scene for scene in scenes}
    is_one = len(scenes) == 1 and not find_column(table, "scene", "scene_id")
    names = list(named) * len(table.rows) if is_one else keys(table, "scene", "scene_id")
    if unknown := [name for name in names if name not in named]:
        raise InputError(f"{file} names the scene {unknown[0]!r}, which is not in the folder.")
    truths: Any = [None] * len(names)
    if any(find_column(table, corner) for corner in CORNERS):
        truths = np.column_stack([numbers(table, corner) for corner in CORNERS]).reshape(-1, 2, 3)
        for row in np.flatnonzero((truths[:, 0] >= truths[:, 1]).any(1)):
            raise InputError(f"{table.origin(table.numbers[row])}: a minimum is not the smaller.")
    rows = zip(names, texts(table, column(table, "query", "description")), truths, strict=True)
    return [Asked(named[name], text, truth) for name, text, truth in rows]


def _parse(asked: list[Asked], perception: Perception, report: Report) -> dict[str, Query]:
    """A description that names no class is a miss, unless none does."""
    parsed, errors = {}, []
    for text in dict.fromkeys(each.text for each in asked):
        try:
            parsed[text] = Query.parse(text, perception.classes)
        except InputError as error:
            errors.append(error)
    if not parsed:
        raise errors[0]
    if errors:
        report.note(f"Descriptions that count as missed: {len(errors):,}. {errors[0]}")
    if partly := [text for text, query in parsed.items() if not query.is_whole]:
        report.note(
            f"Descriptions of which only the class was read: {len(partly):,}, as {partly[0]!r}."
        )
    return parsed


def _boxes(
    scene: Scene,
    query: Query,
    chosen: tuple[int, int],
    asked: Asked,
    most: tuple[int, int],
    chance: np.random.Generator,
    report: Report,
) -> dict[str, Array | None]:
    """By method. The baselines' are found only if there is a truth to score them by."""
    frame, instance = chosen
    tracked = scene.track(query.name, frame, instance, most[0])
    masks = [scene.expand(tracked, most[1])]
    if asked.truth is not None:
        other = int(chance.integers(len(scene.instances(frame, query.name))))
        masks += [tracked, {frame: tracked[frame]}, masks[0]]
        if other != instance:
            masks[-1] = scene.expand(scene.track(query.name, frame, other, most[0]), most[1])
    shown = list(dict.fromkeys([frame, list(masks[0])[-1]]))
    panels = [overlaid(np.array(scene.picture(n)), np.where(masks[0][n], 6, -1)) for n in shown]
    report.picture(f"{asked.scene.name}: {asked.text}", side_by_side(panels))
    return {name: box_of(scene.points(each)) for name, each in zip(METHODS, masks, strict=False)}


def _score(scenes: Array, is_repeated: Array, ious: dict[str, Array], report: Report) -> None:
    """The unit is the scene, if there are several."""
    unit, units = (
        ("scenes", scenes) if len(set(scenes)) > 1 else ("queries", np.arange(len(scenes)))
    )
    every = np.ones(len(scenes), bool)
    kinds = [("Mean IoU", every, 0.0), ("IoU of 0.25 or more", every, 0.25)]
    kinds.append(("IoU of 0.5 or more", every, 0.5))
    if 0 < is_repeated.sum() < len(scenes):
        kinds.append(("Mean IoU, where the class is unique", ~is_repeated, 0))
        kinds.append(("Mean IoU, where it is repeated", is_repeated, 0))
    for title, kept, least in kinds:
        values = {name: each >= least if least else each for name, each in ious.items()}
        means = {name: by_unit(each[kept], units[kept]) for name, each in values.items()}
        report.add(compare(title, unit, {ALL_STEPS: means.pop(ALL_STEPS)}, means))
