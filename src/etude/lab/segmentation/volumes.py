"""Folders of NIfTI volumes, laid out as the Decathlon's or nnU-Net's are."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations

from etude.core.errors import InputError
from etude.core.text import describe
from etude.lab.pictures import Array, child
from etude.lab.tables import find_column, keys, read_table
from etude.tasks.readers.shards import files_in

MOST_VOXELS = 2**29
PATIENT = ("patient", "patient_id", "subject", "subject_id", "participant", "participant_id")
_SUFFIX = re.compile(r"(?i)\.nii(\.gz)?$")


@dataclass(frozen=True)
class Volume:
    """`voxels` are `[channels, x, y, z]`, turned to RAS. `spacing` is in millimetres."""

    voxels: Array
    spacing: Array
    file: Any

    def require_grid_of(self, other: "Volume") -> None:
        own, theirs = (each.file.get_filename() for each in (self, other))
        if self.voxels.shape[1:] != other.voxels.shape[1:]:
            raise InputError(f"{own} is {self.file.shape}, and {theirs} is {other.file.shape}.")
        if not np.allclose(self._affine(), other._affine(), atol=0.05):
            raise InputError(f"{own} does not lie where {theirs} does. Save it with that affine.")

    def _affine(self) -> Array:
        turn = orientations.io_orientation(self.file.affine)
        return np.asarray(self.file.affine @ orientations.inv_ornt_aff(turn, self.file.shape))

    def write_mask(self, mask: Array, path: Path) -> None:
        """In the file's own orientation."""
        turn = orientations.ornt_transform(
            orientations.axcodes2ornt("RAS"), orientations.io_orientation(self.file.affine)
        )
        stored = orientations.apply_orientation(mask, turn).astype(np.uint16)
        nibabel.save(nibabel.Nifti1Image(stored, self.file.affine), path)


def read_volume(path: Path) -> Volume:
    try:
        file: Any = nibabel.load(path)
        if len(file.shape) not in (3, 4) or np.prod(file.shape, dtype=float) > MOST_VOXELS:
            raise ValueError(
                f"it is {file.shape}, and not a volume of up to {MOST_VOXELS:,} voxels"
            )
        turned = nibabel.as_closest_canonical(file)
        voxels = np.nan_to_num(turned.get_fdata(caching="unchanged", dtype=np.float32), posinf=0)
    except MemoryError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, *_NIBABELS) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    channels_first = np.moveaxis(voxels.reshape(*voxels.shape[:3], -1), 3, 0)
    return Volume(channels_first, np.array(turned.header.get_zooms()[:3], float), file)


_NIBABELS = (
    nibabel.filebasedimages.ImageFileError,
    nibabel.spatialimages.HeaderDataError,
    orientations.OrientationError,
)


def read_mask(path: Path, like: Volume | None = None) -> Volume:
    volume = read_volume(path)
    mask = volume.voxels.round()
    if len(mask) > 1 or np.abs(volume.voxels - mask).max() > 0.01:
        raise InputError(f"{path} is no mask: each voxel must hold one whole number.")
    if not 0 <= mask.min() <= mask.max() < 2**15:
        raise InputError(f"{path}: labels must lie from 0 to {2**15 - 1:,}.")
    if like is not None:
        volume.require_grid_of(like)
    return Volume(mask.astype(np.int16), volume.spacing, volume.file)


def volumes_in(folder: Path) -> dict[str, Path]:
    """By name, without the suffix."""
    files = [path for path in files_in(folder) if _SUFFIX.search(path.name)]
    found = {_SUFFIX.sub("", path.name): path for path in files}
    if not files:
        raise InputError(f"{folder} has no .nii or .nii.gz files.")
    if len(found) < len(files):
        twice = next(path for path in files if path not in found.values())
        raise InputError(f"{twice} has the name of another volume in {folder}.")
    return found


@dataclass(frozen=True)
class Case:
    name: str
    images: list[Path]
    mask: Path | None

    def read(self) -> Volume:
        first, *more = volumes = [read_volume(path) for path in self.images]
        for each in more:
            each.require_grid_of(first)
        return Volume(np.concatenate([v.voxels for v in volumes]), first.spacing, first.file)


def cases_in(folder: Path, *, need_masks: bool) -> list[Case]:
    """A case's channels are one file's fourth axis, or the files NAME_0000, NAME_0001 and so on."""
    images, labels = child(folder, "images", "imagesTr"), child(folder, "labels", "labelsTr")
    if (need_masks or labels) and not (images and labels):
        raise InputError(f"{folder} needs the folders images and labels, or imagesTr and labelsTr.")
    masks, files = volumes_in(labels) if labels else {}, volumes_in(images or folder)
    channels = defaultdict(list)
    for name, path in files.items():
        case = re.sub(r"_\d{4}$", "", name)
        is_channel = case in masks if masks else f"{case}_0000" in files
        channels[case if is_channel and name not in masks else name].append(path)
    if masks and (lone := sorted(masks.keys() ^ channels.keys())):
        raise InputError(f"In {folder}, {lone[0]} does not have both an image and a mask.")
    return [Case(name, paths, masks.get(name)) for name, paths in channels.items()]


def groups_of(folder: Path, names: list[str], column: str | None) -> dict[str, str]:
    """Each case's value in a column of cases.csv. By default its patient, or else itself."""
    file = child(folder, "cases.csv", "cases.tsv", "cases.xlsx")
    table = read_table(file) if file else None
    if not (column := column or (table and find_column(table, *PATIENT)) or None):
        return {name: name for name in names}
    if table is None:
        raise InputError(f"--by needs {folder / 'cases.csv'}, with the columns case and {column}.")
    cases = [_SUFFIX.sub("", name) for name in keys(table, "case", "case_id", "name", "id")]
    values = dict(zip(cases, keys(table, column), strict=True))
    if lacking := [name for name in names if name.casefold() not in values]:
        raise InputError(f"{file} has no row for the case {lacking[0]}.")
    return {name: values[name.casefold()] for name in names}
