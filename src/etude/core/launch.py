"""What torchrun has told this process."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """`neighbours` are the processes on this host, and `local_rank` is its place among them."""

    rank: int = 0
    processes: int = 1
    local_rank: int = 0
    neighbours: int = 1
    max_restarts: int = 0


def launch() -> Launch:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return Launch()
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_MAX_RESTARTS"
    return Launch(*(int(os.environ[name]) for name in names))
