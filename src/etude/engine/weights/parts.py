"""The file of a small module that lies beside a model's weights."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from etude.core.errors import InputError, newer_format
from etude.core.text import describe

FORMAT, VERSION = 1, "etude_format"


def save_part(part: torch.nn.Module, path: Path) -> None:
    save_file(part.state_dict(), path, {VERSION: str(FORMAT)})


def load_part(part: torch.nn.Module, path: Path) -> None:
    try:
        with safe_open(path, "pt") as file:
            found = (file.metadata() or {}).get(VERSION)
        if found != str(FORMAT):
            raise newer_format(path, found, FORMAT)
        tensors, own = load_file(path), part.state_dict()
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged. {describe(error)}") from error
    if {name: t.shape for name, t in tensors.items()} != {name: t.shape for name, t in own.items()}:
        raise InputError(f"{path} is for another model.")
    part.load_state_dict(tensors)
