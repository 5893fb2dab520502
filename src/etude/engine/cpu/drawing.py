"""`scheduling.drawing.draw` in one kernel. It takes the same numbers from each random stream."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from etude.core.errors import NotFinite
from etude.engine.cpu.library import call
from etude.engine.forward.masks import PackedMasks
from etude.engine.scheduling import drawing
from etude.engine.scheduling.drawing import DrawnToken, SequenceState


def draw(
    logits: Tensor, sequences: Sequence[SequenceState], stop_ids: list[int]
) -> list[DrawnToken]:
    if any(each.sampling.top_p < 1 and each.sampling.temperature for each in sequences):
        return drawing.draw(logits, sequences, stop_ids)
    rows, width = logits.shape
    masks = [sequence.mask for sequence in sequences]
    bits = PackedMasks(masks, width, logits.device).bytes if any(masks) else None
    requests = [
        (
            sequence.sampling.temperature,
            *drawing.uniforms_for(sequence),
            len(sequence.ids) < sequence.sampling.min_tokens,
            sequence.top is not None,
        )
        for sequence in sequences
    ]
    listed = 1 + min(width, max(sequence.top or 0 for sequence in sequences))
    ids, logprobs = torch.zeros(rows, listed, dtype=torch.long), logits.new_zeros(rows, 1 + listed)
    stops = torch.tensor(stop_ids, dtype=torch.long)
    call("draw", logits, bits, logits.new_tensor(requests), stops, ids, logprobs)

    drawn = []
    for sequence, (token, *likeliest), (logprob, raw, *values) in zip(
        sequences, ids.tolist(), logprobs.tolist(), strict=True
    ):
        if not math.isfinite(logprob):
            raise NotFinite(drawing.NOT_FINITE)
        if sequence.top is None:
            drawn.append(DrawnToken(token, logprob))
        else:
            top = list(zip(likeliest, values, strict=True))[: sequence.top]
            top = [(other, value) for other, value in top if value > -math.inf]
            drawn.append(DrawnToken(token, logprob, raw, top))
    return drawn
