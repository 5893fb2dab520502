"""The speed-ups that a runner can do without. Each is tried before a run depends on it."""

from enum import Enum


class FastPath(Enum):
    """The value names it to a user."""

    TREE = "the prefix tree"
    NORMS = "fused norms"
    PRODUCTS = "oneDNN's products"
    KERNELS = "the CPU kernels"
    INTEGERS = "16-bit integer products"
    REUSE = "reused activations"
    FLASH = "FlashAttention"
    ADAPTERS = "adapters in bfloat16"
    TRITON = "paged attention in Triton"
    LAYERS = "fused decoding layers"
    TRITON_HEAD = "the head in Triton"
    GRAPHS = "CUDA graphs"
    DETERMINISM = "deterministic gradients"
    """No speed-up, but a model can lack it in the same way."""
    HEAD = "the chunked head"
    CACHE = "a cache for decoding"


Paths = frozenset[FastPath]

ON_THE_TREE = {
    "cpu": (FastPath.NORMS, FastPath.PRODUCTS, FastPath.KERNELS, FastPath.INTEGERS, FastPath.REUSE),
    "cuda": (
        FastPath.NORMS,
        FastPath.ADAPTERS,
        FastPath.FLASH,
        FastPath.TRITON,
        FastPath.LAYERS,
        FastPath.TRITON_HEAD,
        FastPath.GRAPHS,
        FastPath.DETERMINISM,
    ),
    "mps": (),
}
"""By device, in the order in which they are tried."""
ON_THE_PLAIN_PATH = (
    FastPath.NORMS,
    FastPath.PRODUCTS,
    FastPath.ADAPTERS,
    FastPath.HEAD,
    FastPath.CACHE,
    FastPath.DETERMINISM,
)
NEEDS = {
    FastPath.INTEGERS: FastPath.KERNELS,
    FastPath.REUSE: FastPath.KERNELS,
    FastPath.LAYERS: FastPath.TRITON,
    FastPath.TRITON_HEAD: FastPath.TRITON,
    FastPath.GRAPHS: FastPath.TRITON,
}


class FastPathFailed(UserWarning):
    """One that was switched off in the middle of a pass. In a trial it is an error."""
