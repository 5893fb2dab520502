"""AdamW on float32 master weights, whatever dtype the model computes in."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from etude.core.errors import NotFinite
from etude.engine.cpu import adamw as kernels
from etude.engine.memory.estimate import STREAMED_BYTES
from etude.engine.memory.offload import on_host
from etude.engine.model import LocalModel

STATE = ("step", "exp_avg", "exp_avg_sq")


def require_finite_norm(norm: Tensor) -> None:
    if not norm.isfinite():
        raise NotFinite("The gradient is not finite, so it was not applied. Try a lower --lr.")


class Optimiser:
    """If the plan says so, the master weights and moments stay in host memory, and pass through
    the device in buckets."""

    def __init__(self, model: LocalModel, *, max_grad_norm: float, weight_decay: float) -> None:
        self._model = model
        self._max_grad_norm, self._weight_decay = max_grad_norm, weight_decay
        self._streamed = model.plan.streamed
        self._copies = model.trainable()
        for copy in self._copies.values():
            copy.grad_dtype = torch.float32  # Micro-batches are summed in it.
        self.weights = model.master_weights()
        self.rate_factors: dict[str, float] = {}
        """By name, for a few small weights that take only this share of the learning rate."""
        is_dense = all(w.is_contiguous() for w in (*self.weights.values(), *self._copies.values()))
        self._has_kernels = model.runner.has_kernels and is_dense and not self._streamed
        self._state: dict[str, tuple[Tensor, ...]] = {}
        # While one bucket goes back to the host on one stream, the next arrives on the other.
        overlaps = self._streamed and model.plan.device == "cuda"
        self._streams = [torch.cuda.Stream(), torch.cuda.Stream()] if overlaps else []

    def discard_gradients(self) -> None:
        for copy in self._copies.values():
            copy.grad = None

    @torch.no_grad()
    def assign(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            self.weights[name].copy_(weight)
            self._copies[name].copy_(weight)

    @torch.no_grad()
    def step(self, lr: float) -> float:
        """Applies the gradients gathered so far, and returns their norm before clipping."""
        gradients = {name: w.grad for name, w in self._copies.items() if w.grad is not None}
        slower = {name: self.weights[name].clone() for name in self.rate_factors}
        if self._has_kernels:
            norm = self._step_with_kernels(gradients, lr)
        else:
            norm = self._step_with_torch(gradients, lr)
        factors = self.rate_factors  # An update is proportional to its rate.
        self.assign({n: before.lerp(self.weights[n], factors[n]) for n, before in slower.items()})
        self.discard_gradients()
        self._model.weights_changed(self._model.version + 1)
        return norm

    def _step_with_kernels(self, gradients: dict[str, Tensor], lr: float) -> float:
        norm = kernels.total_norm(gradients.values())
        require_finite_norm(norm)
        clip = self._max_grad_norm / (float(norm) + 1e-6) if 0 < self._max_grad_norm < norm else 1
        for name, gradient in gradients.items():
            tensors = self.weights[name], self._copies[name], gradient, self._state_of(name)
            kernels.update(*tensors, lr=lr, weight_decay=self._weight_decay, clip=clip)
        return float(norm)

    def _step_with_torch(self, gradients: dict[str, Tensor], lr: float) -> float:
        norm = torch.nn.utils.get_total_norm(gradients.values(), foreach=None)
        require_finite_norm(norm)
        if 0 < self._max_grad_norm < norm:
            torch.nn.utils.clip_grads_with_norm_(self._copies.values(), self._max_grad_norm, norm)
        for name in gradients:
            self._state_of(name)
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream())
        for index, bucket in enumerate(self._buckets(gradients)):
            with torch.cuda.stream(self._streams[index % 2]) if self._streams else nullcontext():
                self._update(bucket, lr)
        for stream in self._streams:
            stream.synchronize()
        return float(norm)

    def state(self) -> dict[str, Tensor]:
        tensors = {"version": torch.tensor(self._model.version)}
        for name, weight in self.weights.items():
            tensors[f"weight/{name}"] = weight.detach()
            pairs = zip(STATE, self._state.get(name, ()), strict=False)
            tensors |= {f"{key}/{name}": tensor for key, tensor in pairs}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self._state.clear()
        for name, weight in self.weights.items():
            weight.copy_(tensors[f"weight/{name}"])
            self._copies[name].copy_(weight)
            if f"step/{name}" in tensors:
                for key, tensor in zip(STATE, self._state_of(name), strict=True):
                    tensor.copy_(tensors[f"{key}/{name}"])
        self._model.weights_changed(int(tensors["version"]))

    def release(self) -> None:
        """Frees the moments. Any further step starts without them."""
        self._state.clear()

    def _state_of(self, name: str) -> tuple[Tensor, ...]:
        if name not in self._state:
            weight, device = self.weights[name], self._copies[name].device
            moments = [torch.zeros_like(weight) for _ in range(2)]
            if self._streamed:
                moments = [on_host(moment, device) for moment in moments]
            self._state[name] = (torch.zeros((), device=device), *moments)
        return self._state[name]

    def _buckets(self, gradients: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
        bucket: dict[str, Tensor] = {}
        size = 0
        for name, gradient in gradients.items():
            if self._streamed and bucket and size + gradient.nbytes > STREAMED_BYTES:
                yield bucket
                bucket, size = {}, 0
            bucket[name] = gradient
            size += gradient.nbytes
        yield bucket

    def _update(self, gradients: dict[str, Tensor], lr: float) -> None:
        device = self._model.plan.device
        steps, *moments = zip(*(self._state[name] for name in gradients), strict=True)
        stored = [[self.weights[name] for name in gradients], *map(list, moments)]
        on_device = [
            [t.to(device, non_blocking=True, copy=True) if self._streamed else t for t in tensors]
            for tensors in stored
        ]
        weights, means, squares = on_device
        adamw(
            params=weights,
            grads=list(gradients.values()),
            exp_avgs=means,
            exp_avg_sqs=squares,
            max_exp_avg_sqs=[],
            state_steps=list(steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        copies = [self._copies[name] for name in gradients]
        for targets, sources in [*zip(stored, on_device, strict=True), (copies, weights)]:
            for target, source in zip(targets, sources, strict=True):
                if target is not source:
                    target.copy_(source, non_blocking=True)
