"""What several test files need."""

import _thread
import os
import time
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import etude
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Completion, Finish, Sampling, TokenSequence
from etude.core.task import Task
from etude.engine.memory.plan import ComputePlan
from etude.engine.model import LocalModel
from etude.store.run import RunFolder
from etude.strategies.context import StrategyContext
from etude.training.methods.table import METHODS
from etude.training.seams import Setup, Tokens

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
"""Where whole runs compute."""
NOISY_CHECKER = """
import zlib

def check(reply, task):
    return zlib.crc32(reply.encode()) / 2**32
"""
PROMPTS = [{"prompt": f"Say {i}"} for i in range(6)]
COLOURS = [(f"{i:03d}{'rb'[i % 2]}", ["red", "blue"][i % 2]) for i in range(120)]


def noisy(reply, task):
    """A score that differs between any two replies, so that every group has signal."""
    return zlib.crc32(reply.encode()) / 2**32


def task(prompt="Q?", *answers):
    return Task(prompt, (Message.of("user", prompt),), answers, origin="here")


def group(scores, replies=None, prompt=(1, 2)):
    """None stands for a failed checker."""
    verdicts = [
        Verdict.failure("broken")
        if score is None
        else Verdict(score, Outcome.RIGHT if score >= 1 else Outcome.WRONG)
        for score in scores
    ]
    replies = replies or [(5 + i, 2) for i in range(len(scores))]
    attempts = [Attempt("x", (Completion("x", Finish.STOP, prompt, ids),)) for ids in replies]
    return Group(task(), tuple(attempts), tuple(verdicts))


def load(folder, device="cpu", dtype="float32", lora=None, template_arguments=None, **changes):
    """A local model, with these changes to a roomy plan."""
    plan = replace(
        ComputePlan(device, dtype, 1000, 10_000, 64, packed=True, reuse_tokens=999), **changes
    )
    return LocalModel(folder, plan, lora=lora, template_arguments=template_arguments)


class Recorder(Progress):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)

    warn = note

    def __contains__(self, words):
        return any(words in line for line in self.lines)


def train(model, tasks=PROMPTS, **changes):
    settings = {
        "checker": noisy,
        "steps": 3,
        "prompts_per_step": 2,
        "samples": 4,
        "max_tokens": 6,
        "score_truncated": True,  # A random model hardly ever ends a reply.
        "lr": 1e-2,
        "holdout": 0,
        "audit": False,
        "device": DEVICE,
        "dtype": "float32",
        "progress": False,
    }
    return etude.train(tasks, model=model, **settings | changes)


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


def same_weights(a, b):
    a, b = weights(a), weights(b)
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def method(
    name, model=None, tasks=(), max_tokens=4, prompts=4, samples=4, env_factory=None, **options
):
    return METHODS[name](
        Setup(
            model,
            tasks,
            Sampling(max_tokens),
            60,
            prompts,
            samples,
            0,
            StrategyContext(Sampling(max_tokens), env_factory),
        ),
        **options,
    )


def tokens_of(logprobs, old, advantages, lengths, **more):
    sequences = [TokenSequence.of_reply((i,), [0] * length) for i, length in enumerate(lengths)]
    return Tokens(logprobs, torch.as_tensor(old), torch.as_tensor(advantages), sequences, **more)


def evaluate(loss, logprobs, old, advantages, lengths, **more):
    """The step's loss, and its gradient in the log-probabilities."""
    logprobs = torch.as_tensor(logprobs).clone().requires_grad_()
    value = loss(tokens_of(logprobs, old, advantages, lengths, **more)) / loss.denominator(lengths)
    value.backward()
    return value.item(), logprobs.grad.tolist()


def teach(command, model, tasks, **changes):
    """`distill` or `prefer`."""
    settings = {"lr": 1e-2, "device": DEVICE, "dtype": "float32", "progress": False}
    return getattr(etude, command)(tasks, model=model, **settings | changes)


def stored(run, split):
    with RunFolder(run).database() as database:
        return database.tasks(split)


class StopAt(Progress):
    """Presses Ctrl-C once so many training steps have been reported."""

    def __init__(self, steps):
        self._left = steps

    def advance(self, status=""):
        self._left -= bool(status)
        if status and self._left == 0:
            _thread.interrupt_main()
            time.sleep(0.5)


def stopped_and_resumed(call, steps, out="broken"):
    """The result of `call(**settings)`, if it is stopped after `steps`."""
    with pytest.raises(KeyboardInterrupt):
        call(out=out, progress=StopAt(steps))
    assert RunFolder(out).result() is None
    return call(out=out, resume=True)
