"""The keys and values of sequences that are being decoded together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine.attention import TreeLayout, Variant, additive_mask
from etude.engine.tree import PrefixTree

MAX_PRIVATE_PROMPT = 256
"""Rows are padded to the longest, so no more than this much of a prompt goes into a row."""
GROWTH = 64


@dataclass
class _Layer:
    shared_keys: Tensor  # [kv heads, nodes, size]
    shared_values: Tensor
    keys: Tensor  # [rows, kv heads, capacity, size]
    values: Tensor


class TreeCache:
    """A layout that prefills a tree of prompts, and then decodes one token a row at each pass.

    Prompt tokens that several rows share are stored once, and all rows attend to them in one
    matrix product. The rest of a prompt, and the sampled tokens, lie in the row's own buffer,
    aligned at the right so that all rows write to the same column.
    """

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        users = Counter(node for path in tree.paths for node in path)
        private = [[n for n in path[-MAX_PRIVATE_PROMPT:] if users[n] == 1] for path in tree.paths]
        self._length = max(map(len, private))

        def tensor(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self._shared = tensor(sorted(set(users).difference(*private)))
        self._private = tensor([[0] * (self._length - len(row)) + row for row in private])
        leaves = tensor([path[-1] for path in tree.paths])[:, None]
        ends, positions = tensor(tree.ends), tensor(tree.positions)
        self._sees_shared = (self._shared <= leaves) & (leaves < ends[self._shared])
        self._shared_positions = positions[self._shared]
        self._own_lengths = tensor([len(row) for row in private])
        self.positions = positions[leaves[:, 0]]
        """The position of each row's latest token."""

        self._prefill: TreeLayout | None = TreeLayout(tree, device)
        self._layers: list[_Layer] = []
        self._next_layer = 0
        self._masks: dict[int | None, Tensor] = {}

    def keep(self, rows: list[int]) -> None:
        """Row `rows[i]` becomes row `i` and the others go. Only rows that move are copied."""
        moves = [(new, old) for new, old in enumerate(rows) if new != old]
        new, old = [move[0] for move in moves], [move[1] for move in moves]
        for layer in self._layers:
            if moves:
                layer.keys[new, :, : self._length] = layer.keys[old, :, : self._length]
                layer.values[new, :, : self._length] = layer.values[old, :, : self._length]
            layer.keys, layer.values = layer.keys[: len(rows)], layer.values[: len(rows)]
        self._sees_shared = self._sees_shared[rows]
        self._own_lengths = self._own_lengths[rows]
        self.positions = self.positions[rows]

    def extend(self) -> None:
        """Makes room for one more token in each row. Call it before each decoding pass."""
        self._prefill, self._next_layer, self._masks = None, 0, {}
        self._length += 1
        self._own_lengths = self._own_lengths + 1
        self.positions = self.positions + 1
        for layer in self._layers:
            if layer.keys.shape[2] < self._length:
                room = (0, 0, 0, max(GROWTH, self._length // 2))
                layer.keys = torch.nn.functional.pad(layer.keys, room)
                layer.values = torch.nn.functional.pad(layer.values, room)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        if self._prefill is None:
            return self._decode(query, key, value, variant)
        own = (states[:, self._private].transpose(0, 1).contiguous() for states in (key, value))
        self._layers.append(_Layer(key[:, self._shared], value[:, self._shared], *own))
        return self._prefill.attend(query, key, value, variant)

    def _decode(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        layer = self._layers[self._next_layer]
        self._next_layer += 1
        keys, values = layer.keys[:, :, : self._length], layer.values[:, :, : self._length]
        keys[:, :, -1], values[:, :, -1] = key.transpose(0, 1), value.transpose(0, 1)

        rows, kv_heads = keys.shape[:2]
        query = query.transpose(0, 1).unflatten(1, (kv_heads, -1))  # [rows, kv heads, group, size]
        grouped = (rows, query.shape[2])
        on_shared = query.transpose(0, 1).flatten(1, 2) @ layer.shared_keys.mT
        scores = torch.cat([on_shared.unflatten(1, grouped), (query @ keys.mT).transpose(0, 1)], -1)
        weights = variant.weights(scores, self._mask(variant.window, query.dtype))
        to_shared, to_own = weights.split([len(self._shared), self._length], -1)
        from_shared = (to_shared.flatten(1, 2) @ layer.shared_values).unflatten(1, grouped)
        output: Tensor = to_own.transpose(0, 1) @ values + from_shared.transpose(0, 1)
        return output.flatten(1, 2)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            back = torch.arange(self._length - 1, -1, -1, device=self.positions.device)
            back = back.expand(len(self.positions), -1)
            self._masks[window] = additive_mask(
                torch.cat([self._sees_shared, back < self._own_lengths[:, None]], -1),
                torch.cat([self.positions[:, None] - self._shared_positions, back], -1),
                window,
                dtype,
            )
        return self._masks[window]
