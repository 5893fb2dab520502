"""Learning and decoding on segments. It runs torch's operations, since fused layers and CUDA graphs
have an attention of their own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.engine.cache.keeping import prompt_share
from etude.engine.cache.running_batch import PREFILL_BUDGETS
from etude.engine.forward.recompute import within_budget
from etude.engine.forward.tree import Ids
from etude.engine.forward.tree_runner import TORCH_PATHS, TreeRunner
from etude.engine.model import LocalModel
from etude.engine.parallel.embeddings import PathEmbeddings
from etude.engine.parallel.layouts import Packed, SegmentLayout, StepLayout
from etude.engine.parallel.segments import Segment, SegmentSequence
from etude.engine.recurrent.mixers import mixers_of


class PathRunner(TreeRunner):
    """On the weights of `model`. An ordinary sequence is one segment."""

    shares_prefixes = False

    def __init__(self, model: LocalModel) -> None:
        if model.plain_reason:
            raise InputError(f"This model cannot think in paths, because {model.plain_reason}.")
        if mixers_of(model.runner.model):
            raise InputError("This model cannot think in paths, because it has recurrent layers.")
        if prompt_share(model.plan) < 1:
            raise InputError("Parallel paths take neither --kv-bits nor --kv-disk.")
        plan = replace(model.plan, packed=False)
        super().__init__(model.runner.model, plan, model.runner.paths & TORCH_PATHS)
        numbers = [shape.variant.layer for shape in self.kv_layout.layers]
        if numbers != list(range(len(numbers))):
            raise InputError("This model cannot think in paths: its layers do not attend in turn.")
        self.grammars = model.grammars
        self.embeddings = PathEmbeddings(self.kv_layout).to(self.model.device)
        self.rows = PathBatch(self, openings=list)

    def rewire(self) -> None:
        """Its rows hold nothing of the weights."""

    def micro_batches(
        self, sequences: Sequence[TokenSequence], together: int = 1
    ) -> list[list[int]]:
        assert together == 1
        return _cuts(list(map(_segment_of, sequences)), self.plan.batch_tokens)

    def _on_tree(
        self, sequences: Sequence[TokenSequence], layers: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        segments = list(map(_segment_of, sequences))
        packed = Packed(segments, self.model.device)
        layout = SegmentLayout(packed, self.embeddings, self.kv_layout)
        with within_budget(self.model, self.plan, self.heap, len(packed.tokens)):
            hidden = self._hidden(packed.tokens, packed.positions, layout, layers)
        before_targets = [
            packed.visible_from(segment)[self.tensor(sequence.targets) - 1]
            for segment, sequence in zip(segments, sequences, strict=True)
        ]
        return hidden, torch.cat(before_targets)


class PathBatch:
    """A running batch that rows join only while it is empty. `openings` gives each row's segment,
    as far as it is known."""

    max_run, idle = 1, 0

    def __init__(self, runner: PathRunner, openings: Callable[[], Sequence[Segment]]) -> None:
        self._runner, self._openings = runner, openings
        self.clear()

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        runner, segments = self._runner, self._openings()
        capacity = max(map(len, prompts)) + max(lengths)
        self._records = runner.kv_layout.empty(len(segments), capacity).zero_()
        self._positions = runner.tensor([0]).repeat(len(segments), capacity)
        self._ends = runner.tensor([len(prompt) - 1 for prompt in prompts])
        self._paths = runner.tensor([segment.path for segment in segments])
        logits = []
        for rows in _cuts(segments, PREFILL_BUDGETS * runner.plan.batch_tokens):
            packed = Packed((segments[row] for row in rows), runner.model.device)
            records = runner.kv_layout.empty(len(packed.tokens))
            layout = SegmentLayout(packed, runner.embeddings, runner.kv_layout, records)
            lasts = torch.stack([packed.places[segments[row]][-1] for row in rows])
            logits.append(runner.logits(packed.tokens, packed.positions, layout, lasts))
            for row in rows:
                visible = packed.visible_from(segments[row])
                self._records[row, : len(visible)] = records[visible]
                self._positions[row, : len(visible)] = packed.positions[visible]
        return torch.cat(logits)

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        runner, rows = self._runner, self._runner.tensor(range(len(runs)))
        positions = self._positions[rows, self._ends] + 1
        self._ends += 1
        self._positions[rows, self._ends] = positions
        used = int(self._ends.max()) + 1
        layout = StepLayout(
            embeddings=runner.embeddings,
            kv_layout=runner.kv_layout,
            records=self._records[:, :used],
            positions=self._positions[:, :used],
            ends=self._ends,
            paths=self._paths,
        )
        return runner.logits(runner.tensor([token for (token,) in runs]), positions, layout)

    def keep(self, rows: list[int]) -> None:
        if not rows:
            self.clear()
            return
        for place, row in enumerate(rows):
            if place != row:
                self._records[place] = self._records[row]
        self._records, self._positions = self._records[: len(rows)], self._positions[rows]
        self._ends, self._paths = self._ends[rows], self._paths[rows]

    def clear(self) -> None:
        self._records = self._positions = self._ends = self._paths = torch.empty(0)


def _segment_of(sequence: TokenSequence) -> Segment:
    return sequence.last if isinstance(sequence, SegmentSequence) else Segment(sequence.ids)


def _cuts(segments: Sequence[Segment], budget: int) -> list[list[int]]:
    """Their indices in order, in passes of `budget` tokens. One that is over it is a pass of its
    own, with those that it attends to."""
    cuts: list[list[int]] = []
    held: set[Segment] = set()
    size = 0
    for index, segment in enumerate(segments):
        more = sum(len(seen.ids) for seen in segment.visible if seen not in held)
        if not cuts or (more and size + more > budget):
            cuts.append([])
            held, size, more = set(), 0, len(segment.visible_ids)
        cuts[-1].append(index)
        held.update(segment.visible)
        size += more
    return cuts
