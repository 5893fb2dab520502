"""Scores masks beside the mean mask: those of a network here, or anyone's."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.lab.pictures import Array, child
from etude.lab.result import Report, in_words
from etude.lab.scores import by_unit, compare
from etude.lab.segmentation import network as net
from etude.lab.segmentation.study import Study
from etude.lab.segmentation.volumes import Case, groups_of, read_mask, volumes_in
from etude.stats.intervals import mean_interval

BASELINE, MOST_REGIONS = "the mean mask", 128


def regions_of(given: Sequence[str] | None, labels: set[int]) -> list[list[int]]:
    found = [[label] for label in sorted(labels - {0})]
    if given:
        known = {str(label) for label in labels - {0}}
        named = [re.split(r"[+,\s]+", each.strip()) for each in given]
        if unknown := [label for region in named for label in region if label not in known]:
            raise InputError(f"--regions: no mask has the label {unknown[0]!r}.")
        found = [sorted(set(map(int, region))) for region in named]
    if not 1 <= len(found) <= MOST_REGIONS:
        raise InputError(f"The masks need 1 to {MOST_REGIONS} labels, and have {len(found):,}.")
    return found


def require_channels(case: Case, voxels: Array, inputs: int) -> None:
    if len(voxels) != inputs:
        raise InputError(f"{case.name} has {len(voxels)} channels, and {inputs} were expected.")


def _labels(chances: torch.Tensor, shape: Sequence[int], regions: Any) -> Array:
    return net.as_labels(net.resized(chances.cpu(), shape).numpy(), regions)


def out_of_fold(
    network: net.Ensemble, cases: list[Case], report: Report, progress: Progress
) -> None:
    progress.begin("Scoring out of fold", len(cases))
    scores, study = [], Study(network.regions)
    for case in cases:
        assert case.mask is not None
        truth = read_mask(case.mask).voxels[0]
        chances = network.chances(net.prepared(case.read(), network.settings["spacing"]), 0)
        scores.append(study.dice(truth, _labels(chances, truth.shape, network.regions)))
        progress.advance()
    report.note(
        f"Out of fold, on {len(cases):,} cases like its own, the first fold alone has a Dice of "
        f"{in_words(mean_interval(scores))}."
    )


def predict(
    network: net.Ensemble,
    cases: list[Case],
    patients: dict[str, str],
    report: Report,
    progress: Progress,
) -> None:
    """Each addition to the first fold is scored apart."""
    progress.begin("Segmenting", len(cases))
    study, scores, folds = Study(network.regions), defaultdict(list), range(len(network.folds))
    for case in cases:
        volume = case.read()
        require_channels(case, volume.voxels, network.settings["inputs"])
        voxels, shape = net.prepared(volume, network.settings["spacing"]), volume.voxels.shape[1:]
        ways = {"the first fold": network.chances(voxels, 0)}
        total = sum((network.chances(voxels, f) for f in folds[1:]), ways["the first fold"])
        if len(folds) > 1:
            ways["all folds"] = total / len(folds)
        if len(mirrorings := network.mirrorings) > 1:
            flipped = (network.chances(voxels, f, m) for f in folds for m in mirrorings[1:])
            ways["with mirroring"] = sum(flipped, total) / (len(mirrorings) * len(folds))
        ways = {"the U-Net": ways.popitem()[1]} | ways | {BASELINE: network.mean_mask}
        found = {name: _labels(each, shape, network.regions) for name, each in ways.items()}
        with report.file(f"masks/{case.name}.nii.gz") as path:
            volume.write_mask(found["the U-Net"], path)
        if case.mask is not None:
            truth = read_mask(case.mask, volume)
            study.add(case.name, truth, found["the U-Net"], volume.voxels[0])
            for name, mask in found.items():
                scores[name].append(study.dice(truth.voxels[0], mask))
        progress.advance()
    if scores:
        _compare(scores, {case.name: patients[case.name] for case in cases}, report)
        study.write(report)
    report.note(f"The masks are in {report.result.out / 'masks'}. No score shows clinical fitness.")


def _compare(scores: dict[str, list[float]], patients: dict[str, str], report: Report) -> None:
    units = list(patients.values())
    own = {name: by_unit(each, units) for name, each in scores.items()}
    baseline = {BASELINE: own.pop(BASELINE)}
    report.add(
        compare("Dice", "cases" if len({*units}) == len(units) else "patients", own, baseline)
    )


def study_alone(
    folder: Path, predictions: Path, given: Sequence[str] | None, report: Report, progress: Progress
) -> None:
    """The baseline is the mean of the other true masks."""
    truths, found = (
        volumes_in(child(folder, "labels", "labelsTr") or folder),
        volumes_in(predictions),
    )
    if lacking := sorted(found.keys() - truths.keys()):
        raise InputError(f"{found[lacking[0]]} has no true mask of its name in {folder}.")
    if len(truths) > len(found):
        report.note(f"Left out, for want of a prediction: {len(truths) - len(found):,} masks.")
    progress.begin("Reading the masks", len(truths))
    grids, labels = {}, set[int]()
    for name, path in truths.items():
        mask = read_mask(path).voxels
        labels |= set(np.unique(mask).tolist())
        grids[name] = net.resized(mask, [48] * 3, "nearest-exact")[0].short()
        progress.advance()
    regions = regions_of(given, labels)
    total = sum(net.in_regions(grid.numpy(), regions) * 1.0 for grid in grids.values())
    study, own, baseline = Study(regions), [], []
    progress.begin("Scoring", len(found))
    for name, path in found.items():
        truth = read_mask(truths[name])
        shape = truth.voxels.shape[1:]
        mask = read_mask(path, truth).voxels[0]
        others = (total - net.in_regions(grids[name].numpy(), regions)) / max(1, len(grids) - 1)
        study.add(name, truth, mask)
        own.append(study.dice(truth.voxels[0], mask))
        baseline.append(study.dice(truth.voxels[0], _labels(torch.tensor(others), shape, regions)))
        progress.advance()
    _compare(
        {"the segmenter": own, BASELINE: baseline}, groups_of(folder, list(found), None), report
    )
    study.write(report)
