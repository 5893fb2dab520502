"""Folds an adapter into its model's weights."""

from typing import Any

import torch


def merge_adapter(adapted: Any) -> None:
    """Into its model, in place."""
    model = adapted.get_base_model()
    # Merging into a tied head or embedding would change the other one too.
    ends = model.get_output_embeddings(), model.get_input_embeddings()
    if any(hasattr(module, "base_layer") for module in ends):
        untie_head(model)
    adapted.merge_and_unload()


def untie_head(model: Any) -> torch.Tensor:
    """The output matrix, which the embedding then no longer shares."""
    head = model.get_output_embeddings()
    if head.weight is model.get_input_embeddings().weight:
        getattr(head, "base_layer", head).weight = torch.nn.Parameter(head.weight.clone())
        model.config.tie_word_embeddings = False
    weight: torch.Tensor = head.weight
    return weight
