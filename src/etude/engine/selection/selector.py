"""Scores proposed masks by the hidden state at a phrase's mark."""

import math

import torch
from torch import Tensor, nn

from etude.core.sampling import TokenSequence
from etude.core.selection import MARK
from etude.engine.forward.tree import Ids
from etude.engine.templates.chat import Chat

WIDTH, FIRST_PROBABILITY = 256, 0.01


class MaskSelector(nn.Module):
    """The bridge takes a state, and the scorer a proposal's description, to one space."""

    def __init__(self, state_width: int, description_width: int, width: int = WIDTH) -> None:
        super().__init__()
        self.bridge = nn.Sequential(nn.LayerNorm(state_width), *_two_layers(state_width, width))
        self.scorer = nn.Sequential(*_two_layers(description_width, width))
        self.scale = 1 / math.sqrt(width)
        self.bias = nn.Parameter(torch.tensor(FIRST_PROBABILITY).logit())

    def forward(self, states: Tensor, descriptions: Tensor) -> Tensor:
        """Logits, `[phrases, proposals]`."""
        products: Tensor = self.bridge(states.float().cpu()) @ self.scorer(descriptions).T
        return self.scale * products + self.bias


def _two_layers(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width)]


def at_marks(chat: Chat, prompt: Ids, reply: Ids) -> TokenSequence:
    """Its targets follow the reply's marks, so their states are those of each mark's last token."""
    targets: list[int] = []
    start = 0
    for end in range(1, len(reply) + 1):
        if marks := chat.decode(reply[start:end]).count(MARK):
            targets += [len(prompt) + end] * marks
            start = end
    return TokenSequence((*prompt, *reply, 0), targets)
