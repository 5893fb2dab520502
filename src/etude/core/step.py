"""What is measured of each training step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Step:
    """One training step.

    Attributes:
        seconds: All of it, from the first sampled token to the last update.
        sampling_seconds: The part that went to sampling and checking.
        reward: The mean score of the attempts that the checker judged.
        accuracy: The share of those that were right.
        entropy: Minus the mean log-probability of the sampled tokens, which estimates it.
        signal_share: The share of groups whose scores differed.
        reference_share: The share of groups that learned from their reference.
        truncated_share: The share of attempts that ran out of tokens.
        failed_share: The share of attempts on which the checker failed.
        loss: Of the step's last update. Like `grad_norm`, None if there was nothing to learn.
    """

    step: int
    seconds: float
    sampling_seconds: float
    reward: float
    accuracy: float
    attempts: int
    sampled_tokens: int
    entropy: float
    signal_share: float
    reference_share: float
    truncated_share: float
    failed_share: float
    lr: float
    loss: float | None
    grad_norm: float | None

    @classmethod
    def from_metrics(cls, step: int, metrics: Mapping[str, Any]) -> "Step":
        counts = {name: int(metrics[name]) for name in ("attempts", "sampled_tokens")}
        return cls(**{**metrics, **counts, "step": step})
