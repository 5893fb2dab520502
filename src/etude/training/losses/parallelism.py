"""A regulariser that asks a change of context to move every condition's state the same way."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def parallelism(states: Tensor) -> Tensor:
    """From `[conditions, 2 contexts, layers, width]`: the mean cosine between the conditions'
    context differences, over all pairs and layers."""
    directions = normalize((states[:, 1] - states[:, 0]).float(), dim=-1).transpose(0, 1)
    first, second = torch.triu_indices(len(states), len(states), 1)
    return (directions @ directions.mT)[:, first, second].mean()
