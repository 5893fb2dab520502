"""Trains, predicts and studies, or does only the last one or two."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from etude.core.errors import InputError
from etude.core.images import digest_of
from etude.core.progress import Progress
from etude.core.text import count
from etude.lab import training
from etude.lab.arguments import Count, Device, Holdout, Minutes, PathName, Seed, validated
from etude.lab.pictures import folder_at
from etude.lab.result import Report, Result
from etude.lab.segmentation import patches, scoring
from etude.lab.segmentation.network import AXES, Ensemble, plan
from etude.lab.segmentation.volumes import Case, cases_in, listed
from etude.lab.training import Budget, held_out, scratch_folder, seeded

FOLDS = 5


@validated
def segment(
    folder: PathName,
    *,
    predictions: PathName | None = None,
    model: PathName | None = None,
    test: PathName | None = None,
    by: str | None = None,
    holdout: Holdout = 0.25,
    regions: list[str] | None = None,
    folds: Annotated[int, Field(ge=1, le=FOLDS)] = 1,
    mirror: bool = True,
    channels: Annotated[int, Field(ge=1, le=128)] = 8,
    levels: Annotated[int, Field(ge=1, le=8)] = 4,
    patch_voxels: Annotated[int, Field(ge=512)] = 64**3,
    batch: Annotated[int, Field(ge=1, le=256)] = 2,
    minutes: Minutes = 10,
    steps: Count | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Learn to segment NIfTI volumes, and find where that fails.

    Args:
        folder: Holds images/ and labels/, or imagesTr/ and labelsTr/. A cases.csv with the columns
            case and patient keeps each patient on one side of every split.
        predictions: A folder of masks from any segmenter. It is only studied, against the true
            masks in FOLDER.
        model: An earlier run, which segments FOLDER and is scored if that has labels.
        test: Another folder, to score on. By default cases are held out.
        by: A column of cases.csv, such as site, whose values are held out whole.
        holdout: The share that is held out.
        regions: Labels that form one region, as in 1+2. Repeat it for several, which may overlap.
            By default each label is one.
        folds: How many of five folds to train and average. They share the minutes.
        mirror: Train and predict on mirror images too, except along an axis whose two sides hold
            different labels.
        channels: Of the first level. nnU-Net has 32.
        levels: The most that the U-Net has.
        patch_voxels: The most in a patch. nnU-Net has about two million.
        batch: Patches in a step.
    """
    if sum(map(bool, (predictions, model, test, by))) > 1:
        raise InputError("Give only one of --predictions, --model, --test and --by.")
    if model and regions:
        raise InputError("A --model has its own regions. For others, study its --predictions.")
    folder, report = folder_at(folder), Report("segment", out, progress)
    budget, place = Budget(minutes / folds, steps, report.progress), training.device_named(device)
    if predictions is not None:
        scoring.study_alone(folder, folder_at(predictions), regions, report)
        return report.finish()
    cases = cases_in(folder, need_masks=model is None)
    if model is not None:
        scoring.predict(training.load(model, "segment", Ensemble).to(place), cases, report)
        return report.finish()

    if test is not None:
        tested = cases_in(folder_at(test), need_masks=True)
    else:
        units = {case.name: case.unit for case in cases}
        groups = listed(folder, list(units), by) if by else units
        chosen = held_out(list(groups.values()), holdout, seed, f"values of {by or 'patient'}")
        tested = [case for case in cases if groups[case.name] in chosen]
        cases = [case for case in cases if groups[case.name] not in chosen]
        if by:
            report.note(f"Held out, by {by}: {', '.join(sorted(chosen))}.")
    if not all(case.patient for case in (*cases, *tested)):
        report.note("Each case was taken for a patient, since no cases.csv has a column patient.")
    learned, shape, settings = _survey(cases, tested, regions, report)
    order = np.random.default_rng(seed).permutation(sorted({case.unit for case in learned}))
    fold_of = {str(unit): index % FOLDS for index, unit in enumerate(order)}
    settings["patch"], settings["strides"] = plan(shape, levels, patch_voxels)
    with seeded(seed), scratch_folder() as scratch:
        network = Ensemble(folds=folds, channels=channels, **settings).to(place)
        stored = patches.store(learned, network, scratch, report)
        mirrored = [axis for axis in AXES if mirror and not network.names_a_side(axis)]
        network.settings["mirrored_axes"] = mirrored
        if mirror and (sided := [name for axis, name in AXES.items() if axis not in mirrored]):
            report.note(f"Nothing was mirrored {' or '.join(sided)}: the labels name those sides.")
        for fold in range(folds):
            own = [stored[case.name] for case in learned if fold_of[case.unit] != fold]
            losses = patches.train(network, fold, own, batch=batch, seed=seed, budget=budget)
    training.keep(network, losses, report, "Loss of the last fold")
    scoring.out_of_fold(network, [case for case in learned if fold_of[case.unit] == 0], report)
    scoring.predict(network, tested, report)
    return report.finish()


def _survey(
    cases: list[Case], tested: list[Case], regions: list[str] | None, report: Report
) -> tuple[list[Case], list[float], dict[str, Any]]:
    """The cases that share no patient and no image with a tested one, their median shape, and
    settings. Every case is read, so a bad one is found before training."""
    taken, inputs = {case.patient for case in tested if case.patient}, None
    for case in report.track("Reading the test volumes", tested):
        inputs = len(voxels := case.read(inputs)[0].voxels)
        taken.add(digest_of(voxels.tobytes()))
    learned, spacings, extents, labels = [], [], [], set[int]()
    for case in report.track("Reading the other volumes", cases):
        volume, mask = case.read(inputs)
        if case.patient not in taken and digest_of(volume.voxels.tobytes()) not in taken:
            learned.append(case)
            spacings.append(volume.spacing)
            extents.append(volume.spacing * mask.shape)
            labels.update(np.unique(mask).tolist())
    if len({case.unit for case in learned}) < FOLDS:
        raise InputError(f"Training needs {FOLDS} patients, of whom no image is tested.")
    if left_out := len(cases) - len(learned):
        report.note(f"Not trained on, for a tested patient or image: {count(left_out, 'case')}.")
    spacing, found = np.median(spacings, 0), scoring.regions_of(regions, labels)
    shape = (np.median(extents, 0) / spacing).round().clip(1).tolist()
    return learned, shape, {"spacing": spacing.tolist(), "inputs": inputs, "regions": found}
