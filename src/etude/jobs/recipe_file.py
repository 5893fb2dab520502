"""Reads a recipe, and finds what is wrong with any of its stages before the first begins."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.checkers.specs import Spec, parse_specs
from etude.config.base import Settings, Tag, tagged, validate
from etude.config.evaluate import EvalSettings
from etude.config.merging import as_names, overridden, read_config
from etude.config.secrecy import refuse_secrets
from etude.config.train import SETTINGS, DistillSettings, LearnSettings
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
SETTINGS_BY_COMMAND: dict[str, type[Settings]] = {**SETTINGS, "eval": EvalSettings}
NOT_FOR_EVALUATING = {"system", "samples", "temperature", *tagged(DistillSettings, Tag.ENDPOINT)}
"""A trained model is asked as its run was. These were meant for training, or for a teacher."""
NOT_FOR_TEXT = {"schema", "database"}
"""They say how replies are made and checked, and plain text has none."""
SOURCES = ("tasks", "test", "checker")


@dataclass(frozen=True)
class RecipeStage:
    name: str
    """Of its folder."""
    command: str
    arguments: dict[str, Any]

    @property
    def settings_class(self) -> type[Settings]:
        return SETTINGS_BY_COMMAND[self.command]

    @property
    def resumable(self) -> frozenset[str]:
        return tagged(self.settings_class, Tag.RESUMABLE)

    @property
    def given(self) -> dict[str, Any]:
        """The arguments that are settings."""
        return {name: value for name, value in self.arguments.items() if name not in SOURCES}

    def specs(self) -> list[Spec]:
        return parse_specs(self.arguments.get("checker"))

    def as_stored(self) -> Any:
        return json.loads(json.dumps(self.arguments, default=str))

    def require_files(self) -> None:
        self.specs()  # It raises if a checker's file is missing.
        names = source_names(self.arguments.get("tasks")) + source_names(self.arguments.get("test"))
        for name in names:
            if not name.startswith(("hf:", "gym:")) and not as_path(name).exists():
                raise InputError(f"Stage {self.name}: the file {name} does not exist.")


def read_recipe(path: Path) -> list[RecipeStage]:
    """What stands above the stages applies to each that has such a setting."""
    shared = read_config(path)
    tables = shared.pop("stage", None) or shared.pop("stages", None)
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(
            f'{path} has no stages. Begin each with [[stage]] and a line like do = "train".'
        )
    if len(tables) > MAX_STAGES:
        raise InputError(f"{path} has more than {MAX_STAGES} stages, which is the limit.")
    known = {*SOURCES, *(name for cls in SETTINGS_BY_COMMAND.values() for name in cls.model_fields)}
    if unknown := shared.keys() - known:
        raise InputError(f"{path}: there is no setting {min(unknown)!r}.")
    stages: list[RecipeStage] = []
    for number, table in enumerate(tables, 1):
        try:
            stages.append(_read_stage(number, as_names(table), shared, stages))
        except InputError as error:
            raise InputError(f"{path}, stage {number}: {error}") from None
    return stages


def _read_stage(
    number: int, own: dict[str, Any], shared: dict[str, Any], earlier: list[RecipeStage]
) -> RecipeStage:
    do = str(own.pop("do", "")).strip().lower()
    if do not in COMMANDS:
        raise InputError(
            'it needs a line like do = "train": text, distill, prefer, train or evaluate.'
        )
    command = COMMANDS[do]
    cls = SETTINGS_BY_COMMAND[command]
    taken = {name: value for name, value in shared.items() if name in cls.model_fields}
    if any(stage.command != "eval" for stage in earlier):
        taken.pop("model", None)  # It starts from the model of the stage before.
        if command == "eval":
            taken = {name: value for name, value in taken.items() if name not in NOT_FOR_EVALUATING}
    if command == "distill":  # It would learn to keep to the budget, and not the replies.
        taken.pop("thinking_budget", None)
    if do == "text":  # The tasks, and their checker, are for the other stages.
        taken = {name: value for name, value in taken.items() if name not in NOT_FOR_TEXT}
        if "extend_context" not in own:
            taken["method"] = "text"
    elif command == "eval":  # Never on the tasks that were trained on.
        taken |= {"tasks": shared.get("test"), "checker": shared.get("checker")}
    else:
        taken |= {name: shared.get(name) for name in SOURCES}
    arguments = {name: value for name, value in overridden(taken, own).items() if value is not None}
    sources = SOURCES if command != "eval" else ("tasks", "checker")
    settings = as_implied(cls, {name: v for name, v in arguments.items() if name not in sources})
    refuse_secrets(vars(settings) | {"checker": arguments.get("checker")})
    if isinstance(settings, LearnSettings):
        from etude.jobs.train.trainer import builder_for  # It imports torch.

        builder_for(settings)
    for name in ("tasks", "test"):
        value = arguments.get(name)
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            arguments[name] = as_sources(value)
    return RecipeStage(f"{number}-{do}", command, arguments)


def as_implied(cls: type[Settings], given: Mapping[str, Any]) -> Settings:
    """Some flags of training choose its method."""
    implied = cls.implied_by(given) if issubclass(cls, LearnSettings) else {}
    return validate(cls, {**implied, **given})
