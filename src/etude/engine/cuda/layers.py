"""Decoding with the layers of the Llama-like families, in a third as many kernels as transformers
launches. With few rows, each kernel takes about as long as any other."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from etude.engine.cache.kv_layout import KVLayout, LayerShape
from etude.engine.cuda import pointwise
from etude.engine.forward.attention import AttentionLayout
from etude.engine.forward.linear import adapter_of, base_of


class FusedLayers:
    def __init__(self, model: Any, kv_layout: KVLayout) -> None:
        self._body = model.base_model
        pairs = zip(self._body.layers, kv_layout.layers, strict=True)
        # The weights must stay trainable, whatever mode the caller is in.
        with torch.inference_mode(self._body.norm.weight.is_inference()), torch.no_grad():
            self._layers = [_Layer(module, shape) for module, shape in pairs]

    @torch.no_grad()
    def copy_adapters(self) -> None:
        """Call it whenever they have changed. The other weights are read where they lie."""
        for layer in self._layers:
            for projection in layer.projections:
                projection.copy_adapters()

    def decode(self, tokens: Tensor, positions: Tensor, layout: AttentionLayout) -> Tensor:
        """What the head gets, for one new token of each row."""
        hidden = self._body.embed_tokens(tokens)
        cos, sin = self._body.rotary_emb(hidden, positions[None])
        for layer in self._layers:
            layer.add_to(hidden, cos[0], sin[0], layout)
        return _normed(self._body.norm, hidden)


class _Layer:
    def __init__(self, module: Any, shape: LayerShape) -> None:
        self._module, self._shape = module, shape
        attention, mlp = module.self_attn, module.mlp
        self._qkv = _Projection([attention.q_proj, attention.k_proj, attention.v_proj])
        self._out = _Projection([attention.o_proj])
        # Joining these is no faster, and a GPU would not get back the memory that they had.
        self._gate, self._up = _Projection([mlp.gate_proj]), _Projection([mlp.up_proj])
        self._down = _Projection([mlp.down_proj])
        self.projections = [self._qkv, self._out, self._gate, self._up, self._down]
        self._head_norms = None
        if hasattr(attention, "q_norm"):
            self._head_norms = attention.q_norm, attention.k_norm

    def add_to(self, hidden: Tensor, cos: Tensor, sin: Tensor, layout: AttentionLayout) -> None:
        qkv = self._qkv(_normed(self._module.input_layernorm, hidden))
        query, key, value = pointwise.rotate(qkv, cos, sin, self._shape.heads, self._head_norms)
        attended = layout.attend(query, key, value, self._shape.variant)
        self._out.add_to(hidden, attended.flatten(1))
        normed = _normed(self._module.post_attention_layernorm, hidden)
        self._down.add_to(hidden, pointwise.swiglu(self._gate(normed), self._up(normed)))


def _normed(norm: Any, hidden: Tensor) -> Tensor:
    return torch.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


class _Projection:
    """Linear layers that read the same input, as one product. Their adapters take two more: one
    with all the first matrices, and one with the second matrices as blocks."""

    def __init__(self, modules: Sequence[Any]) -> None:
        bases = [base_of(module) for module in modules]
        self._weight = _joined([base.weight for base in bases])
        self._bias = None if bases[0].bias is None else _joined([base.bias for base in bases])
        outputs = _slices([base.out_features for base in bases])
        ranks = _slices([getattr(module, "r", {}).get("default", 0) for module in modules])
        self._parts = list(zip(modules, ranks, outputs, strict=True))
        self._down = self._weight.new_zeros(ranks[-1].stop, self._weight.shape[1])
        self._up = self._weight.new_zeros(len(self._weight), ranks[-1].stop)

    def copy_adapters(self) -> None:
        for module, ranks, outputs in self._parts:
            if adapter := adapter_of(module):
                self._down[ranks] = adapter.down
                self._up[outputs, ranks] = adapter.scale * adapter.up
            elif len(self._down):
                self._up[outputs] = 0

    def __call__(self, input: Tensor) -> Tensor:
        output = linear(input, self._weight, self._bias)
        self._add_adapters(output, input)
        return output

    def add_to(self, output: Tensor, input: Tensor) -> None:
        output.addmm_(input, self._weight.T)
        if self._bias is not None:
            output += self._bias
        self._add_adapters(output, input)

    def _add_adapters(self, output: Tensor, input: Tensor) -> None:
        if len(self._down):
            output.addmm_(linear(input, self._down), self._up.T)


def _joined(parameters: Sequence[Tensor]) -> Tensor:
    """Moves them into one tensor, of which each is then a view, unless they lie so already."""
    first = parameters[0].detach()
    if len(parameters) == 1:
        return first
    if all(_follows(later, earlier) for earlier, later in pairwise(parameters)):
        return first.as_strided((sum(map(len, parameters)), *first.shape[1:]), first.stride())
    joined = torch.cat(list(parameters))
    for parameter, part in zip(parameters, joined.split(list(map(len, parameters))), strict=True):
        parameter.data = part
    return joined


def _follows(later: Tensor, earlier: Tensor) -> bool:
    shares_storage = later.untyped_storage().data_ptr() == earlier.untyped_storage().data_ptr()
    return shares_storage and later.data_ptr() == earlier.data_ptr() + earlier.nbytes


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]
