"""Equivalence of formulas. Only the math checker's own process imports this."""

import logging

from math_verify import LatexExtractionConfig, parse, verify

# Its alarms cannot stop huge arithmetic, so they are off, and the process is killed instead.
logging.getLogger("math_verify").setLevel(logging.ERROR)


def _parse(latex: str) -> object:
    config = [LatexExtractionConfig(boxed_match_priority=0)]
    return parse(
        f"$\\boxed{{{latex}}}$", config, extraction_mode="first_match", parsing_timeout=None
    )


def equivalent(answer: str, references: list[str]) -> bool:
    parsed = _parse(answer)
    return any(verify(_parse(reference), parsed, timeout_seconds=None) for reference in references)
