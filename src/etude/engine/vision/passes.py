"""Puts images' features and positions into a pass of the language model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etude.engine.forward.patching import replaced
from etude.engine.vision.tokens import Span, are_in_use, as_shifted, place_of


def has_images(tokens: Tensor) -> bool:
    return are_in_use() and bool((tokens < 0).any())


@contextmanager
def reading_images(
    model: Any, ids: Tensor, positions: Tensor | None
) -> Iterator[dict[str, Tensor]]:
    """Gives the input for a pass over `[rows, tokens]`, which is to be made within this. The rows
    must be alike, if they have an image. `positions` are the tokens' depths, by default from 0."""
    if not has_images(ids):
        yield {"input_ids": ids}
        return
    tokens, device = ids[0].tolist(), ids.device
    shifts = [(0, 0, 0)] * len(tokens)
    members: dict[Span, list[tuple[int, int]]] = defaultdict(list)
    for place, token in enumerate(tokens):
        if token >= 0:
            continue
        if text := as_shifted(token):
            tokens[place], shifts[place] = text[0], (text[1], text[1], text[1])
            continue
        span, index = place_of(token)
        tokens[place] = 0
        members[span].append((place, index))
        if span.columns:
            (row, column), start = divmod(index, span.columns), span.shift - index
            shifts[place] = start, start + row, start + column

    body = model.base_model
    embedded = model.get_input_embeddings()(torch.tensor(tokens, device=device))
    with ExitStack() as stack:
        if members:
            places = torch.tensor([p for own in members.values() for p, _ in own], device=device)
            parts = [span.features()[[i for _, i in own]] for span, own in members.items()]
            first, *later = torch.cat(parts).to(embedded).unbind(1)
            embedded = embedded.index_copy(0, places, first)
            for layer, features in enumerate(later):
                adding = partial(_with_features, places, features)
                stack.enter_context(body.layers[layer].register_forward_hook(adding))
        if any(map(any, shifts)):
            depths = torch.arange(len(tokens), device=device) if positions is None else positions[0]
            moved = depths + torch.tensor(shifts, device=device).T
            axes = next((span.axes for span in members), ())
            rotation = partial(_rotation, body.rotary_emb.forward, moved, axes)
            stack.enter_context(replaced({body.rotary_emb: rotation}))
        yield {"inputs_embeds": embedded.expand(len(ids), -1, -1)}


def _with_features(places: Tensor, features: Tensor, _: Any, __: Any, output: Tensor) -> Tensor:
    return output.index_add(1, places, features.expand(len(output), -1, -1))


def _rotation(
    rotate: Callable[..., tuple[Tensor, Tensor]],
    positions: Tensor,
    axes: Sequence[int],
    x: Tensor,
    *_: Any,
    **__: Any,
) -> tuple[Tensor, ...]:
    """Each frequency takes its angle from its own axis. For text, the three are equal."""
    tables = rotate(x, positions)
    if not axes:
        return tuple(table[:1] for table in tables)
    chosen = torch.tensor([*axes, *axes], device=x.device).expand(1, positions.shape[1], -1)
    return tuple(table.gather(0, chosen) for table in tables)
