"""The settings that a command takes over from the run that it is given."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from etude.checkers.abstaining import stating
from etude.config.base import Tag, tagged, validate
from etude.config.common import (
    ANSWER_TOKENS,
    DEFAULT_MODEL,
    ENV_KINDS,
    LOCAL_ONLY,
    AskSettings,
    EnvSettings,
    ExpertSettings,
    without_replaced,
)
from etude.config.evaluate import EvalSettings
from etude.config.train import LearnSettings
from etude.runs.approval import approve_settings
from etude.runs.run import Run, open_answering_run, run_at, run_in_model
from etude.store.record import RunType
from etude.strategies.table import is_program, is_trainable

LOCAL_TOKENS, LONG_TOKENS = 512, 2048
"""The usual limits of a reply: for a local model, and for one that thinks or is remote."""
S = TypeVar("S", bound=AskSettings)


def resolve_settings(cls: type[S], given: Mapping[str, Any], **usual: Any) -> tuple[S, Run | None]:
    """Validated and approved settings for answering, and the run that `model` names, if any.

    Such a run is asked as it was. `usual` outweighs that, and `given` outweighs both.
    """
    settings, run = _merged(cls, given, usual)
    approve_settings(run.folder if run else None, settings, given)
    return settings, run


def resolve_run(path: str | PathLike[str], given: Mapping[str, Any]) -> tuple[AskSettings, Run]:
    """The same, for a command that takes a run, and has settings of its own among `given`."""
    run = open_answering_run(path)
    known = {name: value for name, value in given.items() if name in AskSettings.model_fields}
    settings, _ = resolve_settings(AskSettings, known | {"model": str(run.folder.path)})
    return settings, run


def own_settings(run: Run) -> AskSettings:
    """How the run answers when nothing is given. They are not approved, so only compare them."""
    settings, _ = _merged(AskSettings, {"model": str(run.folder.path)}, {})
    return settings


def answering_defaults(run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a command that answers with `run` takes from it, less what `given` makes void."""
    record, path = run.record, str(run.folder.path)
    names = tagged(EvalSettings, Tag.INHERITED)
    if not run.is_trained:  # In training, these are for the teacher or for exploring.
        names |= tagged(EvalSettings, Tag.ENDPOINT) | tagged(EvalSettings, Tag.INFERENCE)
    else:  # Its prerouter and adapter were trained for these.
        names |= set(ExpertSettings.model_fields)
    found = without_replaced(record.settings_among(names), given)
    found["system"] = record.system
    found["thinking_budget"] = forced_budget(run)
    found["model"] = path if run.is_trained else record.model
    if found.get("base_url") and not (found["model"] and run_at(found["model"])):
        found["model"] = record.answered_by
    if run.examples or (record.run_type is RunType.REMEMBER and record.recalls):
        found["cases"] = path
    if run.needs_float32:
        found["dtype"] = "float32"
    if run.is_text:
        del found["max_tokens"]
    budget = int(given.get("thinking_budget") or 0)
    if budget > found["thinking_budget"] and found.get("max_tokens"):
        found["max_tokens"] = max(found["max_tokens"], budget + ANSWER_TOKENS)
    if str(given.get("base_url") or "").rstrip("/") not in ("", found.get("base_url")):
        found.pop("api_key_env", None)  # That key was given for the run's own endpoint.
    is_on_cpu = given.get("device", "auto") in ("auto", "cpu")
    if given.get("base_url") or not is_on_cpu or given.get("dtype") == "bfloat16":
        found.pop("quantization", None)
    if given.get("base_url") or not is_on_cpu:
        found = {name: value for name, value in found.items() if name not in LOCAL_ONLY}
    if given.keys() & {"kv_bits", "kv_disk"}:
        found = {name: value for name, value in found.items() if not name.startswith("kv_")}
    if given.get("prompt_column"):
        found.pop("prompt_template", None)
    return found


def forced_budget(run: Run) -> int:
    """The thinking budget that it was measured under. One that distill taught is not forced."""
    record = run.record
    return 0 if record.command == "distill" else int(record.settings.get("thinking_budget", 0))


def training_defaults(run: Run, paths: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """What a new training run on the files at `paths` takes from `run`: its way of asking, its
    tools and judge and, for the same files, its way of reading them."""
    record, names = run.record, tagged(LearnSettings, Tag.INHERITED)
    columns = tagged(LearnSettings, Tag.COLUMN)
    has_same_files = list(paths) == record.source_paths or set(paths) & set(record.source_paths)
    names = names | columns if has_same_files else names - columns
    found = without_replaced(record.settings_among(names), given)
    return found | {"system": stating(record.system, None)}


def _merged(
    cls: type[S], given: Mapping[str, Any], usual: Mapping[str, Any]
) -> tuple[S, Run | None]:
    as_given = validate(cls, given)
    defaults: dict[str, Any] = {"temperature": 0.0, "model": as_given.model}
    if (run := run_in_model(as_given.model)) is not None:
        inherited = answering_defaults(run, given)
        defaults |= {name: inherited[name] for name in inherited if name in cls.model_fields}
    elif as_given.base_url:
        defaults["max_tokens"] = LONG_TOKENS
    elif not as_given.model:
        defaults["model"] = DEFAULT_MODEL
    # A run that has no weights of its own gives way to the model that it asked.
    chosen = {**defaults, **usual, **given, "model": defaults["model"]}
    settings = validate(cls, chosen)
    if settings.cases and not settings.time_column and (memory := run_at(settings.cases)):
        chosen["time_column"] = memory.record().time_column
    return validate(cls, {"strategy": _default_strategy(run, settings)} | chosen), run


def _default_strategy(run: Run | None, settings: AskSettings) -> str:
    """The run's own, unless it is given tools that it did not have, or loses those that it had."""
    if run is None:
        return settings.usual_strategy
    return run.record.used_strategy if _acts_as_it_did(run, settings) else settings.usual_strategy


def single_strategy(settings: AskSettings) -> str:
    """How one attempt with tools is made, where a vote or a calibration needs several."""
    if settings.voter:
        return settings.voter
    if is_trainable(settings.strategy):
        return settings.strategy
    run = run_in_model(settings.model) if settings.tools else None
    return taught_strategy(run, settings) or settings.usual_strategy


def taught_strategy(run: Run | None, settings: EnvSettings) -> str:
    """The way in which `run` has learned to use tools like these, if it has."""
    if run is None or not (run.is_trained and settings.tools and _acts_as_it_did(run, settings)):
        return ""
    return run.record.used_strategy if is_trainable(run.record.used_strategy) else "act"


def _acts_as_it_did(run: Run, settings: EnvSettings) -> bool:
    """A program needs the same kinds of tools, if over other files."""
    stored = run.record.settings_among(ENV_KINDS)
    had = next((name for name, value in stored.items() if value), "")
    if had != settings.kind:
        return False
    before = {tool.partition(":")[0] for tool in stored.get("tools") or ()}
    now = {tool.partition(":")[0] for tool in settings.tools}
    return before == now or not is_program(run.record.used_strategy)
