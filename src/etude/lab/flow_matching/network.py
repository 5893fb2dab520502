"""A flow that starts from the instruction, and two baselines on the same network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FROM_CANVAS, REGRESSION, FROM_NOISE = "the flow", "plain regression", "a flow from noise"
EXTRA_WEIGHT, TEMPERATURE, FREQUENCIES, SHRUNK = 0.01, 0.1, 8, 8


def between(start: Tensor, end: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """The state at each time, and its velocity."""
    return start + times.view(-1, *[1] * (start.ndim - 1)) * (end - start), end - start


def gaussian_kl(mean: Tensor, log_deviation: Tensor) -> Tensor:
    return (mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.timed = nn.GroupNorm(4, width), nn.Linear(2 * FREQUENCIES, 2 * width)
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, states: Tensor, times: Tensor) -> Tensor:
        scale, shift = self.timed(times)[..., None, None].chunk(2, 1)
        inner = self.first(functional.silu(self.norm(states))) * (1 + scale) + shift
        return states + torch.as_tensor(self.second(functional.silu(inner)))


class _Source(nn.Module):
    """Adds what each place finds in the source picture, through a gate of its own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, width, SHRUNK, SHRUNK)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.gate = nn.Sequential(nn.Linear(2 * width, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, states: Tensor, places: Tensor, sources: Tensor, are_edits: Tensor) -> Tensor:
        own, source = (each.flatten(2).mT for each in (states, self.embed(sources) + places))
        change = self.attention(own, source, source, need_weights=False)[0]
        gate = self.gate(torch.cat([own, change], 2)).sigmoid() * are_edits[:, None, None]
        return states + torch.as_tensor(gate * change).mT.reshape(states.shape)


class Flow(nn.Module):
    """Pixels, from -1 to 1, stand for the latent."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, self.kind, width = settings, settings["kind"], settings["width"]
        side, wide = settings["size"] // SHRUNK, 4 * width
        self.encoder = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 6, 1))
        nn.init.zeros_(self.encoder[-1].get_parameter("weight"))
        inputs = 6 if self.kind == FROM_NOISE else 3
        widths = [(inputs, width), (width, 2 * width), (2 * width, wide)]
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 4, 2, 1) for fine, coarse in widths)
        self.up = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in widths[:0:-1])
        self.blocks = nn.ModuleList(_Block(n * width) for n in (1, 2, 4, 2, 1))
        self.places = nn.Parameter(0.3 * torch.randn(wide, side, side))
        self.mix = nn.TransformerEncoderLayer(
            wide, 4, 2 * wide, 0, batch_first=True, norm_first=True
        )
        self.source, self.last = _Source(wide), nn.Conv2d(width, 24, 3, padding=1)
        nn.init.zeros_(self.last.weight)

    def velocity(self, inputs: Tensor, times: Tensor, sources: Tensor, are_edits: Tensor) -> Tensor:
        angles = times[:, None] * 2 ** (torch.arange(FREQUENCIES, device=times.device) / 2)
        timed, states, skipped = torch.cat([angles.sin(), angles.cos()], 1), inputs, []
        for down, block in zip(self.down, self.blocks, strict=False):
            skipped.append(states := block(down(states), timed))
        states = self.mix((skipped.pop() + self.places).flatten(2).mT).mT.reshape(states.shape)
        states = self.source(states, self.places, sources, are_edits)
        for up, block in zip(self.up, self.blocks[3:], strict=True):
            states = block(functional.pixel_shuffle(up(states), 2) + skipped.pop(), timed)
        added, kept = functional.pixel_shuffle(self.last(states), 2).chunk(2, 1)
        return added + kept * inputs[:, :3]

    def _start(self, canvases: Tensor) -> tuple[Tensor, Tensor]:
        """With the KL of the Gaussian that it is drawn from."""
        if self.kind != FROM_CANVAS:
            start = canvases if self.kind == REGRESSION else torch.randn_like(canvases)
            return start, canvases.new_zeros(())
        change, spread = self.encoder(canvases).chunk(2, 1)
        mean, log_deviation = canvases + change, spread - 2
        drawn = mean + log_deviation.exp() * torch.randn_like(mean)
        return drawn, gaussian_kl(mean, log_deviation).mean()

    def _inputs(self, states: Tensor, canvases: Tensor) -> Tensor:
        return torch.cat([states, canvases], 1) if self.kind == FROM_NOISE else states

    def loss(self, canvases: Tensor, sources: Tensor, are_edits: Tensor, targets: Tensor) -> Tensor:
        start, kl = self._start(canvases)
        # A third are at 0. At any later time the state shows its target, so no instruction is read.
        times = (1.5 * torch.rand(len(start), device=start.device) - 0.5).clamp(min=0)
        times *= self.kind != REGRESSION
        states, wanted = between(start, targets, times)
        found = self.velocity(self._inputs(states, canvases), times, sources, are_edits)
        loss = functional.mse_loss(found, wanted)
        if self.kind != FROM_CANVAS:
            return loss
        first, second = (functional.normalize((z - z.mean(0)).flatten(1)) for z in (start, targets))
        contrast = -(first @ second.T / TEMPERATURE).log_softmax(1).diagonal().mean()
        return loss + EXTRA_WEIGHT * (kl + contrast)

    @torch.no_grad()
    def sample(self, canvases: Tensor, sources: Tensor, are_edits: Tensor, steps: int) -> Tensor:
        """By Euler steps."""
        states, steps = self._start(canvases)[0], 1 if self.kind == REGRESSION else steps
        for step in range(steps):
            times = states.new_full((len(states),), step / steps)
            inputs = self._inputs(states, canvases)
            states = states + self.velocity(inputs, times, sources, are_edits) / steps
        return states.clamp(-1, 1)
