"""Where the weights of a `--model` are, and whether they are safe to load."""

import json
import os
from pathlib import Path

from etude.config.train import COCONUT, EDGE0, PANORAMA, PARATHINKER
from etude.core.adapters import stack_of
from etude.core.attached import PREROUTER_FILE, THOUGHTS_FILE
from etude.core.errors import InputError
from etude.core.parallel import EMBEDDINGS_FILE
from etude.core.selection import SELECTOR_FILE
from etude.runs.run import run_at, run_in_model
from etude.store.run import RunFolder

ATTACHED_FILES = {
    PARATHINKER: EMBEDDINGS_FILE,
    PANORAMA: SELECTOR_FILE,
    COCONUT: THOUGHTS_FILE,
    EDGE0: PREROUTER_FILE,
}
"""Of the methods that learn a part beside the weights."""
PICKLED = ("pytorch_model*.bin", "adapter_model*.bin")


def weights_of(model: str) -> str:
    """What to load for a `--model`, which may be a run."""
    return without_pickles(str(run.model) if (run := run_at(model)) else model)


def was_shown_images(name: str) -> bool:
    """Whether it is the model of a run that had images, and so has its vision tower."""
    processor = Path(weights_of(name), "preprocessor_config.json")
    return run_in_model(name) is not None and os.path.isfile(processor)  # noqa: PTH113


def attached_method(weights: str) -> str:
    """The method whose part lies beside them, if any."""
    for method, file in ATTACHED_FILES.items():
        if os.path.isfile(Path(weights, file)):  # noqa: PTH113
            return method
    return ""


def without_pickles(model: str) -> str:
    """Refuses a model inside a run folder whose weights a loader would unpickle."""
    for name in stack_of(model):
        _require_no_pickles(Path(name).absolute())
    return model


def _require_no_pickles(folder: Path) -> None:
    if not (os.path.isdir(folder) and any(RunFolder(above).exists for above in folder.parents)):  # noqa: PTH112
        return
    pickled = [file for pattern in PICKLED for file in folder.rglob(pattern)]
    for index in folder.rglob("*.safetensors.index.json"):
        try:
            shards = json.loads(index.read_bytes())["weight_map"].values()
            pickled += [folder / name for name in shards if not name.endswith(".safetensors")]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{index} is damaged.") from None
    if pickled:
        raise InputError(
            f"{pickled[0]} is a pickle, which can run code, and etude loads none from a run "
            "folder. Convert the weights to safetensors."
        )
