"""What comes before each token of a pass, for the two operations of a recurrent layer that mix
tokens: its convolution and its scan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from etude.engine.recurrent.scan import ScanInputs, scan_chunks, scan_in_place

State = dict[torch.nn.Module, Tensor]
"""After a token, in float32: each convolution's latest inputs, and each mixer's matrices. Before
the first token it is empty."""
CHUNK_SIZES = (1, 4, 16, 32, 64)
"""A chunk is scanned together with those that need the same one of these."""


class StateLayout(Protocol):
    in_reply: Tensor
    """For each token, whether it belongs to a reply and not to a prompt."""

    def convolve(self, conv: torch.nn.Conv1d, inputs: Tensor) -> Tensor:
        """The inputs and the output are `[tokens, channels]`."""

    def scan(self, mixer: torch.nn.Module, inputs: ScanInputs) -> Tensor:
        """The output has the shape of the values."""


@dataclass
class _Chunk:
    """Consecutive tokens, after none of which but the last the state is needed."""

    parent: int
    """The token before its first."""
    depth: int
    tokens: list[int] = field(default_factory=list)


class TreeStates:
    """Tokens in any forest. Autograd sums the gradients of a state's children.

    Args:
        parents: The token before each, which comes earlier in the pass, or `~i` for `starts[i]`.
        wanted: The tokens after which the state is put into `ends`.
    """

    def __init__(
        self,
        parents: Sequence[int],
        starts: Sequence[State],
        wanted: Sequence[int],
        device: torch.device,
    ) -> None:
        self._starts, self._wanted, self._device = starts, wanted, device
        self._parents = torch.tensor(parents, device=device)
        self._earlier: dict[int, Tensor] = {}
        self.ends: list[State] = [{} for _ in wanted]
        self.in_reply = torch.zeros(len(parents), dtype=torch.bool, device=device)
        self._batches = _batches(parents, set(wanted))
        padded: list[int] = []
        for _, chunks in self._batches:
            longest = max(len(chunk.tokens) for chunk in chunks)
            for chunk in chunks:
                padded += chunk.tokens + [len(parents)] * (longest - len(chunk.tokens))
        self._padded = torch.tensor(padded, device=device)
        self._unpadded = self._padded.argsort(stable=True)[: len(parents)]

    def convolve(self, conv: torch.nn.Conv1d, inputs: Tensor) -> Tensor:
        return _recomputed(partial(self._convolve, conv), inputs, conv.weight, conv.bias)

    def _convolve(
        self, conv: torch.nn.Conv1d, inputs: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        reach = weight.shape[-1] - 1
        zeros = inputs.new_zeros(reach, inputs.shape[1], dtype=torch.float32)
        rows = torch.cat([*(start.get(conv, zeros) for start in self._starts), inputs.float()])
        windows = self._windows(reach)
        for end, token in zip(self.ends, self._wanted, strict=True):
            end[conv] = rows[windows[1:, token]]
        taps = weight[:, 0].float().T.contiguous()
        output = inputs.float() * taps[-1]
        for tap, places in zip(taps[:-1], windows[:-1], strict=True):
            output = torch.addcmul(output, rows.index_select(0, places), tap)
        return (output if bias is None else output + bias).to(inputs.dtype)

    def _windows(self, reach: int) -> Tensor:
        """`[reach + 1, tokens]`: where each token's ancestors lie, oldest first, and then itself.
        The tokens follow the starts' `reach` inputs each."""
        if reach not in self._earlier:
            first, parents = reach * len(self._starts), self._parents
            before = torch.where(parents < 0, -parents * reach - 1, first + parents)
            before = torch.cat([torch.arange(first, device=self._device) - 1, before])
            windows = [first + torch.arange(len(parents), device=self._device)]
            for _ in range(reach):
                windows.insert(0, before[windows[0]])
            self._earlier[reach] = torch.stack(windows)
        return self._earlier[reach]

    def scan(self, mixer: torch.nn.Module, inputs: ScanInputs) -> Tensor:
        return _recomputed(partial(self._scan, mixer), *inputs.given)

    def _scan(self, mixer: torch.nn.Module, *inputs: Tensor) -> Tensor:
        _, key, value, *_ = inputs
        zeros = value.new_zeros(*value.shape[1:3], key.shape[3], value.shape[3])
        states = {~index: start.get(mixer, zeros) for index, start in enumerate(self._starts)}
        sizes = [len(each) * max(len(c.tokens) for c in each) for _, each in self._batches]
        padded = (torch.cat([each, torch.zeros_like(each[:1])]) for each in inputs)
        parts = zip(*(e.index_select(0, self._padded).split(sizes) for e in padded), strict=True)
        outputs = []
        for ((_, _, is_followed), chunks), part in zip(self._batches, parts, strict=True):
            batch = (each.unflatten(0, (len(chunks), -1)).movedim(1, 3) for each in part)
            before = torch.stack([states[chunk.parent] for chunk in chunks])
            output, after = scan_chunks(ScanInputs(*batch), before, ends=is_followed)
            outputs.append(output.movedim(3, 1).flatten(0, 1))
            if after is not None:
                states |= zip((chunk.tokens[-1] for chunk in chunks), after.unbind(), strict=True)
        for end, token in zip(self.ends, self._wanted, strict=True):
            end[mixer] = states[token].clone()  # Or it would keep its whole batch alive.
        return torch.cat(outputs).index_select(0, self._unpadded)


def _recomputed(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """A state is as large as many tokens' activations, and a tree may have one for every other
    token. So the backward pass makes a layer's again."""
    if not torch.is_grad_enabled():
        return function(*inputs)
    output: Tensor = checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)
    return output


def _batches(
    parents: Sequence[int], wanted: set[int]
) -> list[tuple[tuple[int, int, bool], list[_Chunk]]]:
    """By their depth, their size, and whether their last states are needed."""
    children = Counter(parents)
    chunks: list[_Chunk] = []
    depths: dict[int, int] = {}
    for token, parent in enumerate(parents):
        goes_on = parent == token - 1 >= 0 and children[parent] == 1 and parent not in wanted
        if not goes_on or len(chunks[-1].tokens) == CHUNK_SIZES[-1]:
            chunks.append(_Chunk(parent, depths.get(parent, -1) + 1))
        chunks[-1].tokens.append(token)
        depths[token] = chunks[-1].depth
    batches = defaultdict(list)
    for chunk in chunks:
        size = next(size for size in CHUNK_SIZES if size >= len(chunk.tokens))
        is_followed = chunk.tokens[-1] in children or chunk.tokens[-1] in wanted
        batches[chunk.depth, size, is_followed].append(chunk)
    return sorted(batches.items())


class StepStates:
    """One token for each row. It changes the rows' states in place.

    Args:
        states: With the rows as their first dimension.
        order: The row of each token.
    """

    def __init__(self, states: State, order: Tensor) -> None:
        self._states, self._order, self._of_rows = states, order, order.argsort()
        self.in_reply = torch.ones_like(order, dtype=torch.bool)

    def convolve(self, conv: torch.nn.Conv1d, inputs: Tensor) -> Tensor:
        window = torch.cat([self._states[conv], inputs[self._of_rows, None].float()], 1)
        self._states[conv].copy_(window[:, 1:])
        output = (window * conv.weight[:, 0].T.contiguous()).sum(1)
        return (output if conv.bias is None else output + conv.bias).to(inputs.dtype)[self._order]

    def scan(self, mixer: torch.nn.Module, inputs: ScanInputs) -> Tensor:
        by_row = ScanInputs(*(each[self._of_rows] for each in inputs.given))
        return scan_in_place(by_row, self._states[mixer])[self._order]
