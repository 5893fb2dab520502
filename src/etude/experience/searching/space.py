"""The settings that a search varies, and the values that it may give them."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from etude.store.contribution import Changes, Value

EXPERT_ITERATION = "expert-iteration"
FACTORS = {"lr": (0.25, 0.5, 1, 2, 4), "supervised_steps": (0.5, 1, 2)}
"""These are varied as multiples of what the defaults came to."""
VALUES: dict[str, tuple[Value, ...]] = {
    "method": (EXPERT_ITERATION, "grpo-token", "rloo", "dapo"),
    "samples": (4, 8, 16, 32),
    "prompts_per_step": (4, 8, 16, 32, 64),
    "supervised_batch_size": (4, 8, 16, 32),
    "schedule": ("linear", "cosine", "constant"),
    "temperature": (0.7, 1.0, 1.3),
    "updates_per_batch": (1, 2, 4),
    "kl": (0.0, 0.02),
}
USUAL = (*FACTORS, *VALUES)
OF_POLICY_GRADIENTS = ("temperature", "updates_per_batch", "kl")
BATCH: Changes = {"prompts_per_step": 8, "samples": 8, "updates_per_batch": 1}
MOST_WORK = 4
"""What a policy gradient's step has by default, and the largest multiple of their product."""
SUPERVISED = ("supervised_steps", "supervised_batch_size")
WITH_KL = ("grpo-token", "grpo", "dr-grpo", "gspo", "cispo")
ENDING_THE_PLAN = {"method", "steps", "clip", "clip_high", "min_tokens", *OF_POLICY_GRADIENTS}
"""For whoever gives one of these, `train` may choose another method, or no supervised start."""


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def in_words(changes: Mapping[str, Value]) -> str:
    pairs = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in changes.items())
    return " ".join(sorted(pairs)) or "the defaults"


def key_of(changes: Mapping[str, Value], seed: int) -> str:
    """Names a trial, alike on every machine."""
    return hashlib.blake2b(
        json.dumps([in_words(changes), seed]).encode(), digest_size=6
    ).hexdigest()


@dataclass(frozen=True)
class Space:
    """
    Attributes:
        values: By setting.
        defaults: What the settings came to in the trial of the defaults.
        listed: The settings whose values the user gave. They apply beside any other change.
    """

    values: Mapping[str, Sequence[Value]]
    defaults: Mapping[str, Value]
    listed: Collection[str] = ()

    @classmethod
    def around(
        cls,
        defaults: Mapping[str, Value],
        asked: Mapping[str, Sequence[Value]],
        fixed: Collection[str],
    ) -> "Space":
        """`asked` has the settings to vary, each with its values or with none for the usual ones.
        If it is empty, the usual settings are varied that are not `fixed`."""
        names = list(asked) or [name for name in USUAL if name not in fixed]
        if "options" in fixed and not asked.get("method"):  # They are one method's own.
            names = [name for name in names if name != "method"]
        values = {name: asked.get(name) or _usual_values(name, defaults) for name in names}
        if "kl" in fixed and "method" in values and not asked.get("method"):
            values["method"] = [each for each in values["method"] if each in WITH_KL]
        listed = {name for name, each in asked.items() if each}
        return cls({name: each for name, each in values.items() if each}, defaults, listed)

    def allows(self, changes: Changes) -> bool:
        """Whether a worker may run what anyone wrote. Text must be listed: it could be code."""

        def is_within(name: str, value: Value) -> bool:
            numbers = [each for each in self.values[name] if is_number(each)]
            if is_number(value) and numbers:
                return min(numbers) <= value <= max(numbers)
            return value in self.values[name]

        return all(name in self.values and is_within(name, v) for name, v in changes.items())

    def _method(self, changes: Changes) -> Value | None:
        return changes.get("method", self.defaults.get("method"))

    def applies(self, name: str, changes: Changes) -> bool:
        if name in self.listed:
            return True
        if name == "lr":  # These have default rates of their own.
            return not changes.keys() & {"lora", "model"}
        if name == "kl":
            return self._method(changes) in WITH_KL
        return name not in OF_POLICY_GRADIENTS or self._method(changes) != EXPERT_ITERATION

    def is_affordable(self, changes: Changes) -> bool:
        """A policy gradient with a far larger batch would take hardly a step in a trial."""
        if self._method(changes) == EXPERT_ITERATION or set(BATCH) & set(self.listed):
            return True
        usual = BATCH if self._method({}) == EXPERT_ITERATION else self.defaults
        sizes = [(changes.get(name, usual.get(name)), usual.get(name)) for name in BATCH]
        ratios = [
            own / other for own, other in sizes if is_number(own) and is_number(other) and other
        ]
        return math.prod(ratios) <= MOST_WORK

    def plainest(self, changes: Changes) -> Changes:
        """Without what changes nothing. Other changes may move some settings' defaults."""
        kept = {"lr"} if changes.keys() & {"lora", "model"} else set()
        if self._method(changes) != self._method({}):
            kept |= {"samples", "prompts_per_step"}
        return {
            name: value
            for name, value in sorted(changes.items())
            if self.applies(name, changes) and (name in kept or value != self.defaults.get(name))
        }

    def next_to(self, name: str, value: Value | None) -> list[Value]:
        """The nearest number on each side, or else all the other values."""
        values = self.values[name]
        numbers = [each for each in values if is_number(each)]
        if not is_number(value) or len(numbers) < len(values):
            return [each for each in values if each != value]
        below = sorted(each for each in numbers if each < value)
        above = sorted(each for each in numbers if each > value)
        return [*below[-1:], *above[:1]]

    def held_with(self, changes: Changes) -> Changes:
        """What `train` must also be given, so that nothing else changes along with these."""
        steps, size = (self.defaults.get(name) for name in SUPERVISED)
        own_size = changes.get("supervised_batch_size", size)
        if not changes.keys() & ENDING_THE_PLAN:
            return {}
        if not (is_number(steps) and is_number(size) and is_number(own_size) and steps * own_size):
            return {}
        held: Changes = {
            "supervised_steps": max(1, round(steps * size / own_size)),
            "supervised_batch_size": own_size,
        }
        if re.fullmatch(r"[a-z\d-]+", method := str(self.defaults.get("method", ""))):  # No code.
            held["method"] = method
        if self.defaults.get("augment") is True:
            held["augment"] = True
        if self.defaults.get("list_labels") is False:
            held["list_labels"] = False
        return held


def _usual_values(name: str, defaults: Mapping[str, Value]) -> Sequence[Value]:
    usual = defaults.get(name)
    if name in SUPERVISED and not defaults.get("supervised_steps"):
        return ()
    if name in FACTORS:
        if not is_number(usual):
            return ()
        if name == "lr":
            return [float(f"{usual * factor:.3g}") for factor in FACTORS[name]]
        return sorted({max(1, round(usual * factor)) for factor in FACTORS[name]})
    if name == "method" and usual != EXPERT_ITERATION:
        # Under --confidence, the default is one of the two that keep the scale of the rewards.
        return ("dr-grpo", "rloo") if usual == "dr-grpo" else VALUES[name][1:]
    return VALUES[name]
