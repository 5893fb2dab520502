"""Finds the device, its fastest sound dtype, and its memory."""

from pathlib import Path

import psutil
import torch

from etude.core.errors import InputError
from etude.core.launch import launch

HOST_SHARE, GPU_SHARE = 0.8, 0.92
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(wanted: str) -> str:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and launch().processes == 1,  # gloo lacks it.
        "cpu": True,
    }
    if wanted == "auto":
        return next(name for name, present in available.items() if present)
    if not available[wanted]:
        raise InputError(f"torch finds no {wanted} device on this machine. Try --device auto.")
    return wanted


def choose_dtype(wanted: str, device: str) -> str:
    """bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if wanted != "auto":
        return wanted
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def host_memory() -> float:
    """The bytes to plan with: from the total, not the free, so a machine always gets one plan."""
    texts = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.is_file()]
    limits = [int(text) for text in texts if text.isdigit()]
    return HOST_SHARE * float(min([psutil.virtual_memory().total, *limits]))


def device_memory(device: str) -> float:
    """A GPU cannot swap, so there it is what other programs have left."""
    if device != "cuda":
        return host_memory()
    unused = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return GPU_SHARE * (torch.cuda.mem_get_info()[0] + unused)
