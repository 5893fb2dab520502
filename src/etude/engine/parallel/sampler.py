"""Samples paths and their summary."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from etude.core.errors import PromptTooLong
from etude.core.parallel import PathsRequest, SummaryRequest
from etude.core.sampling import Completion, Request, Sampler, Sampling
from etude.engine.forward.tree import Ids
from etude.engine.model import LocalModel
from etude.engine.parallel.runner import PathBatch, PathRunner
from etude.engine.parallel.segments import Segment, path_segment, summary_segment
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.scheduling.scheduler import Scheduler


class PathSampler(LocalSampler):
    """It hands requests for neither paths nor a summary to `ordinary`."""

    def __init__(self, model: LocalModel, runner: PathRunner, ordinary: Sampler) -> None:
        super().__init__(model)
        self._ordinary = ordinary
        self._openings: WeakKeyDictionary[SequenceState, Segment] = WeakKeyDictionary()
        self._scheduler = _PathScheduler(model, runner, self._openings.__getitem__)

    async def sample(self, request: Request) -> list[Completion]:
        if isinstance(request, PathsRequest | SummaryRequest):
            return await super().sample(request)
        return await self._ordinary.sample(request)

    def _sequence(
        self, request: Request, index: int, prompt: Ids, sampling: Sampling
    ) -> SequenceState:
        model, first = self._model, Segment(prompt)
        if isinstance(request, SummaryRequest):
            numbered = enumerate(request.paths, 1)
            paths = tuple(path_segment(model.chat, first, number, ids) for number, ids in numbered)
            opening = summary_segment(model.chat, paths)
        else:
            opening = path_segment(model.chat, first, index + 1)
        if model.context is not None:
            room = model.context - opening.positions.stop
            if isinstance(request, PathsRequest):
                room //= 2  # The summary follows it.
            if room < 1:
                raise PromptTooLong(
                    f"A prompt of {len(prompt):,} tokens leaves no room for paths and their "
                    f"summary in the context of {model.context:,}."
                )
            sampling = replace(sampling, max_tokens=min(sampling.max_tokens, room))
        ids = opening.visible_ids
        if (tokens := len(ids) + sampling.max_tokens) > (model.plan.longest or tokens):
            raise PromptTooLong(
                f"A prompt with its paths and reply takes {tokens:,} tokens, and the memory holds "
                f"{model.plan.longest:,}. Try fewer paths, or a lower --max-tokens."
            )
        sequence = super()._sequence(request, index, ids, sampling)
        self._openings[sequence] = opening
        return sequence


class _PathScheduler(Scheduler):
    """A batch runs to its end before the next begins."""

    def __init__(
        self, model: LocalModel, runner: PathRunner, opening_of: Callable[[SequenceState], Segment]
    ) -> None:
        def so_far(sequence: SequenceState) -> Segment:
            opening = opening_of(sequence)
            return replace(opening, ids=(*opening.ids, *sequence.ids))

        runner.rows = PathBatch(runner, lambda: list(map(so_far, self._running)))
        super().__init__(runner, model.chat.stop_ids)

    def _admit(self) -> list[SequenceState]:
        return [] if self._running else super()._admit()
