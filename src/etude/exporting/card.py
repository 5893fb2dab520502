"""The model card: what was trained, how to ask it, and what was measured."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.attempt import Outcome
from etude.core.messages import Message, as_dicts
from etude.core.task import join_kind, split_kind
from etude.core.text import count

TAGS = {"train": "reinforcement-learning", "distill": "sft", "prefer": "preference-learning"}
NO_CALIBRATION = (
    "The run's confidence and abstention are no part of these weights. They, and any guarantee on "
    "the error rate, apply only through `etude serve` and `etude predict`."
)


def _name(text: str) -> str:
    """Without the folders of the machine that it was trained on."""
    kind, text = split_kind(text)
    prefix, path = ("trl:", text[4:]) if text.startswith("trl:") else ("", text)
    return join_kind(kind, prefix + Path(path).name if Path(path).is_absolute() else text)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def _stop_advice(stops: Sequence[str]) -> str:
    return (
        "A reply was measured only as far as any question of its own that it ran on into. If the "
        f"model does that, add `stop_strings={json.dumps(stops)}, tokenizer=ask.tokenizer` to the "
        "call, or give a server these texts as `stop`."
    )


def model_card(
    record: Mapping[str, Any],
    result: Mapping[str, Any],
    shared: Sequence[Message],
    *,
    adapter: bool,
    is_calibrated: bool = False,
    stops: Sequence[str] = (),
) -> str:
    """`shared` is what the run put before every question."""
    settings = record["settings"]
    base = _name(settings["model"])
    question = Message.of("user", settings.get("prompt_template") or "...")
    chat = json.dumps(as_dicts([*shared, question]), ensure_ascii=False)
    measure, strategy = record.get("measure", "answers"), record.get("strategy", "once")
    checkers = ", ".join(_code(_name(name)) for name in record["checker"])
    how = (
        "Replies were greedy"
        if measure == "answers"
        else "These are shares of pairs ranked rightly"
    )
    if strategy != "once":
        how = f"Replies came from etude's strategy {strategy}, not from a single call as above"
    lines = [
        "---",
        *([f"base_model: {json.dumps(base)}"] if base == settings["model"] else []),
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        f"tags: [etude, {TAGS[record.get('command', 'train')]}]",
        "---",
        "",
        f"# {_code(base)}, trained with etude",
        "",
        f"Step {result['best_step']} of {len(result['steps'])}, by {_name(settings['method'])}, "
        + (
            f"with LoRA of rank {settings['lora']}"
            if settings["lora"]
            else "with all weights trained"
        )
        + (f". The checker was {checkers}" if measure == "answers" else "")
        + ". The base model's licence applies.",
        *(["The starting model was kept: no step did better."] if not result["best_step"] else []),
        "",
        "## Use",
        "",
        "    from transformers import pipeline",
        "",
        f"    chat = {chat}",
        '    ask = pipeline("text-generation", "PATH_OF_THIS_FOLDER")',
        f"    print(ask(chat, do_sample=False, max_new_tokens={settings['max_tokens']}))",
        "",
        *([_stop_advice(stops), ""] if stops else []),
        *([NO_CALIBRATION, ""] if is_calibrated else []),
        "## Results",
        "",
        result["verdict"],
    ]
    if result["gain"]:
        lines += _figures(result, "Held-out tasks")
        if rest := result.get("without_near_copies"):
            left_out = count(result["near_copies"], "task")
            lines += ["", f"Without the {left_out} with a near copy among the training tasks:"]
            lines += _figures(rest, "Other held-out tasks")
        lines += ["", f"{how}. Nothing else was measured, and other abilities may have changed."]
    return "\n".join(lines) + "\n"


def _figures(measured: Mapping[str, Any], heading: str) -> list[str]:
    """Tables of `before`, `after` and the gains. Older runs have no mean score's gain or parts."""
    before, after, lines = measured["before"], measured["after"], []
    if gain := measured.get("score_gain"):
        lines += [
            "",
            f"| {heading} | Mean score before | After | Gain (95% interval) |",
            "|--:|--:|--:|--:|",
            f"| {after['n']:,} | {before['mean_score']:.3f} | {after['mean_score']:.3f} | "
            f"{gain['value']:+.3f} ({gain['low']:+.3f} to {gain['high']:+.3f}) |",
        ]
        for name, mean in after.get("parts", {}).items():
            earlier = before.get("parts", {}).get(name)
            shown = "" if earlier is None else f"{earlier:.3f}"
            part = _code(_name(name)).replace("|", "\\|")
            lines.append(f"| {part} | {shown} | {mean:.3f} | |")
    outcomes = Counter(before["outcomes"]) + Counter(after["outcomes"])
    if not outcomes[Outcome.SCORED]:
        gain = measured["gain"]
        lines += [
            "",
            f"| {heading} | Before | After | Gain in points (95% interval) |",
            "|--:|--:|--:|--:|",
            f"| {after['n']:,} | {before['accuracy']:.1%} | {after['accuracy']:.1%} | "
            f"{100 * gain['value']:+.1f} ({100 * gain['low']:+.1f} to {100 * gain['high']:+.1f}) |",
        ]
    if unjudged := outcomes[Outcome.CHECKER_FAILED]:
        lines += ["", f"{count(unjudged, 'attempt')} could not be judged."]
    return lines
