"""transformers' recurrent layers on one flat row of tokens. A `StateLayout` travels with the call
as a keyword argument, and without one a layer runs its stock pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus
from transformers.activations import ACT2FN

from etude.engine.recurrent.layouts import StateLayout
from etude.engine.recurrent.scan import ScanInputs

Mixer = Callable[[Any, Tensor, StateLayout], Tensor]


def _short_convolution(module: Any, hidden: Tensor, states: StateLayout) -> Tensor:
    input_gate, output_gate, inputs = module.in_proj(hidden).chunk(3, -1)
    mixed = states.convolve(module.conv, input_gate * inputs)
    output: Tensor = module.out_proj(output_gate * mixed)
    return output


def _gated_delta_net(module: Any, hidden: Tensor, states: StateLayout) -> Tensor:
    mixed = ACT2FN[module.activation](states.convolve(module.conv1d, module.in_proj_qkv(hidden)))
    query, key, value = mixed.float().split([module.key_dim, module.key_dim, module.value_dim], -1)
    groups = (len(hidden), module.num_k_heads, -1)
    step = softplus(module.in_proj_a(hidden).float() + module.dt_bias)
    inputs = ScanInputs(
        query=_unit(query.reshape(*groups, module.head_k_dim)) * module.head_k_dim**-0.5,
        key=_unit(key.reshape(*groups, module.head_k_dim)),
        value=value.reshape(*groups, module.head_v_dim),
        log_decay=(-module.A_log.float().exp() * step).reshape(*groups, 1),
        beta=module.in_proj_b(hidden).sigmoid().float().reshape(*groups, 1),
    )
    read = states.scan(module, inputs).to(hidden.dtype).reshape(-1, module.head_v_dim)
    gated = module.norm(read, module.in_proj_z(hidden).reshape(read.shape))
    output: Tensor = module.out_proj(gated.reshape(len(hidden), -1))
    return output


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _mamba2(module: Any, hidden: Tensor, states: StateLayout) -> Tensor:
    width, of_keys = module.intermediate_size, module.n_groups * module.ssm_state_size
    gate, mixed, step = module.in_proj(hidden).split([width, module.conv_dim, module.num_heads], -1)
    mixed = ACT2FN[module.activation](states.convolve(module.conv1d, mixed))
    value, key, query = mixed.float().split([width, of_keys, of_keys], -1)
    groups = (len(hidden), module.n_groups, -1)
    value = value.reshape(*groups, module.head_dim)
    step = softplus(step + module.dt_bias).clamp(*module.time_step_limit).float()
    inputs = ScanInputs(
        query=query.reshape(*groups, module.ssm_state_size),
        key=key.reshape(*groups, module.ssm_state_size),
        value=value * step.reshape(*groups, 1),
        log_decay=(-module.A_log.float().exp() * step).reshape(*groups, 1),
    )
    read = states.scan(module, inputs) + module.D.reshape(module.n_groups, -1, 1) * value
    output: Tensor = module.out_proj(module.norm(read.flatten(1), gate).to(hidden.dtype))
    return output


MIXERS: dict[str, Mixer] = {
    "Lfm2ShortConv": _short_convolution,
    "Lfm2MoeShortConv": _short_convolution,
    "Qwen3_5GatedDeltaNet": _gated_delta_net,
    "Qwen3_5MoeGatedDeltaNet": _gated_delta_net,
    "GraniteMoeHybridMambaLayer": _mamba2,
}
"""By the name of the class."""
RECURRENT_KINDS = {"conv", "linear_attention", "mamba"}
"""As a configuration's `layer_types` call them."""


def mixers_of(model: Any) -> list[torch.nn.Module]:
    return [module for module in model.modules() if type(module).__name__ in MIXERS]


def take_states(mixer: torch.nn.Module) -> None:
    """From now on it follows a `StateLayout`, when given one."""
    vars(mixer)["forward"] = partial(_forward, mixer)


def _forward(
    mixer: torch.nn.Module,
    hidden_states: Tensor,
    *args: Any,
    etude_states: StateLayout | None = None,
    **kwargs: Any,
) -> Any:
    if etude_states is None:
        return type(mixer).forward(mixer, hidden_states, *args, **kwargs)
    return MIXERS[type(mixer).__name__](mixer, hidden_states.squeeze(0), etude_states)[None]
