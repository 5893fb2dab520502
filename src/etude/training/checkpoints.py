"""Saves and restores the trained weights and the optimiser's state.

Nothing else needs saving: task order, learning rate and random streams follow from the step.
"""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from etude.core.errors import EtudeError, InputError
from etude.core.text import describe
from etude.training.optimiser import Optimiser

FORMAT = "1"
FILE = "state.safetensors"


def save_checkpoint(folder: Path, optimiser: Optimiser) -> None:
    if not all(weight.isfinite().all() for weight in optimiser.weights.values()):
        raise EtudeError("The weights are not finite, so they were not saved. Try a lower --lr.")
    tensors = {name: tensor.contiguous() for name, tensor in optimiser.state().items()}
    save_file(tensors, folder / FILE, metadata={"etude_format": FORMAT})


def load_checkpoint(folder: Path, optimiser: Optimiser) -> None:
    path = folder / FILE
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("etude_format")
        if version != FORMAT:
            raise InputError(f"{path} has format {version}; this etude reads {FORMAT}. Upgrade it.")
        optimiser.restore(load_file(path))
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"The checkpoint {path} is damaged. {describe(error)}") from error
