"""LoRA's products in the model's own dtype, as under autocast. peft makes them in float32, in which
a GPU multiplies slowly, and keeps a float32 copy of each layer's input."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from etude.engine.forward.linear import adapter_of


def adapted_layers(model: Any) -> list[Any]:
    """Those with a pair of matrices beside them: no embedding, and no stack of experts."""
    return [
        module
        for module in model.modules()
        if "default" in getattr(module, "lora_A", ()) and not hasattr(module, "get_param")
    ]


def fuse_adapters(model: Any) -> None:
    for module in adapted_layers(model):
        module.forward = partial(_fused, module)


def unfuse_adapters(model: Any) -> None:
    for module in adapted_layers(model):
        if getattr(vars(module).get("forward"), "func", None) is _fused:
            del module.forward


def _fused(module: Any, input: Tensor) -> Tensor:
    output: Tensor = module.base_layer(input)
    if (adapter := adapter_of(module)) is None:
        return output
    low_rank = linear(input, adapter.down.to(input.dtype)).flatten(0, -2)
    up = adapter.up.to(input.dtype)
    return torch.addmm(output.flatten(0, -2), low_rank, up.T, alpha=adapter.scale).view_as(output)
