"""The plain path: transformers' stock forward pass, for models that the tree cannot run.

Nothing is ever padded or packed, so it is right for recurrent layers too.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.constrained.vocabulary import Mask
from etude.engine.forward.attention import MASKED
from etude.engine.forward.fast_paths import FastPath, Paths
from etude.engine.forward.masks import PackedMasks
from etude.engine.forward.model_runner import ModelRunner, Scores
from etude.engine.forward.recompute import within_budget
from etude.engine.forward.tree import Ids
from etude.engine.memory.plan import ComputePlan
from etude.engine.vision.passes import reading_images

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")
"""What models and versions of transformers call it."""


class PlainRunner(ModelRunner):
    """The fallback: one sequence a pass when learning, and one prompt a pass when sampling."""

    shares_prefixes = False

    def __init__(self, model: Any, plan: ComputePlan, paths: Paths) -> None:
        super().__init__(model, plan, paths)
        self.rows = PlainRunningBatch(self)
        self._accepted = set(inspect.signature(model.forward).parameters)
        names = [name for name in CACHE_ARGUMENTS if name in self._accepted]
        self.cache_argument = names[0] if names and FastPath.CACHE in paths else None

    def _score(
        self,
        sequences: Sequence[TokenSequence],
        masks: Sequence[Mask | None] | None,
        temperature: float,
        entropy: bool,
    ) -> Scores:
        if FastPath.HEAD not in self.paths:
            return self._score_from_logits(sequences, masks, temperature, entropy)
        hidden = self.states(sequences)
        device = hidden.device
        tokens = torch.tensor([s.ids[i] for s in sequences for i in s.targets], device=device)
        rows = torch.arange(len(tokens), device=device)
        packed = None if masks is None else PackedMasks(masks, self.grammars.width, device)
        return Scores(*self.head.logprobs(hidden, rows, tokens, packed, temperature, entropy))

    def _score_from_logits(
        self,
        sequences: Sequence[TokenSequence],
        masks: Sequence[Mask | None] | None,
        temperature: float,
        entropy: bool,
    ) -> Scores:
        """For a head that `Head` does not know. A whole sequence's logits are held at once."""
        logprobs, entropies = [], []
        for sequence in sequences:
            ids = torch.tensor(sequence.ids, device=self.model.device)
            targets = torch.tensor(sequence.targets, device=ids.device)
            first, last = sequence.targets[0], sequence.targets[-1]
            keep = last - first + 1
            with self._scoring(last):
                logits = self.run(ids[None, :last], use_cache=False, logits_to_keep=keep).logits
            table = logits[0, -keep:][targets - first].float() / temperature
            if masks is not None:
                own, masks, width = masks[: len(table)], masks[len(table) :], table.shape[1]
                forbidden = PackedMasks(own, width, ids.device).forbidden(0, width)
                table = table.masked_fill(forbidden, MASKED)
            table = table.log_softmax(-1)
            logprobs.append(table.gather(1, ids[targets, None]).squeeze(1))
            if entropy:
                entropies.append(-(table.exp() * table).sum(-1))
        return Scores(torch.cat(logprobs), torch.cat(entropies) if entropy else None)

    def states(self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()) -> Tensor:
        states = []
        for sequence in sequences:
            ids = torch.tensor([sequence.ids[: sequence.targets[-1]]], device=self.model.device)
            with self._scoring(ids.numel()):
                hidden = self._run_body(layers, input_ids=ids)
            states.append(hidden[[target - 1 for target in sequence.targets]])
        return torch.cat(states)

    @contextmanager
    def _scoring(self, tokens: int) -> Iterator[None]:
        """Determinism changes the kernel of stock attention, and a layer that the backward pass
        computes again must take the one that it took here."""
        with self._determinism(), within_budget(self.model, self.plan, self.heap, tokens):
            yield

    def micro_batches(
        self, sequences: Sequence[TokenSequence], together: int = 1
    ) -> list[list[int]]:
        return [list(range(i, i + together)) for i in range(0, len(sequences), together)]

    def run(self, ids: Tensor, **options: Any) -> Any:
        """The stock forward pass, with those of `options` that this model takes."""
        accepted = {name: value for name, value in options.items() if name in self._accepted}
        with reading_images(self.model, ids, options.get("position_ids")) as inputs:
            return self.model(**inputs, **accepted)

    @torch.inference_mode()
    def state_bytes(self) -> int:
        sizes = []
        for length in (8, 16):
            batch = _SamePrompt(self, (0,) * length, 1)
            batch.next_logits()
            sizes.append(_bytes_in(batch.cache, set()))
        self.products.clear()
        return max(0, 2 * sizes[0] - sizes[1])


def _bytes_in(value: Any, seen: set[int]) -> int:
    if id(value) in seen or isinstance(value, torch.nn.Module):
        return 0
    seen.add(id(value))
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, list | tuple):
        return sum(_bytes_in(each, seen) for each in value)
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sum(_bytes_in(each, seen) for each in parts.values())


class _SamePrompt:
    """Rows with one prompt, which makes them equally long. Finished rows idle along."""

    def __init__(self, runner: PlainRunner, prompt: Ids, rows: int) -> None:
        self._runner = runner
        self.cache: Any = None
        self._seen = 0
        self.rows = rows
        self.ids = torch.tensor([prompt] * rows, device=runner.model.device)

    def next_logits(self) -> Tensor:
        positions = torch.arange(self._seen, self.ids.shape[1], device=self.ids.device)
        name = self._runner.cache_argument
        with self._runner.products.for_rows(self.rows * len(positions)):
            output = self._runner.run(
                self.ids[:, self._seen :],
                position_ids=positions.expand(self.rows, -1),
                use_cache=name is not None,
                logits_to_keep=1,
                **({name: self.cache} if name else {}),
            )
        self.cache = getattr(output, name, None) if name else None
        self._seen = 0 if self.cache is None else self.ids.shape[1]
        logits: Tensor = output.logits[:, -1].float()
        return logits


class PlainRunningBatch:
    """Nothing is shared between rows, and nothing is kept when they leave."""

    max_run = 1

    def __init__(self, runner: PlainRunner) -> None:
        self._runner = runner
        self._rows: list[tuple[_SamePrompt, int]] = []

    @property
    def idle(self) -> int:
        return sum(batch.rows for batch in dict(self._rows)) - len(self._rows)

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        runner = self._runner
        batches = {p: _SamePrompt(runner, p, prompts.count(p)) for p in dict.fromkeys(prompts)}
        rows = [(batches[p], prompts[:i].count(p)) for i, p in enumerate(prompts)]
        self._rows += rows
        return _next_logits(rows)

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        for batch in dict(self._rows):
            batch.ids = torch.nn.functional.pad(batch.ids, (0, 1))
        for (batch, slot), (token,) in zip(self._rows, runs, strict=True):
            batch.ids[slot, -1] = token
        return _next_logits(self._rows)

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def clear(self) -> None:
        self._rows = []


def _next_logits(rows: list[tuple[_SamePrompt, int]]) -> Tensor:
    logits = {batch: batch.next_logits() for batch in dict(rows)}
    return torch.stack([logits[batch][slot] for batch, slot in rows])
