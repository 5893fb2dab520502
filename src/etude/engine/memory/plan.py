"""How a run uses the machine."""

import math
from dataclasses import dataclass
from enum import Enum


class Keep(Enum):
    """What a pass keeps for its backward pass. The value is the time that takes, relatively."""

    EVERYTHING = 1.0
    PRODUCTS = 1.08
    """The outputs of the linear layers and, on a CPU, of attention. The rest is computed again."""
    INPUTS = 1.35
    """Each layer's input. The whole layer is computed again."""


@dataclass(frozen=True)
class ComputePlan:
    """The device, dtype, batch sizes and memory savings of a run. Most of it affects rounding, so a
    run records it and reuses it on resume."""

    device: str
    dtype: str
    batch_tokens: int
    """Tree nodes in a forward and backward pass that keeps everything."""
    cache_tokens: int
    decode_rows: int
    memory: int | None = None
    """The budget, in bytes."""
    products_factor: float = 1.0
    inputs_factor: float = 1.0
    """How many times `batch_tokens` fit in the same memory when only those are kept."""
    resident_tokens: int | None = None
    """In a larger pass, some layers' inputs wait in host memory."""
    longest: int | None = None
    """The longest sequence that fits."""
    packed: bool = False
    """Whether there is room for a second copy of the weights, packed for decoding."""
    streamed: bool = False
    """Whether the optimiser's state lives in host memory."""
    four_bit: bool = False
    """Whether the frozen linear layers are quantised."""
    sharded: bool = False
    """Whether the processes of a run share out the gradients and the optimiser's state."""
    learns: bool = False
    int16: bool = False
    """Whether learning and rollouts multiply on 16-bit integers, where the kernels do so."""
    int8: bool = False
    """Whether sampling uses a copy of the weights in 8 bits."""
    reuse_bytes: int = 0
    """For a rollout's activations, which spare the learner its forward pass on the kernels."""
    reuse_tokens: int = 0
    """The largest pass that fits beside those."""
    expert_bytes: int = 0
    """For the pools of experts that stay on the disk. With 0, all are in memory."""
    expert_bits: int = 16
    predicts_routing: bool = False
    """Whether a prerouter chooses a reply's experts, and does not only prefetch them."""
    kv_bits: int = 0
    """Of the prefix cache. With 0 it is exact."""
    kv_disk: str = ""
    """The folder for long prompts' keys and values, of which a query reads `kv_keys`."""
    kv_keys: int = 0

    def capacity(self, keep: Keep) -> int:
        factors = {Keep.PRODUCTS: self.products_factor, Keep.INPUTS: self.inputs_factor}
        return int(self.batch_tokens * factors.get(keep, 1))

    def keep_for(self, tokens: int) -> Keep:
        """The quickest way for a pass of this size to fit."""
        return next((keep for keep in Keep if tokens <= self.capacity(keep)), Keep.INPUTS)

    def layers_to_offload(self, tokens: int, layers: int) -> int:
        """As few as will do. They are the earliest, whose inputs are needed last."""
        if self.resident_tokens is None or tokens <= self.resident_tokens:
            return 0
        most = max(self.longest or tokens, tokens)
        # A pass of `most` tokens fits with no input on the device, and one of `resident_tokens`
        # with all of them. Between the two, the room for inputs falls in a straight line.
        room = self.resident_tokens * (most - tokens) / (most - self.resident_tokens)
        return layers - math.floor(layers * room / tokens)
