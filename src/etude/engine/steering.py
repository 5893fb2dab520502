"""Sampling with a vector added to the output of one layer.

Fused layers and CUDA graphs call no hooks, so steered replies have a runner of their own, on the
same weights and torch's plain operations. The vector is added from the prompt's last token on, and
only what comes before that token is cached. So no cache ever holds a steered key.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.core.sampling import Amended, Request, Sampler, Sampling
from etude.core.steer import Steer
from etude.engine.cache.keeping import prompt_share
from etude.engine.cache.running_batch import TreeRunningBatch
from etude.engine.forward.cascade import CascadeBackend
from etude.engine.forward.fast_paths import FastPath
from etude.engine.forward.tree import Ids
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.model import LocalModel
from etude.engine.recurrent.mixers import mixers_of
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.scheduling.scheduler import Scheduler

CALL_HOOKS = {FastPath.TREE, FastPath.NORMS, FastPath.PRODUCTS, FastPath.FLASH}
CACHE_SHARE = 1 / 4
"""Of the model's own KV cache, beside which this one lies."""


class SteeredSampler(LocalSampler):
    """It may run beside the model's own sampler, while the weights stay as they are. Make it on
    the engine's thread."""

    def __init__(self, model: LocalModel) -> None:
        if model.plain_reason:
            raise InputError(f"This model cannot be steered, because {model.plain_reason}.")
        if mixers_of(model.runner.model):
            raise InputError("This model cannot be steered, because it has recurrent layers.")
        if prompt_share(model.plan) < 1 or model.prerouter is not None:
            raise InputError("Steering takes no --kv-bits, no --kv-disk and no prerouter.")
        super().__init__(model)
        self._steers: WeakKeyDictionary[SequenceState, Steer] = WeakKeyDictionary()
        self._scheduler = _SteeredScheduler(model, self._steers.__getitem__)

    def along(self, steer: Steer) -> Sampler:
        """Its requests are batched with those along any other."""

        def steered(request: Request) -> Request:
            own = {field.name: getattr(request, field.name) for field in fields(Request)}
            return _SteeredRequest(**own, steer=steer)

        return Amended(self, steered)

    def _sequence(
        self, request: Request, index: int, prompt: Ids, sampling: Sampling
    ) -> SequenceState:
        assert isinstance(request, _SteeredRequest)
        sequence = super()._sequence(request, index, prompt, sampling)
        self._steers[sequence] = request.steer
        return sequence


@dataclass(frozen=True, kw_only=True)
class _SteeredRequest(Request):
    steer: Steer


class _SteeredScheduler(Scheduler):
    """A batch runs to its end before the next begins, since joining takes a pass of every row."""

    def __init__(self, model: LocalModel, steer_of: Callable[[SequenceState], Steer]) -> None:
        cache_tokens = int(CACHE_SHARE * model.plan.cache_tokens)
        plan = replace(model.plan, packed=False, cache_tokens=cache_tokens)
        runner = TreeRunner(model.runner.model, plan, model.runner.paths & CALL_HOOKS)
        runner.grammars = model.grammars
        runner.rows = _SteeredBatch(runner, model.depth, lambda: self._running, steer_of)
        super().__init__(runner, model.chat.stop_ids)

    def _admit(self) -> list[SequenceState]:
        return [] if self._running else super()._admit()


class _SteeredBatch(TreeRunningBatch):
    """`running` gives the sequence of each row."""

    def __init__(
        self,
        runner: TreeRunner,
        depth: int,
        running: Callable[[], Sequence[SequenceState]],
        steer_of: Callable[[SequenceState], Steer],
    ) -> None:
        super().__init__(runner, CascadeBackend(runner.kv_layout, runner.logits))
        self._running, self._steer_of = running, steer_of
        lists = (m for m in runner.model.get_decoder().modules() if type(m) is torch.nn.ModuleList)
        self._layers = next(layers for layers in lists if len(layers) == depth)

    def join(self, prompts: Sequence[Ids], lengths: Sequence[int], room: int) -> Tensor:
        starts = [sequence.prompt[:-1] for sequence in self._running()]
        runs = [prompt[len(start) :] for prompt, start in zip(prompts, starts, strict=True)]
        super().join(starts, [len(run) + n for run, n in zip(runs, lengths, strict=True)], room)
        return self.advance(runs)

    def advance(self, runs: Sequence[Ids]) -> Tensor:
        """It goes to the backend alone, so that a row which leaves has nothing to cache."""
        steers = list(map(self._steer_of, self._running()))
        sizes = torch.tensor([len(run) for run in runs])
        with ExitStack() as hooks:
            for layer in {steer.layer for steer in steers}:
                rows = torch.stack([torch.tensor(s.vector) * (s.layer == layer) for s in steers])
                hook = partial(_add, rows.repeat_interleave(sizes, 0))
                hooks.enter_context(self._layers[layer - 1].register_forward_hook(hook))
            return self._backend.advance(runs)


def _add(vectors: Tensor, _layer: Any, _inputs: Any, output: Any) -> Any:
    """`vectors` has a row for each token of the pass."""
    if isinstance(output, tuple):
        return output[0] + vectors.to(output[0]), *output[1:]
    return output + vectors.to(output)
