"""Loads the compiled kernels, and passes tensors to them. Each checks the shapes that it gets."""

import ctypes
import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from etude.engine.cpu import build

VARIABLE = "ETUDE_KERNELS"
"""`off`, or the name of the only target that may be used."""

SIGNATURES = {  # A structure or pointer, an integer, or a double.
    "use_openmp": "pp",
    "packed_bytes": "iiip",
    "pack": "ppi",
    "product": "pppppi",
    "rms_norm": "pppd",
    "rms_norm_backward": "ppppppd",
    "rotate": "ppppid",
    "swiglu": "pp",
    "swiglu_backward": "pp",
    "gelu": "p",
    "expert_product": "ppp",
    "widen_expert": "pp",
    "attention": "p",
    "attention_backward": "pppppp",
    "write_cache": "ppii",
    "write_records": "ppii",
    "read_records": "ppii",
    "sample_layers": "ppi",
    "softmax_totals": "ppppd",
    "softmax_backward": "ppd",
    "draw": "pppppp",
    "sums_of_squares": "pp",
    "adamw": "pppppdddd",
}
_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int64, "d": ctypes.c_double}
_DTYPES = {torch.float32: 0, torch.bfloat16: 1, torch.int64: 2, torch.uint8: 3}
_MATRIX = struct.Struct("6q")


@dataclass(frozen=True)
class Library:
    target: build.Target
    functions: Mapping[str, Callable[..., bytes | None]]

    @classmethod
    def open(cls, target: build.Target, path: Path) -> "Library":
        loaded = ctypes.CDLL(str(path))
        functions = {name: loaded[name] for name in SIGNATURES}
        for name, function in functions.items():
            function.argtypes = [_TYPES[letter] for letter in SIGNATURES[name]]
            function.restype = ctypes.c_char_p
        of_torch = ctypes.CDLL(torch._C.__file__)  # Its dependencies are searched too.
        functions["use_openmp"](of_torch.GOMP_parallel, of_torch.omp_get_max_threads)
        return cls(target, functions)


@cache
def load() -> Library | str:
    """The best library for this CPU, or why there is none."""
    wanted = os.environ.get(VARIABLE, "").strip().lower()
    capabilities = torch.cpu.get_capabilities()
    usable = [each for each in build.targets() if all(map(capabilities.get, each.features))]
    if not usable:
        return "etude has none for this system"
    if wanted and not (usable := [each for each in usable if each.name == wanted]):
        return f"{VARIABLE} is {wanted}"
    for target in usable:
        if (path := target.library_in(build.FOLDER)).exists():
            try:
                return Library.open(target, path)
            except (OSError, AttributeError) as error:
                return f"they do not load ({error})"
    return "they are not built. With a C++ compiler, python -m etude.engine.cpu.build builds them"


def is_available() -> bool:
    return isinstance(load(), Library)


def has_quick_integers() -> bool:
    library = load()
    return isinstance(library, Library) and library.target.has_quick_integers


def matrix(tensor: Tensor) -> bytes:
    """A vector is one row. The tensor must outlive the call that gets this."""
    assert tensor.is_cpu
    shape, strides = tensor.shape, tensor.stride()
    if len(shape) == 1:
        return _MATRIX.pack(tensor.data_ptr(), 1, *shape, 0, *strides, _DTYPES[tensor.dtype])
    return _MATRIX.pack(tensor.data_ptr(), *shape, *strides, _DTYPES[tensor.dtype])


def call(name: str, *arguments: Any) -> None:
    library = load()
    assert isinstance(library, Library), library
    passed = [matrix(each) if isinstance(each, Tensor) else each for each in arguments]
    if broken := library.functions[name](*passed):
        raise ValueError(f"The kernel {name} needs {broken.decode()}.")
