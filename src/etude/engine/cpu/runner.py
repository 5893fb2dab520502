"""The fast path on the compiled kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etude.engine.cache.running_batch import DecodeBackend
from etude.engine.cpu.attention import CachedLayout, LearningLayout
from etude.engine.cpu.buffers import Buffers
from etude.engine.cpu.decoding import KernelBackend
from etude.engine.cpu.head import ChunkedHead, embed
from etude.engine.cpu.layer import FusedLayer, PassOptions, can_fuse
from etude.engine.cpu.product import Precision
from etude.engine.cpu.projection import Projection
from etude.engine.forward.attention import AttentionLayout
from etude.engine.forward.linear import plain_linears
from etude.engine.forward.masks import PackedMasks
from etude.engine.forward.patching import replaced
from etude.engine.forward.tree import PrefixTree
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan, Keep

PASSES_BEFORE_PACKING = 6
"""Packing costs about what it saves in this many passes of few tokens."""
FEW_TOKENS = 256
KEPT_LOGITS, PASSING_LOGITS = 2**26, 2**24
"""In a chunk of the head, with a backward pass to follow and without."""


class KernelRunner(TreeRunner):
    """Llama-like layers are fused whole. Other families get the attention, the head and, for
    sampling, the products."""

    has_kernels = True

    def __init__(self, model: Any, plan: ComputePlan) -> None:
        super().__init__(model, plan)
        self._memory = Buffers()
        self.rewire()

    def rewire(self) -> None:
        super().rewire()
        model, buffers = self.model, self._memory
        self._layers: list[FusedLayer] = []
        names = [name.removesuffix(".base_layer") for name in plain_linears(model)]
        linears = list(map(model.get_submodule, names))
        if can_fuse(model):
            pairs = zip(model.base_model.layers, self.kv_layout.layers, strict=True)
            self._layers = [FusedLayer(layer, shape, buffers) for layer, shape in pairs]
            linears = [module for module in linears if module is model.get_output_embeddings()]
        self._linears = {module: Projection([module], buffers) for module in linears}
        self._projections = [*self._linears.values()]
        self._projections += [each for layer in self._layers for each in layer.projections]
        self._small_passes, self._packed = 0, False

    def logits(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, at: Tensor | None = None
    ) -> Tensor:
        precision = Precision.INT8 if self.plan.int8 else self._precision(self.is_rollout)
        if len(tokens) <= FEW_TOKENS:
            self._small_passes += 1
        pays = self.plan.packed and self._small_passes > PASSES_BEFORE_PACKING
        if not self._packed and (pays or self.plan.int8):
            for projection in self._projections:
                projection.pack(precision)
            self._packed = True
        forwards = self._fused(PassOptions(precision, samples=True))
        for module, projection in self._linears.items():
            forwards[module] = partial(projection.as_module, precision)
        with replaced(forwards):
            hidden = self._hidden(tokens, positions, layout)
            return self._head.logits(hidden if at is None else hidden[at])

    def prefill_layout(
        self,
        tree: PrefixTree,
        queries: Sequence[int],
        places: Sequence[int],
        sources: Sequence[Tensor],
    ) -> AttentionLayout:
        return CachedLayout.for_prefill(self.kv_layout, tree, queries, places, sources)

    def forget(self) -> None:
        for projection in self._projections:
            projection.unpack()
        self._small_passes, self._packed = 0, False
        # The plan does not expect learning's memory beside the packed weights.
        weights = sum(weight.nbytes for weight in self.model.parameters())
        if self.heap.is_short(more=weights):
            self.release()
        super().forget()

    def release(self) -> None:
        self._memory.clear()

    def _precision(self, is_training: bool) -> Precision:
        return Precision.INT16 if self.plan.int16 and is_training else Precision.EXACT

    def _fused(self, options: PassOptions) -> dict[torch.nn.Module, Callable[..., Any]]:
        return {layer.module: partial(layer.forward, options) for layer in self._layers}

    def _tree_layout(self, tree: PrefixTree) -> AttentionLayout:
        return LearningLayout(tree, self._memory)

    def _scoring(self, tokens: int) -> AbstractContextManager[Any]:
        recomputes = self.plan.keep_for(tokens) is Keep.INPUTS
        if recomputes:
            self._memory.drop("activations")
        precision = self._precision(torch.is_grad_enabled())
        forwards = self._fused(PassOptions(precision, recomputes=recomputes))
        embedding = self.model.get_input_embeddings()
        if type(embedding) is torch.nn.Embedding:
            forwards[embedding] = partial(embed, embedding, self._memory)
        stack = ExitStack()
        if not self._layers:
            stack.enter_context(super()._scoring(tokens))
        stack.enter_context(replaced(forwards))
        return stack

    def _logprobs(
        self,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        masks: PackedMasks | None,
        temperature: float,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        module, learns = self.model.get_output_embeddings(), torch.is_grad_enabled()
        if type(module) is not torch.nn.Linear or module.bias is not None or self._head.softcap:
            return super()._logprobs(hidden, rows, tokens, masks, temperature, entropy)
        logits = KEPT_LOGITS if learns else PASSING_LOGITS
        head = ChunkedHead(
            rows=rows,
            tokens=tokens,
            masks=None if masks is None else masks.bytes,
            scale=self._head.scale / temperature,
            chunk_rows=max(1, min(logits // module.out_features, self.plan.batch_tokens)),
            precision=self._precision(learns),
            buffers=self._memory,
        )
        return head.logprobs(hidden.to(module.weight.dtype), module.weight, entropy)

    def _decode_backend(self) -> DecodeBackend:
        return KernelBackend(self.kv_layout, self.logits)
