"""Continuous batching: `add`, `step` and `cancel`."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import cast

import torch

from etude.core.errors import InputError
from etude.core.sampling import Finish
from etude.engine.cache.keeping import prompt_share
from etude.engine.constrained.matcher import Matcher, only_token
from etude.engine.cpu.drawing import draw as draw_with_kernel
from etude.engine.forward.cascade import MAX_PRIVATE_PROMPT
from etude.engine.forward.model_runner import ModelRunner, TakesDrafts
from etude.engine.forward.tree import Ids, count_nodes, shared_length
from etude.engine.scheduling.drafting import drafts_for
from etude.engine.scheduling.drawing import DrawnToken, SequenceState, draw

JOINING_SHARE = 1 / 4
"""A queue waits until this share of the rows is free, since a prefill stalls decoding."""


class Scheduler:
    """Decides which sequences are prefilled and decoded in each step.

    Waiting sequences join the running batch in the order given, as rows and the KV cache allow, and
    leave as they finish. Memory for a sequence's longest reply is reserved when it joins, so none
    is ever preempted for want of it.

    Tokens that a constraint or a thinking budget forces are appended at once (jump-forward
    decoding). The model reads them with the prompt or with the token before them, and not at all if
    the reply ends with them. Where few sequences run, a pass also tries drafted tokens (speculative
    decoding).
    """

    def __init__(self, runner: ModelRunner, stop_ids: Collection[int]) -> None:
        self._runner = runner
        # In bfloat16, the other rounding of a pass with drafts could change replies.
        self._takes_drafts = isinstance(runner.rows, TakesDrafts) and runner.plan.dtype == "float32"
        self._stop_ids = sorted(stop_ids)
        self._waiting: deque[SequenceState] = deque()
        self._running: list[SequenceState] = []
        self._stuck: SequenceState | None = None
        """The sequence that did not fit, until a row leaves."""

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, sequence: SequenceState) -> None:
        self._waiting.append(sequence)

    def cancel(self, sequence: SequenceState) -> None:
        """The sequence leaves at the next step. Safe to call from any thread."""
        sequence.cancelled = True

    def forget(self) -> None:
        """Frees all that was derived from the weights. Running sequences are prefilled again."""
        self.preempt()
        self._runner.forget()

    def preempt(self) -> None:
        """Puts the running sequences back into the queue. The runner must then drop its rows."""
        self._waiting.extendleft(reversed(self._running))
        self._running, self._stuck = [], None

    @torch.inference_mode()
    def step(self) -> list[SequenceState]:
        """Draws a token or more for every running sequence that the model has read to its end, and
        returns the sequences that this finished."""
        self._remove_finished()
        rows, logits = self._runner.rows, []
        if self._running and self._takes_drafts and not self._waiting:
            drafts = drafts_for(self._running, rows.max_run)
            if any(drafts):
                return self._step_with_drafts(cast(TakesDrafts, rows), drafts)
        if self._running:
            logits.append(rows.advance([_next_run(each, rows.max_run) for each in self._running]))
        admitted = self._admit()
        for sequence in admitted:
            if sequence.constraint is not None and sequence.matcher is None:
                self._follow_constraint(sequence, sequence.ids)
            elif sequence.ids and not sequence.logprobs:  # A prefill may be a whole reply.
                self._finish_if_over(sequence)
            sequence.computed = len(sequence.ids)
        finished = [sequence for sequence in admitted if sequence.finish]
        if joining := [sequence for sequence in admitted if not sequence.finish]:
            self._running += joining
            room = self._runner.plan.cache_tokens - self._reserved_tokens(self._running)
            prompts = [sequence.prompt + tuple(sequence.ids) for sequence in joining]
            lengths = [sequence.sampling.max_tokens - len(sequence.ids) for sequence in joining]
            logits.append(rows.join(prompts, lengths, room))
        if not logits:
            return finished

        all_logits = torch.cat(logits) if len(logits) > 1 else logits[0]  # `cat` always copies.
        ready = [row for row, each in enumerate(self._running) if each.computed == len(each.ids)]
        if not ready:
            return finished
        if len(ready) < len(self._running):
            all_logits = all_logits[ready]
        drawing = [self._running[row] for row in ready]
        tokens = self._draw(all_logits, drawing)
        for sequence, token in zip(drawing, tokens, strict=True):
            self._accept(sequence, token)
        finished += [sequence for sequence in drawing if sequence.finish]
        self._remove_finished()
        return finished

    def _step_with_drafts(self, rows: TakesDrafts, drafts: list[Ids]) -> list[SequenceState]:
        """Tokens are drawn as ever. While they follow the draft, the next logits are at hand."""
        runs = [_next_run(each, self._runner.rows.max_run) for each in self._running]
        wrong = []
        for sequence, draft, logits in zip(
            self._running, drafts, rows.verify(runs, drafts), strict=True
        ):
            start, right = sequence.computed, 0
            while not sequence.finish and start + right == len(sequence.ids):
                self._accept(sequence, self._draw(logits[right, None], [sequence])[0])
                right = shared_length(tuple(sequence.ids[start:]), draft)
            sequence.computed += right
            wrong.append(len(draft) - right)
        rows.retract(wrong)
        finished = [sequence for sequence in self._running if sequence.finish]
        self._remove_finished()
        return finished

    def _accept(self, sequence: SequenceState, token: DrawnToken) -> None:
        start = len(sequence.ids)
        self._append(sequence, token)
        for closing in sequence.budget.closing(sequence.ids) if sequence.budget else ():
            if not sequence.finish:
                sequence.forced.append(len(sequence.ids))
                self._append(sequence, DrawnToken(closing, 0.0))
        if sequence.constraint is not None and not sequence.finish:
            self._follow_constraint(sequence, sequence.ids[start:])

    def _draw(self, logits: torch.Tensor, sequences: list[SequenceState]) -> list[DrawnToken]:
        if self._runner.has_kernels:
            return draw_with_kernel(logits, sequences, self._stop_ids)
        return draw(logits, sequences, self._stop_ids)

    def _append(self, sequence: SequenceState, token: DrawnToken) -> None:
        sequence.ids.append(token.id)
        sequence.logprobs.append(token.logprob)
        sequence.finish = sequence.watch(token) if sequence.watch else None
        self._finish_if_over(sequence)

    def _finish_if_over(self, sequence: SequenceState) -> None:
        ids = sequence.ids
        if ids[-1] in self._stop_ids or (sequence.runs_on and sequence.runs_on(ids)):
            sequence.finish = Finish.STOP
        elif len(ids) >= sequence.sampling.max_tokens:
            sequence.finish = sequence.finish or Finish.LENGTH

    def _follow_constraint(self, sequence: SequenceState, unmatched: Sequence[int]) -> None:
        """Takes the matcher past the prefill or the newest tokens, appends what is forced after
        those, and sets the mask of the next draw."""
        assert sequence.constraint is not None
        try:
            if sequence.matcher is None:
                grammars, least = self._runner.grammars, sequence.sampling.min_tokens
                sequence.matcher = Matcher(grammars, sequence.constraint, least)
            for token in unmatched:
                sequence.matcher.consume(token)
            if unmatched:  # A prefill may be a whole reply.
                self._finish_if_over(sequence)
            while not sequence.finish:
                sequence.mask = sequence.matcher.allowed()
                if (forced := only_token(sequence.mask)) is None:
                    break
                sequence.matcher.consume(forced)
                self._append(sequence, DrawnToken(forced, 0.0))
        except InputError as error:
            sequence.finish, sequence.error = Finish.HALTED, error

    def _remove_finished(self) -> None:
        alive = [not (sequence.finish or sequence.cancelled) for sequence in self._running]
        if not all(alive):
            rows = _compact(alive)
            self._running, self._stuck = [self._running[row] for row in rows], None
            self._runner.rows.keep(rows)

    def _admit(self) -> list[SequenceState]:
        """Takes from the queue the sequences that fit beside the running ones."""
        plan, running, waiting = self._runner.plan, self._running, self._waiting
        while waiting and waiting[0].cancelled:
            waiting.popleft()
        most = plan.decode_rows - self._runner.rows.idle
        free = most - len(running)
        if not waiting or waiting[0] is self._stuck:
            return []
        if free < min(len(waiting), JOINING_SHARE * plan.decode_rows):
            return []

        batch = list(running)
        # A shared prefix is cached once, so it counts once.
        prompt_tokens = count_nodes(sequence.prompt for sequence in running)
        while waiting and len(batch) < most:
            if not (sequence := waiting[0]).cancelled:
                before = batch[-1].prompt if batch else ()
                prompt_tokens += len(sequence.prompt) - shared_length(before, sequence.prompt)
                needed = prompt_share(plan) * prompt_tokens + self._reserved_tokens(
                    [*batch, sequence]
                )
                if batch and needed > plan.cache_tokens:  # One alone always runs.
                    self._stuck = sequence
                    break
                batch.append(sequence)
            waiting.popleft()
        return batch[len(running) :]

    def _reserved_tokens(self, sequences: list[SequenceState]) -> int:
        """The tokens that rows hold by themselves, at most. They may be padded to the longest."""
        prompt = max(len(sequence.prompt) for sequence in sequences)
        if self._runner.shares_prefixes:
            prompt = min(prompt, MAX_PRIVATE_PROMPT)
        reply = max(sequence.sampling.max_tokens for sequence in sequences)
        return (len(sequences) + self._runner.rows.idle) * (prompt + reply)


def _next_run(sequence: SequenceState, most: int) -> Ids:
    """Takes the ids that the model reads in this pass."""
    run = tuple(sequence.ids[sequence.computed : sequence.computed + most])
    sequence.computed += len(run)
    return run


def _compact(alive: list[bool]) -> list[int]:
    """The live rows, ordered so that as few as possible move: the last ones fill the holes."""
    count = sum(alive)
    spare = [row for row in range(count, len(alive)) if alive[row]]
    return [row if alive[row] else spare.pop() for row in range(count)]
