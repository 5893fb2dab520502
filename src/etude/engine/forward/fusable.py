"""The models whose decoder layers etude can compute by itself, in fused kernels."""

from typing import Any

from etude.engine.forward.linear import is_linear

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""Named, since the self-check cannot see what another family does only at late positions."""
ATTENTION, MLP = ("q_proj", "k_proj", "v_proj", "o_proj"), ("gate_proj", "up_proj", "down_proj")


def can_fuse(model: Any) -> bool:
    if model.config.model_type not in FAMILIES or model.config.hidden_act != "silu":
        return False
    return all(
        is_linear(getattr(parent, name))
        for layer in model.base_model.layers
        for parent, names in ((layer.self_attn, ATTENTION), (layer.mlp, MLP))
        for name in names
    )
