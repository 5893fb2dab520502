"""A run as a way of answering: the model, and all that it is asked with."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from etude.checkers.specs import Spec, is_users, parse_specs
from etude.config.common import DEFAULT_MODEL, KINDS, AskSettings, handed_on, validate
from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.sampling import derive_seed
from etude.core.task import Task
from etude.core.user_code import split_target
from etude.evaluation.evaluator import PHASE
from etude.runs.approval import approve_settings
from etude.runs.trained import Trained, run_at
from etude.store.run import RunFolder

LOCAL_TOKENS, LONG_TOKENS, PIECE = 512, 2048, 16384
OF_TRAINING = ("chat_template_kwargs", "max_tokens", "prompt_template", "answer_separator")
OF_ENDPOINT = (
    "base_url",
    "api_key_env",
    "concurrency",
    "request_timeout",
    "extra_body",
    "logprobs",
)
OF_ASKING = (*OF_TRAINING, *OF_ENDPOINT, "scorer", "temperature", "cases", "shots", "recall")
MARKED = (
    "system",
    "strategy",
    "scorer",
    "max_tokens",
    "temperature",
    "chat_template_kwargs",
    "extra_body",
    "base_url",
    "max_turns",
    "search_results",
    "shots",
    "recall",
    *KINDS,
)
"""What changes the answers."""
S = TypeVar("S", bound=AskSettings)


@dataclass(frozen=True)
class Origin:
    """A finished training run, or a run that only asked a model, such as an evaluation."""

    folder: RunFolder
    record: dict[str, Any]

    @classmethod
    def open(cls, path: str | PathLike[str]) -> "Origin":
        folder = run_at(path) or RunFolder(path)
        if "probe" in (record := folder.read()):
            raise InputError(f"{folder.path} holds a probe, and no way of answering.")
        if record["kind"] == "train":
            Trained.open(folder.path)
        elif (command := record.get("command")) and not folder.result():
            raise InputError(
                f"{folder.path} has not finished. Finish it with: etude {command} --resume "
                f"--out {folder.path}"
            )
        return cls(folder, record)

    @classmethod
    def of(cls, model: str) -> "Origin | None":
        return cls.open(model) if model and run_at(model) else None

    @property
    def is_trained(self) -> bool:
        return bool(self.record["kind"] == "train")

    @property
    def is_text(self) -> bool:
        """Whether it learned plain text, and so has no tasks, labels or length of reply."""
        return bool(self.record["settings"].get("method") == "text")

    @property
    def checker(self) -> list[str]:
        is_checked = self.record.get("measure", "answers") == "answers"
        return list(self.record["checker"]) if is_checked else []

    @property
    def built_in(self) -> list[Spec]:
        """The checkers that need none of the user's files, which may be gone by now."""
        return parse_specs([name for name in self.checker if not is_users(name)])

    def defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        recorded = self.record["settings"]
        names = OF_TRAINING if self.is_trained else OF_ASKING
        found = {name: recorded[name] for name in (*names, "confidence") if name in recorded}
        found |= handed_on(recorded, given) | {"system": self.record["system"]}
        found["model"] = str(self.folder.path) if self.is_trained else recorded["model"]
        if found.get("base_url") and not (found["model"] and run_at(found["model"])):
            found["model"] = self.record["answered_by"]
        if self.record.get("command") == "remember" and self.record.get("recalls", True):
            found["cases"] = str(self.folder.path)
        if self.is_text:
            del found["max_tokens"]
        if str(given.get("base_url") or "").rstrip("/") not in ("", found.get("base_url")):
            found.pop("api_key_env", None)  # That key was given for the run's own endpoint.
        if given.get("prompt_column"):
            found.pop("prompt_template", None)
        return found

    def strategy_with(self, settings: AskSettings) -> str:
        """Its own, unless it is given tools that it did not have, or loses those that it had."""
        recorded = self.record["settings"]
        had = next((name for name in KINDS if recorded.get(name)), "")
        own = self.record.get("strategy") or recorded.get("strategy", "once")
        return str(own) if had == settings.kind else settings.usual_strategy

    def tasks(self, *splits: str) -> list[Task]:
        with self.folder.database() as database:
            return [task for split in splits for task in database.tasks(split)]

    def seen(self) -> list[Task]:
        """What it learned from, or the run whose model it asks."""
        splits = ("train", "validation", "seen")
        inner = None if self.is_trained else Origin.of(self.record["settings"]["model"])
        return self.tasks(*splits) + (inner.tasks(*splits) if inner else [])

    def held_out(self) -> list[Group]:
        """The attempts that it was last measured by."""
        phase = "after" if self.is_trained else PHASE
        with self.folder.database() as database:
            steps = database.counts(phase)
            return database.groups(phase, max(steps)) if steps and self.checker else []


def settled(kind: type[S], given: Mapping[str, Any], **usual: Any) -> tuple[S, Origin | None]:
    """A run in `model` is asked as it was, unless the user says otherwise. `usual` outweighs it."""
    settings, origin = _merged(kind, given, usual)
    approve_settings(origin.folder if origin else None, settings, given)
    return settings, origin


def _merged(
    kind: type[S], given: Mapping[str, Any], usual: Mapping[str, Any]
) -> tuple[S, Origin | None]:
    first = validate(kind, given)
    defaults: dict[str, Any] = {"temperature": 0.0, "model": first.model}
    if (origin := Origin.of(first.model)) is not None:
        defaults |= {n: v for n, v in origin.defaults(given).items() if n in kind.model_fields}
    elif first.base_url:
        defaults["max_tokens"] = LONG_TOKENS
    elif not first.model:
        defaults["model"] = DEFAULT_MODEL
    chosen = defaults | dict(usual) | dict(given) | {"model": defaults["model"]}
    settings = validate(kind, chosen)
    if settings.cases and not settings.time_column and (memory := run_at(settings.cases)):
        chosen["time_column"] = memory.read()["settings"].get("time_column")
    strategy = origin.strategy_with(settings) if origin else settings.usual_strategy
    return validate(kind, {"strategy": strategy} | chosen), origin


def asked_as(run: str | PathLike[str], given: Mapping[str, Any]) -> tuple[AskSettings, Origin]:
    """For a command that takes a run, and has settings of its own among `given`."""
    origin = Origin.open(run)
    known = {name: value for name, value in given.items() if name in AskSettings.model_fields}
    return settled(AskSettings, known | {"model": str(origin.folder.path)})[0], origin


def own_mark(origin: Origin) -> str:
    """Of the run's own way of answering. That is only compared, so it needs no approval."""
    return mark_of(_merged(AskSettings, {"model": str(origin.folder.path)}, {})[0])


def changeable(settings: AskSettings) -> list[str]:
    """Digests of the files that answers depend on, and that may be edited under the same name."""
    targets = [*settings.tools, settings.agent, settings.environment, settings.scorer]
    files = [Path(split_target(name)[0]) for name in targets if name]
    if not (settings.base_url or run_at(settings.model)):
        files += sorted(Path(settings.model).glob("*.safetensors"))
    return [_digest(file) for file in files if os.path.isfile(file)]  # noqa: PTH113


def _digest(file: Path) -> str:
    """Of all of a small file, and of 256 pieces of a large one."""
    digest, size = hashlib.blake2b(digest_size=8), file.stat().st_size
    with file.open("rb") as content:
        for start in range(0, size, max(PIECE, size // 256)):
            content.seek(start)
            digest.update(content.read(PIECE))
    return digest.hexdigest()


def mark_of(settings: AskSettings) -> str:
    """The same for two ways of answering only if a calibration of one holds for the other."""
    model: object = settings.model
    if settings.model and (run := run_at(settings.model)):
        result = run.result() or {}
        model = run.read().get("fingerprint"), result.get("best_step"), result.get("steps")
    own = [getattr(settings, name) for name in MARKED]
    if settings.cases and (memory := run_at(settings.cases)):
        own += [memory.read()["tasks"]["digest"], (memory.result() or {}).get("calls")]
    return f"{derive_seed(repr((model, own, changeable(settings)))):016x}"
