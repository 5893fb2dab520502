"""Folders of NIfTI volumes, laid out as the Decathlon's or nnU-Net's are."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform

from etude.core.errors import InputError
from etude.core.text import describe
from etude.lab.pictures import Array, child
from etude.lab.tables import find_column, keys, read_table
from etude.tasks.readers.shards import files_in

MOST_VOXELS, MOST_LABEL = 2**29, 2**15 - 1
PATIENT = [who + end for who in ("patient", "subject", "participant") for end in ("", "_id", "id")]
_SUFFIX = re.compile(r"(?i)\.nii(\.gz)?$")


@dataclass(frozen=True)
class Volume:
    """`voxels` are `[channels, x, y, z]`. They, their `spacing` and `affine` are turned to RAS."""

    voxels: Array
    spacing: Array
    affine: Array
    file: Any

    def write_mask(self, mask: Array, path: Path) -> None:
        turn = ornt_transform(axcodes2ornt("RAS"), io_orientation(self.file.affine))
        turned_back = apply_orientation(mask, turn).astype(np.uint16)
        nibabel.save(nibabel.Nifti1Image(turned_back, self.file.affine), path)


def read_volume(path: Path, like: Volume | None = None) -> Volume:
    try:
        file: Any = nibabel.load(path)
        if len(file.shape) not in (3, 4) or np.prod(file.shape, dtype=float) > MOST_VOXELS:
            raise ValueError(f"it is {file.shape}, not a volume of up to {MOST_VOXELS:,} voxels")
        turned = nibabel.as_closest_canonical(file)
        voxels = np.nan_to_num(turned.get_fdata(caching="unchanged", dtype=np.float32), posinf=0)
    except Exception as error:  # nibabel, gzip and zlib each have their own.
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    if like is not None:
        other, shapes = like.file.get_filename(), (voxels.shape[:3], like.voxels.shape[1:])
        if sorted(shapes[0]) != sorted(shapes[1]):
            raise InputError(f"{path} is {file.shape}, and {other} is {like.file.shape}.")
        if shapes[0] != shapes[1] or not np.allclose(turned.affine, like.affine, atol=0.05):
            raise InputError(f"{path} does not lie where {other} does. Save it with that affine.")
    channels = np.moveaxis(voxels.reshape(*voxels.shape[:3], -1), 3, 0)
    return Volume(channels, nibabel.affines.voxel_sizes(turned.affine), turned.affine, file)


def read_mask(path: Path, like: Volume | None = None) -> Volume:
    volume = read_volume(path, like)
    mask = volume.voxels.round().clip(0, MOST_LABEL)
    if len(mask) > 1 or np.abs(volume.voxels - mask).max() > 0.01:
        raise InputError(f"{path} is no mask, of whole numbers from 0 to {MOST_LABEL:,}.")
    return replace(volume, voxels=mask.astype(np.int16))


def volumes_in(folder: Path) -> dict[str, Path]:
    """By name, without the suffix."""
    found: dict[str, Path] = {}
    for path in filter(lambda each: _SUFFIX.search(each.name), files_in(folder)):
        if found.setdefault(_SUFFIX.sub("", path.name), path) != path:
            raise InputError(f"{path} has the name of another volume in {folder}.")
    if not found:
        raise InputError(f"{folder} has no .nii or .nii.gz files.")
    return found


@dataclass(frozen=True)
class Case:
    """`patient` is empty unless cases.csv names one."""

    name: str
    images: list[Path]
    mask: Path | None
    patient: str

    @property
    def unit(self) -> str:
        return self.patient or self.name

    def read(self, channels: int | None = None) -> tuple[Volume, Array]:
        """With its mask, which is empty if it has none."""
        first = read_volume(self.images[0])
        more = [read_volume(path, first).voxels for path in self.images[1:]]
        voxels = np.concatenate([first.voxels, *more])
        if channels and len(voxels) != channels:
            raise InputError(f"{self.name} has {len(voxels)} channels, and needs {channels}.")
        mask = read_mask(self.mask, first).voxels[0] if self.mask else np.empty(0)
        return replace(first, voxels=voxels), mask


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
    patients = listed(folder, list(channels))
    return [Case(name, paths, masks.get(name), patients[name]) for name, paths in channels.items()]


def listed(folder: Path, names: list[str], column: str | None = None) -> dict[str, str]:
    """Each case's value in a column of cases.csv. By default its patient, if that is given."""
    file = child(folder, "cases.csv", "cases.tsv", "cases.xlsx")
    table = read_table(file) if file else None
    if column and table is None:
        raise InputError(f"--by needs {folder / 'cases.csv'}, with the columns case and {column}.")
    if table is None or not (column := column or find_column(table, *PATIENT)):
        return dict.fromkeys(names, "")
    cases = [_SUFFIX.sub("", name) for name in keys(table, "case", "case_id", "name", "id")]
    values = dict(zip(cases, keys(table, column), strict=True))
    if lacking := [name for name in names if name.casefold() not in values]:
        raise InputError(f"{file} has no row for the case {lacking[0]}.")
    return {name: values[name.casefold()] for name in names}
