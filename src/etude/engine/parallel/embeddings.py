"""The learned vectors that tell paths apart."""

import torch
from torch import Tensor

from etude.core.parallel import MOST_PATHS
from etude.engine.cache.kv_layout import KVLayout


class PathEmbeddings(torch.nn.Module):
    """One for each path and layer, added to its keys and to its values. They begin at zero, so an
    untrained path is what the model would write alone."""

    def __init__(self, kv_layout: KVLayout) -> None:
        super().__init__()
        shapes = kv_layout.layers
        self.keys = torch.nn.ParameterList(torch.zeros(MOST_PATHS, *s.key) for s in shapes)
        self.values = torch.nn.ParameterList(torch.zeros(MOST_PATHS, *s.value) for s in shapes)

    def added(self, layer: int, paths: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """`paths` has each token's path, or 0 for none."""

        def with_embedding(states: Tensor, table: Tensor) -> Tensor:
            padded = torch.cat([torch.zeros_like(table[:1]), table])
            return states + padded.index_select(0, paths).to(states.dtype)

        return with_embedding(key, self.keys[layer]), with_embedding(value, self.values[layer])
