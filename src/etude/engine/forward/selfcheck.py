"""Chooses the fast paths that equal the stock pass for this model, on this machine.

All are tried together. If that fails, they are added one at a time to a runner without any, so a
failure costs only its own speed-up.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from etude.core.errors import InputError, Unreadable
from etude.core.text import describe
from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cpu import library
from etude.engine.cpu.attention import fits_kernel
from etude.engine.cpu.selfcheck import objection_to_sampling_and_steps
from etude.engine.forward import layouts
from etude.engine.forward.adapters import adapted_layers
from etude.engine.forward.attention import TREE_ATTENTION
from etude.engine.forward.fast_paths import NEEDS, ON_THE_PLAIN_PATH, ON_THE_TREE, FastPath, Paths
from etude.engine.forward.fusable import can_fuse
from etude.engine.forward.linear import has_onednn
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.runners import attention_of, build_runner, set_attention
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.forward.trial import Trial
from etude.engine.memory.plan import ComputePlan
from etude.engine.recurrent.mixers import RECURRENT_KINDS, mixers_of

Lacks = dict[FastPath, str]
"""Why each is off."""


class ModelFailed(InputError):
    """Not even the plain path runs on this device."""

    def __init__(self, device: str, cause: str) -> None:
        advice = "" if device == "cpu" else " Try --device cpu."
        super().__init__(f"This model fails on {device} ({cause}).{advice}")
        self.device = device
        self.passed_over = f"The {device} device is not used: this model fails ({cause})."


def choose_runner(model: Any, plan: ComputePlan) -> tuple[ModelRunner, str | None]:
    """The runner for `model` and, if that is the plain one, the reason."""
    try:
        return _choose_runner(model, plan)
    except (torch.OutOfMemoryError, Unreadable):
        raise
    except Exception as error:  # After some faults, every later call to a GPU fails.
        raise ModelFailed(plan.device, describe(error)) from error


def _choose_runner(model: Any, plan: ComputePlan) -> tuple[ModelRunner, str | None]:
    stock = attention_of(model)
    chosen = _choose_for_tree(model, plan)
    reason = chosen if isinstance(chosen, str) else None
    paths, lacks = _choose_for_plain(model, plan, stock) if isinstance(chosen, str) else chosen
    runner = build_runner(model, plan, paths, stock)
    runner.lacks = lacks
    return runner, reason


def _choose_for_tree(model: Any, plan: ComputePlan) -> tuple[Paths, Lacks] | str:
    """Or why the model takes no tree."""
    bare, lacks = frozenset({FastPath.TREE}), {}
    kinds = getattr(model.config.get_text_config(), "layer_types", None)
    known = {"full_attention", "sliding_attention", *(RECURRENT_KINDS if mixers_of(model) else ())}
    if unknown := set(kinds or ()) - known:
        return f"it has {' and '.join(sorted(unknown))} layers"

    def objection_to_layers() -> str | None:
        set_attention(model, TREE_ATTENTION)
        kv_layout = TreeRunner(model, plan, bare).kv_layout
        if plan.device == "cpu" and (reason := _attempt(partial(_lack_of_kernels, kv_layout))):
            lacks[FastPath.KERNELS] = reason
        return _objection_to_layers(model, kv_layout)

    if reason := _attempt(objection_to_layers, "its layers do not take a tree"):
        return reason
    wanted = [path for path in ON_THE_TREE[plan.device] if _applies(path, model, plan)]
    trial = Trial(model, plan, "eager")
    if not _attempt(partial(trial.objection, paths := _with(bare, wanted, lacks))):
        return paths, lacks
    if reason := _attempt(partial(trial.objection, bare), "its layers do not take a tree"):
        return reason
    return _one_at_a_time(trial, bare, wanted, lacks)


def _choose_for_plain(model: Any, plan: ComputePlan, stock: str) -> tuple[Paths, Lacks]:
    wanted = [path for path in ON_THE_PLAIN_PATH if _applies(path, model, plan)]
    trial = Trial(model, plan, stock, learned_rows=1)
    if not _attempt(partial(trial.objection, frozenset(wanted))):
        return frozenset(wanted), {}
    trial.objection(frozenset())  # The stock pass must only not raise, however it rounds.
    return _one_at_a_time(trial, frozenset(), wanted, {})


def _one_at_a_time(
    trial: Trial, paths: Paths, wanted: Sequence[FastPath], lacks: Lacks
) -> tuple[Paths, Lacks]:
    for path in wanted:
        if (more := _with(paths, [path], lacks)) == paths:
            continue
        if reason := _attempt(partial(trial.objection, more)):
            lacks[path] = reason
        else:
            paths = more
    return paths, lacks


def _with(paths: Paths, wanted: Sequence[FastPath], lacks: Lacks) -> Paths:
    """Without those that are known to fail, or that need one that is off."""
    for path in wanted:
        if path not in lacks and (path not in NEEDS or NEEDS[path] in paths):
            paths |= {path}
    return paths


def _applies(path: FastPath, model: Any, plan: ComputePlan) -> bool:
    """One that does not apply is not missed."""
    match path:
        case FastPath.PRODUCTS:
            return plan.device == "cpu" and has_onednn(model.dtype)
        case FastPath.INTEGERS:
            return plan.int16
        case FastPath.REUSE:
            return plan.reuse_bytes > 0
        case FastPath.TRITON:  # Its graphs have no place for the rows' states.
            return not mixers_of(model)
        case FastPath.FLASH:
            return layouts.has_flash_attention(model.dtype)
        case FastPath.ADAPTERS:
            is_halved = plan.device == "cuda" and model.dtype == torch.bfloat16
            return is_halved and bool(adapted_layers(model))
        case FastPath.LAYERS:
            return can_fuse(model) and _has_room_to_join(model, plan)
        case FastPath.DETERMINISM:
            return plan.device == "cuda" and plan.learns
    return True


def _has_room_to_join(model: Any, plan: ComputePlan) -> bool:
    """Fused layers move the weights of queries, keys and values. Only small tensors fit the places
    that those leave, so they must be no more than half of the KV cache."""
    attention = model.base_model.layers[0].self_attn
    cached = attention.k_proj.out_features + attention.v_proj.out_features
    moved = (attention.q_proj.out_features + cached) * attention.q_proj.in_features
    return bool(moved <= plan.cache_tokens * cached / 2)


def _attempt(objection: Callable[[], str | None], failure: str = "a trial failed") -> str | None:
    try:
        return objection()
    except (torch.OutOfMemoryError, Unreadable):
        raise
    except Exception as error:  # An unknown architecture or driver can fail in any way.
        return f"{failure} ({describe(error)})"


def _objection_to_layers(model: Any, kv_layout: KVLayout) -> str | None:
    config = model.config.get_text_config()
    windows = [layer.variant.window for layer in kv_layout.layers]
    if len(windows) + len(mixers_of(model)) < config.num_hidden_layers:
        return "not all of its layers use transformers' attention interface"
    # A small tree cannot show a window that exists only in the stock mask.
    kinds = getattr(config, "layer_types", None)
    window = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
    if window and not any(windows):
        return "it does not pass its sliding window to the attention function"
    return None


def _lack_of_kernels(kv_layout: KVLayout) -> str | None:
    if isinstance(missing := library.load(), str):
        return missing
    if not fits_kernel(kv_layout):
        return "they lack this model's kind of attention"
    return objection_to_sampling_and_steps()
