"""The SQLite store of a run's tasks, attempts and metrics."""

import json
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from etude.core.attempt import Attempt, Group, Outcome, Part, Role, Verdict
from etude.core.errors import InputError, newer_format
from etude.core.files import writing
from etude.core.images import Image
from etude.core.messages import images_in
from etude.core.sampling import Completion, Finish, Usage
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.text import describe
from etude.store import images
from etude.store.details import details_of, restored, to_store

FORMAT = 2
"""Format 1 has no `details`, since its attempts had none. It is read and written as it is."""
FORMAT_WITH_IMAGES = 3
"""A store gets it, and the table `images`, with its first image."""
DETAILS = "TABLE details (attempt INTEGER PRIMARY KEY, content TEXT NOT NULL)"
SCHEMA = f"""
CREATE TABLE tasks (
    split TEXT NOT NULL, id TEXT NOT NULL, messages TEXT NOT NULL, answers TEXT NOT NULL,
    fields TEXT NOT NULL, kind TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (split, id)
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY, phase TEXT NOT NULL, step INTEGER NOT NULL, split TEXT NOT NULL,
    task TEXT NOT NULL, place INTEGER NOT NULL, sample INTEGER NOT NULL, reply TEXT NOT NULL,
    outcome TEXT NOT NULL, score REAL, extracted TEXT, reason TEXT NOT NULL,
    set_aside INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX attempts_by_phase ON attempts (phase, step, place, sample);
CREATE TABLE prompts (id INTEGER PRIMARY KEY, ids BLOB NOT NULL UNIQUE);
CREATE TABLE completions (
    attempt INTEGER NOT NULL REFERENCES attempts, turn INTEGER NOT NULL, text TEXT NOT NULL,
    finish TEXT NOT NULL, prompt INTEGER NOT NULL REFERENCES prompts, ids BLOB NOT NULL,
    logprobs BLOB NOT NULL, version INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL, PRIMARY KEY (attempt, turn)
);
CREATE TABLE metrics (
    step INTEGER NOT NULL, name TEXT NOT NULL, value REAL, set_aside INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE times (stage TEXT NOT NULL, seconds REAL NOT NULL);
CREATE {DETAILS};
PRAGMA user_version = {FORMAT};
"""
VALIDATION_LOSS = "validation/loss"
"""A metric that is no training step's, and is stored for step 0 too."""
_IDS, _FLOATS = "<u4", "<f4"
IMAGE_ID = 2**32 - 1
"""In a stored prompt, it stands for any id that the engine made up for an image."""
TASK = "t.id, t.messages, t.answers, t.fields, t.kind, t.origin"
VERDICT = "a.outcome, a.score, a.extracted, a.reason"
WITH_TASKS = "attempts a JOIN tasks t ON t.split = a.split AND t.id = a.task"
_LIVE = "a.phase = ? AND a.step = ? AND NOT a.set_aside"


class Slot(NamedTuple):
    """Where an attempt belongs. `place` numbers the groups of one phase and step."""

    phase: str
    step: int
    split: str
    task: str
    place: int
    sample: int


class Database:
    """Every write is one transaction, so a step is stored whole or not at all."""

    def __init__(self, path: Path, *, mode: Literal["rw", "rwc", "memory"] = "rw") -> None:
        """`mode` is SQLite's: `rwc` creates the file, and `memory` gives an empty store."""
        self._path, create = path, mode != "rw"
        uri = f"{path.resolve().as_uri()}?mode={mode}"
        with writing(path) if create else self._reading():
            self._connection = sqlite3.connect(uri, uri=True, timeout=60)
            if create:
                self._connection.executescript(SCHEMA)
            if (version := self._version()) == 1:
                self._connection.execute(f"CREATE TEMP {DETAILS}")
        if version not in (1, FORMAT, FORMAT_WITH_IMAGES):
            self.close()
            raise newer_format(path, version, FORMAT_WITH_IMAGES)

    def _version(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_tasks(self, split: str, tasks: Sequence[Task]) -> None:
        def row(task: Task) -> tuple[str, ...]:
            messages = list(map(images.as_stored, task.messages))
            texts = map(_json, (messages, task.answers, dict(task.fields)))
            return (split, task.id, *texts, task.kind, _storable(task.origin))

        with self._transaction() as connection:
            connection.executemany(
                "INSERT OR IGNORE INTO tasks VALUES (?,?,?,?,?,?,?)", map(row, tasks)
            )
            if shown := dict.fromkeys(image for task in tasks for image in task.images):
                self._add_images(list(shown))

    def _add_images(self, shown: Sequence[Image]) -> None:
        execute = self._connection.execute
        if self._version() == 1:
            execute("DROP TABLE temp.details")
            execute(f"CREATE {DETAILS}")
        execute(f"CREATE {images.TABLE}")
        execute(f"PRAGMA user_version = {FORMAT_WITH_IMAGES}")
        for image in shown:
            if not execute("SELECT 1 FROM images WHERE digest = ?", (image.digest,)).fetchone():
                row = image.digest, image.media_type, *image.size, image.thumbnail, image.read()
                execute("INSERT INTO images VALUES (?,?,?,?,?,?)", row)

    def _image(self, digest: str) -> Image:
        query = "SELECT media_type, width, height, thumbnail FROM images WHERE digest = ?"
        if not (rows := self._select(query, digest)):
            raise InputError(f"{self._path} is damaged: it lacks one of its images.")
        media_type, width, height, thumbnail = rows[0]
        read = partial(images.content_in, self._path.resolve(), digest)
        return Image(digest, media_type, (width, height), thumbnail, read)

    def _task(
        self, identity: str, messages: str, answers: str, fields: str, kind: str, origin: str
    ) -> Task:
        turns = tuple(images.from_stored(turn, self._image) for turn in json.loads(messages))
        return Task(identity, turns, tuple(json.loads(answers)), json.loads(fields), kind, origin)

    def drop_tasks(self, split: str, ids: Sequence[str]) -> None:
        with self._transaction() as connection:
            query = "DELETE FROM tasks WHERE split = ? AND id = ?"
            connection.executemany(query, ((split, each) for each in ids))

    def tasks(self, split: str, limit: int = -1) -> list[Task]:
        query = "SELECT * FROM tasks WHERE split = ? ORDER BY rowid LIMIT ?"
        return [self._task(*row[1:]) for row in self._select(query, split, limit)]

    def add_groups(
        self,
        phase: str,
        step: int,
        split: str,
        groups: Sequence[Group],
        metrics: Mapping[str, float | None] | None = None,
        *,
        places: Sequence[int] | None = None,
    ) -> None:
        """`places` number the groups, if they are only some of the step's."""
        with self._transaction() as connection:
            for place, group in zip(places or range(len(groups)), groups, strict=True):
                for sample, pair in enumerate(zip(group.attempts, group.verdicts, strict=True)):
                    self._insert(Slot(phase, step, split, group.task.id, place, sample), *pair)
            rows = [(step, name, value) for name, value in (metrics or {}).items()]
            connection.executemany("INSERT INTO metrics VALUES (?,?,?,0)", rows)

    def put_attempt(self, slot: Slot, attempt: Attempt, verdict: Verdict) -> None:
        """An earlier attempt in the same slot is set aside."""
        with self._transaction() as connection:
            connection.execute(
                f"UPDATE attempts AS a SET set_aside = 1 WHERE {_LIVE} "
                "AND place = ? AND sample = ?",
                (slot.phase, slot.step, slot.place, slot.sample),
            )
            self._insert(slot, attempt, verdict)

    def reword(self, slot: Slot, verdict: Verdict) -> None:
        """For a verdict whose outcome and score are those of the stored one."""
        extracted = verdict.extracted and _storable(verdict.extracted)
        where = (slot.phase, slot.step, slot.place, slot.sample)
        with self._transaction() as connection:
            connection.execute(
                f"UPDATE attempts AS a SET extracted = ?, reason = ? WHERE {_LIVE} "
                "AND place = ? AND sample = ?",
                (extracted, _storable(verdict.reason), *where),
            )

    def attempts(self, phase: str, step: int) -> dict[tuple[int, int], tuple[Attempt, Verdict]]:
        """By place and sample, in that order."""
        completions: dict[int, list[Completion]] = {}
        for attempt, text, finish, prompt, ids, logprobs, version, *usage in self._select(
            "SELECT a.id, c.text, c.finish, p.ids, c.ids, c.logprobs, c.version, c.prompt_tokens, "
            "c.completion_tokens FROM attempts a JOIN completions c ON c.attempt = a.id "
            f"JOIN prompts p ON p.id = c.prompt WHERE {_LIVE} ORDER BY a.id, c.turn",
            phase,
            step,
        ):
            arrays = _unpack(prompt, _IDS), _unpack(ids, _IDS), _unpack(logprobs, _FLOATS)
            made = Completion(text, Finish(finish), *arrays, version, Usage(*usage))
            completions.setdefault(attempt, []).append(made)
        query = f"SELECT a.id, a.place, a.sample, a.reply, {VERDICT} FROM attempts a WHERE {_LIVE}"
        rows = self._select(f"{query} ORDER BY a.place, a.sample", phase, step)
        query = "SELECT a.id, d.content FROM attempts a JOIN details d ON d.attempt = a.id"
        details = dict(self._select(f"{query} WHERE {_LIVE}", phase, step))
        found = {}
        for number, place, sample, reply, *verdict in rows:
            own = json.loads(details.get(number, "{}"))
            attempt = restored(reply, completions.get(number, ()), own, self._image)
            found[place, sample] = attempt, verdict_from(*verdict, details=own)
        return found

    def groups(self, phase: str, step: int) -> list[Group]:
        attempts = self.attempts(phase, step)  # First, since a running evaluation only adds.
        query = f"SELECT a.place, {TASK} FROM {WITH_TASKS} WHERE {_LIVE} GROUP BY a.place"
        tasks = {place: self._task(*task) for place, *task in self._select(query, phase, step)}
        groups = [
            Group(tasks[place], *zip(*(pair for _, pair in members), strict=True))
            for place, members in groupby(attempts.items(), key=lambda item: item[0][0])
        ]
        return groups_on_one_scale(groups)

    def usage(self) -> Usage:
        """Of all that was ever sampled, also for attempts that were made again."""
        totals = "TOTAL(prompt_tokens), TOTAL(completion_tokens)"
        live = f"SELECT {totals} FROM completions JOIN attempts a ON a.id = attempt"
        lost = "SELECT attempt FROM details WHERE json_extract(content, '$.unfinished')"
        ((prompt, completion),) = self._select(f"{live} WHERE NOT set_aside OR a.id IN ({lost})")
        return Usage(int(prompt), int(completion))

    def counts(self, phase: str) -> dict[int, int]:
        """How many attempts each step of `phase` has, in order."""
        query = "SELECT step, COUNT(*) FROM attempts WHERE phase = ? AND NOT set_aside"
        return dict(self._select(f"{query} GROUP BY step ORDER BY step", phase))

    def phases(self) -> list[str]:
        """Those that have attempts, in the order in which they began."""
        query = "SELECT phase FROM attempts WHERE NOT set_aside GROUP BY phase ORDER BY MIN(id)"
        return [phase for (phase,) in self._select(query)]

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Records the seconds that the block takes."""
        started = time.perf_counter()
        yield
        with self._transaction() as connection:
            seconds = time.perf_counter() - started
            connection.execute("INSERT INTO times VALUES (?,?)", (stage, seconds))

    def times(self) -> dict[str, float]:
        return dict(self._select("SELECT stage, SUM(seconds) FROM times GROUP BY stage"))

    def seconds(self) -> float:
        """Of all the steps, evaluations and saves that were timed."""
        steps = "SELECT TOTAL(value) FROM metrics WHERE name = 'seconds'"
        return float(self._select(f"SELECT ({steps}) + (SELECT TOTAL(seconds) FROM times)")[0][0])

    def metrics(self) -> dict[int, dict[str, Any]]:
        query = "SELECT step, name, value FROM metrics WHERE NOT set_aside AND name != ?"
        rows = self._select(f"{query} ORDER BY step", VALIDATION_LOSS)
        return {
            step: {name: value for _, name, value in values}
            for step, values in groupby(rows, key=lambda row: row[0])
        }

    def validation_losses(self) -> dict[int, float]:
        """By step. SQLite keeps a loss that is not a number as NULL."""
        query = "SELECT step, value FROM metrics WHERE NOT set_aside AND name = ? ORDER BY step"
        rows = self._select(query, VALIDATION_LOSS)
        return {step: math.nan if loss is None else loss for step, loss in rows}

    def set_aside(self, phase: str, step: int | None = None) -> None:
        """The attempts of one step of `phase`, or of all, no longer count. Nor do the losses of
        a validation."""
        update = "SET set_aside = 1 WHERE step = COALESCE(?, step)"
        with self._transaction() as connection:
            connection.execute(f"UPDATE attempts {update} AND phase = ?", (step, phase))
            if phase == "validation":
                connection.execute(f"UPDATE metrics {update} AND name = ?", (step, VALIDATION_LOSS))

    def set_aside_after(self, step: int) -> None:
        """What came after a checkpoint stays in the store, but no longer counts."""
        with self._transaction() as connection:
            connection.execute("UPDATE attempts SET set_aside = 1 WHERE step > ?", (step,))
            connection.execute("UPDATE metrics SET set_aside = 1 WHERE step > ?", (step,))

    def _insert(self, slot: Slot, attempt: Attempt, verdict: Verdict) -> None:
        execute = self._connection.execute
        score = None if verdict.failed else verdict.score
        extracted = verdict.extracted and _storable(verdict.extracted)
        judged = (verdict.outcome.value, score, extracted, _storable(verdict.reason))
        number = execute(
            "INSERT INTO attempts VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?,0)",
            (*slot, _storable(attempt.reply), *judged),
        ).lastrowid
        details = details_of(attempt)
        if attempt.episode and (seen := images_in(attempt.episode.transcript)):
            self._add_images(seen)
        if verdict.parts:
            details["parts"] = [part[:4] for part in verdict.parts]
        if (roles := [part.role for part in verdict.parts]) != _usual_roles(len(roles)):
            details["roles"] = roles
        if verdict.logged:
            details["logged"] = dict(verdict.logged)
        if verdict.is_unpaid:
            details["unpaid"] = True
        if details:
            execute("INSERT INTO details VALUES (?,?)", (number, _json(details)))
        for turn, made in enumerate(to_store(attempt, details)):
            ids = np.asarray(made.prompt_ids, np.int64)
            prompt = np.where(ids < 0, IMAGE_ID, ids).astype(_IDS).tobytes()
            execute("INSERT OR IGNORE INTO prompts VALUES (NULL, ?)", (prompt,))
            ending = _storable(made.text), made.finish.value
            sampled = _pack(made.ids, _IDS), _pack(made.logprobs, _FLOATS), made.version
            execute(
                "INSERT INTO completions VALUES "
                "(?,?,?,?,(SELECT id FROM prompts WHERE ids = ?),?,?,?,?,?)",
                (number, turn, *ending, prompt, *sampled, made.usage.prompt, made.usage.completion),
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with writing(self._path), self._connection:
            yield self._connection

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {self._path}. {describe(error)}") from error

    def _select(self, query: str, *values: object) -> list[Any]:
        with self._reading():
            return self._connection.execute(query, values).fetchall()


def survives_storage(tasks: Sequence[Task]) -> bool:
    """Whether the tasks' fields would come back from the store as they are."""

    def is_json(value: object) -> bool:
        if type(value) is dict:
            return all(type(name) is str and is_json(inner) for name, inner in value.items())
        if type(value) is list:
            return all(map(is_json, value))
        return isinstance(value, str | int | float | None)

    return all(is_json(dict(task.fields)) for task in tasks)


def verdict_from(
    outcome: str,
    score: float | None,
    extracted: str | None,
    reason: str,
    *,
    details: Mapping[str, Any],
) -> Verdict:
    parts, is_unpaid = details.get("parts", ()), details.get("unpaid", False)
    roles = details.get("roles") or _usual_roles(len(parts))
    judged = tuple(
        Part(name, value, Outcome(met), doubt, role and Role(role))
        for (name, value, met, doubt), role in zip(parts, roles, strict=True)
    )
    logged = details.get("logged", {})
    return Verdict(score or 0.0, Outcome(outcome), extracted, reason, judged, is_unpaid, logged)


def _usual_roles(parts: int) -> list[Role | None]:
    """Those that a verdict's parts have if none are stored."""
    return [Role.WEIGHTED if parts > 1 else None] * parts


def _json(value: object) -> str:
    return _storable(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))


def _storable(text: str) -> str:
    """SQLite refuses half a surrogate pair, which JSON escapes and file names can hold."""
    return text.encode(errors="backslashreplace").decode()


def _pack(values: Sequence[float], dtype: str) -> bytes:
    return np.asarray(values, dtype).tobytes()


def _unpack(blob: bytes, dtype: str) -> tuple[Any, ...]:
    return tuple(np.frombuffer(blob, dtype).tolist())
