"""Saves and restores the trained weights, the optimiser's state and a method's own parts.

Nothing else needs saving: task order, learning rate and random streams follow from the step.
One process writes safetensors, and several write through torch.distributed.checkpoint. Both hold
the same tensors, and any number of processes reads either.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from etude.core.errors import EtudeError, InputError, newer_format
from etude.core.text import describe
from etude.training.optimiser import Optimiser
from etude.training.seams import Part

FORMAT = "1"
DISTRIBUTED = "torch.distributed.checkpoint"
"""It is slow to import, and one process seldom needs it."""
FILE, VERSION = "state.safetensors", "etude_format"


def states_of(parts: Mapping[str, Part]) -> dict[str, Tensor]:
    return joined({name: part.state() for name, part in parts.items()})


def require_finite(tensors: Mapping[str, Tensor]) -> None:
    if not all(t.isfinite().all() for name, t in tensors.items() if "exp_avg" not in name):
        raise EtudeError("The weights are not finite, so they were not saved. Try a lower --lr.")


def save_checkpoint(folder: Path, optimiser: Optimiser, parts: Mapping[str, Part]) -> None:
    require_finite(tensors := optimiser.state() | states_of(parts))
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / FILE, metadata={VERSION: FORMAT})


def save_distributed(folder: Path, tensors: dict[str, Tensor], *, alone: bool) -> None:
    """Unless it is `alone`, every process must call this, and each writes its own shards."""
    checkpoint = import_module(DISTRIBUTED)
    with warnings.catch_warnings(action="ignore"):  # That it is alone.
        try:
            checkpoint.save(
                tensors | {VERSION: torch.tensor(int(FORMAT))}, checkpoint_id=folder, no_dist=alone
            )
        except checkpoint.CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None


def shapes_in(folder: Path) -> dict[str, Tensor]:
    """Tensors without memory."""
    if (folder / FILE).exists():
        with reading(folder / FILE) as tensors:
            return {name: tensor.to("meta") for name, tensor in tensors.items()}
    with _undamaged(folder):
        entries = (
            import_module(DISTRIBUTED).FileSystemReader(folder).read_metadata().state_dict_metadata
        )
    shapes = {
        n: torch.empty(e.size, dtype=e.properties.dtype, device="meta") for n, e in entries.items()
    }
    _fill(folder, version := {VERSION: torch.tensor(0)})
    _require_format(folder, str(int(version[VERSION])))
    return {name: shape for name, shape in shapes.items() if name != VERSION}


def fill(folder: Path, tensors: dict[str, Tensor]) -> None:
    """In place, and with no word to another process. Of a sharded tensor it reads its own rows."""
    if not (folder / FILE).exists():
        return _fill(folder, tensors)
    from torch.distributed.tensor import DTensor, distribute_tensor

    with reading(folder / FILE) as stored, torch.no_grad():
        for name, tensor in tensors.items():
            whole = stored[name].to(tensor.device)
            if isinstance(tensor, DTensor):
                whole = distribute_tensor(
                    whole, tensor.device_mesh, tensor.placements, src_data_rank=None
                )
            tensor.copy_(whole)
    return None


def _fill(folder: Path, tensors: dict[str, Tensor]) -> None:
    checkpoint = import_module(DISTRIBUTED)
    with _undamaged(folder), warnings.catch_warnings(action="ignore"):
        try:
            checkpoint.load(tensors, checkpoint_id=folder, no_dist=True)
        except checkpoint.CheckpointException as error:
            raise OSError(next(iter(error.failures.values()))[0]) from None


def read_whole(folder: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Tensor]:
    if (folder / FILE).exists():
        with reading(folder / FILE) as tensors:
            return tensors
    wanted = {name: t for name, t in shapes_in(folder).items() if name.startswith(prefixes)}
    _fill(
        folder, tensors := {name: torch.empty_like(t, device="cpu") for name, t in wanted.items()}
    )
    return tensors


def load_checkpoint(folder: Path, optimiser: Optimiser | None, parts: Mapping[str, Part]) -> None:
    tensors = read_whole(folder, ("",) if optimiser else tuple(f"{name}/" for name in parts))
    with _undamaged(folder):
        if optimiser is not None:
            optimiser.restore(tensors)
        for name, part in parts.items():
            part.restore(under(name, tensors))


def _require_format(path: Path, version: str | None) -> None:
    if version != FORMAT:
        raise newer_format(path, version, FORMAT)


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, KeyError, EOFError, UnpicklingError) as error:
        raise InputError(f"The checkpoint {path} is damaged. {describe(error)}") from error


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Tensor]]:
    """The tensors of a file in this format. One that the block misses counts as damage."""
    with _undamaged(path):
        with safe_open(path, "pt") as file:
            _require_format(path, (file.metadata() or {}).get(VERSION))
        yield load_file(path)


def joined(states: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{name}/{key}": t for name, state in states.items() for key, t in state.items()}


def under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One of the states that were `joined`."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
