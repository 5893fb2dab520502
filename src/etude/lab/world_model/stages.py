"""A teacher of whole segments, a causal student, and distribution matching between them."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from etude.lab.training import Budget, descend, fit
from etude.lab.world_model.network import NOISE_LEVELS, Stream, World, noised

Draw = Callable[[], tuple[Tensor, Tensor]]
"""Segments of frames, with their controls."""
DISTURBANCE, MATCHING_LR = 0.05, 2e-5


def denoised(world: World, frames: Tensor, levels: Tensor, controls: Tensor) -> Tensor:
    """All but the first of a segment, which is given. `levels` has one for each segment."""
    each = levels[:, None] * (torch.arange(frames.shape[1], device=levels.device) > 0)
    return torch.as_tensor(world(frames, each, controls, list(range(frames.shape[1])))[0][:, 1:])


def _with_noise(frames: Tensor, levels: Tensor) -> Tensor:
    return torch.cat([frames[:, :1], noised(frames[:, 1:], levels[:, None])], 1)


def segment_loss(world: World, frames: Tensor, controls: Tensor) -> Tensor:
    """Half have only noise, since a clear frame is soon denoised without looking at the past."""
    levels = (2 * torch.rand(len(frames), device=frames.device)).clamp(0.2, 1)
    found = denoised(world, _with_noise(frames, levels), levels, controls)
    return functional.mse_loss(found, frames[:, 1:])


def causal_loss(world: World, frames: Tensor, controls: Tensor, passes: int) -> Tensor:
    """Each noisy frame sees itself and the true frames before it, slightly disturbed."""
    batch, last = len(frames), frames.shape[1] - 1
    times = torch.tensor([*range(last), *range(1, last + 1)])
    is_true = torch.arange(2 * last) < last
    sees = torch.eye(2 * last, dtype=torch.bool) | (is_true & (times < times[:, None]))
    choices = torch.tensor([1, *NOISE_LEVELS[:passes]], device=frames.device)
    levels = choices[torch.randint(len(choices), (batch, last))]
    inputs = torch.cat([noised(frames[:, :-1], DISTURBANCE), noised(frames[:, 1:], levels)], 1)
    every = torch.cat([0 * levels, levels], 1)
    found = world(inputs, every, controls[:, times], times.tolist(), sees)[0]
    return functional.mse_loss(found[:, last:], frames[:, 1:])


def matching_gradient(frames: Tensor, by_teacher: Tensor, by_critic: Tensor) -> Tensor:
    scale = (frames - by_teacher).abs().flatten(1).mean(1).clamp(min=1e-6)
    return (by_critic - by_teacher) / scale.view(-1, *[1] * (frames.ndim - 1))


def train_causal(world: World, draw: Draw, passes: int, budget: Budget, label: str) -> list[float]:
    return fit(world, lambda: causal_loss(world, *draw(), passes), budget, label)


def match_distribution(student: World, teacher: World, draw: Draw, budget: Budget) -> None:
    """On the student's own rollouts. The critic learns to denoise those."""
    critic, losses = copy.deepcopy(teacher), list[float]()
    of_student, of_critic = (
        torch.optim.AdamW(n.parameters(), fused=True) for n in (student, critic)
    )
    for spent in budget.spend("Matching the teacher's distribution", losses):
        frames, controls = draw()
        passes = int(torch.randint(len(NOISE_LEVELS), ())) + 1
        stream = Stream(student, frames[:, 0], controls[:, 0], DISTURBANCE)
        made = torch.stack([stream.step(each, passes) for each in controls.unbind(1)[1:]], 1)
        rollout = torch.cat([frames[:, :1], made.detach()], 1)
        descend(of_critic, segment_loss(critic, rollout, controls), 10 * MATCHING_LR)
        with torch.no_grad():
            levels = torch.empty(len(frames), device=frames.device).uniform_(0.2, 1)
            noisy = _with_noise(rollout, levels)
            guesses = (denoised(each, noisy, levels, controls) for each in (teacher, critic))
            target = made - matching_gradient(made, *guesses)
        loss = functional.mse_loss(made, target) / 2
        losses.append(descend(of_student, loss, MATCHING_LR * (1 - spent)))


@torch.no_grad()
def rolled_out(world: World, first: Tensor, controls: Tensor, passes: int) -> Tensor:
    """The frames after the first, for `[batch, frames, controls]`."""
    stream = Stream(world, first, controls[:, 0])
    made = [stream.step(each, passes) for each in controls.unbind(1)[1:]]
    return torch.stack(made, 1).clamp(-1, 1)


@torch.no_grad()
def by_segments(teacher: World, first: Tensor, controls: Tensor) -> Tensor:
    """As `rolled_out`. Each segment begins with the last one's end, and knows its later keys."""
    made, length = first[:, None], teacher.window + 2
    for start in range(0, controls.shape[1] - 1, length - 1):
        own = controls[:, start : start + length]
        frames = made[:, -1:].expand(-1, own.shape[1], -1, -1, -1)
        for level in NOISE_LEVELS:
            levels = first.new_full((len(first),), level)
            found = denoised(teacher, _with_noise(frames, levels), levels, own).clamp(-1, 1)
            frames = torch.cat([frames[:, :1], found], 1)
        made = torch.cat([made, found], 1)
    return made[:, 1:]
