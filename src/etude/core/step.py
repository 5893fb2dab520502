"""What is measured of each training step."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any

PARTS, LOGGED = "parts/", "logged/"
"""Before the name of a measure: the mean of a reward's part, or of what the reward logged."""


@dataclass(frozen=True)
class TrainerState:
    """What a reward function that was written for TRL may read of the run.

    Attributes:
        global_step: The steps that this stage has finished. It is 0 outside a step, so that the
            scores before and after training are by one measure.
        max_steps: The stage's length as it looks now.
    """

    global_step: int = 0
    max_steps: int = 1


trainer_state = ContextVar("trainer_state", default=TrainerState())  # noqa: B039


@dataclass(frozen=True)
class Step:
    """One training step. One that learns from given replies samples nothing, and has no reward.

    Attributes:
        step: Its number, from 1.
        seconds: All of it, from the first sampled token to the last update.
        lr: Its learning rate.
        loss: Of the step's last update, or None if there was nothing to learn.
        grad_norm: The gradient's norm before clipping, or None if there was nothing to learn.
        reward: The mean score of its attempts.
        sampled_tokens: The reply tokens that it sampled.
        measures: What the method measures besides, such as `clipped_share`, and the mean of each
            part of the reward, as `parts/NAME`.
    """

    step: int
    seconds: float
    lr: float
    loss: float | None
    grad_norm: float | None
    reward: float | None
    sampled_tokens: int
    measures: dict[str, float]

    @property
    def parts(self) -> dict[str, float]:
        """The mean of each part of the reward."""
        named = self.measures.items()
        return {name.removeprefix(PARTS): mean for name, mean in named if name.startswith(PARTS)}

    @staticmethod
    def from_metrics(step: int, metrics: Mapping[str, Any]) -> "Step":
        kind = SampledStep if "attempts" in metrics else Step
        measures = {"reward": None, "sampled_tokens": 0, **metrics}
        own: dict[str, Any] = {
            f.name: measures.pop(f.name) for f in fields(kind) if f.name in measures
        }
        counts: dict[str, int] = {
            name: int(own[name]) for name in ("attempts", "sampled_tokens") if name in own
        }
        own.update(counts, step=step, measures=measures)
        return kind(**own)


@dataclass(frozen=True)
class SampledStep(Step):
    """A step that learns from checked attempts.

    Attributes:
        reward: The mean score of the attempts that the checker judged.
        sampling_seconds: The part of `seconds` that went to sampling and checking.
        accuracy: The share of the judged attempts that were right.
        entropy: Minus the mean log-probability of the sampled tokens, which estimates it.
        signal_share: The share of groups whose scores differed.
        reference_share: The share of groups that learned from their reference.
        truncated_share: The share of attempts that ran out of tokens.
        failed_share: The share of attempts on which the checker failed.
    """

    reward: float
    sampling_seconds: float
    accuracy: float
    attempts: int
    entropy: float
    signal_share: float
    reference_share: float
    truncated_share: float
    failed_share: float
