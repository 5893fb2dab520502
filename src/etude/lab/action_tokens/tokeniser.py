"""A chunk as the nearest codes of a few slots, and the two losses that keep its order."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etude.lab.action_tokens.space import Distance
from etude.lab.training import Budget, fit

MARGIN, COMMITMENT, DECAY, LEAST_USE = 0.1, 0.25, 0.95, 0.05


def order_loss(near: Tensor, far: Tensor) -> Tensor:
    return functional.softplus(near - far + MARGIN).mean()


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """In nats, from log-probabilities."""
    mixed = torch.logaddexp(first, second) - math.log(2)
    return (first.exp() * (first - mixed) + second.exp() * (second - mixed)).sum(-1) / 2


def _apart(states: Tensor, others: Tensor) -> Tensor:
    unit = functional.normalize(functional.layer_norm(states, states.shape[-1:]), dim=-1)
    return (unit - unit[others]).square().sum(-1).mean(-1)


class _Resampler(nn.Module):
    """From one number of vectors to another. A linear map mixes them, and a Transformer follows."""

    def __init__(self, before: tuple[int, int], after: tuple[int, int], width: int, layers: int):
        super().__init__()
        self.mix = nn.Linear(math.prod(before), after[0] * width)
        self.places = nn.Parameter(0.1 * torch.randn(after[0], width))
        layer = partial(nn.TransformerEncoderLayer, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.Sequential(*(layer(width, 4, 2 * width) for _ in range(layers)))
        self.out = nn.Linear(width, after[1])

    def forward(self, inputs: Tensor) -> Tensor:
        states = self.mix(inputs.flatten(1)).unflatten(1, self.places.shape) + self.places
        return torch.as_tensor(self.out(self.layers(states)))


class Tokeniser(nn.Module):
    mean: Tensor
    scale: Tensor
    codebook: Tensor
    uses: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, sizes = settings, (settings["width"], settings["layers"])
        steps = settings["chunk"], settings["features"]
        slots = settings["slots"], settings["code_width"]
        self.encoder = _Resampler(steps, slots, *sizes)
        self.decoder = _Resampler(slots, steps, *sizes)
        self.register_buffer("mean", torch.zeros(steps[1]))
        self.register_buffer("scale", torch.ones(steps[1]))
        self.register_buffer("codebook", torch.zeros(settings["codes"], slots[1]))
        self.register_buffer("uses", torch.zeros(settings["codes"]), persistent=False)

    def _squares(self, states: Tensor) -> Tensor:
        norms = states.square().sum(-1, keepdim=True) + self.codebook.square().sum(1)
        return norms - 2 * states @ self.codebook.T

    @torch.no_grad()
    def encode(self, chunks: Tensor) -> Tensor:
        parts = ((some.to(self.mean) - self.mean) / self.scale for some in chunks.split(512))
        return torch.cat([self._squares(self.encoder(some)).argmin(-1).cpu() for some in parts])

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        parts = (self.decoder(self.codebook[some]) for some in codes.split(512))
        return torch.cat([(some * self.scale + self.mean).cpu() for some in parts])

    @torch.no_grad()
    def _follow(self, states: Tensor) -> None:
        """Each code moves to the running mean of what chose it. An unused one starts again."""
        unused = self.uses < LEAST_USE
        self.codebook[unused] = states[torch.randint(len(states), (int(unused.sum()),))]
        self.uses[unused] = 1
        chosen = self._squares(states).argmin(1)
        sums = DECAY * self.uses[:, None] * self.codebook
        sums.index_add_(0, chosen, states, alpha=1 - DECAY)
        self.uses = DECAY * self.uses + (1 - DECAY) * chosen.bincount(minlength=len(sums))
        self.codebook = sums / self.uses[:, None]

    def loss(self, chunks: Tensor, distance: Distance, order_weight: float) -> Tensor:
        inputs = (chunks - self.mean) / self.scale
        states = self.encoder(inputs)
        self._follow(states.detach().flatten(0, 1))
        squares = self._squares(states)
        hard = self.codebook[squares.argmin(-1)]
        loss = functional.mse_loss(self.decoder(states + (hard - states).detach()), inputs)
        loss = loss + COMMITMENT * functional.mse_loss(states, hard)
        if not order_weight:
            return loss
        order = distance(chunks[:, None], chunks).argsort()[:, 1:]
        near, far = (order[:, round(share * (order.shape[1] - 1))] for share in (0.05, 0.95))
        logprobs = (-squares / (squares.std().detach() + 1e-8)).log_softmax(-1)
        soft = logprobs.exp() @ self.codebook
        codes = hard + soft - soft.detach()
        spatial = (
            (_apart(states, n) / 4 + 0.75 * _apart(codes, n) + 1e-8).sqrt() for n in (near, far)
        )
        divergent = (jensen_shannon(logprobs, logprobs[n]).mean(-1) for n in (near, far))
        return loss + order_weight * (order_loss(*spatial) + order_loss(*divergent))


def train(
    tokeniser: Tokeniser,
    steps: Tensor,
    chunks: Tensor,
    distance: Distance,
    *,
    order_weight: float,
    batch: int,
    budget: Budget,
) -> list[float]:
    """`chunks` has the places of each one's `steps`."""
    tokeniser.mean.copy_(steps.mean(0))
    tokeniser.scale.copy_(distance.scales(steps.shape[1]))

    def loss() -> Tensor:
        drawn = steps[chunks[torch.randint(len(chunks), (batch,))]].to(tokeniser.mean)
        return tokeniser.loss(drawn, distance, order_weight)

    label = f"Training the tokeniser{'' if order_weight else ' without the order losses'}"
    lr = 0.5 / max(64, tokeniser.settings["width"])  # At the usual rate it needs more steps.
    return fit(tokeniser, loss, budget, label, lr)
