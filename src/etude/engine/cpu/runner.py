"""The fast path on the compiled kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etude.engine.cache.prefix_cache import KVSegment
from etude.engine.cache.running_batch import TreeRunningBatch
from etude.engine.cpu.activation_cache import ActivationCache, Field, Records
from etude.engine.cpu.attention import CachedLayout, LearningLayout
from etude.engine.cpu.buffers import Buffers
from etude.engine.cpu.decoding import KernelBackend, KernelBatch
from etude.engine.cpu.head import KernelHead, embed
from etude.engine.cpu.layer import FusedLayer, PassOptions
from etude.engine.cpu.packed_layers import PackedLayers
from etude.engine.cpu.product import Precision, packing_pays
from etude.engine.cpu.projection import Projection, pack_all
from etude.engine.forward.attention import AttentionLayout
from etude.engine.forward.fast_paths import Paths
from etude.engine.forward.fusable import can_fuse
from etude.engine.forward.linear import adapted_linears
from etude.engine.forward.patching import replaced
from etude.engine.forward.tree import PrefixTree
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan, Keep
from etude.engine.vision.passes import has_images
from etude.engine.vision.tokens import has_two_way

PASSES_BEFORE_PACKING = 4
"""Packing costs about what it saves in this many passes of few tokens."""
FEW_TOKENS = 256


class KernelRunner(TreeRunner):
    """Llama-like layers are fused whole. Other families get the attention, the head and, for
    sampling, the products."""

    _is_packed: bool
    _packed_layers: PackedLayers | None

    def __init__(self, model: Any, plan: ComputePlan, paths: Paths) -> None:
        self._memory = Buffers()
        self._is_rollout = False
        self._weight_bytes = sum(weight.nbytes for weight in model.parameters())
        super().__init__(model, plan, paths)
        self.head = KernelHead(model, self.head.scale, self.head.softcap, plan, self._memory)

    def rewire(self) -> None:
        model, buffers = self.model, self._memory
        self._layers: list[FusedLayer] = []
        self._activations = ActivationCache(0, 1, [Field(1, model.dtype, False)] * 2)
        linears = adapted_linears(model)
        if can_fuse(model):
            pairs = enumerate(zip(model.base_model.layers, self.kv_layout.layers, strict=True))
            self._layers = [FusedLayer(index, *pair, buffers) for index, pair in pairs]
            fields = self._layers[0].fields(model.dtype, rounds=self.plan.int16)
            self._activations = ActivationCache(self.plan.reuse_bytes, len(self._layers), fields)
            linears = [module for module in linears if module is model.get_output_embeddings()]
        self._linears = {module: Projection([module], buffers) for module in linears}
        self._projections = [*self._linears.values()]
        self._projections += [each for layer in self._layers for each in layer.projections]
        self._unpack()
        backend = KernelBackend(self.kv_layout, self.logits, self._activations)
        # Each drafted token would need its own experts read.
        self._decode_with(backend, TreeRunningBatch if self.plan.expert_bytes else KernelBatch)

    def logits(
        self, tokens: Tensor, positions: Tensor, layout: AttentionLayout, at: Tensor | None = None
    ) -> Tensor:
        if not isinstance(layout, CachedLayout):
            return super().logits(tokens, positions, layout, at)
        if len(tokens) <= FEW_TOKENS:
            self._small_passes += 1
        pays = self.plan.packed and self._small_passes > PASSES_BEFORE_PACKING
        if pays or self.plan.int8:
            self.pack()

        precision, records = self._sampling_precision, self._activations.to_write(layout.nodes)
        forwards: dict[torch.nn.Module, Callable[..., Any]] = {
            module: partial(projection.as_module, precision)
            for module, projection in self._linears.items()
        }
        with replaced(forwards):
            hidden = self._sampled_states(tokens, positions, layout, records)
            return self.head.logits(hidden if at is None else hidden[at])

    def _sampled_states(
        self, tokens: Tensor, positions: Tensor, layout: CachedLayout, records: Records | None
    ) -> Tensor:
        pays = packing_pays(len(tokens), self.model.dtype)
        if self._packed_layers is None or not pays or has_images(tokens):
            options = PassOptions(self._sampling_precision, samples=True, records=records)
            with replaced(self._fused(options)):
                return self._hidden(tokens, positions, layout)
        body = self.model.base_model
        embedded = body.embed_tokens(tokens)
        cos, sin = body.rotary_emb(embedded, positions[None])
        x = embedded.float()
        self._packed_layers.run(x, cos[0], sin[0], layout, records)
        normed: Tensor = body.norm(x.to(embedded.dtype))
        return normed

    def prefill_layout(
        self,
        tree: PrefixTree,
        queries: Sequence[int],
        places: Sequence[int],
        sources: Sequence[KVSegment],
    ) -> AttentionLayout:
        if has_two_way(tree.tokens):  # The attention kernel is causal.
            return super().prefill_layout(tree, queries, places, sources)
        if self._activations.is_idle and self._is_short:
            self._activations.release()
        nodes = self._activations.nodes_of(tree)
        return CachedLayout.for_prefill(self.kv_layout, tree, queries, places, sources, nodes)

    def pack(self) -> None:
        if self._is_packed:
            return
        precision = self._sampling_precision
        pack_all(self._projections, precision)
        self._is_packed = True
        if self._layers:
            self._packed_layers = PackedLayers(
                self._layers, self.kv_layout, self._memory, precision
            )

    def _unpack(self) -> None:
        for projection in self._projections:
            projection.unpack()
        self._packed_layers = None
        self._small_passes, self._is_packed = 0, False

    def begin_rollout(self, keeps_activations: bool) -> None:
        self._is_rollout = True
        if keeps_activations and self._layers and self.plan.reuse_bytes:
            self._memory.drop("activations")
            if self.heap.is_short(more=self._weight_bytes + self._activations.unallocated):
                self._memory.clear()
            self._activations.begin()

    def end_rollout(self) -> None:
        self._is_rollout = self._activations.is_recording = False
        self._unpack()
        super().forget()

    def forget(self) -> None:
        self._unpack()
        self._activations.clear()
        if self._is_short:
            self._memory.clear()
        super().forget()

    @property
    def _is_short(self) -> bool:
        """The plan does not expect learning's memory beside the packed weights."""
        return self.heap.is_short(more=self._weight_bytes)

    def release(self) -> None:
        self._memory.clear()
        self._activations.release()

    @property
    def _sampling_precision(self) -> Precision:
        if self.plan.int8:
            return Precision.INT8
        if self.model.dtype == torch.bfloat16:  # As small and as quick, and more exact.
            return Precision.INT16
        return Precision.of(self.plan, self._is_rollout)

    def _fused(self, options: PassOptions) -> dict[torch.nn.Module, Callable[..., Any]]:
        return {layer.module: partial(layer.forward, options) for layer in self._layers}

    @contextmanager
    def _scoring(self, tree: PrefixTree) -> Iterator[AttentionLayout]:
        if has_two_way(tree.tokens):
            with super()._scoring(tree) as layout:
                yield layout
            return
        learns = torch.is_grad_enabled()
        may_reuse = learns and len(tree.tokens) <= self.plan.reuse_tokens
        records = self._activations.to_read(tree) if may_reuse else None
        if learns and records is None:  # The plan has room for one or the other.
            self._activations.release()
        recomputes = self.plan.keep_for(len(tree.tokens)) is Keep.INPUTS
        if recomputes:
            self._memory.drop("activations")
        precision = Precision.of(self.plan, learns)
        forwards = self._fused(PassOptions(precision, recomputes=recomputes, records=records))
        embedding = self.model.get_input_embeddings()
        if type(embedding) is torch.nn.Embedding:
            forwards[embedding] = partial(embed, embedding, self._memory)
        with nullcontext() if self._layers else self._within_budget(tree), replaced(forwards):
            yield LearningLayout(tree, self._memory)
