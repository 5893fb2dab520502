"""Faster matrix products for decoding on x86 CPUs, from torch's own libraries.

With few rows, torch's default kernel spends most of its time rearranging the weights, anew in
every call. These kernels do less of that, or take weights that were rearranged once.
"""

import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from etude.engine.forward.patching import Forwards, replaced

FEW_ROWS = range(4, 65)
PASSES_BEFORE_PACKING = 8
"""Packing costs about what it saves in this many passes, so short replies go without."""

Product = Callable[[Tensor], Tensor]


def plain_linears(model: torch.nn.Module) -> dict[str, torch.nn.Linear]:
    """By name, without quantised layers and without those that an adapter has added."""
    named = model.named_modules()
    return {name: m for name, m in named if type(m) is torch.nn.Linear and ".lora_" not in name}


def adapted_linears(model: torch.nn.Module) -> list[Any]:
    """The same layers, each with its adapter if it has one."""
    return [model.get_submodule(name.removesuffix(".base_layer")) for name in plain_linears(model)]


def base_of(module: Any) -> Any:
    return getattr(module, "base_layer", module)


def is_linear(module: Any) -> bool:
    """With or without an adapter, but not quantised."""
    return type(base_of(module)) is torch.nn.Linear


def has_adapter(module: Any) -> bool:
    """One that is switched on."""
    return hasattr(module, "lora_A") and not module.disable_adapters


class Adapter(NamedTuple):
    down: Tensor
    up: Tensor
    scale: float


def adapter_of(module: Any) -> Adapter | None:
    if not has_adapter(module):
        return None
    down, up = module.lora_A["default"].weight, module.lora_B["default"].weight
    return Adapter(down, up, module.scaling["default"])


def effective_weight(module: Any) -> Tensor:
    """A linear layer's weight, in float32 with its LoRA adapter if it has one that is on."""
    weight: Tensor = module.weight
    if has_adapter(module):
        weight = weight.float() + module.get_delta_weight("default")
    return weight


class DecodingProducts:
    """Swaps the linear layers' kernels during decoding, and packs the weights once that pays."""

    def __init__(self, model: Any, applies: bool, may_pack: bool) -> None:
        self._model, self._applies, self._may_pack = model, applies, may_pack
        self.clear()

    def clear(self) -> None:
        """Frees the packed weights. Call it whenever the weights change."""
        self._forwards: Forwards = {}
        self._passes = 0

    def for_rows(self, rows: int) -> AbstractContextManager[None]:
        """Within this, the model's linear layers use the best kernel for so many rows."""
        packed = self._may_pack and self._passes > PASSES_BEFORE_PACKING
        if not self._applies or not (rows in FEW_ROWS or (packed and rows <= FEW_ROWS[-1])):
            return nullcontext()
        if self._passes == 0:
            self._forwards = {m: partial(_onednn, m.weight, m.bias) for m in self._layers(False)}
        elif self._passes == PASSES_BEFORE_PACKING and self._may_pack:
            self.pack(rows)
        self._passes += 1
        return replaced(self._forwards)

    def pack(self, rows: int) -> None:
        if self._applies:
            # In bfloat16, merging an adapter into its weight would round most of it away.
            layers = self._layers(self._model.dtype == torch.float32)
            self._forwards = {module: _pack(module, rows) for module in layers}
            self._passes = PASSES_BEFORE_PACKING + 1

    def _layers(self, merge_adapters: bool) -> list[Any]:
        if merge_adapters:
            return adapted_linears(self._model)
        return list(plain_linears(self._model).values())


def has_onednn(dtype: torch.dtype) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not is_x86 or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def is_intel() -> bool:
    return "Intel" in str(torch.cpu.get_capabilities().get("cpu_name"))


def _pack(module: Any, rows: int) -> Product:
    weight, bias = effective_weight(module).detach(), module.bias
    if weight.dtype == torch.float32 and is_intel() and hasattr(torch.ops.mkl, "_mkl_linear"):
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        return partial(_mkl, packed, module.weight, bias)
    return partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight, rows), bias)


def _onednn(weight: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(input, weight, bias, "none", [], "")
    return output


def _mkl(packed: Tensor, shaped: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    # MKL's packed weights serve any number of rows, but torch uses them only if told the number.
    rows = input.numel() // input.shape[-1]
    output: Tensor = torch.ops.mkl._mkl_linear.default(input, packed, shaped, bias, rows)
    return output
