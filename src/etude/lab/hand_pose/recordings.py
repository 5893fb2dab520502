"""An event camera's recordings, as frames of each pixel's latest event, with their labels."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from etude.core.errors import InputError
from etude.core.text import describe
from etude.lab.pictures import Array, child

EVENTS = ("events.h5", "events.hdf5", "events.txt")
MOST_EVENTS, MOST_BYTES = 200_000_000, 2**33


def read_events(path: Path) -> Array:
    """Rows of seconds, column, row and polarity, in order of time. Text has those four on each
    line. HDF5 has t, x, y and p, perhaps under events. Whole times are in microseconds."""
    try:
        if path.suffix.lower() == ".txt":
            events = np.loadtxt(path, ndmin=2, max_rows=MOST_EVENTS + 1, encoding="utf-8-sig")
        else:
            with h5py.File(path) as file:
                group = file.get("events", file)
                parts = [group[name][: MOST_EVENTS + 1] for name in "txyp"]
            events = np.column_stack(parts).astype(float)
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    if events.shape[1] != 4 or not 0 < len(events) <= MOST_EVENTS or not np.isfinite(events).all():
        raise InputError(f"{path} needs 1 to {MOST_EVENTS:,} events, each with t, x, y and p.")
    if not (events[:, 0] % 1).any():
        events[:, 0] /= 1e6
    return events[np.argsort(events[:, 0], stable=True)]


def latest_events(events: Array, end: float, window: float, sensor: Array, size: int) -> Array:
    """`[2, size, size]`, by polarity: the time of the latest event, from 0 to 1 over the window."""
    times = events[:, 0]
    own = events[slice(*np.searchsorted(times, [end - window, end], "right"))]
    columns, rows = (own[:, 1:3] * size // sensor).astype(int).T
    frame = np.zeros((2, size, size), np.float32)
    np.maximum.at(frame, ((own[:, 3] > 0) * 1, rows, columns), (own[:, 0] - end) / window + 1)
    return frame


@dataclass(frozen=True)
class Recording:
    """`joints` are `[frames, 2, joints, 3]` from the wrist, left first, and NaN for no hand."""

    name: str
    times: Array
    frames: Tensor
    sensor: Array
    joints: Tensor | None = None
    masks: Tensor | None = None


def read_recording(folder: Path, window: float, size: int, sensor: Array | None) -> Recording:
    """Without labels, it needs the `sensor`'s width and height, and has a frame for each window."""
    path, labels = child(folder, *EVENTS), child(folder, "labels.npz")
    assert path is not None
    events, joints, masks = np.asfortranarray(read_events(path)), None, None
    if labels is not None:
        times, joints, full = _read_labels(labels)
        sensor = np.array(full.shape[:1:-1])
        masks = torch.cat(
            [
                functional.interpolate(some.float(), (size, size), mode="area") > 0.4
                for some in full.split(64)
            ]
        )
    elif sensor is None:
        raise InputError(f"{folder} has no labels.npz.")
    elif (events[-1, 0] - events[0, 0]) / window * 4 * size**2 > MOST_BYTES:
        raise InputError(f"{path} is too long to hold as frames. Are its times in seconds?")
    else:
        times = np.arange(events[0, 0], events[-1, 0] + 1e-9, window) + window
    if ((events[:, 1:3] < 0) | (events[:, 1:3] >= sensor)).any():
        raise InputError(f"{path} has events outside a sensor of {sensor[0]} by {sensor[1]}.")
    frames = [latest_events(events, end, window, sensor, size).astype(np.float16) for end in times]
    if labels is not None and np.mean([frame.any() for frame in frames]) < 0.1:
        raise InputError(f"Hardly any time in {labels} has events before it. They are in seconds.")
    return Recording(folder.name, times, torch.tensor(np.array(frames)), sensor, joints, masks)


def _read_labels(path: Path) -> tuple[Array, Tensor, Tensor]:
    try:
        with np.load(path) as file:
            times, joints, masks = (
                file["t"].astype(float),
                file["joints"].astype(float),
                file["masks"] > 0,
            )
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}. {describe(error)}") from None
    are_pairs = all(
        each.ndim == 4 and each.shape[:2] == (*times.shape, 2) for each in (joints, masks)
    )
    if not (are_pairs and joints.size and joints.shape[3] == 3 and np.isfinite(times).all()):
        raise InputError(
            f"{path} needs t [N], joints [N, 2, J, 3] and masks [N, 2, height, width]."
        )
    return times, torch.tensor(joints - joints[:, :, :1]).float(), torch.tensor(masks)
