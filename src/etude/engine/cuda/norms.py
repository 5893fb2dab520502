"""Runs RMS norms as torch's one fused GPU kernel, where transformers spells them out in eight."""

from functools import partial
from typing import Any

import torch
from torch import Tensor


@torch.no_grad()
def fuse_norms(model: Any) -> None:
    """Leaves alone any norm that turns out to compute something else, as Gemma's does."""
    verdicts: dict[type, bool] = {}
    for module in model.modules():
        kind = type(module)
        if kind.__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
            if kind not in verdicts:
                verdicts[kind] = _is_plain(module)
            if verdicts[kind]:
                module.forward = partial(_fused, module)


def _is_plain(module: Any) -> bool:
    weight = getattr(module, "weight", None)
    if weight is None or weight.ndim != 1 or len(list(module.parameters())) != 1:
        return False
    ramp = torch.linspace(0.5, 2, len(weight), device=weight.device).to(weight.dtype)
    found = torch.func.functional_call(module, {"weight": ramp}, (ramp[None],))
    expected = torch.rms_norm(ramp[None], ramp.shape, ramp, module.variance_epsilon)
    return bool(found.dtype == expected.dtype and found.allclose(expected, rtol=0.02))


def _fused(module: Any, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if args or kwargs or input.dtype != module.weight.dtype:
        output: Tensor = type(module).forward(module, input, *args, **kwargs)
        return output
    return torch.rms_norm(input, module.weight.shape, module.weight, module.variance_epsilon)
