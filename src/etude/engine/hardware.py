"""Chooses where, in which dtype and in what portions to compute."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch

from etude.core.errors import InputError

ACTIVATION_SHARE = CACHE_SHARE = 1 / 8
MAX_BATCH_TOKENS = {"cpu": 1280, "mps": 2048, "cuda": 16384}
DECODE_ROWS = {"cpu": 64, "mps": 64, "cuda": 256}


@dataclass(frozen=True)
class Plan:
    """How a run uses the machine. All of it affects rounding, so a resumed run reuses it."""

    device: str
    dtype: str
    batch_tokens: int
    """Tree nodes in one forward and backward pass."""
    cache_tokens: int
    decode_rows: int


def choose_device(wanted: str) -> str:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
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


def make_plan(config: Any, device: str, dtype: str, batch_tokens: int | None) -> Plan:
    """Sizes the passes from the total memory, not the free, so a machine always gets one plan."""
    if device == "cuda":
        memory = torch.cuda.get_device_properties().total_memory
    else:
        memory = psutil.virtual_memory().total
    config = config.get_text_config()
    width = config.hidden_size
    size = getattr(torch, dtype).itemsize
    cached_size = 4 if device == "cpu" else size  # There, attention is always in float32.
    heads = getattr(config, "num_attention_heads", None) or 1
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    cached = 2 * kv_heads * (getattr(config, "head_dim", None) or width // heads)
    saved = 20 * width  # About what a gated-MLP layer keeps of a token for the backward pass.
    fitting = int(memory * ACTIVATION_SHARE / (saved * size * config.num_hidden_layers))
    return Plan(
        device,
        dtype,
        batch_tokens=batch_tokens or max(256, min(fitting, MAX_BATCH_TOKENS[device])),
        cache_tokens=int(memory * CACHE_SHARE / (cached * cached_size * config.num_hidden_layers)),
        decode_rows=DECODE_ROWS[device],
    )
