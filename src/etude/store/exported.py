"""An exported model's folder, read as a finished run that has no tasks."""

import os
from typing import Any

from etude.core.errors import InputError
from etude.store.database import Database
from etude.store.record import RunRecord, Stored
from etude.store.run import DATABASE, RunFolder

FILE = "etude_config.json"


class StoredPrompt(Stored):
    """The fields of a `SharedPrompt`, with messages as dicts."""

    start: list[dict[str, Any]] = []
    start_by_kind: dict[str, list[dict[str, Any]]] = {}
    tools: list[dict[str, Any]] = []


class Exported(Stored):
    """What `etude_config.json` holds."""

    record: RunRecord
    prompt: StoredPrompt


class ExportFolder(RunFolder):
    """Nothing is written to it, since it may be published."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.model = self.path

    @property
    def exists(self) -> bool:
        return (self.path / FILE).is_file()

    def content(self) -> Exported:
        content = Exported.parse(self.read_file(FILE), self.path / FILE)
        if content.record.kind != "train" or not {"model", "max_tokens"} <= {
            *content.record.settings
        }:
            raise InputError(f"{self.path / FILE} is damaged: it describes no trained model.")
        return content

    def record(self) -> RunRecord:
        return self.content().record

    def result(self) -> dict[str, Any]:
        return {}

    def database(self) -> Database:
        return Database(self.path / DATABASE, mode="memory")
