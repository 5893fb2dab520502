"""Activation checkpointing: what a pass keeps for its backward pass. Gradients stay exact."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from etude.engine.forward.linear import plain_linears
from etude.engine.forward.patching import replaced
from etude.engine.forward.tape import Tape, taped_linear
from etude.engine.memory.heap import Heap
from etude.engine.memory.offload import Offload
from etude.engine.memory.plan import ComputePlan, Keep


@contextmanager
def within_budget(model: Any, plan: ComputePlan, heap: Heap, tokens: int) -> Iterator[None]:
    """A pass over so many tokens, made within this, keeps no more than the plan allows."""
    keep = plan.keep_for(tokens) if torch.is_grad_enabled() else Keep.EVERYTHING
    layers = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
    heap.saving = keep is not Keep.EVERYTHING
    forwards: dict[torch.nn.Module, Callable[..., Any]] = {
        layer: partial(heap.call, layer.forward) for layer in layers
    }
    if keep is not Keep.EVERYTHING:
        offload = Offload(model.device)
        moved = plan.layers_to_offload(tokens, len(layers))
        for index, layer in enumerate(layers):
            kept = _worth_keeping(layer) if keep is Keep.PRODUCTS else []
            saving = offload.saving if index < moved else nullcontext
            forwards[layer] = partial(_checkpointed, forwards[layer], kept, saving)
    with replaced(forwards):
        yield


def _worth_keeping(layer: torch.nn.Module) -> list[torch.nn.Linear]:
    """Not LoRA's layers, whose outputs are as large as the others' and cheap to make again."""
    linears = list(plain_linears(layer).values())
    # Computing a layer again stops short of its last product, unless an adapter follows that.
    return linears[:-1] if linears and linears[-1].weight.requires_grad else linears


def _checkpointed(
    forward: Callable[..., Any],
    kept: list[torch.nn.Linear],
    saving: Callable[[], AbstractContextManager[None]],
    *args: Any,
    **kwargs: Any,
) -> Any:
    playing = Tape().playing if kept else nullcontext

    def run(*args: Any) -> Any:
        with playing(), replaced({linear: partial(taped_linear, linear) for linear in kept}):
            return forward(*args, **kwargs)

    with saving():
        return checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)
