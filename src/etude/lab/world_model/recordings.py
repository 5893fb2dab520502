"""Episodes of frames, with the keys and the event that led to each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.core.task import column_key
from etude.lab.pictures import child, pictures_in, read_square
from etude.lab.tables import find_column, numbers, read_table, texts

CONTROLS = ("controls.csv", "controls.tsv", "controls.jsonl", "controls.parquet", "controls.xlsx")
NO_KEYS = ("frame", "step", "time", "timestamp", "event")
MOST_BYTES, MOST_KEYS, MOST_EVENTS = 2**33, 32, 256


@dataclass(frozen=True)
class Episode:
    """`frames` are bytes. `controls` has each key's strength, and a 1 for the event in force."""

    name: str
    frames: Tensor
    controls: Tensor


@dataclass(frozen=True)
class Controls:
    keys: list[str]
    events: list[str]

    @classmethod
    def of(cls, folders: list[Path]) -> Self:
        keys, events = dict[str, None](), set[str]()
        for folder in folders:
            table = read_table(_controls_in(folder))
            keys |= dict.fromkeys(k for k in map(column_key, table.names()) if k not in NO_KEYS)
            if name := find_column(table, "event"):
                events |= {event.casefold() for event in texts(table, name)}
        if len(keys) > MOST_KEYS or len(events) > MOST_EVENTS:
            raise InputError(f"There may be {MOST_KEYS} keys and {MOST_EVENTS} events.")
        return cls(list(keys), sorted(events - {""}))

    def read(self, folders: list[Path], size: int) -> list[Episode]:
        files = {folder: pictures_in(folder) for folder in folders}
        if sum(map(len, files.values())) * 3 * size**2 > MOST_BYTES:
            raise InputError(f"At --size {size}, these frames take over {MOST_BYTES // 2**30} GiB.")
        return [self._episode(folder, own, size) for folder, own in files.items()]

    def _episode(self, folder: Path, files: list[Path], size: int) -> Episode:
        table = read_table(_controls_in(folder))
        if len(table.rows) != len(files):
            raise InputError(
                f"{table.source} has {len(table.rows):,} rows for {len(files):,} frames."
            )
        strengths = np.array([numbers(table, key) for key in self.keys]).reshape(-1, len(files)).T
        if np.abs(strengths).max(initial=0) > 1:
            raise InputError(f"{table.source}: a key's strength must lie from -1 to 1.")
        name = find_column(table, "event")
        events = [event.casefold() for event in texts(table, name)] if name else [""] * len(files)
        if unknown := set(events) - {"", *self.events}:
            raise InputError(
                f"{table.source} has the event {min(unknown)!r}, which was not learned."
            )
        in_force = np.array(events)[:, None] == np.array(["", *self.events])
        frames = torch.tensor(np.stack([read_square(path, size) for path in files]))
        return Episode(folder.name, frames, torch.tensor(np.hstack([strengths, in_force])).float())


def _controls_in(folder: Path) -> Path:
    return child(folder, *CONTROLS) or folder / CONTROLS[0]
