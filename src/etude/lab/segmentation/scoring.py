"""Brings masks to the study: those of a network here, or anyone's."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from etude.core.errors import InputError
from etude.lab.pictures import child
from etude.lab.result import Report, in_words
from etude.lab.segmentation.network import Ensemble, as_labels, in_regions, prepared, resized
from etude.lab.segmentation.study import BASELINE, Study, dice
from etude.lab.segmentation.volumes import Case, listed, read_mask, volumes_in
from etude.stats.intervals import mean_interval

OWN, MOST_REGIONS, MEAN_SHAPE = "the U-Net", 128, (48, 48, 48)


def regions_of(given: Sequence[str] | None, labels: set[int]) -> list[list[int]]:
    known = [str(label) for label in sorted(labels - {0})]
    named = [re.split(r"[+,\s]+", each.strip()) for each in given or known]
    if unknown := [label for region in named for label in region if label not in known]:
        raise InputError(f"--regions: no mask has the label {unknown[0]!r}.")
    if not 1 <= len(named) <= MOST_REGIONS:
        raise InputError(f"The masks need 1 to {MOST_REGIONS} labels, and have {len(named):,}.")
    return [sorted(set(map(int, region))) for region in named]


def out_of_fold(network: Ensemble, cases: list[Case], report: Report) -> None:
    scores, regions = [], network.regions
    for case in report.track("Scoring out of fold", cases):
        volume, truth = case.read()
        chances = network.chances(prepared(volume, network.settings["spacing"]), 0)
        scores.append(dice(truth, as_labels(chances, regions, truth.shape), regions).mean())
    mean = in_words(mean_interval(scores))
    report.note(f"Out of fold, on {len(cases):,} cases, the first fold alone has a Dice of {mean}.")


def predict(network: Ensemble, cases: list[Case], report: Report) -> None:
    """Each addition to the first fold is scored apart."""
    study, folds = Study(network.regions), range(len(network.folds))
    for case in report.track("Segmenting", cases):
        volume, truth = case.read(network.settings["inputs"])
        voxels, shape = prepared(volume, network.settings["spacing"]), volume.voxels.shape[1:]
        ways = {"the first fold": (first := network.chances(voxels, 0))}
        total = sum((network.chances(voxels, fold) for fold in folds[1:]), first)
        if len(folds) > 1:
            ways["all folds"] = total / len(folds)
        if len(mirrorings := network.mirrorings) > 1:
            flipped = (network.chances(voxels, f, m) for f in folds for m in mirrorings[1:])
            ways["with mirroring"] = sum(flipped, total) / (len(mirrorings) * len(folds))
        _, whole = ways.popitem()  # The last has every addition.
        ways = {OWN: whole, **ways, BASELINE: network.mean_mask.cpu()}
        found = {name: as_labels(each, network.regions, shape) for name, each in ways.items()}
        with report.file(f"masks/{case.name}.nii.gz") as path:
            volume.write_mask(found[OWN], path)
        if case.mask:
            study.add(case.name, case.unit, volume, truth, found)
    if cases[0].mask:
        study.write(report)
    report.note(f"The masks are in {report.result.out / 'masks'}. No score shows clinical fitness.")


def study_alone(folder: Path, predictions: Path, given: list[str] | None, report: Report) -> None:
    """The baseline is the mean of the other true masks."""
    truths = volumes_in(child(folder, "labels", "labelsTr") or folder)
    patients = listed(folder, list(found := volumes_in(predictions)))
    if lacking := sorted(found.keys() - truths.keys()):
        raise InputError(f"{found[lacking[0]]} has no true mask of its name in {folder}.")
    if len(truths) > len(found):
        report.note(f"Left out, for want of a prediction: {len(truths) - len(found):,} masks.")
    small, labels = {}, set[int]()
    for name, path in report.track("Reading the masks", truths.items()):
        labels.update(np.unique(mask := read_mask(path).voxels).tolist())
        small[name] = resized(mask, MEAN_SHAPE, "nearest-exact")[0].short().numpy()
    study = Study(regions := regions_of(given, labels))
    total = sum(1.0 * in_regions(each, regions) for each in small.values())
    for name, path in report.track("Scoring", found.items()):
        truth = read_mask(truths[name])
        mask = read_mask(path, like=truth).voxels[0]
        others = (total - in_regions(small[name], regions)) / max(1, len(small) - 1)
        masks = {"the segmenter": mask, BASELINE: as_labels(others, regions, mask.shape)}
        study.add(name, patients[name] or name, truth, truth.voxels[0], masks)
    study.write(report)
