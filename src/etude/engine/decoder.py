"""Schedules sequences and draws their tokens: `add`, `step` and `cancel`."""

import random
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.sampling import Finish, Sampling
from etude.engine.cache import MAX_PRIVATE_PROMPT
from etude.engine.hardware import Plan
from etude.engine.network import Network, Rows
from etude.engine.tree import Ids, shared_length

PREFILL_BUDGETS = 4
"""A pass that keeps no activations can take several times the tokens of one that does."""


@dataclass(eq=False)
class Job:
    """One sequence to sample. It has its own random stream, so its batch does not affect it."""

    prompt: Ids
    sampling: Sampling
    stream: random.Random
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish: Finish | None = None
    cancelled: bool = False


class Decoder:
    """Jobs start in the order given, in waves that fit the plan, and leave as they finish."""

    def __init__(self, network: Network, stop_ids: Collection[int], plan: Plan) -> None:
        self._network = network
        self._stop_ids = sorted(stop_ids)
        self._plan = plan
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []
        self._rows: Rows | None = None

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, job: Job) -> None:
        self._waiting.append(job)

    def cancel(self, job: Job) -> None:
        """The job leaves at the next step. Safe to call from any thread."""
        job.cancelled = True

    def clear(self) -> None:
        self._waiting.clear()
        self._running, self._rows = [], None

    @torch.inference_mode()
    def step(self) -> list[Job]:
        """Draws one token for every running job, and returns the jobs that this finished."""
        if rows := _compact([not (job.finish or job.cancelled) for job in self._running]):
            assert self._rows is not None
            self._running = [self._running[row] for row in rows]
            self._rows.advance(rows, [job.ids[-1] for job in self._running])
        else:
            self._running, self._rows = self._admit(), None
            if not self._running:
                return []
            self._rows = self._network.prefill([job.prompt for job in self._running])

        drawn = draw(self._rows.logits, self._running, self._stop_ids)
        for job, token, logprob in zip(self._running, *drawn, strict=True):
            job.ids.append(token)
            job.logprobs.append(logprob)
            if token in self._stop_ids:
                job.finish = Finish.STOP
            elif len(job.ids) >= job.sampling.max_tokens:
                job.finish = Finish.LENGTH
        finished = [job for job in self._running if job.finish]
        if len(finished) == len(self._running):
            self._running, self._rows = [], None  # No cache outlives its jobs, or an update.
        return finished

    def _admit(self) -> list[Job]:
        wave: list[Job] = []
        prefill = width = 0
        while self._waiting and len(wave) < self._plan.decode_rows:
            job = self._waiting[0]
            if not job.cancelled:
                fresh = len(job.prompt) - shared_length(wave[-1].prompt if wave else (), job.prompt)
                prefill += fresh
                width = max(width, min(fresh, MAX_PRIVATE_PROMPT) + job.sampling.max_tokens)
                fits = prefill + (len(wave) + 1) * width <= self._plan.cache_tokens
                if wave and (
                    not fits or (fresh and prefill > PREFILL_BUDGETS * self._plan.batch_tokens)
                ):
                    break
                wave.append(job)
            self._waiting.popleft()
        return wave


def _compact(alive: list[bool]) -> list[int]:
    """The live rows, ordered so that as few as possible move: the last ones fill the holes."""
    count = sum(alive)
    spare = [row for row in range(count, len(alive)) if alive[row]]
    return [row if alive[row] else spare.pop() for row in range(count)]


def draw(logits: Tensor, jobs: list[Job], stop_ids: list[int]) -> tuple[list[int], list[float]]:
    """A token for each job, by inverting its cumulative distribution, and its log-probability."""

    def column(values: list[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=logits.device)[:, None]

    temperatures = [job.sampling.temperature for job in jobs]
    scaled = logits / column([temperature or 1.0 for temperature in temperatures])
    if early := [[row] for row, job in enumerate(jobs) if len(job.ids) < job.sampling.min_tokens]:
        scaled[torch.tensor(early), stop_ids] = -torch.inf
    probabilities = scaled.softmax(-1)
    if not probabilities[:, 0].isfinite().all():
        raise EtudeError("The model's next-token probabilities are not finite.")
    if any(temperatures):
        cumulative = probabilities.cumsum(-1)
        # With 23 bits the product stays below the total in float32.
        uniform = column([job.stream.getrandbits(23) / 2**23 for job in jobs])
        tokens = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
        if not all(temperatures):
            tokens = tokens.where(column(temperatures) > 0, scaled.argmax(-1, keepdim=True))
    else:
        tokens = scaled.argmax(-1, keepdim=True)
    return tokens.flatten().tolist(), probabilities.gather(1, tokens).log().flatten().tolist()
