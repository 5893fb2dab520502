"""The decoder layer of the Llama-like families, forward and backward, from the kernels.

It stands in for the `forward` of transformers' own layer during a pass, and reads that layer's
weights. Only the products' outputs are kept for the backward pass; the rest is made again.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from etude.engine.cache.kv_layout import LayerShape
from etude.engine.cpu.activation_cache import Field, Records
from etude.engine.cpu.attention import LearningLayout
from etude.engine.cpu.buffers import Buffers, shaped
from etude.engine.cpu.library import call
from etude.engine.cpu.product import Precision
from etude.engine.cpu.projection import Projection

NORM_ROWS = 64
"""In one task of a norm's backward pass."""


@dataclass(frozen=True)
class PassOptions:
    """
    Attributes:
        samples: Whether it writes the records, or reads them.
        recomputes: Whether a layer keeps only its input for the backward pass.
        records: Where sampling leaves its activations, or where learning finds them.
    """

    precision: Precision
    samples: bool = False
    recomputes: bool = False
    records: Records | None = None


class _Inputs(NamedTuple):
    x: Tensor
    cos: Tensor
    sin: Tensor
    layout: Any
    options: PassOptions


class _Activations(NamedTuple):
    """In the order of a record in the activation cache, which layers.cpp writes too."""

    qkv: Tensor
    attended: Tensor
    middle: Tensor
    """The residual stream between attention and the MLP."""
    gate_up: Tensor
    totals: Tensor


class _Norm:
    def __init__(self, module: Any, buffers: Buffers) -> None:
        self.weight, self.epsilon, self._buffers = module.weight, module.variance_epsilon, buffers

    def forward(self, x: Tensor, out: Tensor) -> Tensor:
        call("rms_norm", x, self.weight, out, self.epsilon)
        return out

    def backward(self, gradient: Tensor, x: Tensor, addend: Tensor | None, out: Tensor) -> Tensor:
        parts = torch.empty(1 + len(x) // NORM_ROWS, len(self.weight), dtype=torch.float32)
        call("rms_norm_backward", gradient, x, self.weight, addend, out, parts, self.epsilon)
        self._buffers.add_to_gradient(self.weight, parts.sum(0))
        return out


class FusedLayer:
    def __init__(self, index: int, module: Any, shape: LayerShape, buffers: Buffers) -> None:
        self.index, self.module, self._shape, self._buffers = index, module, shape, buffers
        attention, mlp = module.self_attn, module.mlp
        self._qkv = Projection([attention.q_proj, attention.k_proj, attention.v_proj], buffers)
        self._out = Projection([attention.o_proj], buffers)
        self._gate_up = Projection([mlp.gate_proj, mlp.up_proj], buffers)
        self._down = Projection([mlp.down_proj], buffers)
        self.projections = [self._qkv, self._out, self._gate_up, self._down]
        self._first_norm = _Norm(module.input_layernorm, buffers)
        self._second_norm = _Norm(module.post_attention_layernorm, buffers)
        names = [name for name in ("q_norm", "k_norm") if hasattr(attention, name)]
        self._head_norms = [_Norm(getattr(attention, name), buffers) for name in names]
        self.norms = [self._first_norm, self._second_norm, *self._head_norms]
        key_heads, size = shape.key
        self._state_widths = [shape.heads * size, key_heads * size, key_heads * size]
        self._rotated_heads = shape.heads + key_heads
        self._widths = (self._qkv.width, shape.heads * size, self._out.width, self._gate_up.width)

    def fields(self, dtype: torch.dtype, rounds: bool) -> list[Field]:
        """Its output and activations. Queries and keys are never rounded, since the scores that
        the backward pass makes from them must agree with the totals."""
        qkv, *others = self._widths
        return [
            Field(self._out.width, dtype, rounds),
            Field(qkv, dtype, False),
            *(Field(width, dtype, rounds) for width in others),
            Field(self._shape.heads, torch.float32, False),
        ]

    def forward(
        self,
        options: PassOptions,
        hidden_states: Tensor,
        *,
        position_embeddings: tuple[Tensor, Tensor],
        etude_layout: Any,
        **_: Any,
    ) -> Tensor:
        cos, sin = position_embeddings
        inputs = _Inputs(hidden_states[0], cos[0], sin[0], etude_layout, options)
        trained = []
        if torch.is_grad_enabled():
            trained = [weight for weight in self.module.parameters() if weight.requires_grad]
        if trained or (hidden_states.requires_grad and torch.is_grad_enabled()):
            out: Tensor = _Layer.apply(self, *inputs, *trained)
            return out[None]
        return self.output(inputs)[None]

    def output(self, inputs: _Inputs) -> Tensor:
        """Keeping nothing for a backward pass."""
        records = inputs.options.records
        if records is not None and not inputs.options.samples:
            return records.read_output(self.index, torch.empty_like(inputs.x))
        kept = self.passing_activations(inputs.x)
        out = self.compute(inputs, kept)
        if records is not None:
            records.write(self.index, out, kept)
        return out

    def passing_activations(self, x: Tensor) -> _Activations:
        named = zip(_Activations._fields, self._widths, strict=False)
        matrices = [self._scratch(name, x, width) for name, width in named]
        totals = self._buffers.scratch("totals", x.shape[0], self._shape.heads, torch.float32)
        return _Activations._make([*matrices, totals])

    def kept_activations(self, x: Tensor) -> tuple[_Activations, Tensor]:
        """With their memory, which `backward` gives back."""
        sizes = [len(x) * width * x.itemsize for width in self._widths]
        memory = self._buffers.take("activations", sum(sizes))
        pieces = zip(memory[: sum(sizes)].split(sizes), self._widths, strict=True)
        matrices = [shaped(piece, (len(x), width), x.dtype) for piece, width in pieces]
        totals = torch.empty(len(x), self._shape.heads, dtype=torch.float32)
        return _Activations._make([*matrices, totals]), memory

    def compute(self, inputs: _Inputs, kept: _Activations) -> Tensor:
        self._compute_kept(inputs, kept)
        x, options = inputs.x, inputs.options
        gated, out = self._scratch("gated", x, self._gate_up.width // 2), torch.empty_like(x)
        call("swiglu", kept.gate_up, gated)
        self._down.forward(gated, out, options.precision, kept.middle)
        return out

    def _compute_kept(self, inputs: _Inputs, kept: _Activations) -> None:
        x, precision = inputs.x, inputs.options.precision
        normed = self._scratch("normed", x, x.shape[1])
        self._qkv.forward(self._first_norm.forward(x, normed), kept.qkv, precision)
        states = self._rotated(inputs, kept.qkv)
        inputs.layout.forward(states, self._shape.variant, kept.attended, kept.totals)
        self._out.forward(kept.attended, kept.middle, precision, x)
        self._second_norm.forward(kept.middle, normed)
        self._gate_up.forward(normed, kept.gate_up, precision)

    def _rotated(self, inputs: _Inputs, qkv: Tensor) -> tuple[Tensor, ...]:
        """The queries, keys and values as attention takes them, in float32."""
        rotated = self._buffers.scratch("rotated", qkv.shape[0], qkv.shape[1], torch.float32)
        states = rotated.split_with_sizes(self._state_widths, 1)
        if self._head_norms:
            qkv = rotated.copy_(qkv)
            for norm, part in zip(self._head_norms, states, strict=False):
                norm.forward(part, part)
        call("rotate", qkv, inputs.cos, inputs.sin, rotated, self._rotated_heads, 1.0)
        return states

    def backward(
        self, gradient: Tensor, inputs: _Inputs, saved: tuple[_Activations, Tensor] | None
    ) -> Tensor:
        """Adds to the weights' gradients, uses up what was saved, and returns the input's."""
        if saved is None:
            kept, records = self.passing_activations(inputs.x), inputs.options.records
            if records is None or not records.read_kept(self.index, kept):
                self._compute_kept(inputs, kept)
        else:
            kept = saved[0]
        of_middle = self._backward_through_mlp(gradient, kept, inputs.options.precision)
        of_x = self._backward_through_attention(of_middle, inputs, kept)
        if saved is not None:
            self._buffers.give("activations", saved[1])
        return of_x

    def _backward_through_mlp(
        self, gradient: Tensor, kept: _Activations, precision: Precision
    ) -> Tensor:
        middle = kept.middle
        gated = self._scratch("gated", middle, self._gate_up.width // 2)
        of_adapters = self._down.backward_to_input(gradient, gated, precision)
        call("swiglu_backward", gated, kept.gate_up)  # Now `gated` is what its name says.
        self._down.backward_to_weights(gated, gradient, of_adapters, precision)
        of_normed = self._through(self._gate_up, self._second_norm, middle, kept.gate_up, precision)
        of_middle = self._scratch("of middle", middle, middle.shape[1])
        return self._second_norm.backward(of_normed, middle, gradient, of_middle)

    def _backward_through_attention(
        self, of_middle: Tensor, inputs: _Inputs, kept: _Activations
    ) -> Tensor:
        x, precision, widths = inputs.x, inputs.options.precision, self._state_widths
        of_attended = self._scratch("of attended", x, widths[0])
        of_adapters = self._out.backward_to_input(of_middle, of_attended, precision)
        self._out.backward_to_weights(kept.attended, of_middle, of_adapters, precision)

        of_qkv = self._scratch("of qkv", x, self._qkv.width)
        of_states = of_qkv.split_with_sizes(widths, 1)
        layout: LearningLayout = inputs.layout
        states, results = self._rotated(inputs, kept.qkv), (kept.attended, kept.totals)
        layout.backward(states, self._shape.variant, results, of_attended, of_states)
        call("rotate", of_qkv, inputs.cos, inputs.sin, of_qkv, self._rotated_heads, -1.0)
        parts = zip(self._head_norms, kept.qkv.split_with_sizes(widths, 1), of_states, strict=False)
        for norm, part, of_part in parts:
            norm.backward(of_part, part, None, of_part)

        of_normed = self._through(self._qkv, self._first_norm, x, of_qkv, precision)
        return self._first_norm.backward(of_normed, x, of_middle, torch.empty_like(x))

    def _through(
        self, projection: Projection, norm: _Norm, x: Tensor, gradient: Tensor, precision: Precision
    ) -> Tensor:
        """Backward through a projection of the normed `x`, as far as the norm's output."""
        of_normed = self._scratch("of normed", x, x.shape[1])
        of_adapters = projection.backward_to_input(gradient, of_normed, precision)
        normed = norm.forward(x, self._scratch("normed", x, x.shape[1]))
        projection.backward_to_weights(normed, gradient, of_adapters, precision)
        return of_normed

    def _scratch(self, name: str, like: Tensor, width: int) -> Tensor:
        return self._buffers.scratch(name, like.shape[0], width, like.dtype)


class _Layer(torch.autograd.Function):
    """The weights are passed only so that autograd calls the backward pass."""

    @staticmethod
    def forward(ctx: Any, layer: FusedLayer, *arguments: Any) -> Tensor:
        inputs = _Inputs._make(arguments[: len(_Inputs._fields)])
        ctx.layer, ctx.layout, ctx.options = layer, inputs.layout, inputs.options
        ctx.save_for_backward(inputs.x, inputs.cos, inputs.sin)
        if inputs.options.recomputes or inputs.options.records is not None:
            ctx.kept = [None]
            return layer.output(inputs)
        ctx.kept = [layer.kept_activations(inputs.x)]
        return layer.compute(inputs, ctx.kept[0][0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = _Inputs._make([*ctx.saved_tensors, ctx.layout, ctx.options])
        kept = ctx.kept.pop() if ctx.kept else None  # A second backward pass computes them again.
        of_x = ctx.layer.backward(gradient.contiguous(), inputs, kept)
        return None, of_x, *[None] * (len(ctx.needs_input_grad) - 2)
