"""What lies between a decoder layer's products, each part in one kernel. It computes in float32."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

SWIGLU_BLOCK = 1024


def rotate(
    qkv: Tensor, cos: Tensor, sin: Tensor, heads: int, norms: tuple[Any, Any] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts `[rows, all heads]` into queries, keys and values. The first two go through their RMS
    `norms`, if there are any, and the rotary embedding."""
    rows, size = cos.shape
    kv_heads = (qkv.shape[1] // size - heads) // 2
    query, key, value = (qkv.new_empty(rows, count, size) for count in (heads, kv_heads, kv_heads))
    query_weight, key_weight = (qkv, qkv) if norms is None else (norm.weight for norm in norms)
    _rotate[rows, heads + 2 * kv_heads](
        qkv,
        cos.contiguous(),
        sin.contiguous(),
        query,
        key,
        value,
        query_weight,
        key_weight,
        0.0 if norms is None else norms[0].variance_epsilon,
        HEADS=heads,
        KV_HEADS=kv_heads,
        HALF=size // 2,
        HALF_PAD=triton.next_power_of_2(size // 2),
        HAS_NORMS=norms is not None,
        num_warps=1,
    )
    return query, key, value


@triton.jit
def _rotate(
    qkv: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    query_weight: tl.tensor,
    key_weight: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    HALF_PAD: tl.constexpr,
    HAS_NORMS: tl.constexpr,
):
    """One program takes one head of one row, in two halves."""
    row, head = tl.program_id(0), tl.program_id(1)
    at, size = tl.arange(0, HALF_PAD), 2 * HALF
    inside = at < HALF
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * size + at
    first = tl.load(source, inside, other=0.0).to(tl.float32)
    second = tl.load(source + HALF, inside, other=0.0).to(tl.float32)
    if head >= HEADS + KV_HEADS:
        target = values + (row * KV_HEADS + head - HEADS - KV_HEADS) * size
    else:
        if head < HEADS:
            target, weight = queries + (row * HEADS + head) * size, query_weight
        else:
            target, weight = keys + (row * KV_HEADS + head - HEADS) * size, key_weight
        if HAS_NORMS:
            scale = tl.rsqrt(tl.sum(first * first + second * second) / size + epsilon)
            first *= scale * tl.load(weight + at, inside, other=0.0).to(tl.float32)
            second *= scale * tl.load(weight + HALF + at, inside, other=0.0).to(tl.float32)
        cos = tl.load(cosines + row * size + at, inside, other=0.0).to(tl.float32)
        sin = tl.load(sines + row * size + at, inside, other=0.0).to(tl.float32)
        first, second = first * cos - second * sin, second * cos + first * sin
    tl.store(target + at, first, inside)
    tl.store(target + HALF + at, second, inside)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, in place of `gate`."""
    _swiglu[(triton.cdiv(gate.numel(), SWIGLU_BLOCK),)](gate, up, gate.numel(), SWIGLU_BLOCK)
    return gate


@triton.jit
def _swiglu(gates: tl.tensor, ups: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gates + at, at < count, other=0.0).to(tl.float32)
    up = tl.load(ups + at, at < count, other=0.0).to(tl.float32)
    tl.store(gates + at, gate * tl.sigmoid(gate) * up, at < count)
