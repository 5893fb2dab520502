"""Keeps in host memory what a GPU has no room for."""

import weakref
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

SMALL_BYTES = 2**20


def on_host(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy in host memory, from which `device` can read while it computes."""
    copy = tensor.detach().to("cpu", copy=True)
    if device.type != "cuda":
        return copy
    if copy.nbytes < SMALL_BYTES:
        return copy.pin_memory()
    # `pin_memory` would round the size up to a power of two.
    runtime = torch.cuda.cudart()
    torch.cuda.check_error(runtime.cudaHostRegister(copy.data_ptr(), copy.nbytes, 0))
    weakref.finalize(copy, runtime.cudaHostUnregister, copy.data_ptr()).atexit = False
    return copy


class Offload:
    """Holds checkpointed layers' inputs through one pass. The backward pass fetches each of them
    one layer ahead, on another stream."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None
        self._held: list[Tensor] = []
        self._fetched: dict[int, Tensor] = {}

    def saving(self) -> AbstractContextManager[None]:
        return saved_tensors_hooks(self._store, self._load)

    def _store(self, tensor: Tensor) -> int:
        held = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
        self._held.append(held.copy_(tensor.detach(), non_blocking=True))
        return len(self._held) - 1

    def _load(self, index: int) -> Tensor:
        if self._stream is None:
            return self._held[index].to(self._device)
        if index not in self._fetched:
            self._fetch(index)
        torch.cuda.current_stream().wait_stream(self._stream)
        tensor = self._fetched.pop(index)
        if index:
            self._fetch(index - 1)
        return tensor

    def _fetch(self, index: int) -> None:
        assert self._stream is not None
        tensor = torch.empty_like(self._held[index], device=self._device)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._fetched[index] = tensor.copy_(self._held[index], non_blocking=True)
        tensor.record_stream(self._stream)
