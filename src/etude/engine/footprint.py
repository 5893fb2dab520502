"""The sizes that decide a model's memory, read from its shapes before any weight is loaded."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from etude.engine.experts import is_experts
from etude.engine.loading import Lora

SAVED_PER_PRODUCT = {4: 8.8, 2: 5.6}
"""Bytes that a layer saves for each number that its projections put out, by the dtype's size.
Norms, and attention on a CPU, are in float32 either way."""


@dataclass(frozen=True)
class Footprint:
    """Counts of numbers. Those of activations are for one token, over all layers."""

    weights: int
    linear_weights: int
    """Those that 4 bits can hold: neither embeddings nor experts."""
    adapter_weights: int
    largest_weight: int
    layers: int
    cached: int
    layer_inputs: int
    linear_inputs: int
    products: int
    expert_products: int

    @classmethod
    def of(cls, model: Any, lora: Lora | None) -> "Footprint":
        config = model.config.get_text_config()
        width, layers = config.hidden_size, config.num_hidden_layers
        heads = getattr(config, "num_attention_heads", None) or 1
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        shapes = {  # Outputs and inputs.
            f".{name}": module.weight.shape[:: -1 if isinstance(module, Conv1D) else 1]
            for name, module in model.named_modules()
            if isinstance(module, torch.nn.Linear | Conv1D)
            and module is not model.get_output_embeddings()
        }
        adapted = 0
        if lora is not None:
            ends = tuple(f".{target}" for target in lora.targets) or ("",)
            adapted = lora.rank * sum(sum(s) for name, s in shapes.items() if name.endswith(ends))
        chosen = getattr(config, "num_experts_per_tok", None) or 1
        stacks: list[Any] = list(filter(is_experts, model.modules()))
        return cls(
            weights=sum(weight.numel() for weight in model.parameters()),
            linear_weights=sum(shape[0] * shape[1] for shape in shapes.values()),
            adapter_weights=adapted,
            largest_weight=max(weight.numel() for weight in model.parameters()),
            layers=layers,
            cached=layers * 2 * kv_heads * (getattr(config, "head_dim", None) or width // heads),
            layer_inputs=layers * width,
            linear_inputs=sum(shape[1] for shape in shapes.values()),
            products=sum(shape[0] for shape in shapes.values()),
            expert_products=sum(2 * chosen * sum(each.down_proj.shape[1:]) for each in stacks),
        )

    def saved_bytes(self, size: int) -> float:
        """What a token leaves for the backward pass when everything is kept."""
        outputs = self.layer_inputs + self.products + self.expert_products
        # Adapters compute in float32, so beside bfloat16 weights each keeps a copy of its input.
        copies = 4 * self.linear_inputs if self.adapter_weights and size < 4 else 0
        return SAVED_PER_PRODUCT[size] * outputs + copies
