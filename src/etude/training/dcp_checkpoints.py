"""Reads the checkpoints of format 1 that torch.distributed.checkpoint wrote.

Their index is a pickle, which torch's own reader would execute. Here every class or function that
it names is replaced by an inert record, so nothing is imported or called.
"""

import io
import pickle
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from etude.core.text import describe

INDEX = ".metadata"


class _Record:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Record


def open_shards(folder: Path) -> dict[str, list[Callable[[], Tensor]]]:
    """For each tensor, what reads its shards, in the order of their rows. Raises `ValueError` or
    `OSError` for a damaged checkpoint."""
    shards: dict[str, list[Callable[[], Tensor]]] = defaultdict(list)
    for name, _, file, offset, length in sorted(_read_index(folder / INDEX)):
        path = folder / file
        if path.stat().st_size < offset + length:
            raise ValueError(f"{file} is cut short")
        shards[name].append(partial(_read_shard, path, offset, length))
    return dict(shards)


def _read_index(path: Path) -> list[tuple[str, tuple[int, ...], str, int, int]]:
    """Each shard's tensor and its position there, and its file, offset and length."""
    content, entries = path.read_bytes(), []
    try:
        index = _InertUnpickler(io.BytesIO(content)).load()
        for key, place in index.state["storage_data"].items():
            (position,) = key.state["offset"].arguments
            entry = (
                str(key.state["fqn"]),
                tuple(map(int, position)),
                Path(place.state["relative_path"]).name,
                int(place.state["offset"]),
                int(place.state["length"]),
            )
            entries.append(entry)
    except Exception as error:  # Arbitrary bytes can raise nearly anything.
        raise ValueError(f"{INDEX} is no index of tensors ({describe(error)})") from error
    return entries


def _read_shard(path: Path, offset: int, length: int) -> Tensor:
    with path.open("rb") as file:
        file.seek(offset)
        content = io.BytesIO(file.read(length))
    try:
        tensor: Tensor = torch.load(content, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path.name} holds no tensor at byte {offset}") from error
    return tensor
