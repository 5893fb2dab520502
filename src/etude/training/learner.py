"""What the loop and its stages need of the weights that learn, in one process or in many."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from etude.engine.model import LocalModel
from etude.training.batch import TrainBatch
from etude.training.checkpoints import load_checkpoint, save_checkpoint
from etude.training.optimiser import Optimiser
from etude.training.seams import Example, Loss, Part


class Learner:
    """Call all but `batch` on the engine's thread."""

    def __init__(self, model: LocalModel, optimiser: Optimiser) -> None:
        self.model, self.optimiser = model, optimiser

    def begin_rollout(self, keeps_activations: bool) -> None:
        self.model.begin_rollout(keeps_activations=keeps_activations)

    def end_rollout(self) -> None:
        self.model.end_rollout()

    def batch(self, examples: Sequence[Example], loss: Loss, temperature: float) -> TrainBatch:
        return TrainBatch(self.model, examples, loss, temperature)

    def step(self, lr: float) -> float:
        return self.optimiser.step(lr)

    def release(self) -> None:
        self.optimiser.release()

    def weights(self) -> Mapping[str, Tensor]:
        """The trained ones, whole and in float32."""
        return self.optimiser.weights

    def save(self, folder: Path, parts: Mapping[str, Part]) -> None:
        save_checkpoint(folder, self.optimiser, parts)

    def load(self, folder: Path, parts: Mapping[str, Part]) -> None:
        load_checkpoint(folder, self.optimiser, parts)
