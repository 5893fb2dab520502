"""The file of ParaThinker's path embeddings, which lies beside the model's weights."""

from pathlib import Path

from safetensors.torch import save_file

from etude.core.errors import InputError
from etude.core.parallel import EMBEDDINGS_FILE
from etude.engine.model import LocalModel
from etude.engine.parallel.runner import PathRunner
from etude.training.checkpoints import VERSION, reading

FORMAT = 1


def save_embeddings(runner: PathRunner, folder: Path) -> None:
    save_file(runner.embeddings.state_dict(), folder / EMBEDDINGS_FILE, {VERSION: str(FORMAT)})


def load_runner(model: LocalModel, folder: Path) -> PathRunner:
    runner = PathRunner(model)
    with reading(folder / EMBEDDINGS_FILE, FORMAT) as tensors:
        own = runner.embeddings.state_dict()
        if {n: t.shape for n, t in tensors.items()} != {n: t.shape for n, t in own.items()}:
            raise InputError(f"{folder / EMBEDDINGS_FILE} is for another model.")
        runner.embeddings.load_state_dict(tensors)
    return runner
