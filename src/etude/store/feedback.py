"""What a server has replied, and what its users said of that."""

import json
import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from etude.core import calls
from etude.core.files import writing
from etude.core.messages import Message, as_dicts
from etude.core.progress import Progress
from etude.core.task import Task
from etude.store.sqlite import connect, make_private, reading

FORMAT = 1
CONTENT = ("reply", "is_whole", "logprobs", "mark", "is_withheld")
SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, choice INTEGER NOT NULL, time REAL NOT NULL,
    content TEXT NOT NULL, correct INTEGER, answer TEXT, kind TEXT NOT NULL DEFAULT '',
    UNIQUE (id, choice)
);
CREATE INDEX IF NOT EXISTS graded ON replies (correct, number)
"""

KEPT_WITH_IMAGES = 1000
"""A reply with no grade holds its images, so it stays only while it is among so many latest."""


@dataclass(frozen=True)
class Served:
    """
    Attributes:
        messages: As the client sent them, without the run's system prompt.
        is_whole: False if the reply was cut off, or calls a tool on its way to an answer.
        mark: The way of answering, or nothing if the client changed it.
        is_withheld: Whether the client got an abstention in its place.
        tools: Those that the model was shown, if its run answers with calls.
        answer: The right one, where feedback has made it known.
    """

    id: str
    choice: int
    messages: tuple[Message, ...]
    reply: str
    is_whole: bool
    logprobs: Sequence[float]
    mark: str
    is_withheld: bool = False
    tools: Sequence[calls.Tool] | None = None
    confidence: float | None = None
    correct: bool | None = None
    answer: str | None = None
    kind: str = ""
    time: float = 0
    """Of the grade."""

    @property
    def task(self) -> Task:
        answers = () if self.answer is None else (self.answer,)
        return Task(
            f"{self.id}-{self.choice}",
            self.messages,
            answers,
            {} if self.tools is None else {calls.FIELD: self.tools},
            self.kind,
            f"the feedback on {self.id}",
        )


class Feedback:
    """It may be called from any thread. Of the replies with no grade, the latest `keep` stay."""

    def __init__(self, path: Path, keep: int = 0) -> None:
        self._path, self._keep, self._lock = path, keep, threading.Lock()
        self._connection = connect(path, SCHEMA, FORMAT)

    @classmethod
    def for_writing(cls, path: Path, keep: int) -> "Feedback":
        make_private(path)
        return cls(path, keep)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def add(self, replies: Sequence[Served]) -> None:
        with self._lock, writing(self._path), self._connection as connection:
            connection.executemany(
                "INSERT INTO replies (id, choice, time, content) VALUES (?,?,?,?)",
                [(served.id, served.choice, time.time(), _content(served)) for served in replies],
            )
            connection.execute(
                "DELETE FROM replies WHERE correct IS NULL "
                "AND number <= (SELECT MAX(number) FROM replies) - ?",
                (self._keep,),
            )
            connection.execute(
                "DELETE FROM replies WHERE correct IS NULL AND instr(content, ?1) AND number "
                "BETWEEN last_insert_rowid() - ?2 - ?3 AND last_insert_rowid() - ?2",
                ('"url": "data:image/', KEPT_WITH_IMAGES, len(replies)),
            )

    def find(self, identity: str, choice: int) -> Served | None:
        return next(iter(self._select("id = ? AND choice = ?", identity, choice)), None)

    def grade(self, served: Served) -> None:
        """It is on the disk when this returns. A later grade replaces an earlier one."""
        grade = served.time, served.correct, served.answer, served.kind
        with self._lock, writing(self._path):
            self._connection.execute("PRAGMA synchronous = FULL")
            with self._connection as connection:
                connection.execute(
                    "INSERT INTO replies (id, choice, content, time, correct, answer, kind) "
                    "VALUES (?,?,?,?,?,?,?) ON CONFLICT (id, choice) DO UPDATE "
                    "SET time = ?, correct = ?, answer = ?, kind = ?",
                    (served.id, served.choice, _content(served), *grade, *grade),
                )
            self._connection.execute("PRAGMA synchronous = NORMAL")

    def graded(self) -> list[Served]:
        """The last to be graded first."""
        return self._select("correct IS NOT NULL ORDER BY time DESC")

    def least_sure(self, limit: int) -> list[Served]:
        """Those with no grade. Without a confidence, the probability of the reply stands in."""
        logprob = "(SELECT TOTAL(value) FROM json_each(content, '$.logprobs'))"
        chance = f"COALESCE(json_extract(content, '$.confidence'), chance_of({logprob}))"
        self._connection.create_function("chance_of", 1, lambda total: math.exp(min(0, total)))
        return self._select(f"correct IS NULL ORDER BY {chance}, number LIMIT ?", limit)

    def _select(self, where: str, *values: object) -> list[Served]:
        query = (
            f"SELECT id, choice, content, correct, answer, kind, time FROM replies WHERE {where}"
        )
        with self._lock, reading(self._path, "Move it away to go on without its feedback."):
            rows = self._connection.execute(query, values).fetchall()
            contents = [json.loads(row[2]) for row in rows]
        found = []
        for row, content in zip(rows, contents, strict=True):
            identity, choice, _, correct, answer, kind, when = row
            content["messages"] = tuple(map(Message.from_dict, content["messages"]))
            grade = None if correct is None else bool(correct)
            found.append(
                Served(
                    identity, choice, **content, correct=grade, answer=answer, kind=kind, time=when
                )
            )
        return found


def _content(served: Served) -> str:
    content = {name: getattr(served, name) for name in CONTENT}
    if served.tools is not None:
        content["tools"] = served.tools
    if served.confidence is not None:
        content["confidence"] = served.confidence
    return json.dumps(content | {"messages": as_dicts(served.messages)})


def graded_in(path: Path, progress: Progress | None = None) -> list[Served]:
    if not path.exists():
        return []
    if not os.access(path, os.R_OK):
        if progress is not None:
            progress.warn(f"{path} is private to another user, so its feedback is left out.")
        return []
    with closing(Feedback(path)) as feedback:
        return feedback.graded()
