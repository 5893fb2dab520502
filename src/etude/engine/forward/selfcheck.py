"""Chooses the fast path, and the kernels, only for a model on which they equal the stock pass."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.core.text import describe
from etude.engine.cpu import library
from etude.engine.cpu.attention import fits_kernel
from etude.engine.cpu.runner import KernelRunner
from etude.engine.cpu.selfcheck import objection_to_sampling_and_steps
from etude.engine.forward.attention import TREE_ATTENTION
from etude.engine.forward.linear import plain_linears
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.norms import fuse_norms
from etude.engine.forward.plain_runner import PlainRunner
from etude.engine.forward.tree import Ids
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan

TOLERANCE = {"float32": 2e-3, "int16": 0.05, "bfloat16": 0.15, "int8": 0.5}
"""The error of a token's logits, as a share of their standard deviation."""
GRADIENT_FACTOR = 4
"""A gradient's error, as a share of its length, may be so many times that."""


def choose_runner(model: Any, plan: ComputePlan) -> tuple[ModelRunner, str | None]:
    """The runner for `model` and, if that is the plain one, the reason."""
    stock = model.config._attn_implementation
    fuse_norms(model)
    trial = _Trial(model, plan)
    reason = _attempt(trial.objection_to_layers, "its layers do not take a tree")
    without_kernels = None
    if reason is None and plan.device == "cpu":
        without_kernels = _attempt(trial.objection_to_kernels, "they fail on this model")
        if without_kernels is None:
            return KernelRunner(model, plan), None
    reason = reason or _attempt(trial.objection_to_tree, "its layers do not take a tree")
    if reason is None:
        runner = TreeRunner(model, plan)
        runner.without_kernels = without_kernels
        return runner, None
    model.set_attn_implementation(stock)
    return PlainRunner(model, plan), reason


def _attempt(objection: Callable[[], str | None], failure: str) -> str | None:
    try:
        return objection()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # An unknown architecture can fail in any way.
        return f"{failure} ({describe(error)})"


class _Trial:
    """A small tree: two prompts that share a prefix and one apart, each with the same reply."""

    def __init__(self, model: Any, plan: ComputePlan) -> None:
        self._model, self._plan = model, plan
        self._config = model.config.get_text_config()
        self._dtype = str(model.dtype).removeprefix("torch.")
        draw, words = random.Random(0), range(self._config.vocab_size)
        a, b, c, d = (tuple(draw.choices(words, k=k)) for k in (5, 2, 2, 7))
        self._prompts: list[Ids] = [a + b, a + c, d]
        self._reply = b
        self._ids = torch.tensor([prompt + b for prompt in self._prompts], device=model.device)
        self._sequences = [TokenSequence.of_reply(prompt, b) for prompt in self._prompts]

    @cached_property
    def _runner(self) -> TreeRunner:
        self._model.set_attn_implementation(TREE_ATTENTION)
        return TreeRunner(self._model, self._plan)

    @cached_property
    def _expected(self) -> Tensor:
        with torch.no_grad():
            return self._stock_logits()

    def objection_to_layers(self) -> str | None:
        config = self._config
        kinds = getattr(config, "layer_types", None)
        if unknown := set(kinds or ()) - {"full_attention", "sliding_attention"}:
            return f"it has {' and '.join(sorted(unknown))} layers"
        windows = [layer.variant.window for layer in self._runner.kv_layout.layers]
        if len(windows) < config.num_hidden_layers:
            return "not all of its layers use transformers' attention interface"
        # A small tree cannot show a window that exists only in the stock mask.
        window = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
        if window and not any(windows):
            return "it does not pass its sliding window to the attention function"
        return None

    def objection_to_tree(self) -> str | None:
        return self._objection_to_logits(self._runner, self._dtype)

    def objection_to_kernels(self) -> str | None:
        plan = self._plan
        if isinstance(missing := library.load(), str):
            return missing
        if not fits_kernel(self._runner.kv_layout):
            return "they lack this model's kind of attention"
        if reason := objection_to_sampling_and_steps():
            return reason
        exact = replace(plan, int16=False, int8=False)
        if plan == exact:
            return self._objection_to_plan(plan, self._dtype)
        reason = self._objection_to_plan(replace(exact, learns=False, packed=False), self._dtype)
        return reason or self._objection_to_plan(plan, "int8" if plan.int8 else "int16")

    def _objection_to_plan(self, plan: ComputePlan, precision: str) -> str | None:
        runner = KernelRunner(self._model, plan)
        runner.begin_rollout(keeps_activations=True)
        try:
            reason = self._objection_to_logits(runner, precision)
            runner.end_rollout()
            if reason is None and plan.learns:
                reason = self._objection_to_gradient(runner, precision)
            return reason
        finally:  # It is held by a cycle.
            runner.forget()
            runner.release()

    def _stock_logits(self) -> Tensor:
        self._model.set_attn_implementation("eager")
        logits: Tensor = self._model(self._ids).logits[:, -3:].float()
        self._model.set_attn_implementation(TREE_ATTENTION)
        return logits

    def _logprobs_of(self, logits: Tensor) -> Tensor:
        return logits[:, :-1].log_softmax(-1).gather(2, self._ids[:, -2:, None]).flatten()

    @torch.inference_mode()
    def _objection_to_logits(self, runner: TreeRunner, precision: str) -> str | None:
        expected, prompts, reply = self._expected, self._prompts, self._reply
        logits = [runner.rows.join(prompts, [len(reply)] * len(prompts), self._plan.cache_tokens)]
        if isinstance(runner, KernelRunner) and runner.plan.packed:
            runner.pack()
        logits += [runner.rows.advance([(token,)] * len(prompts)).clone() for token in reply]
        scored = runner(self._sequences, 1.0).logprobs
        spread = expected.std(-1)
        sampling = (torch.stack(logits, 1) - expected).std(-1) / spread
        learning = (scored - self._logprobs_of(expected)).abs() / spread[:, :-1].flatten()
        # Coarser rounding alone can send a token to another expert, so the typical row decides.
        summary = torch.amax if precision == "float32" else torch.median
        error = float(torch.stack([summary(each.flatten()) for each in (sampling, learning)]).max())
        if not error <= TOLERANCE[precision]:  # NaN fails too.
            return f"its logits on a tree differ from the stock ones by {error:.1%}"
        return None

    def _objection_to_gradient(self, runner: TreeRunner, precision: str) -> str | None:
        """In the first linear layer, whose gradient has come through all the others."""
        if not (linears := list(plain_linears(self._model.get_decoder()).values())):
            return None
        weight = linears[0].weight
        with _training_only(self._model, weight), torch.enable_grad():
            loss = self._logprobs_of(self._stock_logits()).sum()
            (expected,) = torch.autograd.grad(loss, weight)
            runner(self._sequences, 1.0).logprobs.sum().backward()
            assert weight.grad is not None
            error = float((weight.grad - expected).float().norm() / expected.float().norm())
        if not error <= GRADIENT_FACTOR * TOLERANCE[precision]:
            return f"their gradient differs from the stock one by {error:.1%}"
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
