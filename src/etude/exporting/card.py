"""The model card: what was trained, how to ask it, and what was measured."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.messages import Message, as_dicts
from etude.core.task import join_kind, split_kind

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


def model_card(
    record: Mapping[str, Any],
    result: Mapping[str, Any],
    shared: Sequence[Message],
    *,
    adapter: bool,
    is_calibrated: bool = False,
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
        "",
        "## Use",
        "",
        "    from transformers import pipeline",
        "",
        f"    chat = {chat}",
        '    ask = pipeline("text-generation", "PATH_OF_THIS_FOLDER")',
        f"    print(ask(chat, do_sample=False, max_new_tokens={settings['max_tokens']}))",
        "",
        *([NO_CALIBRATION, ""] if is_calibrated else []),
        "## Results",
        "",
        result["verdict"],
    ]
    if gain := result["gain"]:
        before, after = result["before"], result["after"]
        lines += [
            "",
            "| Held-out tasks | Before | After | Gain in points (95% interval) |",
            "|--:|--:|--:|--:|",
            f"| {after['n']:,} | {before['accuracy']:.1%} | {after['accuracy']:.1%} | "
            f"{100 * gain['value']:+.1f} ({100 * gain['low']:+.1f} to {100 * gain['high']:+.1f}) |",
            "",
            f"{how}. Nothing else was measured, and other abilities may have changed.",
        ]
    return "\n".join(lines) + "\n"
