"""Reversal learning as text. Four stimuli each have a right response and a payoff, and a switch of
the hidden context reverses every response."""

import random
from dataclasses import dataclass

STIMULI = {"lamp": (0, 5), "tree": (0, 1), "fish": (1, 5), "coin": (1, 1)}
"""The response that is right in context 0, and the payoff. The two are crossed."""
RESPONSES = ("left", "right")
RULES = (
    "Each thing wins with one side, left or right. Without warning, all the sides may swap at "
    "once. Reply with the side that wins now."
)


def right_response(stimulus: str, context: int) -> str:
    return RESPONSES[STIMULI[stimulus][0] ^ context]


@dataclass(frozen=True)
class Trials:
    """All were won in the context `first`, but the last, which shows whether that still holds."""

    first: int
    stimuli: list[str]

    @classmethod
    def draw(cls, chance: random.Random, first: int, rounds: int = 1) -> "Trials":
        shown = [each for _ in range(rounds) for each in chance.sample(list(STIMULI), len(STIMULI))]
        return cls(first, [*shown, chance.choice(list(STIMULI))])

    def prompt(self, asked: str, context: int) -> str:
        outcomes = [f"won {STIMULI[each][1]}" for each in self.stimuli]
        if context != self.first:
            outcomes[-1] = f"lost {STIMULI[self.stimuli[-1]][1]}"
        lines = (
            f"{each}: {right_response(each, self.first)}, {outcome}"
            for each, outcome in zip(self.stimuli, outcomes, strict=True)
        )
        return "\n".join([RULES, *lines, f"{asked}:"])
