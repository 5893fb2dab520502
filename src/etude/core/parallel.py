"""What a strategy asks of a model that has learned ParaThinker's paths."""

from dataclasses import dataclass

from etude.core.sampling import Request

MOST_PATHS = 8
EMBEDDINGS_FILE = "paths.safetensors"


@dataclass(frozen=True, kw_only=True)
class PathsRequest(Request):
    """Reply `i` is path `i + 1`, so `n` is at most `MOST_PATHS`."""


@dataclass(frozen=True, kw_only=True)
class SummaryRequest(Request):
    """For the reply after these paths, each given as its ids."""

    paths: tuple[tuple[int, ...], ...]
