"""Chunked dispatch for mixtures of experts, whose inputs are copied once for each chosen expert."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def is_experts(module: torch.nn.Module) -> bool:
    """Whether it is transformers' stack of experts, which takes tokens that are already routed."""
    return hasattr(module, "has_gate") and hasattr(module, "down_proj")


def chunk_experts(model: Any, cap: int) -> None:
    """From now on the experts take at most `cap` tokens at a time."""
    for module in model.children():
        # An adapter is in force only while its wrapper runs, so that is what gets the chunks.
        if is_experts(module.get_base_layer() if hasattr(module, "base_layer") else module):
            module.forward = partial(_in_chunks, partial(type(module).forward, module), cap)
        else:
            chunk_experts(module, cap)


def chunks(tokens: int, cap: int) -> list[slice]:
    """Interleaved, because neighbouring tokens favour the same experts."""
    count = math.ceil(tokens / cap)
    return [slice(start, None, count) for start in range(count)]


def _in_chunks(forward: Callable[..., Tensor], cap: int, *args: Tensor, **kwargs: Tensor) -> Tensor:
    hidden = args[0]
    if len(hidden) <= cap:
        return forward(*args, **kwargs)
    output = torch.empty_like(hidden)
    for chunk in chunks(len(hidden), cap):
        output[chunk] = checkpoint(
            partial(forward, **{name: tensor[chunk] for name, tensor in kwargs.items()}),
            *(tensor[chunk] for tensor in args),
            use_reentrant=False,
            preserve_rng_state=False,
        )
    return output
