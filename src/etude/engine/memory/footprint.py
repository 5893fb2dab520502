"""The sizes that decide a model's memory, read from its shapes before any weight is loaded."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from etude.engine.forward.experts import is_experts
from etude.engine.forward.fusable import can_fuse
from etude.engine.recurrent.mixers import RECURRENT_KINDS
from etude.engine.streaming.experts import streamed_layers
from etude.engine.weights.loading import Lora, add_lora

SAVED_PER_PRODUCT = {4: 8.8, 2: 5.6}
"""Bytes that a layer saves for each number that its projections put out, by the dtype's size.
Norms, and attention on a CPU, are in float32 either way."""


@dataclass(frozen=True)
class Footprint:
    """Counts of numbers. Those of activations are for one token, over all layers."""

    weights: int
    linear_weights: int
    """Those that 4 bits can hold: neither embeddings nor experts."""
    expert_weights: int
    adapter_weights: int
    merged_weights: int
    """Those that a pass copies in order to add an adapter to them."""
    largest_weight: int
    vocabulary: int
    head_weights: int
    is_quantised: bool
    is_fusable: bool
    """Whether the CPU's kernels take its layers whole."""
    layers: int
    context: int | None
    cached: int
    scored_heads: int
    """The heads whose scores are spelled out, for lack of a fused kernel."""
    layer_inputs: int
    linear_inputs: int
    products: int
    expert_products: int
    experts: int = 0
    """In one layer."""
    holds_logits: bool = False
    """Whether learning holds all of a sequence's, since the head cannot be computed in chunks."""
    state_bytes: int = 0
    """A decoding row's recurrent state. Both are known only once the model has run."""

    @classmethod
    def of(cls, model: Any, lora: Lora | None) -> "Footprint":
        """It adds the adapter to `model`."""
        config = model.config.get_text_config()
        width, layers = config.hidden_size, config.num_hidden_layers
        of_layers = [config] * layers
        if getattr(config, "is_heterogeneous", False):  # Gemma 4's heads differ by layer.
            of_layers = [config.per_layer_config[index] for index in range(layers)]
        kinds = getattr(config, "layer_types", None) or [None] * layers
        attending = [c for c, k in zip(of_layers, kinds, strict=False) if k not in RECURRENT_KINDS]
        heads = max(_setting(each, "num_attention_heads", 1) for each in of_layers)
        shapes = [  # Outputs and inputs.
            module.weight.shape[:: -1 if isinstance(module, Conv1D) else 1]
            for module in model.modules()
            if isinstance(module, torch.nn.Linear | Conv1D)
            and module is not model.get_output_embeddings()
        ]
        stacks: list[Any] = list(filter(is_experts, model.modules()))
        streamed = streamed_layers(model).values()
        sizes = [weight.numel() for weight in model.parameters()]
        has_sinks = any(name.endswith(".sinks") for name, _ in model.named_parameters())
        spelled_out = has_sinks or getattr(config, "attn_logit_softcapping", None)
        chosen = max(_setting(each, "num_experts_per_tok", 1) for each in of_layers)
        is_quantised = hasattr(model.config, "quantization_config")
        plain = cls(
            weights=sum(sizes),
            linear_weights=sum(shape[0] * shape[1] for shape in shapes),
            expert_weights=sum(w.numel() for stack in stacks for w in stack.parameters()),
            adapter_weights=0,
            merged_weights=0,
            largest_weight=max(sizes),
            vocabulary=len(model.get_output_embeddings().weight),
            head_weights=model.get_output_embeddings().weight.numel(),
            is_quantised=is_quantised,
            is_fusable=can_fuse(model) and not is_quantised,
            layers=layers,
            context=getattr(config, "max_position_embeddings", None),
            cached=sum(map(_cached, attending or of_layers[:1])),
            scored_heads=heads if spelled_out else 0,
            layer_inputs=layers * width,
            linear_inputs=sum(shape[1] for shape in shapes),
            products=sum(shape[0] for shape in shapes),
            expert_products=sum(2 * chosen * sum(each.down_proj.shape[1:]) for each in stacks)
            + sum(2 * chosen * (each.width + each.inner) for each in streamed),
            experts=max((len(each.down_proj) for each in stacks), default=0),
        )
        if lora is None:
            return plain
        with torch.device("meta"):
            add_lora(model, lora)
        merged = [module.get_param() for module in model.modules() if hasattr(module, "get_param")]
        if hasattr(head := model.get_output_embeddings(), "base_layer"):
            merged += [head.weight] * 4  # The sum and its gradient, in float32.
        return replace(
            plain,
            adapter_weights=sum(w.numel() for w in model.parameters() if w.requires_grad),
            merged_weights=sum(weight.numel() for weight in merged),
        )

    def weights_of_adapter(self, rank: int) -> int:
        """On all the linear layers."""
        return rank * (self.linear_inputs + self.products)

    def saved_bytes(self, size: int) -> float:
        """What a token leaves for the backward pass when everything is kept."""
        outputs = self.layer_inputs + self.products + self.expert_products
        # Adapters compute in float32, so beside bfloat16 weights each keeps a copy of its input.
        copies = 4 * self.linear_inputs if self.adapter_weights and size < 4 else 0
        return SAVED_PER_PRODUCT[size] * outputs + copies


def _setting(config: Any, name: str, default: int) -> int:
    """A few models list one value for each layer."""
    value = getattr(config, name, None) or default
    return int(max(value) if isinstance(value, list | tuple) else value)


def _cached(config: Any) -> int:
    """A token's keys and values in one layer."""
    heads = _setting(config, "num_attention_heads", 1)
    size = _setting(config, "head_dim", config.hidden_size // heads)
    key = _setting(config, "qk_head_dim", size)
    value = _setting(config, "v_head_dim", key)
    return _setting(config, "num_key_value_heads", heads) * (key + value)
