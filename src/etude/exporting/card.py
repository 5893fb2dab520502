"""The model card: what was trained, how to ask it, and what was measured."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.core.attempt import Outcome
from etude.core.calls import as_tool
from etude.core.messages import Message, as_dicts
from etude.core.task import join_kind, split_kind
from etude.core.text import count
from etude.exporting import limits
from etude.store.record import ResultSummary
from etude.tasks.shared_prompt import SharedPrompt

TAGS = {"train": "reinforcement-learning", "distill": "sft", "prefer": "preference-learning"}
BEFORE_PATHS = ("trl:", "judge:", "reward-model:")
NO_CALIBRATION = (
    "The run's confidence and abstention are no part of these weights. They, and any guarantee on "
    "the error rate, apply only through `etude serve` and `etude predict` on the run."
)
_CITY = {"type": "string", "description": "Its name"}
_WEATHER = {"properties": {"city": _CITY, "unit": {"enum": ["C", "F"]}}, "required": ["city"]}
EXAMPLE_TOOL = as_tool(
    {"name": "weather", "description": "Tells the weather.", "parameters": _WEATHER}
)


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a card tells of how the model was trained and measured."""

    base_model: str
    method: str
    lora_rank: int | None
    max_tokens: int | None
    checker: Sequence[str]
    prompt_template: str | None = None
    command: str = "train"
    measure: str = "answers"
    strategy: str = "once"
    constraint: str | None = None
    """What replies were held to, in words."""
    has_calls: bool = False
    thinking_budget: int = 0
    has_images: bool = False


def _name(text: str) -> str:
    """Without the folders of the machine that it was trained on."""
    kind, text = split_kind(text)
    prefix = next((each for each in BEFORE_PATHS if text.startswith(each)), "")
    path = Path(text.removeprefix(prefix))
    if path.is_absolute():
        text = prefix + path.name
    return join_kind(kind, text)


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
    training: Training,
    result: ResultSummary,
    shared: SharedPrompt,
    *,
    adapter: bool,
    has_schema: bool = False,
    is_calibrated: bool = False,
    stops: Sequence[str] = (),
) -> str:
    """`shared` is what the run put before every question."""
    lines = _front_matter(training, result, adapter=adapter)
    lines += ["", f"# {_code(_name(training.base_model))}, trained with etude"]
    lines += ["", _summary(training, result)]
    if not result.best_step:
        lines.append("The starting model was kept: no step did better.")
    for text in limits.left_behind(
        result, is_constrained=bool(training.constraint), thinking_budget=training.thinking_budget
    ):
        lines += ["", text]
    lines += ["", "## Use", "", *_usage(training, shared)]
    if has_schema:
        lines += ["", limits.SCHEMA_ADVICE]
    if stops:
        lines += ["", _stop_advice(stops)]
    if is_calibrated:
        lines += ["", NO_CALIBRATION]
    lines += ["", "## Results", "", *_results(training, result)]
    return "\n".join(lines) + "\n"


def _supervised_start(training: Training, result: ResultSummary) -> int:
    """Its steps, in a run of `train`."""
    if training.command != "train":
        return 0
    return sum(step.get("reward") is None for step in result.steps)


def _front_matter(training: Training, result: ResultSummary, *, adapter: bool) -> list[str]:
    is_supervised = 0 < result.best_step <= _supervised_start(training, result)
    lines = ["---"]
    if _name(training.base_model) == training.base_model:  # A local folder is no name on a hub.
        lines.append(f"base_model: {json.dumps(training.base_model)}")
    return [
        *lines,
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        f"tags: [etude, {TAGS['distill' if is_supervised else training.command]}]",
        "---",
    ]


def _summary(training: Training, result: ResultSummary) -> str:
    weights = f"LoRA of rank {training.lora_rank}" if training.lora_rank else "all weights trained"
    step = f"Step {result.best_step} of {len(result.steps)}"
    method, start = _name(training.method), _supervised_start(training, result)
    if start:
        method = "sft" if result.best_step <= start else f"sft and then {method}"
    sentences = [f"{step}, by {method}, with {weights}."]
    if training.measure == "answers":
        checkers = ", ".join(_code(_name(name)) for name in training.checker)
        sentences.append(f"The checker was {checkers}.")
    sentences.append("The base model's licence applies.")
    return " ".join(sentences)


def _usage(training: Training, shared: SharedPrompt) -> list[str]:
    advice = []
    if training.has_calls:
        advice = ["", limits.CALLS_ADVICE]
        if not shared.tools:
            shared = replace(shared, tools=[EXAMPLE_TOOL])
            advice.append("Its tasks had different tools, so put yours in place of `weather`.")
    tokens = training.max_tokens
    question = Message.of("user", training.prompt_template or "...")
    if training.has_images:
        return _usage_with_image([*shared.messages, question], tokens)
    chat = json.dumps(as_dicts([*shared.messages, question]), ensure_ascii=False)
    return [
        "    from transformers import GenerationConfig, pipeline",
        "",
        f"    chat = {chat}",
        '    folder = "PATH_OF_THIS_FOLDER"',
        '    ask = pipeline("text-generation", folder, dtype="float32")',
        f"    plain = dict(do_sample=False, repetition_penalty=1.0, max_new_tokens={tokens})",
        "    greedy = GenerationConfig.from_pretrained(folder, **plain)",
        '    print(ask(chat, generation_config=greedy)[0]["generated_text"][-1]["content"])',
        "",
        "With etude, `etude.load(folder)`, `predict`, `eval` and `serve` ask it with this prompt.",
        *advice,
    ]


def _usage_with_image(messages: Sequence[Message], tokens: int | None) -> list[str]:
    turns = [{"role": m.role, "content": [{"type": "text", "text": m.text}]} for m in messages]
    return [
        "    from transformers import AutoModelForImageTextToText, AutoProcessor",
        "",
        f"    chat = {json.dumps(turns, ensure_ascii=False)}",
        '    chat[-1]["content"].insert(0, {"type": "image", "path": "PATH_OF_AN_IMAGE"})',
        '    folder = "PATH_OF_THIS_FOLDER"',
        "    processor = AutoProcessor.from_pretrained(folder)",
        '    model = AutoModelForImageTextToText.from_pretrained(folder, dtype="float32")',
        '    how = dict(add_generation_prompt=True, tokenize=True, return_tensors="pt")',
        "    inputs = processor.apply_chat_template(chat, return_dict=True, **how)",
        f"    ids = model.generate(**inputs, do_sample=False, max_new_tokens={tokens})",
        '    reply = ids[0, inputs["input_ids"].shape[1] :]',
        "    print(processor.decode(reply, skip_special_tokens=True))",
        "",
        "With etude, `etude.load(folder)`, `predict`, `eval` and `serve` ask it with this prompt.",
    ]


def _results(training: Training, result: ResultSummary) -> list[str]:
    lines = [result.verdict]
    if not result.gain:
        return lines
    if training.constraint:
        held = f"Here etude held the replies to {_code(training.constraint)}."
        lines = [f"{held} The weights alone may do worse.", "", *lines]
    lines += _figures(result.to_dict(), "Held-out tasks")
    if rest := result.without_near_copies:
        left_out = count(result.near_copies, "task")
        lines += ["", f"Without the {left_out} with a near copy among the training tasks:"]
        lines += _figures(rest, "Other held-out tasks")
    strategy = training.strategy
    if strategy != "once":
        how = f"Replies came from etude's strategy {strategy}, not from a single call as above"
    elif training.measure == "answers":
        how = "Replies were greedy"
    else:
        how = "These are shares of pairs ranked rightly"
    return [*lines, "", f"{how}. Nothing else was measured, and other abilities may have changed."]


def _figures(measured: Mapping[str, Any], heading: str) -> list[str]:
    """Tables of `before`, `after` and the gains. Older runs have no mean score's gain or parts."""
    before, after = measured["before"], measured["after"]
    lines = []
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
    if before["n"] < after["n"]:
        lines += ["", f"Before is on a sample of {before['n']:,}, so the gain is not paired."]
    if unjudged := outcomes[Outcome.CHECKER_FAILED]:
        lines += ["", f"{count(unjudged, 'attempt')} could not be judged."]
    return lines
