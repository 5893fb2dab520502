"""Trains, predicts and studies, or does only the last one or two."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from etude.core.errors import InputError
from etude.core.files import writing
from etude.core.images import digest_of
from etude.core.paths import cache_home
from etude.core.progress import Progress
from etude.lab import training
from etude.lab.arguments import Count, Device, Holdout, Minutes, PathName, Seed, validated
from etude.lab.pictures import Array, folder_at
from etude.lab.result import Report, Result
from etude.lab.segmentation import network as net
from etude.lab.segmentation.scoring import (
    out_of_fold,
    predict,
    regions_of,
    require_channels,
    study_alone,
)
from etude.lab.segmentation.volumes import Case, cases_in, groups_of, read_mask
from etude.lab.training import Budget, held_out, seeded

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
    folder, report = folder_at(folder), Report("segment", out)
    budget, place = Budget.of(minutes, steps, progress), training.device_named(device)
    if predictions is not None:
        study_alone(folder, folder_at(predictions), regions, report, budget.progress)
        return report.finish()
    cases = cases_in(folder, need_masks=model is None)
    patients = _patients(folder, cases)
    if model is not None:
        trained = training.load(model, "segment", net.Ensemble).to(place)
        predict(trained, cases, patients, report, budget.progress)
        return report.finish()

    if test is not None:
        tested = cases_in(folder_at(test), need_masks=True)
        tested_patients = _patients(folder_at(test), tested)
        taken = {key for case in tested for key in _identities(case, tested_patients)}
        learned = [case for case in cases if taken.isdisjoint(_identities(case, patients))]
        if left_out := len(cases) - len(learned):
            report.note(f"Cases not trained on, since --test has their patient: {left_out:,}.")
    else:
        groups = groups_of(folder, list(patients), by) if by else patients
        chosen = held_out(list(groups.values()), holdout, seed, f"values of {by or 'patient'}")
        tested, tested_patients = [c for c in cases if groups[c.name] in chosen], patients
        apart = {patients[case.name] for case in tested}
        learned = [case for case in cases if patients[case.name] not in apart]
        if all(name == patient for name, patient in patients.items()):
            report.note("Each case was taken for a patient, since no cases.csv names them.")
        if by:
            report.note(f"Held out, by {by}: {', '.join(sorted(chosen))}.")
    order = np.random.default_rng(seed).permutation(sorted({patients[c.name] for c in learned}))
    if len(order) < FOLDS:
        raise InputError(f"Training needs {FOLDS} patients that are not held out.")
    fold_of = {str(patient): index % FOLDS for index, patient in enumerate(order)}
    settings = _survey(learned, tested, regions, budget.progress)
    patch, strides = net.plan(settings.pop("shape"), levels, patch_voxels)
    settings |= {"patch": patch, "strides": strides, "channels": channels}
    with seeded(seed), _scratch() as scratch:
        network = net.Ensemble(folds=folds, **settings).to(place)
        stored = _prepare(network, learned, scratch, budget.progress)
        sided = [axis for axis in net.AXES if not mirror or network.names_a_side(axis)]
        network.settings["mirrored_axes"] = [axis for axis in net.AXES if axis not in sided]
        for axis in sided if mirror else ():
            report.note(
                f"Nothing was mirrored {net.AXES[axis]}, since the labels name those sides."
            )
        for fold in range(folds):
            own = [stored[c.name] for c in learned if fold_of[patients[c.name]] != fold]
            patches = net.Patches(own, network, seed + fold)
            losses = net.train(network, fold, patches, batch, budget.share(1 / folds))
    with report.file(training.WEIGHTS) as path:
        training.save(path, "segment", network, network.settings)
    report.plot("Loss of the last fold", training.loss_curve(losses))
    validated_on = [case for case in learned if fold_of[patients[case.name]] == 0]
    out_of_fold(network, validated_on, report, budget.progress)
    predict(network, tested, tested_patients, report, budget.progress)
    return report.finish()


@contextmanager
def _scratch() -> Iterator[Path]:
    """Not the system's temporary folder, which is often small, or in memory."""
    with writing(cache_home()):
        cache_home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="volumes-", dir=cache_home()) as folder:
            yield Path(folder)


def _identities(case: Case, patients: dict[str, str]) -> set[str]:
    """Its image's digest, and its patient if cases.csv names one. Case names recur by chance."""
    return {digest_of(case.images[0].read_bytes()), patients[case.name]} - {case.name}


def _patients(folder: Path, cases: list[Case]) -> dict[str, str]:
    return groups_of(folder, [case.name for case in cases], None)


def _survey(
    learned: list[Case], tested: list[Case], regions: Sequence[str] | None, progress: Progress
) -> dict[str, Any]:
    """Reads every case, so that a bad one is found before training. The plan is of `learned`."""
    progress.begin("Reading the volumes", len(learned) + len(tested))
    spacings, extents, labels, inputs = list[Array](), [], set(), 0
    for case in (*learned, *tested):
        assert case.mask is not None
        volume = case.read()
        mask = read_mask(case.mask, volume).voxels
        inputs = inputs or len(volume.voxels)
        require_channels(case, volume.voxels, inputs)
        if len(spacings) < len(learned):
            spacings.append(volume.spacing)
            extents.append(volume.spacing * mask.shape[1:])
            labels |= set(np.unique(mask).tolist())
        progress.advance()
    spacing = np.median(spacings, 0)
    found = {
        "spacing": spacing.tolist(),
        "shape": (np.median(extents, 0) / spacing).round().clip(1),
    }
    return found | {"inputs": inputs, "regions": regions_of(regions, labels)}


def _prepare(
    network: net.Ensemble, cases: list[Case], scratch: Path, progress: Progress
) -> dict[str, tuple[Path, Path, Array]]:
    progress.begin("Resampling", len(cases))
    stored, chance = {}, np.random.default_rng(0)
    for number, case in enumerate(cases):
        assert case.mask is not None
        voxels = net.prepared(case.read(), network.settings["spacing"])
        mask = net.resized(read_mask(case.mask).voxels, voxels.shape[1:], "nearest-exact")[0]
        files = scratch / f"{number}.npy", scratch / f"{number}-mask.npy"
        np.save(files[0], voxels.half().numpy())
        np.save(files[1], mask.short().numpy())
        stored[case.name] = *files, chance.permutation(np.argwhere(mask.numpy()))[:1000].copy()
        regions = net.resized(net.in_regions(mask.numpy(), network.regions), network.patch)
        network.mean_mask += regions.to(network.mean_mask) / len(cases)
        progress.advance()
    return stored
