"""A plain U-Net, in two or three dimensions, and the loss that masks are learned by."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_CHANNELS = 320


class UNet(nn.Module):
    """`strides` has, for each level after the first, a 1 or a 2 for each axis."""

    def __init__(
        self, inputs: int, outputs: int, channels: int, strides: Sequence[Sequence[int]], axes: int
    ) -> None:
        super().__init__()
        conv = getattr(nn, f"Conv{axes}d")
        up = getattr(nn, f"ConvTranspose{axes}d")
        widths = [min(channels * 2**level, MOST_CHANNELS) for level in range(len(strides) + 1)]

        def block(before: int, after: int, stride: Sequence[int] | int) -> nn.Module:
            return nn.Sequential(
                *(conv(before, after, 3, stride, 1), nn.GroupNorm(after, after), nn.LeakyReLU()),
                *(conv(after, after, 3, 1, 1), nn.GroupNorm(after, after), nn.LeakyReLU()),
            )

        levels = list(zip(widths, widths[1:], strides, strict=False))
        self.first = block(inputs, widths[0], 1)
        self.down = nn.ModuleList(block(fine, coarse, s) for fine, coarse, s in levels)
        self.up = nn.ModuleList(up(coarse, fine, s, s) for fine, coarse, s in levels[::-1])
        self.join = nn.ModuleList(block(2 * fine, fine, 1) for fine, _, _ in levels[::-1])
        self.last = conv(widths[0], outputs, 1)
        nn.init.constant_(self.last.bias, -3)  # Most of a mask is empty, which is slow to learn.

    def forward(self, inputs: Tensor) -> Tensor:
        states, skipped = self.first(inputs), []
        for down in self.down:
            skipped.append(states)
            states = down(states)
        for up, join in zip(self.up, self.join, strict=True):
            states = join(torch.cat([up(states), skipped.pop()], 1))
        return torch.as_tensor(self.last(states))


def mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Binary cross-entropy, plus one less each channel's soft Dice over the batch."""
    chances, axes = logits.sigmoid(), [0, *range(2, logits.ndim)]
    dice = (2 * (chances * masks).sum(axes) + 1) / (chances.sum(axes) + masks.sum(axes) + 1)
    return functional.binary_cross_entropy_with_logits(logits, masks) + 1 - dice.mean()
