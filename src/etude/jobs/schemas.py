"""Shows the model the schema of the database that its queries run on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from etude.checkers.code.sql import prompt
from etude.checkers.code.sql.checker import Sql
from etude.checkers.code.sql.database import given_database
from etude.checkers.specs import Conditions, Spec, specs_for
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.task import Task
from etude.runs.run import Run

SAMPLE = 200


def uses_sql(specs: Sequence[Spec], kind: str) -> bool:
    return any(spec.name == "sql" for spec in specs_for(specs, kind))


def in_system_prompt(
    system: str | None,
    tasks: Sequence[Task],
    specs: Sequence[Spec],
    database: str | None,
    progress: Progress,
) -> str | None:
    """With the schema of `--database`, unless the prompts show it or are not all for SQL."""
    if not (database and _is_shared(specs, database)):
        return system
    schema = given_database(database).schema
    if not prompt.paragraph_in(system):
        sample = tasks[:: max(1, len(tasks) // SAMPLE)]
        if sum(_shows(task, system, schema) for task in sample) >= 0.9 * len(sample):
            return system
    _require_short(schema, f"--database {database}")
    if (shown := prompt.with_schema(system, schema)) != system:
        progress.note("The system prompt now shows the database's tables, and asks for a query.")
    return shown


def in_rows(
    tasks: Sequence[Task], system: str | None, specs: Sequence[Spec], database: str | None
) -> list[Task]:
    """Where one system prompt cannot serve all tasks, each gets the schema in a system message of
    its own. That keeps its question as it was, by which runs know the task. `system` is what will
    be put before them all."""
    if _is_shared(specs, database):
        return list(tasks)
    return _in_each(tasks, system, specs, database)


def _in_each(
    tasks: Sequence[Task], system: str | None, specs: Sequence[Spec], database: str | None
) -> list[Task]:
    checker = Sql(Conditions().sandbox, database)

    def with_schema(task: Task) -> Task:
        schema = ""
        if uses_sql(specs, task.kind):
            with suppress(ValueError):  # A row that is only to be answered needs no database.
                schema = prompt.schema_of(checker.database_of(task))
        own = _own_system(task)
        if not schema or (_shows(task, system, schema) and not prompt.paragraph_in(own)):
            return task
        _require_short(schema, task.origin)
        turns = task.messages if own is None else task.messages[1:]
        shown = Message.of("system", prompt.with_schema(own, schema))
        return replace(task, messages=(shown, *turns))

    return list(map(with_schema, tasks))


def as_in_run(
    tasks: Sequence[Task], run: Run, specs: Sequence[Spec], database: str | None
) -> list[Task]:
    """As `in_rows`, if the run's own tasks showed their schemas. A run is asked as it was."""
    if prompt.paragraph_in(run.record.system) or not any(spec.name == "sql" for spec in specs):
        return list(tasks)
    with run.folder.database() as store:
        stored = store.tasks("train", limit=SAMPLE) + store.tasks("test", limit=SAMPLE)
    if run.is_export or any(prompt.paragraph_in(_own_system(task)) for task in stored):
        return _in_each(tasks, run.record.system, specs, database)
    return list(tasks)


def _is_shared(specs: Sequence[Spec], database: str | None) -> bool:
    return bool(database) and uses_sql(specs, "") and not any(spec.kind for spec in specs)


def _own_system(task: Task) -> str | None:
    return task.messages[0].text if task.messages and task.messages[0].role == "system" else None


def _shows(task: Task, system: str | None, schema: str) -> bool:
    return prompt.is_shown(schema, "\n".join([system or "", *(m.text for m in task.messages)]))


def _require_short(schema: str, origin: str) -> None:
    if len(schema) > prompt.MAX_SCHEMA:
        raise InputError(
            f"{origin}: the schema takes {len(schema):,} characters, and a prompt is given at most "
            f"{prompt.MAX_SCHEMA:,}. Show the tables that are needed in --system or in the "
            "prompts, as CREATE TABLE statements."
        )
