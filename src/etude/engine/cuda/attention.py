"""Decoding attention that reads each token's record wherever it lies, so that none is copied."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from etude.engine.cache.kv_layout import ALIGNMENT
from etude.engine.forward.attention import AttentionVariant

PROGRAMS, MAX_SPLITS = 256, 32
"""So many programs keep a large GPU busy. With fewer rows, each row's keys are split among
several (flash-decoding)."""


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    variant: AttentionVariant,
    anchor: Tensor,
    table: Tensor,
    positions: Tensor,
    starts: tuple[int, int],
) -> Tensor:
    """Stores each row's new key and value, and attends to them and to all before them.

    `table[row, position]` is the distance of a record from `anchor`, in `ALIGNMENT` elements.
    `starts` is where this layer's key and value begin in a record.
    """
    (rows, heads, key_size), (_, kv_heads, value_size) = query.shape, value.shape
    output = query.new_empty(rows, heads, value_size)
    group, sinks = heads // kv_heads, variant.sinks
    splits = min(MAX_SPLITS, triton.next_power_of_2(triton.cdiv(PROGRAMS, rows * kv_heads)))
    totals = query.new_empty(rows, heads, splits, dtype=torch.float32)
    parts = output if splits == 1 else totals.new_empty(rows, heads, splits, value_size)

    def padded(size: int) -> int:
        return int(max(16, triton.next_power_of_2(size)))

    _attend[rows, kv_heads, splits](
        *(tensor.contiguous() for tensor in (query, key, value)),
        parts,
        totals,
        query if sinks is None else sinks,
        anchor,
        table,
        positions,
        table.stride(0),
        *starts,
        variant.scale,
        KV_HEADS=kv_heads,
        GROUP=group,
        KEY=key_size,
        VALUE=value_size,
        GROUP_PAD=padded(group),
        KEY_PAD=padded(key_size),
        VALUE_PAD=padded(value_size),
        WINDOW=variant.window or 0,
        SOFTCAP=variant.softcap or 0.0,
        HAS_SINKS=sinks is not None,
        UNIT=ALIGNMENT,
        BLOCK=64 if key_size * key.element_size() <= 256 else 16,
    )
    if splits > 1:
        _merge[(rows * heads,)](parts, totals, output, splits, value_size, padded(value_size))
    return output


@triton.jit
def _attend(
    queries: tl.tensor,
    new_keys: tl.tensor,
    new_values: tl.tensor,
    outputs: tl.tensor,
    totals: tl.tensor,
    sinks: tl.tensor,
    anchor: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    table_stride: tl.tensor,
    key_start: tl.tensor,
    value_start: tl.tensor,
    scale: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    GROUP_PAD: tl.constexpr,
    KEY_PAD: tl.constexpr,
    VALUE_PAD: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    HAS_SINKS: tl.constexpr,
    UNIT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One program takes a split of one row's keys and the heads that share one key head, with an
    online softmax. The first split also takes the new key, and the sink."""
    row, kv_head = tl.program_id(0), tl.program_id(1)
    split, splits = tl.program_id(2), tl.num_programs(2)
    is_first = split == 0
    group, ks, vs = tl.arange(0, GROUP_PAD), tl.arange(0, KEY_PAD), tl.arange(0, VALUE_PAD)
    is_head, is_k, is_v = group < GROUP, ks < KEY, vs < VALUE
    own = row * KV_HEADS + kv_head
    heads = own * GROUP + group
    keys = anchor + key_start + kv_head * KEY + ks
    values = anchor + value_start + kv_head * VALUE + vs
    places = table + row.to(tl.int64) * table_stride
    position = tl.load(positions + row).to(tl.int32)

    query = tl.load(queries + heads[:, None] * KEY + ks, is_head[:, None] & is_k, other=0.0)
    new_key = tl.load(new_keys + own * KEY + ks, is_k, other=0.0)
    new_value = tl.load(new_values + own * VALUE + vs, is_v, other=0.0)
    new_place = tl.load(places + position) * UNIT
    tl.store(keys + new_place, new_key, is_k & is_first)
    tl.store(values + new_place, new_value, is_v & is_first)

    top = _capped(tl.sum(query.to(tl.float32) * new_key.to(tl.float32), 1) * scale, SOFTCAP)
    top = tl.where(is_first, top, float("-inf"))  # So the first block of keys replaces it.
    total = tl.full([GROUP_PAD], 1.0, tl.float32)
    output = tl.zeros([GROUP_PAD, VALUE_PAD], tl.float32) + new_value.to(tl.float32)
    first = tl.maximum(position - WINDOW + 1, 0) if WINDOW > 0 else 0
    for start in range(first + split * BLOCK, position, splits * BLOCK):
        at = start + tl.arange(0, BLOCK)
        seen = at < position
        records = tl.load(places + at, seen, other=0)[:, None] * UNIT
        key = tl.load(keys[None, :] + records, seen[:, None] & is_k, other=0.0)
        value = tl.load(values[None, :] + records, seen[:, None] & is_v, other=0.0)
        scores = _capped(tl.dot(query, tl.trans(key), input_precision="ieee") * scale, SOFTCAP)
        scores = tl.where(seen[None, :], scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        total = total * decay + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        output, top = output * decay[:, None] + mixed, higher
    if HAS_SINKS:
        sink = tl.load(sinks + kv_head * GROUP + group, is_head, other=0.0)
        total += tl.where(is_first, tl.exp(sink.to(tl.float32) - top), 0.0)
    parts = heads * splits + split
    tl.store(totals + parts, top + tl.log(total), is_head)
    output /= total[:, None]
    tl.store(outputs + parts[:, None] * VALUE + vs, output, is_head[:, None] & is_v)


@triton.jit
def _merge(
    parts: tl.tensor,
    totals: tl.tensor,
    outputs: tl.tensor,
    SPLITS: tl.constexpr,
    VALUE: tl.constexpr,
    VALUE_PAD: tl.constexpr,
):
    """Weights the splits of one head of one row by the log-sum-exp of their scores."""
    head, vs = tl.program_id(0), tl.arange(0, VALUE_PAD)
    own = head * SPLITS + tl.arange(0, SPLITS)
    total = tl.load(totals + own)
    weights = tl.exp(total - tl.max(total))
    part = tl.load(parts + own[:, None] * VALUE + vs, vs[None, :] < VALUE, other=0.0)
    output = tl.sum(weights[:, None] * part, 0) / tl.sum(weights)
    tl.store(outputs + head * VALUE + vs, output, vs < VALUE)


@triton.jit
def _capped(scores: tl.tensor, SOFTCAP: tl.constexpr):
    if SOFTCAP > 0:
        scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # This is tanh.
    return scores
