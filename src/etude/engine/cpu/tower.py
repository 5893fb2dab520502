"""A frozen vision tower in float32, on etude's kernels. On AMD's CPUs they beat torch's."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.activations import GELUTanh

from etude.engine.cpu.buffers import Buffers
from etude.engine.cpu.library import call
from etude.engine.cpu.product import Precision
from etude.engine.cpu.projection import Projection
from etude.engine.forward.linear import plain_linears
from etude.engine.forward.patching import Forwards

SIGLIP_MLP = {"fc1": torch.nn.Linear, "activation_fn": GELUTanh, "fc2": torch.nn.Linear}


def tower_forwards(towers: torch.nn.Module) -> Forwards:
    buffers = Buffers()
    forwards: dict[torch.nn.Module, Any] = {}
    for linear in plain_linears(towers).values():
        if linear.weight.numel():
            forwards[linear] = partial(Projection([linear], buffers).as_module, Precision.EXACT)
    for module in towers.modules():
        if {name: type(child) for name, child in module.named_children()} == SIGLIP_MLP:
            forwards[module] = partial(_mlp, module, buffers)
        elif type(module) is torch.nn.Conv2d:
            forwards[module] = partial(_patch_by_patch, module)
    return forwards


def _mlp(module: Any, buffers: Buffers, x: Tensor) -> Tensor:
    """Its middle is so large that new memory for it in each layer would cost a sixth of a pass."""
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    middle = buffers.scratch("middle", len(rows), module.fc1.out_features, torch.float32)
    Projection([module.fc1], buffers).forward(rows, middle, Precision.EXACT)
    call("gelu", middle)
    out: Tensor = module.fc2(middle)
    return out.view(*x.shape[:-1], -1)


def _patch_by_patch(convolution: torch.nn.Conv2d, pixels: Tensor) -> Tensor:
    """Residual sums keep the layout of the first features, so each norm would copy them."""
    features = torch.nn.Conv2d.forward(convolution, pixels)
    return features.contiguous(memory_format=torch.channels_last)
