"""AdamW on float32 master weights, whatever dtype the model computes in."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.engine.model import LocalModel

_STATE = ("step", "exp_avg", "exp_avg_sq")


class Optimiser:
    def __init__(self, model: LocalModel, *, max_grad_norm: float, weight_decay: float) -> None:
        self._model = model
        self._max_grad_norm = max_grad_norm
        self.weights = model.master_weights()
        self._copies = [
            (copy, self.weights[name])
            for name, copy in model.trainable().items()
            if copy is not self.weights[name]
        ]
        for copy, master in self._copies:
            copy.register_post_accumulate_grad_hook(partial(_move_gradient, master))
        self._adam = torch.optim.AdamW(self.weights.values(), weight_decay=weight_decay, fused=True)

    def discard_gradients(self) -> None:
        self._adam.zero_grad()

    def step(self, lr: float) -> float:
        """Applies the gradients gathered so far, and returns their norm before clipping."""
        gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=None)
        if not norm.isfinite():
            raise EtudeError("The gradient is not finite, so it was not applied. Try a lower --lr.")
        if 0 < self._max_grad_norm < norm:
            torch.nn.utils.clip_grads_with_norm_(self.weights.values(), self._max_grad_norm, norm)
        self._adam.param_groups[0]["lr"] = lr
        self._adam.step()
        self.discard_gradients()
        self._publish(self._model.version + 1)
        return float(norm)

    def state(self) -> dict[str, Tensor]:
        tensors = {"version": torch.tensor(self._model.version)}
        for name, weight in self.weights.items():
            tensors[f"weight/{name}"] = weight.detach()
            tensors |= {f"{k}/{name}": v for k, v in self._adam.state.get(weight, {}).items()}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(tensors[f"weight/{name}"])
            if f"step/{name}" in tensors:
                self._adam.state[weight] = {
                    key: tensors[f"{key}/{name}"].to(weight.device, copy=True) for key in _STATE
                }
        self._publish(int(tensors["version"]))

    def release(self) -> None:
        """Frees the moments, once training is over."""
        self._adam.state.clear()

    @torch.no_grad()
    def _publish(self, version: int) -> None:
        for copy, master in self._copies:
            copy.copy_(master)
        self._model.version = version


def _move_gradient(master: Tensor, copy: Tensor) -> None:
    """Sums micro-batches in float32."""
    assert copy.grad is not None
    master.grad = copy.grad.float() if master.grad is None else master.grad.add_(copy.grad)
    copy.grad = None
