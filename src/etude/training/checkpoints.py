"""Saves and restores the trained weights, the optimiser's state and a method's own parts.

Nothing else needs saving: task order, learning rate and random streams follow from the step.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from etude.core.errors import EtudeError, InputError
from etude.core.text import describe
from etude.training.optimiser import Optimiser
from etude.training.seams import Part

FORMAT = "1"
FILE = "state.safetensors"


def save_checkpoint(folder: Path, optimiser: Optimiser, parts: Mapping[str, Part]) -> None:
    tensors = optimiser.state() | joined({name: part.state() for name, part in parts.items()})
    if not all(t.isfinite().all() for name, t in tensors.items() if "exp_avg" not in name):
        raise EtudeError("The weights are not finite, so they were not saved. Try a lower --lr.")
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / FILE, metadata={"etude_format": FORMAT})


def load_checkpoint(folder: Path, optimiser: Optimiser, parts: Mapping[str, Part]) -> None:
    with reading(folder / FILE) as tensors:
        optimiser.restore(tensors)
        for name, part in parts.items():
            part.restore(under(name, tensors))


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Tensor]]:
    """The tensors of a file in this format. One that the block misses counts as damage."""
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("etude_format")
        if version != FORMAT:
            raise InputError(f"{path} has format {version}; this etude reads {FORMAT}. Upgrade it.")
        yield load_file(path)
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"The checkpoint {path} is damaged. {describe(error)}") from error


def joined(states: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{name}/{key}": t for name, state in states.items() for key, t in state.items()}


def under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One of the states that were `joined`."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
