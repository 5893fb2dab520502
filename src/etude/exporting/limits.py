"""What an exported model lacks that its run has, and what its user must do in place of that."""

from collections.abc import Mapping
from typing import Any

from etude.core.text import count
from etude.store.record import ResultSummary

SCHEMA_FILE = "schema.json"
SCHEMA_ADVICE = (
    f"{SCHEMA_FILE} is the JSON schema of its replies, for a server's `response_format`. Unlike "
    "etude's constraint, a schema cannot hold values to the words of the prompt."
)
CALLS_ADVICE = (
    "Tools go in the system prompt, as signatures, and never in `tools`. A call comes back as "
    'plain JSON, `{"name": ..., "arguments": {...}}`, and not as `tool_calls`.'
)


def left_behind(result: ResultSummary, *, is_constrained: bool, thinking_budget: int) -> list[str]:
    """A paragraph for each of the run's constraint, budget, paths, selector and rival."""
    measured, paragraphs = result.to_dict(), []
    if is_constrained:
        figures = _unconstrained(measured.get("unconstrained"))
        paragraphs.append(f"Outside etude, the model has no constraint on its replies. {figures}")
    if thinking_budget:
        paragraphs.append(
            f"It was measured with its thinking closed after {count(thinking_budget, 'token')}. "
            "Outside etude, nothing closes it."
        )
    if measured.get("strategy", "").startswith("parathinker"):
        paragraphs.append("It was measured with parallel paths, which only etude can run.")
    if latent_steps := measured.get("findings", {}).get("latent_steps"):
        paragraphs.append(
            f"It was measured with {count(latent_steps['thoughts'], 'thought')} in hidden states "
            "before each reply. Only etude can run those: plain transformers and GGUF cannot."
        )
    if measured.get("strategy") == "panorama":
        paragraphs.append("It writes only phrases. Their masks need its selector, and so etude.")
    if (answerer := measured.get("answerer", "model")) != "model":
        served = "the rival alone" if answerer == "rival" else "a blend of the model and the rival"
        paragraphs.append(
            f"The exported model has no rival. On the run, `etude predict` and `etude serve` "
            f"answer with {served}, which got {measured['served']['accuracy']:.1%} right."
        )
    return paragraphs


def _unconstrained(free: Mapping[str, Any] | None) -> str:
    if free is None:
        return "Its accuracy without one was not measured."
    tasks = count(free["n"], "held-out task")
    if gain := free["score_gain"]:
        return (
            f"Without one, its mean score was {free['mean_score']:.3f} on {tasks}. The "
            f"constraint's gain was {gain['value']:+.3f} "
            f"(95% interval {gain['low']:+.3f} to {gain['high']:+.3f})."
        )
    value, low, high = (100 * free["gain"][end] for end in ("value", "low", "high"))
    return (
        f"Without one, it got {free['accuracy']:.1%} of {tasks} right. The constraint's gain was "
        f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
    )
