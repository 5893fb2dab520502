"""Takes the place of transformers' stack of experts, before any weight is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_module_registration_hook

from etude.core.errors import InputError
from etude.core.text import byte_size
from etude.engine.cpu import library
from etude.engine.forward.experts import is_experts
from etude.engine.streaming.pool import ExpertPool
from etude.engine.streaming.rounding import GROUP, GROUP_BYTES, from_four_bits
from etude.engine.streaming.stores import ExpertShape, ExpertStore, ModelFiles, RoundedFile

FEW_ROWS = 8
"""With more, it pays to widen a matrix to float32 first."""


class StreamedExperts(torch.nn.Module):
    """It has no weights, and gives gradients only to its inputs.

    Attributes:
        pool: Of the experts as they are run.
        exact: Of the unrounded ones, for a teacher. It may be the same.
    """

    pool: ExpertPool
    exact: ExpertPool

    def __init__(self, stack: Any) -> None:
        super().__init__()
        self.count, self.width, self.inner = stack.down_proj.shape
        self._activate = stack._apply_gate

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen, order = top_k_index.flatten().sort(stable=True)
        experts, counts = (each.tolist() for each in chosen.unique_consecutive(return_counts=True))
        rows = hidden_states.float().index_select(0, order // top_k_index.shape[1])
        inputs = dict(zip(experts, rows.split(counts), strict=True))
        outputs = {}
        if rows.requires_grad:  # In a fixed order, since a backward pass may repeat this.
            for expert in experts:
                inner = self._activate(_Product.apply(inputs[expert], self.pool, expert, 0))
                outputs[expert] = _Product.apply(inner, self.pool, expert, 1)
        else:
            for expert, (first, second) in self.pool.each(experts):
                outputs[expert] = _times(self._activate(_times(inputs[expert], first)), second)
        # They are summed in the router's order, so the result does not depend on the pool.
        by_token = torch.cat([outputs[expert] for expert in experts])[order.argsort()]
        weighted: Tensor = top_k_weights.float()[:, None] @ by_token.unflatten(0, top_k_index.shape)
        return weighted[:, 0].to(hidden_states.dtype)


class _Product(torch.autograd.Function):
    """The backward pass reads the expert again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, ctx.pool, ctx.expert, ctx.which = arguments
        return _times(inputs, ctx.pool.matrices_of(ctx.expert)[ctx.which])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient @ _widened(ctx.pool.matrices_of(ctx.expert)[ctx.which]), None, None, None


def _columns(weight: Tensor) -> int:
    return (
        weight.shape[1] // GROUP_BYTES * GROUP if weight.dtype == torch.uint8 else weight.shape[1]
    )


def _has_kernel(weight: Tensor) -> bool:
    is_known = weight.dtype in (torch.uint8, torch.bfloat16) and not _columns(weight) % GROUP
    return is_known and library.is_available()


def _times(inputs: Tensor, weight: Tensor) -> Tensor:
    if len(inputs) > FEW_ROWS or not _has_kernel(weight):
        return inputs @ _widened(weight).T
    out = inputs.new_empty(len(inputs), len(weight))
    library.call("expert_product", inputs, weight, out)
    return out


def _widened(weight: Tensor) -> Tensor:
    if not _has_kernel(weight):
        return from_four_bits(weight) if weight.dtype == torch.uint8 else weight.float()
    out = torch.empty(len(weight), _columns(weight), dtype=torch.float32)
    library.call("widen_expert", weight, out)
    return out


@contextmanager
def without_experts() -> Iterator[None]:
    """A model that is built within this has `StreamedExperts`, so loading passes over theirs."""

    def replace(parent: torch.nn.Module, name: str, module: Any) -> torch.nn.Module | None:
        if module is None or not is_experts(module):
            return None
        has_more = module.has_bias or len(list(module.parameters())) != 2
        if has_more or module.is_transposed or not module.has_gate:
            raise InputError(f"--expert-memory cannot stream {type(module).__name__}.")
        return StreamedExperts(module)

    with register_module_module_registration_hook(replace):  # type: ignore[arg-type]
        yield


def streamed_layers(model: Any) -> dict[str, StreamedExperts]:
    return {name: m for name, m in model.named_modules() if isinstance(m, StreamedExperts)}


@contextmanager
def exact_experts(model: Any) -> Iterator[None]:
    usual = {module: module.pool for module in streamed_layers(model).values()}
    for module in usual:
        module.pool = module.exact
    try:
        yield
    finally:
        for module, pool in usual.items():
            module.pool = pool


def open_pools(model: Any, name: str, *, budget: int, bits: int) -> None:
    """Each layer gets an equal share of the `budget` bytes. `name` has the model's files."""
    layers = {
        module: ExpertShape(
            layer=next(int(part) for part in path.split(".") if part.isdigit()),
            count=module.count,
            width=module.width,
            inner=module.inner,
        )
        for path, module in streamed_layers(model).items()
    }
    shapes = list(layers.values())
    exact = ModelFiles(name, shapes)
    store: ExpertStore = RoundedFile(exact, shapes) if bits == 4 else exact
    if (least := sum(map(store.block_bytes, shapes))) > budget:
        raise InputError(
            f"--expert-memory must hold one expert of each layer, which takes {byte_size(least)}."
        )
    for module, shape in layers.items():
        module.pool = ExpertPool(store, shape, budget // least)
        module.exact = module.pool if store is exact else ExpertPool(exact, shape, 1)
