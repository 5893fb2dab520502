"""A transformer that denoises frames, whole segments at once or one by one from a cache."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 4
NOISE_LEVELS = (1.0, 0.75, 0.5, 0.25)


def noised(frames: Tensor, levels: Tensor | float) -> Tensor:
    """`levels` is for all, or `[batch, frames]`."""
    level = levels[..., None, None, None] if isinstance(levels, Tensor) else levels
    return frames + level * (torch.randn_like(frames) - frames)


def cached_blocks(block: int, window: int, pinned: int | None) -> list[int]:
    """The first, the first under the present event, and the latest few."""
    wanted = {0, pinned or 0, *range(max(0, block - window), block)}
    return sorted(each for each in wanted if each < block)


@dataclass(frozen=True)
class Cached:
    """One frame's keys and values, as `[layers, 2, batch, heads, tokens, channels]`."""

    time: int
    states: Tensor


class _Layer(nn.Module):
    def __init__(self, width: int, side: int, reach: int) -> None:
        super().__init__()
        self.projections, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.modulation = nn.Linear(width, 4 * width)
        nn.init.zeros_(self.modulation.weight)
        # Distances are relative, so a cached frame holds wherever the window has moved to.
        times, across = torch.arange(-reach, reach + 1), torch.arange(1 - side, side).abs()
        self.by_time = nn.Parameter(-0.3 * (times - 0.8).abs().repeat(HEADS, 1))
        self.by_place = nn.Parameter(
            -torch.linspace(0.1, 0.6, HEADS)[:, None, None] * (across + across[:, None])
        )

    def forward(
        self, states: Tensor, condition: Tensor, bias: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        modulation = self.modulation(condition).chunk(4, -1)

        def normed(inputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            return functional.layer_norm(inputs, inputs.shape[-1:]) * (1 + scale) + shift

        projected = self.projections(normed(states, *modulation[:2])).flatten(1, 2)
        parts = projected.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        keys, values = parts[1:] if past is None else torch.cat([past, parts[1:]], 3)
        found = functional.scaled_dot_product_attention(parts[0], keys, values, bias)
        states = states + self.out(found.transpose(1, 2).reshape(states.shape))
        return states + self.mlp(normed(states, *modulation[2:])), parts[1:]


class World(nn.Module):
    """It predicts clean frames, from -1 to 1. A block is one frame."""

    first_frame: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, self.window = settings, settings["window"]
        size, patch, width = settings["size"], settings["patch"], settings["width"]
        self.patch, self.side = patch, size // patch
        controls = len(settings["keys"]) + 1 + len(settings["events"])
        self.embed, self.last = nn.Linear(3 * patch**2, width), nn.Linear(width, 3 * patch**2)
        self.places = nn.Parameter(0.3 * torch.randn(self.side**2, width))
        self.condition = nn.Sequential(
            nn.Linear(controls + 2, width), nn.SiLU(), nn.Linear(width, width)
        )
        layers = (_Layer(width, self.side, self.window + 1) for _ in range(settings["layers"]))
        self.layers = nn.ModuleList(layers)
        self.register_buffer("first_frame", torch.zeros(3, size, size))

    def forward(
        self,
        frames: Tensor,
        levels: Tensor,
        controls: Tensor,
        times: list[int],
        sees: Tensor | None = None,
        cache: list[Cached] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """With their keys and values. `sees` is `[frames, cached + frames]`, and by default all."""
        device, reach, cache = frames.device, self.window + 1, cache or []
        inputs = torch.cat([controls, levels[..., None], 1.0 * (levels[..., None] > 0.2)], -1)
        condition = self.condition(3 * inputs)[:, :, None]
        patches = functional.pixel_unshuffle(frames, self.patch).flatten(3).mT
        states = self.embed(patches * (1 - levels)[..., None, None]) + self.places + condition
        seen = torch.tensor([*(each.time for each in cache), *times], device=device)
        ago = (seen[len(cache) :, None] - seen).clamp(-reach, reach) + reach
        places = torch.cartesian_prod(*[torch.arange(self.side, device=device)] * 2)
        down, across = (places[:, None] - places + self.side - 1).unbind(2)
        past, made = torch.cat([each.states for each in cache], 4) if cache else None, []
        layer: Any
        for number, layer in enumerate(self.layers):
            by_time = 4 * layer.by_time[:, ago]
            if sees is not None:
                by_time = by_time.masked_fill(~sees.to(device), -torch.inf)
            by_place = 4 * layer.by_place[:, None, down, across, None].movedim(-1, -2)
            bias = (by_time[:, :, None, :, None] + by_place).flatten(3).flatten(1, 2)
            states, own = layer(states, condition, bias, None if past is None else past[number])
            made.append(own)
        found = self.last(functional.layer_norm(states, states.shape[-1:])).mT
        clean = functional.pixel_shuffle(found.unflatten(3, (self.side, -1)), self.patch)
        return clean, torch.stack(made)


class Stream:
    """Makes frames one by one. Its memory does not grow."""

    def __init__(
        self, world: World, first: Tensor, controls: Tensor, disturbance: float = 0
    ) -> None:
        self._world, self._disturbance = world, disturbance
        self._events = len(world.settings["keys"])  # Where they begin among the controls.
        self._time, self._pinned, self._event = 0, 0, controls[:, self._events :]
        self.cache: list[Cached] = []
        self._keep(first, controls)

    def _pass(self, frames: Tensor, level: float, controls: Tensor) -> tuple[Tensor, Tensor]:
        levels = frames.new_full((len(frames), 1), level)
        found, states = self._world(
            frames[:, None], levels, controls[:, None], [self._time], cache=self.cache
        )
        return found[:, 0], states

    @torch.no_grad()
    def _keep(self, frame: Tensor, controls: Tensor) -> None:
        if not torch.equal(controls[:, self._events :], self._event):
            self._pinned, self._event = self._time, controls[:, self._events :]
        states = self._pass(noised(frame, self._disturbance), 0, controls)[1]
        made, self._time = Cached(self._time, states), self._time + 1
        kept = cached_blocks(self._time, self._world.window, self._pinned)
        self.cache = [each for each in (*self.cache, made) if each.time in kept]

    def step(self, controls: Tensor, passes: int = len(NOISE_LEVELS)) -> Tensor:
        """Only the last pass has a gradient."""
        frame = self._world.first_frame.new_zeros(len(controls), *self._world.first_frame.shape)
        for number, level in enumerate(NOISE_LEVELS[:passes], 1):
            with torch.set_grad_enabled(torch.is_grad_enabled() and number == passes):
                frame = self._pass(noised(frame.clamp(-1, 1), level), level, controls)[0]
        self._keep(frame.clamp(-1, 1), controls)
        return frame
