"""Decides what a search's trials share, and where it is kept. `plan` writes nothing."""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any

from etude.config.base import flag, validate
from etude.config.merging import merge_config
from etude.config.search import SearchingSettings, SearchSettings
from etude.config.secrecy import refuse_secrets
from etude.config.train import TrainSettings
from etude.config.values import as_name
from etude.config.words import as_flags
from etude.core.commands import for_shell
from etude.core.errors import InputError
from etude.core.launch import launch
from etude.core.progress import Progress
from etude.core.user_code import IN_PYTHON
from etude.jobs.train.plan import TrainJob, plan_tasks
from etude.store import approvals
from etude.store.contribution import Value
from etude.store.run import RUNS, new_folder
from etude.store.search_folder import STATE, SearchFolder
from etude.tasks.sources import as_sources, short_name, source_names

SOURCES = ("tasks", "test")
FEWEST_TRIAL_TIMES = 7
VALIDATION_SHARE, MOST_VALIDATION = 0.2, 200
"""More than a run takes, since many trials are told apart by these tasks."""


@dataclass(frozen=True)
class SearchJob:
    """
    Attributes:
        arguments: What `train` is given for every run.
        choices: The settings that the user asked to vary, with any values.
        sample: A trial of the defaults, as planned.
        stored: The whole command as JSON, unless it was given objects in Python.
    """

    folder: SearchFolder
    settings: SearchSettings
    arguments: dict[str, Any]
    choices: dict[str, list[Value]]
    sample: TrainJob
    validation: int
    stored: dict[str, Any] | None
    started: float

    @property
    def trial_minutes(self) -> float:
        """A longer search makes both more trials and longer ones."""
        minutes = self.settings.minutes
        usual = minutes / 15 if minutes <= 60 else 4 * math.sqrt(minutes / 60)
        return self.settings.trial_minutes or float(f"{usual:.2g}")

    @property
    def resume_command(self) -> str:
        if self.stored is None:
            return f"call etude.search again, with out={str(self.folder.path)!r}"
        return for_shell(["etude", "search", "--resume", "--out", str(self.folder.path)])


def plan(
    arguments: Mapping[str, Any],
    *,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
) -> SearchJob:
    """`arguments` are the settings, with `tasks`, `test`, `checker` and `out`."""
    started = time.monotonic()
    if launch().processes > 1:
        raise InputError("A search does not run under torchrun. Start a worker for each device.")
    given = merge_config(config, arguments)
    given |= {name: list(given[name]) for name in SOURCES if isinstance(given.get(name), Iterator)}
    resume = given.pop("resume", False) is True or resume
    folder = _folder(given.pop("out", None), given.get("tasks"), resume=resume)
    if resume:
        given = _earlier_arguments(folder, is_needed="tasks" not in given) | given

    named = {k: v for k, v in given.items() if k not in (*SOURCES, "checker")}
    if callable(named.get("method")):
        named["method"] = "grpo"  # `train` validates a function.
    settings = validate(SearchSettings, named)
    _require_usable(settings)
    own = {*SearchingSettings.model_fields, "minutes"}
    shared = {name: value for name, value in given.items() if name not in own}
    choices = _validated_choices(settings, {k: v for k, v in named.items() if k not in own})

    sample = plan_tasks(shared, Progress())  # The first trial will say what there is to say.
    validation = settings.validation or _validation_size(sample)
    sample = plan_tasks(shared | {"validation": validation}, Progress())
    if not sample.splits.validation:
        raise InputError("A search needs validation tasks, and there are too few tasks for any.")
    stored = _as_json(given, settings.model_copy(update={"vary": choices}), sample)
    return SearchJob(folder, settings, shared, choices, sample, validation, stored, started)


def _folder(out: Any, tasks: Any, *, resume: bool) -> SearchFolder:
    if not isinstance(out, str | PathLike | None):
        raise InputError(f"--out must be a folder's name, not {out!r}.")
    if out is not None:
        folder = SearchFolder(out)
    elif resume:
        found = [path for path in RUNS.glob(f"*/{STATE}") if SearchFolder(path.parent).exists]
        if not found:
            raise InputError(f"There is no search under {RUNS}/. Name its folder with --out.")
        folder = SearchFolder(max(found, key=lambda path: path.stat().st_mtime).parent)
    else:
        name = short_name(tasks) if source_names(tasks) else ""
        folder = SearchFolder(new_folder(f"{name}-search".lstrip("-")).path)
    if resume:
        folder.require_search()
    folder.require_usable()
    return folder


def _require_usable(settings: SearchSettings) -> None:
    if settings.validation == 0:
        raise InputError("A search chooses by the validation tasks, so --validation must not be 0.")
    if settings.checkpoint_folder:
        raise InputError("A search deletes its trials' checkpoints. Leave out --checkpoint-folder.")
    if (settings.trial_minutes or 0) > settings.minutes / FEWEST_TRIAL_TIMES:
        raise InputError(
            "--trial-minutes is above a seventh of --minutes, which leaves no time to try another "
            "setting, verify it and make the last run."
        )


def _validated_choices(
    settings: SearchSettings, shared: Mapping[str, Any]
) -> dict[str, list[Value]]:
    """Each value as a run would store it, so that every machine spells it alike."""
    refuse_secrets(settings.choices)
    together = {name: values[-1] for name, values in settings.choices.items() if values}
    choices = {}
    for name, values in settings.choices.items():
        each = (validate(TrainSettings, {**shared, **together, name: value}) for value in values)
        choices[name] = list(dict.fromkeys(getattr(one, name) for one in each))
        if not all(isinstance(value, Value) for value in choices[name]):
            raise InputError(f"The values of {flag(name)} must be numbers, switches or texts.")
    return choices


def _validation_size(usual: TrainJob) -> int:
    train, validation = len(usual.splits.train), len(usual.splits.validation)
    return max(1, validation, min(MOST_VALIDATION, round(VALIDATION_SHARE * (train + validation))))


def _as_json(
    given: Mapping[str, Any], settings: SearchSettings, sample: TrainJob
) -> dict[str, Any] | None:
    """With full paths, so that the search resumes from anywhere."""
    values = settings.model_dump(mode="json") | {"method": str(sample.settings.method)}
    stored = {name: values[name] for name in given if name in values}
    for name in given.keys() & SOURCES:
        stored[name] = [as_name(each) for each in source_names(given[name])] or IN_PYTHON
    if "checker" in given:
        stored["checker"] = sample.record.checker
    return None if IN_PYTHON in json.dumps(stored) else stored


def _approval_key(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    return "search", hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()


def remember_arguments(job: SearchJob) -> None:
    """They may name code and a remote, so only the user who gave them can go on without them."""
    with job.folder.changing_state() as state:
        state.arguments = job.stored
    if job.stored is not None:
        with suppress(OSError):
            approvals.save(_approval_key(job.stored), approvals.Approval("resume a search", None))


def _earlier_arguments(folder: SearchFolder, *, is_needed: bool) -> dict[str, Any]:
    stored = folder.state().arguments
    if stored is not None and approvals.find(_approval_key(stored)):
        return stored | {name: as_sources(stored[name]) for name in SOURCES if name in stored}
    if not is_needed:
        return {}
    if stored is None:
        raise InputError(f"{folder.path} began with objects from Python. Pass them again.")
    tasks = stored.get("tasks") if isinstance(stored.get("tasks"), list) else []
    rest = {name: value for name, value in stored.items() if name not in ("tasks", "vary")}
    if isinstance(vary := stored.get("vary"), dict):
        rest["vary"] = [f"{name}={json.dumps(values).strip('[]')}" for name, values in vary.items()]
    words = ["etude", "search", *map(str, tasks or []), *as_flags(rest), "--out", str(folder.path)]
    raise InputError(
        f"You did not begin {folder.path} here. If you trust its command, run it:\n"
        f"{for_shell(words)}"
    )
