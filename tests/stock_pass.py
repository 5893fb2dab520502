"""For comparing a runner with transformers' own pass."""

from dataclasses import replace

import tiny
import torch

from etude.engine.forward.selfcheck import choose_runner
from etude.engine.memory.plan import ComputePlan


def choose(model, device="cpu", **changes):
    plan = replace(ComputePlan(device, "float32", 1000, 10_000, 64), **changes)
    return choose_runner(model.to(device), plan)


def tokens(draw, n):
    return tuple(draw.choices(range(len(tiny.VOCABULARY)), k=n))


def naive_logprobs(model, sequences, temperature):
    picked = []
    for sequence in sequences:
        logits = model(torch.tensor([sequence.ids])).logits[0]
        logprobs = (logits / temperature).log_softmax(-1)
        picked += [logprobs[i - 1, sequence.ids[i]] for i in sequence.targets]
    return torch.stack(picked)


def weighted_gradients(model, logprobs):
    weights = torch.randn(len(logprobs), generator=torch.Generator().manual_seed(1))
    (logprobs.cpu() * weights).mean().backward()
    return {name: p.grad.float().cpu() for name, p in model.named_parameters()}
