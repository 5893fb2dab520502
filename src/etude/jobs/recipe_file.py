"""Reads a recipe, and finds what is wrong with any of its stages before the first begins."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.checkers.specs import parse_specs
from etude.config.common import (
    EvalSettings,
    PaceSettings,
    Settings,
    as_names,
    overridden,
    read_config,
    validate,
)
from etude.config.secrecy import refuse_secrets
from etude.config.train import SETTINGS, LearnSettings
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.tasks.sources import as_sources, source_names

MAX_STAGES = 99
COMMANDS = {
    "text": "distill",
    **{name: name for name in SETTINGS},
    "evaluate": "eval",
    "eval": "eval",
}
KINDS: dict[str, type[Settings]] = {**SETTINGS, "eval": EvalSettings}
NOT_FOR_EVALUATING = (
    "model",
    "system",
    "base_url",
    "extra_body",
    *PaceSettings.model_fields,
    "samples",
    "temperature",
)
"""A trained model is asked as its run was. These were meant for training, or for a teacher."""
SOURCES = ("tasks", "test", "checker")


@dataclass(frozen=True)
class Planned:
    name: str
    """Of its folder."""
    command: str
    arguments: dict[str, Any]

    def as_stored(self) -> Any:
        return json.loads(json.dumps(self.arguments, default=str))

    def require_files(self) -> None:
        parse_specs(self.arguments.get("checker"))
        for name in (n for key in ("tasks", "test") for n in source_names(self.arguments.get(key))):
            if not name.startswith(("hf:", "gym:")) and not as_path(name).exists():
                raise InputError(f"Stage {self.name}: the file {name} does not exist.")


def read_recipe(path: Path) -> list[Planned]:
    """What stands above the stages applies to each that has such a setting."""
    shared = read_config(path)
    tables = shared.pop("stage", None) or shared.pop("stages", None)
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(
            f'{path} has no stages. Begin each with [[stage]] and a line like do = "train".'
        )
    if len(tables) > MAX_STAGES:
        raise InputError(f"{path} has more than {MAX_STAGES} stages, which is the limit.")
    known = {*SOURCES, *(name for kind in KINDS.values() for name in kind.model_fields)}
    if unknown := shared.keys() - known:
        raise InputError(f"{path}: there is no setting {min(unknown)!r}.")
    stages: list[Planned] = []
    for number, table in enumerate(tables, 1):
        try:
            stages.append(_plan(number, as_names(table), shared, stages))
        except InputError as error:
            raise InputError(f"{path}, stage {number}: {error}") from None
    return stages


def _plan(
    number: int, own: dict[str, Any], shared: dict[str, Any], earlier: list[Planned]
) -> Planned:
    do = str(own.pop("do", "")).strip().lower()
    if do not in COMMANDS:
        raise InputError(
            'it needs a line like do = "train": text, distill, prefer, train or evaluate.'
        )
    command = COMMANDS[do]
    kind = KINDS[command]
    taken = {name: value for name, value in shared.items() if name in kind.model_fields}
    if any(stage.command != "eval" for stage in earlier):
        for name in NOT_FOR_EVALUATING if command == "eval" else ("model",):
            taken.pop(name, None)
    if do == "text":  # The tasks, and their checker, are for the other stages.
        taken["method"] = "text"
    elif command == "eval":  # Never on the tasks that were trained on.
        taken |= {"tasks": shared.get("test"), "checker": shared.get("checker")}
    else:
        taken |= {name: shared.get(name) for name in SOURCES}
    arguments = {name: value for name, value in overridden(taken, own).items() if value is not None}
    sources = SOURCES if command != "eval" else ("tasks", "checker")
    settings = validate(kind, {name: v for name, v in arguments.items() if name not in sources})
    refuse_secrets(vars(settings) | {"checker": arguments.get("checker")})
    if isinstance(settings, LearnSettings):
        from etude.jobs.train.execute import builder_for  # It imports torch.

        builder_for(settings)
    for name in ("tasks", "test"):
        if isinstance(names := arguments.get(name), list) and all(
            isinstance(n, str) for n in names
        ):
            arguments[name] = as_sources(names)
    return Planned(f"{number}-{do}", command, arguments)
