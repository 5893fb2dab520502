"""Chunks after rounding, with nothing learned but a few statistics."""

import torch
from torch import Tensor


def _rounded(values: Tensor, learned: Tensor, levels: Tensor | int) -> Tensor:
    """To the middles of equal bins over the range of `learned`."""
    low, high = learned.amin(0), learned.amax(0)
    width = ((high - low) / levels).clamp(min=1e-12)
    bins = ((values - low) / width).floor().clamp(min=0)
    return low + (torch.minimum(bins, torch.as_tensor(levels - 1)) + 0.5) * width


def binned(actions: Tensor, learned: Tensor) -> Tensor:
    """256 bins for each number."""
    return _rounded(actions, learned, 256)


def principal(chunks: Tensor, learned: Tensor, scale: Tensor, bits: int) -> Tensor:
    """Each bit goes to the principal component whose rounding error is then the largest."""
    mean = learned.mean(0)
    centred, asked = (((each - mean) / scale).flatten(1) for each in (learned, chunks))
    axes = torch.linalg.svd(centred, full_matrices=False).Vh
    scores = centred @ axes.T
    given = torch.zeros(len(axes))
    binning = (scores.amax(0) - scores.amin(0)) ** 2 / 12
    for _ in range(bits):
        given[(binning / 4**given).argmax()] += 1
    kept = _rounded(asked @ axes.T, scores, 2**given) * (given > 0)
    return torch.matmul(kept, axes).reshape(chunks.shape) * scale + mean
