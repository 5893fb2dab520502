"""Compares a runner with the model's stock pass, in sampling, scoring and a backward pass."""

import math
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from etude.core.sampling import TokenSequence
from etude.engine.forward.adapters import unfuse_adapters
from etude.engine.forward.fast_paths import FastPath, FastPathFailed, Paths
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.norms import unfuse_norms
from etude.engine.forward.runners import build_runner, set_attention
from etude.engine.forward.tree import Ids
from etude.engine.memory.plan import ComputePlan

TOLERANCE = {"float32": 2e-3, "int16": 0.05, "bfloat16": 0.15, "int8": 0.5}
"""The error of a token's logits, as a share of their standard deviation."""
GRADIENT_FACTOR = 4
"""A gradient's error, as a share of its length, may be so many times that."""
REPLY_TOKENS = 3
"""A CUDA graph is captured in the third decoding pass."""


class Trial:
    """A small tree: two prompts that share a prefix and one apart, each with the same reply.

    The stock pass uses the implementation `attention`. So does the plain path, which has memory to
    learn from only one row at a time.
    """

    def __init__(
        self, model: Any, plan: ComputePlan, attention: str, learned_rows: int = 3
    ) -> None:
        self._model, self._plan, self._attention = model, plan, attention
        self._dtype = str(model.dtype).removeprefix("torch.")
        draw, words = random.Random(0), range(model.config.get_text_config().vocab_size)
        a, b, c, d, reply = (tuple(draw.choices(words, k=k)) for k in (5, 2, 2, 7, REPLY_TOKENS))
        self._prompts: list[Ids] = [a + b, a + c, d]
        self._reply = reply
        self._ids = torch.tensor([each + reply for each in self._prompts], device=model.device)
        self._sequences = [TokenSequence.of_reply(prompt, reply) for prompt in self._prompts]
        self._learned = slice(learned_rows)
        self._weight = _first_weight(model)
        self._noise = 0.0
        """How far bfloat16 alone moves this model's gradient."""

    def objection(self, paths: Paths) -> str | None:
        """Why a runner with `paths` is not to be trusted. It may raise any error instead."""
        plan, precision = self._plan, self._dtype
        if FastPath.KERNELS in paths and (plan.int8 or FastPath.INTEGERS in paths):
            # Integers need a tolerance that would hide a fault in the other kernels.
            exact = replace(plan, int16=False, int8=False, learns=False, packed=False)
            if reason := self._objection_to_plan(exact, paths, precision):
                return reason
            precision = "int8" if plan.int8 else "int16"
        return self._objection_to_plan(plan, paths, precision)

    def _objection_to_plan(self, plan: ComputePlan, paths: Paths, precision: str) -> str | None:
        # The stock passes come first, since they undo the runner's changes to the model.
        logits = self._stock_logits
        gradient = self._stock_gradient if plan.learns else None
        runner = build_runner(self._model, plan, paths, self._attention)
        runner.begin_rollout(keeps_activations=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", FastPathFailed)
                reason = self._objection_to_logits(runner, logits, precision)
            runner.end_rollout()
            if reason is None and gradient is not None:
                reason = self._objection_to_gradient(runner, gradient, precision)
            return reason
        finally:  # It is held by a cycle.
            runner.forget()
            runner.release()

    def _stock_pass(self, ids: Tensor) -> Tensor:
        unfuse_norms(self._model)
        unfuse_adapters(self._model)
        set_attention(self._model, self._attention)
        logits: Tensor = self._model(ids, use_cache=False).logits[:, -REPLY_TOKENS - 1 :].float()
        return logits

    @cached_property
    def _stock_logits(self) -> Tensor:
        with torch.no_grad():
            return self._stock_pass(self._ids)

    @cached_property
    def _stock_gradient(self) -> Tensor | None:
        if self._weight is None:
            return None
        with _training_only(self._model, self._weight), torch.enable_grad():
            loss = self._logprobs_of(self._stock_pass(self._ids[self._learned])).sum()
            return torch.autograd.grad(loss, self._weight, allow_unused=True)[0]

    def _logprobs_of(self, logits: Tensor) -> Tensor:
        replies = self._ids[: len(logits), -REPLY_TOKENS:, None]
        return logits[:, :-1].log_softmax(-1).gather(2, replies).flatten()

    @torch.inference_mode()
    def _objection_to_logits(
        self, runner: ModelRunner, expected: Tensor, precision: str
    ) -> str | None:
        prompts, rows = self._prompts, runner.rows
        logits = [rows.join(prompts, [REPLY_TOKENS] * len(prompts), self._plan.cache_tokens)]
        if runner.plan.packed:
            runner.pack()
        logits += [rows.advance([(token,)] * len(prompts)).clone() for token in self._reply]
        scored = runner(self._sequences, 1.0).logprobs
        spread = expected.std(-1)
        sampling = (torch.stack(logits, 1) - expected).std(-1) / spread
        learning = (scored - self._logprobs_of(expected)).abs() / spread[:, :-1].flatten()
        # Coarser rounding alone can send a token to another expert, so the typical row decides.
        summary = torch.amax if precision == "float32" else torch.median
        error = float(torch.stack([summary(each.flatten()) for each in (sampling, learning)]).max())
        if not error <= TOLERANCE[precision]:  # NaN fails too.
            return f"the logits differ from the stock ones by {error:.1%}"
        return None

    def _objection_to_gradient(
        self, runner: ModelRunner, expected: Tensor, precision: str
    ) -> str | None:
        weight = self._weight
        assert weight is not None
        with _training_only(self._model, weight), torch.enable_grad():
            runner.backward(runner(self._sequences[self._learned], 1.0).logprobs.sum())
            assert weight.grad is not None
            length = expected.float().norm().clamp(min=1e-12)
            error = float((weight.grad - expected).float().norm() / length)
        has_only_torch = runner.paths <= {FastPath.TREE}
        if has_only_torch and precision == "bfloat16" and math.isfinite(error):
            self._noise = error
        if not error <= max(GRADIENT_FACTOR * TOLERANCE[precision], 2 * self._noise):
            return f"the gradient differs from the stock one by {error:.1%}"
        return None


def _first_weight(model: Any) -> Tensor | None:
    """Of a linear layer. Its gradient has come through all the other layers. Quantised weights
    have none, and that of a new adapter's first matrix is 0."""
    for name, module in model.get_decoder().named_modules():
        is_linear = isinstance(module, torch.nn.Linear | Conv1D)
        if is_linear and module.weight.is_floating_point() and "lora_A" not in name:
            weight: Tensor = module.weight
            return weight
    return None


@contextmanager
def _training_only(model: Any, weight: Tensor) -> Iterator[None]:
    trained = [each for each in model.parameters() if each.requires_grad]
    for each in trained:
        each.requires_grad_(False)
    weight.requires_grad_(True)
    try:
        yield
    finally:
        weight.requires_grad_(False).grad = None
        for each in trained:
            each.requires_grad_(True)
