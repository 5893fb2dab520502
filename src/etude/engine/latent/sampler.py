"""Every reply begins with the model's thoughts, between their forced markers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from etude.core.attached import THOUGHTS_FILE
from etude.core.errors import InputError, PromptTooLong
from etude.core.sampling import Completion, Request, Sampling, Usage
from etude.engine.cache.running_batch import TreeRunningBatch
from etude.engine.forward.cascade import CascadeBackend
from etude.engine.forward.tree import Ids
from etude.engine.latent.runner import LatentRunner, Thoughts
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.scheduling.scheduler import Scheduler
from etude.engine.weights.parts import load_part

MOST_THOUGHTS = 256


class LatentSampler(LocalSampler):
    """`thoughts` has the markers too. All count among a reply's tokens in its usage."""

    def __init__(self, model: LocalModel, runner: LatentRunner, thoughts: Ids) -> None:
        super().__init__(model)
        self._thoughts = thoughts
        self._scheduler = _LatentScheduler(model, runner, thoughts)

    def _sequence(
        self, request: Request, index: int, prompt: Ids, sampling: Sampling
    ) -> SequenceState:
        if (context := self._model.context) is not None:
            if (room := context - len(prompt) - len(self._thoughts)) < 1:
                raise PromptTooLong(
                    f"A prompt of {len(prompt):,} tokens leaves no room for the latent steps in "
                    f"the context of {context:,}."
                )
            sampling = replace(sampling, max_tokens=min(sampling.max_tokens, room))
        return super()._sequence(request, index, prompt, sampling)

    def _completion(self, sequence: SequenceState) -> Completion:
        usage = Usage(len(sequence.prompt), len(self._thoughts) + len(sequence.ids))
        return replace(super()._completion(sequence), usage=usage)


def latent_sampler(model: LocalModel) -> LatentSampler:
    """Of a model that has its thoughts' file beside its weights."""
    thoughts, path = Thoughts(model), Path(model.name, THOUGHTS_FILE)
    load_part(thoughts, path)
    are_words = ((thoughts.markers >= 0) & (thoughts.markers < model.grammars.width)).all()
    if not (are_words and 0 < thoughts.count <= MOST_THOUGHTS):
        raise InputError(f"{path} is damaged.")
    return LatentSampler(model, LatentRunner(model), thoughts.ids())


class _LatentScheduler(Scheduler):
    """A batch runs to its end before the next begins, since thinking takes passes of every row."""

    def __init__(self, model: LocalModel, runner: LatentRunner, thoughts: Ids) -> None:
        runner.rows = _LatentBatch(runner, thoughts, self)
        super().__init__(runner, model.chat.stop_ids)

    @property
    def prompts(self) -> list[Ids]:
        return [sequence.prompt for sequence in self._running]

    def _admit(self) -> list[SequenceState]:
        return [] if self._running else super()._admit()


class _LatentBatch(TreeRunningBatch):
    """Nothing stays cached after a batch, since it is not told when the weights change."""

    def __init__(self, runner: LatentRunner, thoughts: Ids, scheduler: _LatentScheduler) -> None:
        super().__init__(runner, CascadeBackend(runner.kv_layout, runner.logits))
        self._thoughts, self._scheduler = thoughts, scheduler

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        self.clear()
        starts, (*thinking, closing) = self._scheduler.prompts, self._thoughts
        forced = [prompt[len(start) :] for prompt, start in zip(prompts, starts, strict=True)]
        more = len(self._thoughts) + max(map(len, forced))
        super().join(starts, [length + more for length in lengths], room)
        for token in thinking:
            self.advance([(token,)] * len(starts))
        return self.advance([(closing, *run) for run in forced])

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        """It goes to the backend alone, so that a row which leaves has nothing to cache."""
        return self._backend.advance(runs)
