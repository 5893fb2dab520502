"""The fast path on the Triton kernels."""

from typing import Any

from torch import Tensor

from etude.engine.cache.running_batch import TreeRunningBatch
from etude.engine.cuda.head import TritonHead
from etude.engine.cuda.layers import FusedLayers
from etude.engine.cuda.paged import PagedBackend
from etude.engine.forward.attention import AttentionLayout
from etude.engine.forward.fast_paths import FastPath, Paths
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan


class TritonRunner(TreeRunner):
    """It decodes with paged attention. Llama-like layers are then fused, too."""

    def __init__(self, model: Any, plan: ComputePlan, paths: Paths) -> None:
        super().__init__(model, plan, paths)
        if FastPath.TRITON_HEAD in paths:
            self.head = TritonHead.of(model)

    def rewire(self) -> None:
        """The graphs hold the weights' addresses, so they are made anew."""
        is_fused = FastPath.LAYERS in self.paths
        self._layers = FusedLayers(self.model, self.kv_layout) if is_fused else None
        self._adapters_are_stale = True
        backend = PagedBackend(self.kv_layout, self._decode, graphs=FastPath.GRAPHS in self.paths)
        self.rows = TreeRunningBatch(self, backend)

    def logits(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, at: Tensor | None = None
    ) -> Tensor:
        """Of a prefill, which comes before any decoding with new weights."""
        if self._layers is not None and self._adapters_are_stale:
            self._layers.copy_adapters()
            self._adapters_are_stale = False
        return super().logits(tokens, positions, layout, at)

    def forget(self) -> None:
        self._adapters_are_stale = True
        super().forget()

    def _decode(self, tokens: Tensor, positions: Tensor, layout: AttentionLayout) -> Tensor:
        """It does not look for images: none is ever sampled, and a graph cannot ask."""
        if self._layers is not None:
            return self.head.logits(self._layers.decode(tokens, positions, layout))
        output = self.model.base_model(
            input_ids=tokens[None],
            position_ids=positions[None],
            etude_layout=layout,
            use_cache=False,
        )
        return self.head.logits(output.last_hidden_state[0])
