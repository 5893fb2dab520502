"""The memory that one way to run takes, and the plan that fills its budget."""

import math
from dataclasses import dataclass

import torch

from etude.engine.cache.keeping import prompt_share
from etude.engine.cache.running_batch import PREFILL_BUDGETS
from etude.engine.cpu.library import is_available
from etude.engine.memory.footprint import Footprint
from etude.engine.memory.hardware import host_memory
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.plan import ComputePlan
from etude.engine.memory.reservations import Reservation

OVERHEAD = {"cpu": 0.8e9, "mps": 1.2e9, "cuda": 1.5e9}
"""Bytes for the program itself, its libraries' workspaces and a block of logits."""
USABLE = 0.7
"""Of what is left for activations or the cache. The rest is lost to copies and fragments."""
BATCH_TOKENS = {"cpu": 1152, "mps": 2048, "cuda": 16384}
"""Larger passes are no faster."""
CACHE_SHARE = {"cpu": 1 / 4, "mps": 1 / 4, "cuda": 1.0}
"""Of the budget. The prefix cache grows to its limit, and a laptop has other work to do."""
DECODE_ROWS = {"cpu": 64, "mps": 64, "cuda": 256}
REUSE_SHARE = 1 / 4
"""Of the budget, for a rollout's activations."""
ROUNDED_BYTES = 2.4
"""For one of them on average, if most are rounded to 16-bit integers."""
AMPLE_CACHE = 8192
"""Tokens. The KV cache gives up for activations only the room that it has beyond them."""
FOUR_BIT_BYTES = 0.5625
"""Half a byte a weight, and a float32 scale for each 64."""
STREAMED_BYTES = 2**28
"""Of master weights in one bucket of a streamed optimiser step."""
LOGIT_BYTES = 24
"""For one that autograd holds: float32 copies for the temperature, the mask, the softmax and their
gradients."""
CRITIC_RANK = 16
PAIR_TOKENS = 512
"""Of the two replies whose logits ComPO holds."""
COMPANION_SHARE, COMPANION_BATCH_TOKENS = 1 / 8, 1024


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes of one way to run."""

    model: Footprint
    options: ComputeOptions
    budget: float
    streamed: bool = False
    four_bit: bool = False
    shards: int = 1

    @property
    def _size(self) -> int:
        return int(getattr(torch, self.options.dtype).itemsize)

    @property
    def _trained(self) -> int:
        return (self.model.adapter_weights or self.model.weights) if self.options.learns else 0

    @property
    def _resident(self) -> float:
        """What is there both while sampling and while learning."""
        model, size = self.model, self._size
        weights: float = model.weights * size
        if self.four_bit or model.is_quantised:
            rounded = model.linear_weights
            if model.is_quantised:  # bitsandbytes leaves the experts as they are.
                rounded += model.expert_weights
            weights -= rounded * (size - FOUR_BIT_BYTES)
        copies = 1
        if self.options.needs_start and not model.adapter_weights:  # An adapter is switched off.
            copies += 1
        if self.options.needs_critic:
            copies += 1
        weights *= copies
        if self.options.int8:
            weights += model.weights
        weights += self.options.expert_bytes
        has_master = size < 4 or model.adapter_weights or self.shards > 1
        # Adam's two moments take 8 bytes a weight, and a float32 master copy 4 more.
        state = 0 if self.streamed else self._trained * (12 if has_master else 8) / self.shards
        return OVERHEAD[self.options.device] + weights + state + self._method_state

    @property
    def _method_state(self) -> float:
        """What a method keeps beside the model and its optimiser, all in float32."""
        model, options = self.model, self.options
        state = options.agents * model.adapter_weights * (16 if options.learns else 4)
        if options.needs_critic:  # With its gradient and two moments.
            state += 16 * model.weights_of_adapter(CRITIC_RANK)
        if options.shifts_head:  # The shift, and the head with it.
            state += 8 * model.head_weights
        return state

    @property
    def _learning(self) -> float:
        """Gradients, and the largest of what passes while they are summed or applied."""
        model = self.model
        passing: float = (
            model.merged_weights * self._size if model.adapter_weights else 8 * model.largest_weight
        )
        if self.streamed:  # Two buckets, each of weights and two moments.
            passing = 6 * max(STREAMED_BYTES, 4 * model.largest_weight)
        if self.shards > 1:  # Whole, with their gradients: both ends of the model, and two layers.
            layer = (model.linear_weights + model.expert_weights) / model.layers
            passing = (2 * self._size + 4) * 2 * (model.largest_weight + layer)
        if self.options.shifts_head:  # Directions, their sum, and the step that is made of them.
            search = 20 * model.head_weights + LOGIT_BYTES * model.vocabulary * PAIR_TOKENS
            passing = max(passing, search)
        return 4 * self._trained / self.shards + passing

    @property
    def _cached(self) -> int:
        """A token's keys and values. On a CPU they are always in float32."""
        return self.model.cached * (4 if self.options.device == "cpu" else self._size)

    @property
    def _working(self) -> float:
        """A token's share of one layer that is computed again, with its gradients."""
        return 2 * self.model.saved_bytes(self._size) / self.model.layers

    @property
    def _prefilling(self) -> float:
        """A token's bytes while a prompt is read."""
        return self._working / 2 + self._cached

    @property
    def _logits(self) -> int:
        """A token's bytes in the head, when learning."""
        return LOGIT_BYTES * self.model.vocabulary if self.model.holds_logits else 0

    @property
    def _everything(self) -> float:
        """A token's bytes in a pass that computes nothing again."""
        return self.model.saved_bytes(self._size) + self._logits

    @property
    def _inputs(self) -> float:
        """A token's bytes in a pass that keeps only the layers' inputs."""
        return self._working + self._logits + self.model.layer_inputs * self._size

    @property
    def _products(self) -> float:
        """The same with the products' outputs."""
        return self._inputs + self.model.products * self._size

    @property
    def _packed(self) -> int:
        """The weights as a rollout has them packed."""
        return self.model.weights * (2 if self.options.int16 and self._is_fused else self._size)

    @property
    def _leanest(self) -> float:
        """A token's bytes with every saving on."""
        offloads = self.options.device == "cuda"
        return self._working + self._logits if offloads else self._inputs

    @property
    def _squared(self) -> float:
        """Bytes for the square of a sequence's length: the masks, and one block's scores."""
        return (3 if self.options.device == "cpu" else self._size) + 6 * self.model.scored_heads

    @property
    def _is_fused(self) -> bool:
        """Whether the layers will run on the CPU's kernels, which keep only products' outputs."""
        is_plain = self.model.is_fusable and not self.four_bit and self.shards == 1
        may_fuse = self.options.fuses_layers and self.options.device == "cpu"
        return is_plain and may_fuse and is_available()

    def least(self, tokens: int) -> float:
        """What one sequence of this length needs."""
        sampling = (tokens * self._cached + self.model.state_bytes) / USABLE
        activations = tokens * self._leanest + tokens**2 * self._squared
        learning = self._learning + activations / USABLE if self.options.learns else 0
        return self._resident + max(sampling, learning)

    def peak(self, plan: ComputePlan, cached_tokens: int, rollout_tokens: float) -> float:
        model, size = self.model, self._size
        saved = self._products if self._is_fused else self._everything
        kept = (model.products + model.layer_inputs) * (ROUNDED_BYTES if plan.int16 else size)
        reused = min(plan.reuse_bytes, rollout_tokens * kept)
        packed = plan.packed * max(model.weights * size, self._packed + reused)
        states = plan.decode_rows * model.state_bytes
        sampling = cached_tokens * self._cached + states + max(packed, reused)
        passes = max(plan.batch_tokens * saved, reused + plan.batch_tokens * self._inputs)
        return self._resident + max(sampling, self._learning + passes)

    def reservation(self, plan: ComputePlan) -> Reservation:
        """Of a model that only answers."""
        device = self.options.device
        cache = plan.cache_tokens * self._cached + plan.decode_rows * self.model.state_bytes
        prefill = PREFILL_BUDGETS * plan.batch_tokens * self._prefilling
        return Reservation(device, self._resident - OVERHEAD[device], cache + prefill)

    def _reused(self, free_in_sampling: float, batch_tokens: int) -> float:
        """For a rollout's activations. They lie in one block, so none is lost to fragments."""
        passing = self._learning + batch_tokens * self._inputs
        free_in_learning = self.budget - self._resident - passing
        most = REUSE_SHARE * min(self.budget, host_memory())
        return max(0, min(free_in_sampling, free_in_learning, most))

    def plan(self) -> ComputePlan:
        model, options, size, device = self.model, self.options, self._size, self.options.device
        idle = self.budget - self._resident
        rows = DECODE_ROWS[device]
        if model.state_bytes:  # They may take half of what sampling has.
            share = COMPANION_SHARE if options.is_companion else CACHE_SHARE[device]
            for_states = min(USABLE * idle, share * self.budget) / 2
            rows = max(1, min(rows, int(for_states / model.state_bytes)))
        cache = USABLE * idle - rows * model.state_bytes
        room = USABLE * (idle - self._learning if options.learns else idle)
        everything, products, inputs = self._everything, self._products, self._inputs
        longest = cache / self._cached
        # Prefill takes its memory from the share that the cache leaves.
        fitting = (1 - USABLE) * idle / PREFILL_BUDGETS / self._prefilling
        if options.learns:
            a, b = self._squared, self._leanest  # The longest solves a n² + b n = room.
            longest = min(longest, (math.sqrt(b * b + 4 * a * room) - b) / (2 * a))
            if self._is_fused:  # So a full pass needs no more than this.
                everything = max(products, min(everything, room / BATCH_TOKENS[device]))
            fitting = min(fitting, room / everything)
        # Packed weights may take only what the longest sequence leaves.
        rest = cache - USABLE * model.weights * size
        needed = min(longest, model.context or longest) * self._cached
        may_pack = device == "cpu" and not (self.four_bit or options.int8 or options.is_companion)
        packed = may_pack and rest > max(needed, cache / 2)
        cache = rest if packed else cache
        cache = min(cache, CACHE_SHARE[device] * self.budget)
        if options.is_companion:
            cache = min(cache, COMPANION_SHARE * self.budget, AMPLE_CACHE * self._cached)
            fitting = min(fitting, COMPANION_BATCH_TOKENS)
        batch_tokens = options.batch_tokens or max(1, min(int(fitting), BATCH_TOKENS[device]))
        reused = 0.0
        if self._is_fused and options.reuses_activations and options.processes == 1:
            sampling = idle - packed * self._packed
            ample = min(cache, max(AMPLE_CACHE * self._cached, needed))
            reused = self._reused(sampling - ample / USABLE, batch_tokens)
            cache = min(cache, max(ample, USABLE * (sampling - reused)))
        return ComputePlan(
            device,
            options.dtype,
            batch_tokens=batch_tokens,
            cache_tokens=int(cache / self._cached),
            decode_rows=rows,
            memory=int(self.budget),
            products_factor=round(max(1, everything / products), 2),
            inputs_factor=round(max(1, everything / inputs), 2),
            resident_tokens=int(room / inputs) if device == "cuda" else None,
            longest=int(longest / prompt_share(options)),
            packed=packed,
            streamed=self.streamed,
            four_bit=self.four_bit,
            sharded=self.shards > 1,
            learns=options.learns,
            int16=options.int16,
            int8=options.int8,
            reuse_bytes=int(reused),
            reuse_tokens=math.ceil((idle - self._learning - reused) / inputs) if reused else 0,
            expert_bytes=options.expert_bytes,
            expert_bits=options.expert_bits,
            predicts_routing=options.predicts_routing,
            kv_bits=options.kv_bits,
            kv_disk=options.kv_disk,
            kv_keys=options.kv_keys,
        )
