"""Linear layers that read the same input, as one product, with any LoRA adapters."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from etude.engine.cpu.buffers import Buffers, aligned, allocate
from etude.engine.cpu.product import Precision, pack, packed_bytes, packing_pays, product
from etude.engine.forward.linear import Adapter, adapter_of, base_of, has_adapter


class _Adapters(NamedTuple):
    """Those of one projection, in the model's dtype, as under autocast.

    Attributes:
        down: All their first matrices, scaled, so that one product reads the input.
        up: All their second matrices, as blocks, so that one product writes the output.
        parts: Each with its rows of `down`, and its columns of the output.
    """

    down: Tensor
    up: Tensor
    parts: list[tuple[Adapter, slice, slice]]


class Projection:
    """The layers' outputs lie side by side. Gradients are added straight to each weight's `grad`,
    and a frozen weight's are not computed."""

    packed: Tensor | None
    packed_bias: Tensor | None

    def __init__(self, modules: Sequence[Any], buffers: Buffers) -> None:
        self._buffers = buffers
        ends = [0, *accumulate(base_of(module).out_features for module in modules)]
        self._parts = list(zip(modules, (slice(*pair) for pair in pairwise(ends)), strict=True))
        self.width = ends[-1]
        self._biases = [
            (bias, columns)
            for module, columns in self._parts
            if (bias := base_of(module).bias) is not None
        ]
        self._first = base_of(modules[0])
        self.unpack()

    def packed_bytes(self, precision: Precision) -> int:
        return packed_bytes((self.width, self._first.in_features), precision)

    @torch.no_grad()
    def pack(self, precision: Precision, memory: Tensor) -> None:
        """For sampling, until the weights change. `memory` has `packed_bytes`."""
        self.packed = memory
        pack(self._joined(), memory, precision)
        if self._biases:
            self.packed_bias = torch.zeros(self.width, dtype=torch.float32)
            self._add_biases(self.packed_bias[None])

    def _joined(self) -> Tensor:
        """The layers' weights as one matrix with their adapters, which is good until the next
        call. An adapter is added in float32, since bfloat16 would round most of it away."""
        first: Tensor = self._first.weight
        if len(self._parts) == 1 and not has_adapter(self._parts[0][0]):
            return first.detach()
        joined = self._buffers.scratch("joined", self.width, first.shape[1], torch.float32)
        for module, rows in self._parts:
            joined[rows] = base_of(module).weight
            if adapter := adapter_of(module):
                joined[rows].addmm_(adapter.up, adapter.down, alpha=adapter.scale)
        return joined

    def unpack(self) -> None:
        self.packed = self.packed_bias = None

    def as_module(self, precision: Precision, x: Tensor) -> Tensor:
        """In the place of one layer's `forward`, with the packed weights where they are quicker."""
        rows = x.reshape(-1, x.shape[-1]).contiguous()
        if self.packed is not None and packing_pays(len(rows), x.dtype):
            out = torch.empty(len(rows), self.width, dtype=torch.float32)
            product(rows.float(), self.packed, out, precision)
            self._add_biases(out)
        else:
            out = x.new_empty(len(rows), self.width)
            self.forward(rows, out, precision)
        return out.to(x.dtype).view(*x.shape[:-1], self.width)

    def forward(
        self, x: Tensor, out: Tensor, precision: Precision, addend: Tensor | None = None
    ) -> None:
        for module, columns in self._parts:
            own = None if addend is None else addend[:, columns]
            product(x, base_of(module).weight, out[:, columns], precision, own)
        self._add_adapters(x, out)
        self._add_biases(out)

    def _add_biases(self, out: Tensor) -> None:
        for bias, columns in self._biases:
            out[:, columns] += bias

    def _adapters(self) -> _Adapters | None:
        parts, start = [], 0
        for module, columns in self._parts:
            if adapter := adapter_of(module):
                parts.append((adapter, slice(start, start + len(adapter.down)), columns))
                start += len(adapter.down)
        if not parts:
            return None
        down = torch.cat([each.down * each.scale for each, _, _ in parts])
        up = self._first.weight.new_zeros(self.width, start)
        for each, ranks, columns in parts:
            up[columns, ranks] = each.up
        return _Adapters(down.to(up.dtype), up, parts)

    def _add_adapters(self, x: Tensor, out: Tensor) -> None:
        if adapters := self._adapters():
            out.addmm_(x @ adapters.down.T, adapters.up.T)

    def backward_to_input(
        self, gradient: Tensor, out: Tensor, precision: Precision
    ) -> Tensor | None:
        """Returns the gradient in the adapters' middles, for `backward_to_weights`."""
        for index, (module, columns) in enumerate(self._parts):
            weight = base_of(module).weight
            product(gradient[:, columns], weight.T, out, precision, out if index else None)
        if (adapters := self._adapters()) is None:
            return None
        of_low = gradient @ adapters.up
        out.addmm_(of_low, adapters.down)
        return of_low

    def backward_to_weights(
        self, x: Tensor, gradient: Tensor, of_low: Tensor | None, precision: Precision
    ) -> None:
        buffers = self._buffers
        for module, columns in self._parts:
            if (weight := base_of(module).weight).requires_grad:
                total, is_new = buffers.gradient_of(weight)
                product(gradient[:, columns].T, x.T, total, precision, None if is_new else total)
        if of_low is not None and (adapters := self._adapters()):
            of_up, of_down = (adapters.down @ x.T) @ gradient, (of_low.T @ x).float()
            for adapter, ranks, columns in adapters.parts:
                buffers.add_to_gradient(adapter.up, of_up[ranks, columns].T)
                buffers.add_to_gradient(adapter.down, of_down[ranks] * adapter.scale)
        for bias, columns in self._biases:
            if bias.requires_grad:
                buffers.add_to_gradient(bias, gradient[:, columns].sum(0, dtype=torch.float32))


def pack_all(projections: Sequence[Projection], precision: Precision) -> None:
    """Into one block of memory, which gets huge pages."""
    sizes = [projection.packed_bytes(precision) for projection in projections]
    rooms = list(map(aligned, sizes))
    pieces = allocate(sum(rooms)).split(rooms)
    for projection, piece, size in zip(projections, pieces, sizes, strict=True):
        projection.pack(precision, piece[:size])
