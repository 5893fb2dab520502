"""A mask for each hand, one encoder for both crops, and attention when both are there."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etude.lab.unet import UNet

ADAPTIVE, ONE_MASK = "attention when both are found", "one mask for both hands"
ALWAYS, NEVER = "attention always", "attention never"
DILATION, LEAST_AREA, TOKENS = 7, 0.004, 4


def cropped(frames: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Each hand's events within its dilated mask, in the square around that, at half the frame's
    size. Also that square's middle and half side, from -1 to 1."""
    size = frames.shape[-1]
    dilated = functional.max_pool2d(masks.float(), DILATION, 1, DILATION // 2)
    places = (torch.arange(size, device=frames.device) + 0.5) * 2 / size - 1
    filled = torch.stack([dilated.amax(2), dilated.amax(3)], 2) > 0
    low, high = torch.where(filled, places, 1).amin(3), torch.where(filled, places, -1).amax(3)
    middle, half = (low + high) / 2, (high - low).abs().amax(2, keepdim=True) / 2 + 1 / size
    scaling = half[..., None] * torch.eye(2, device=frames.device)
    inputs = (frames[:, None] * dilated[:, :, None]).flatten(0, 1)
    shape = [len(inputs), 2, size // 2, size // 2]
    grid = functional.affine_grid(
        torch.cat([scaling, middle[..., None]], 3).flatten(0, 1), shape, False
    )
    crops = functional.grid_sample(inputs, grid, align_corners=False)
    return crops.unflatten(0, (-1, 2)), torch.cat([middle, half], 2)


def detected(masks: Tensor) -> Tensor:
    return masks.float().mean((2, 3)) >= LEAST_AREA


class Poser(nn.Module):
    def __init__(self, kind: str, joints: int, width: int) -> None:
        super().__init__()
        self.kind, layers = kind, list[nn.Module]()
        for before, after in ((2, width // 4), (width // 4, width // 2), (width // 2, width)):
            layers += [nn.Conv2d(before, after, 4, 2, 1), nn.GroupNorm(2, after), nn.GELU()]
        self.encoder = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(TOKENS))
        self.places = nn.Parameter(0.3 * torch.randn(2, TOKENS**2, width))
        self.box = nn.Linear(3, width)
        self.own = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0, batch_first=True, norm_first=True
        )
        self.other = nn.MultiheadAttention(width, 4, batch_first=True)
        self.heads = nn.ModuleList(nn.Linear(TOKENS**2 * width, 3 * joints) for _ in range(2))

    def from_crops(self, crops: Tensor, boxes: Tensor, are_found: Tensor) -> Tensor:
        tokens = self.encoder(crops.flatten(0, 1)).flatten(2).mT.unflatten(0, (-1, 2))
        states = self.own((tokens + self.places + self.box(boxes)[:, :, None]).flatten(0, 1))
        if self.kind != NEVER:
            others = states.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            attends = (are_found.all(1) | (self.kind == ALWAYS)).repeat_interleave(2)
            states = (
                states
                + attends[:, None, None] * self.other(states, others, others, need_weights=False)[0]
            )
        hands = states.flatten(1).unflatten(0, (-1, 2)).unbind(1)
        joints = [head(each / TOKENS**2) for head, each in zip(self.heads, hands, strict=True)]
        return torch.stack(joints, 1).reshape(len(crops), 2, -1, 3)

    def forward(self, frames: Tensor, masks: Tensor) -> Tensor:
        shown = masks.any(1, keepdim=True).expand_as(masks) if self.kind == ONE_MASK else masks
        return self.from_crops(*cropped(frames, shown), detected(shown))


class Hands(nn.Module):
    mean_pose: Tensor
    scale: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.detector = UNet(2, 2, settings["width"] // 8, [[2, 2]] * 3, axes=2)
        self.poser = Poser(ADAPTIVE, settings["joints"], settings["width"])
        self.register_buffer("mean_pose", torch.zeros(2, settings["joints"], 3))
        self.register_buffer("scale", torch.ones(()))

    @torch.no_grad()
    def masks(self, frames: Tensor) -> Tensor:
        return torch.cat(
            [self.detector(some.to(self.scale)).cpu() > 0 for some in frames.split(64)]
        )

    def joints(self, poser: Poser, frames: Tensor, masks: Tensor) -> Tensor:
        found = poser(frames.to(self.scale), masks.to(self.scale.device))
        joints = self.mean_pose + self.scale * found
        return torch.as_tensor(joints - joints[:, :, :1])


def joint_error(found: Tensor, truth: Tensor) -> Tensor:
    """The mean distance, for each hand."""
    return torch.as_tensor((found - truth).norm(dim=-1).mean(-1))
