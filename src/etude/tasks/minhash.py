"""Finds the pairs of texts that may be alike, without comparing every pair.

This is MinHash over word pairs, searched as an LSH forest: the texts are sorted by each band of
their signatures, and only neighbours in that order are proposed. A crowded bucket therefore costs
no more than its size.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

HASHES, BAND = 48, 2
LEAST_SHARED = 0.3
"""Of the hashes, which estimates the share of word pairs that two texts have in common."""
CHUNK = 20_000


def candidate_pairs(texts: Sequence[str]) -> list[tuple[int, int]]:
    """Places in `texts`, whose words are parted by spaces. The lower place comes first."""
    if len(texts) < 2:
        return []
    signatures = np.concatenate(
        [_signatures(texts[start : start + CHUNK]) for start in range(0, len(texts), CHUNK)]
    )
    found = []
    for start in range(0, HASHES, BAND):
        # The next band orders a bucket, so that the likest texts in it stand side by side.
        columns = np.arange(start, start + 2 * BAND) % HASHES
        high, low = np.ascontiguousarray(signatures[:, columns]).view(np.uint64).T
        order = np.lexsort((low, high))
        in_one_bucket = high[order[:-1]] == high[order[1:]]
        left, right = order[:-1][in_one_bucket], order[1:][in_one_bucket]
        alike = (signatures[left] == signatures[right]).mean(axis=1) >= LEAST_SHARED
        found.append((np.minimum(left, right) * len(texts) + np.maximum(left, right))[alike])
    first, second = np.divmod(np.unique(np.concatenate(found)), len(texts))
    return list(zip(first.tolist(), second.tolist(), strict=True))


def _signatures(texts: Sequence[str]) -> NDArray[np.uint32]:
    """A row for each text. An empty word at either end makes pairs of the first and last word."""
    words = f" {'  '.join(texts)} ".encode(errors="replace").split(b" ")
    codes = np.fromiter(map(crc32, words), np.uint64, len(words))
    pairs = _mixed(codes[:-1] << np.uint64(32) | codes[1:])
    sizes = np.array([text.count(" ") + 2 for text in texts])
    starts = np.cumsum(sizes) - sizes
    multipliers = _mixed(np.arange(1, HASHES + 1, dtype=np.uint64)) | np.uint64(1)
    least = [np.minimum.reduceat(pairs * multiplier, starts) for multiplier in multipliers]
    return np.array(np.stack(least, axis=1) >> np.uint64(32), dtype=np.uint32)


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finalizer of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
