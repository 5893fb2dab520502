"""Predicts a layer's experts one token ahead, from what the layer before it did."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, kl_div, linear, pad

from etude.core.attached import PREROUTER_FILE
from etude.core.errors import InputError
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.recurrent.layouts import StateLayout
from etude.engine.streaming.experts import StreamedExperts, streamed_layers
from etude.engine.weights.parts import load_part

HEAD_WIDTH = 512
TRUE_SHARE = 7 / 40
"""Of the layers, the first keep their own routers."""


class Head(torch.nn.Module):
    """It reads a layer's input, and which experts ran for this token and the one before. It begins
    as the next layer's router."""

    def __init__(self, router: Tensor, experts: int) -> None:
        super().__init__()
        self.direct = torch.nn.Parameter(pad(router.detach().float(), (0, 2 * experts)))
        inputs = self.direct.shape[1]
        first = torch.randn(HEAD_WIDTH, inputs, generator=torch.Generator().manual_seed(0))
        self.first = torch.nn.Parameter(first * inputs**-0.5)
        self.second = torch.nn.Parameter(torch.zeros(len(router), HEAD_WIDTH))

    def forward(self, features: Tensor) -> Tensor:
        return linear(gelu(linear(features, self.first)), self.second) + features @ self.direct.T


@dataclass
class _Layer:
    """With what it saw in the latest pass."""

    router: Any
    experts: StreamedExperts
    shifts: tuple[torch.nn.Conv1d, torch.nn.Conv1d]
    features: Tensor | None = None
    """For the next layer's head."""
    upcoming: Tensor | None = None
    """Its head's logits for the token after each."""
    predicted: Tensor | None = None
    """The same for each token itself."""
    true_logits: Tensor | None = None


class Prerouter(torch.nn.Module):
    """It prefetches for `runner`. If it `routes`, its choice is also what runs for a reply's
    tokens, so nothing is ever missed. Prompts keep the true routers."""

    def __init__(self, runner: ModelRunner, *, routes: bool) -> None:
        super().__init__()
        if not isinstance(runner, TreeRunner):
            raise InputError("A prerouter needs the prefix tree, and this model takes none.")
        self.routes, self._top_k = routes, 0
        self._carried = lambda: runner.carried  # As an attribute, it would be a part of this.
        self._states: Any = None
        self._is_recording = False
        self._layers = [
            _Layer(_router_beside(runner.model, path), each, (_shift(each), _shift(each)))
            for path, each in streamed_layers(runner.model).items()
        ]
        self.heads = torch.nn.ModuleList(
            Head(layer.router.weight, before.experts.count)
            for before, layer in pairwise(self._layers)
        )
        self._first_routed = max(1, round(TRUE_SHARE * len(self._layers)))
        for index, layer in enumerate(self._layers):
            vars(layer.router)["forward"] = partial(self._route, index)
            layer.experts.register_forward_hook(partial(self._after_experts, index))
        runner.mixers.append(self)
        runner.rewire()

    def _route(self, index: int, hidden: Tensor, *more: Any, **named: Any) -> Any:
        layer, states = self._layers[index], self._carried()
        router, stock = layer.router, type(layer.router).forward
        if states is not None:  # Or a backward pass is computing this layer again.
            self._states = states
            if layer.upcoming is not None and (self.routes or self._is_recording):
                with torch.no_grad():
                    layer.predicted = states.convolve(layer.shifts[0], layer.upcoming)
                    layer.true_logits = linear(hidden, router.weight).float()
        if not self.routes or index < self._first_routed or layer.predicted is None:
            return stock(router, hidden, *more, **named)
        own = linear(hidden, router.weight)
        logits = torch.where(self._states.in_reply[:, None], layer.predicted.to(own.dtype), own)
        # The model's own rule makes the gates, from an input that its weights pass on unchanged.
        with _passing_on(router):
            padded = pad(logits, (0, hidden.shape[-1] - logits.shape[1]))
            return stock(router, padded, *more, **named)

    @torch.no_grad()
    def _after_experts(self, index: int, experts: Any, inputs: Any, output: Tensor) -> None:
        if (states := self._carried()) is None:
            return
        layer, (hidden, chosen, _) = self._layers[index], inputs
        self._top_k = chosen.shape[1]
        if layer.upcoming is not None:
            rows = layer.upcoming if states.in_reply.all() else layer.upcoming[-1:]
            wanted = rows.topk(self._top_k).indices.unique().tolist()
            if len(wanted) <= experts.pool.slots:  # A larger batch needs nearly all anyway.
                experts.pool.prefetch(wanted)
        if index + 1 < len(self._layers):
            ran = torch.zeros(len(hidden), experts.count).scatter_(1, chosen, 1)
            before = states.convolve(layer.shifts[1], ran)
            layer.features = torch.cat([hidden.float(), ran, before], 1)
            self._layers[index + 1].upcoming = self.heads[index](layer.features)

    def loss(self) -> tuple[Tensor, dict[str, Tensor]]:
        """After a recorded pass: for each token that has one before it, the KL from the true
        routers, as a mean over the layers. Also the share of the true experts that the heads chose
        for a reply's tokens, beside that of the previous token's."""
        states: StateLayout = self._states
        follows = states.convolve(_shift(None), torch.ones(len(states.in_reply), 1))[:, 0] > 0
        losses, recalls, reuses = [], [], []
        for head, (before, layer) in zip(self.heads, pairwise(self._layers), strict=True):
            assert layer.true_logits is not None
            logits = states.convolve(layer.shifts[0], head(before.features))
            wanted = layer.true_logits.log_softmax(-1)
            losses.append(kl_div(logits.log_softmax(-1), wanted, reduction="none", log_target=True))
            true = _top(layer.true_logits, self._top_k)
            recalls.append(true * _top(logits.detach(), self._top_k))
            reuses.append(true * states.convolve(layer.shifts[0], true))
        shares = {
            name: torch.stack(each).sum(2).mean(0)[states.in_reply] / self._top_k
            for name, each in (("recall", recalls), ("reuse", reuses))
        }
        return torch.stack(losses).sum(2).mean(0)[follows], shares

    @contextmanager
    def recording(self) -> Iterator[None]:
        """For `loss`."""
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        routes, self.routes = self.routes, False
        try:
            yield
        finally:
            self.routes = routes


def prerouter_for(runner: ModelRunner, folder: Path) -> Prerouter | None:
    """The one beside a model's weights. A model that learns gets a new one if it has none."""
    plan, path = runner.plan, folder / PREROUTER_FILE
    is_trained = os.path.isfile(path)  # noqa: PTH113
    if not (is_trained or plan.learns):
        if plan.predicts_routing:
            raise InputError(
                "--expert-routing predicted needs a run of etude distill --expert-memory."
            )
        return None
    prerouter = Prerouter(runner, routes=plan.predicts_routing)
    if is_trained:
        load_part(prerouter.heads, path)
    return prerouter


def _top(logits: Tensor, count: int) -> Tensor:
    return torch.zeros_like(logits).scatter_(1, logits.topk(count).indices, 1)


def _shift(experts: StreamedExperts | None) -> torch.nn.Conv1d:
    """Gives each token the values of the one before it, on a tree as in decoding."""
    size = 1 if experts is None else experts.count
    conv = torch.nn.Conv1d(size, size, 2, groups=size, bias=False, device="meta")
    conv.weight = torch.nn.Parameter(torch.tensor([1.0, 0.0]).repeat(size, 1, 1), False)
    return conv


def _router_beside(model: Any, path: str) -> Any:
    block = model.get_submodule(path.rpartition(".")[0])
    for module in block.children():
        if type(module).__name__.endswith("Router") and hasattr(module, "weight"):
            return module
    raise InputError(f"A prerouter cannot stand in for the router of {type(block).__name__}.")


@contextmanager
def _passing_on(router: Any) -> Iterator[None]:
    weight = router.weight
    router.weight = torch.nn.Parameter(torch.eye(*weight.shape, dtype=weight.dtype), False)
    try:
        yield
    finally:
        router.weight = weight
