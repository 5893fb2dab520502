"""The answers of a `predict` that has not finished, in a folder that only its user can read."""

import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from etude.core.files import writing
from etude.core.sampling import Completion
from etude.store.calls import CallCache
from etude.store.outputs import state_home
from etude.store.sqlite import connect

FORMAT, ANSWERS, CALLS, LOCK = 1, "answers.sqlite", "calls.sqlite", ".lock"
SCHEMA = """
    CREATE TABLE IF NOT EXISTS answers (prompt BLOB PRIMARY KEY, answer TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS failures (prompt BLOB PRIMARY KEY)
"""


@dataclass(frozen=True, slots=True)
class Answer:
    reply: str
    is_truncated: bool
    confidence: float | None


class _Replies(CallCache):
    def put(self, key: bytes, made: list[Completion]) -> None:
        """An empty reply is not kept, so that it is asked for again."""
        if any(each.text.strip() or each.calls for each in made):
            super().put(key, made)


class KeptAnswers:
    """By a key for each prompt. Each is committed as it comes, and survives a kill.

    Attributes:
        calls: The model's single replies, for answers that take several and are not yet whole.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / ANSWERS
        for name in (ANSWERS, CALLS):  # SQLite gives its other files the same mode.
            with writing(folder / name):
                (folder / name).touch(mode=0o600)
        self._connection = connect(self._path, SCHEMA, FORMAT)
        self.calls = _Replies(folder / CALLS)
        self.calls.count()  # That opens it, so a full disk is noticed before any request.
        self.is_finished = False

    def answers(self) -> dict[bytes, Answer]:
        rows = self._execute("SELECT prompt, answer FROM answers")
        return {key: Answer(*json.loads(text)) for key, text in rows}

    def failures(self) -> set[bytes]:
        return {key for (key,) in self._execute("SELECT prompt FROM failures")}

    def put(self, key: bytes, answer: Answer) -> None:
        text = json.dumps([answer.reply, answer.is_truncated, answer.confidence])
        self._execute("INSERT OR REPLACE INTO answers VALUES (?,?)", key, text)

    def put_failure(self, key: bytes) -> None:
        self._execute("INSERT OR IGNORE INTO failures VALUES (?)", key)

    def is_empty(self) -> bool:
        any_row = self._execute("SELECT 1 FROM answers UNION ALL SELECT 1 FROM failures LIMIT 1")
        return not (any_row or self.calls.count())

    def close(self) -> None:
        self._connection.close()
        self.calls.close()

    def _execute(self, query: str, *values: object) -> list[Any]:
        with writing(self._path), self._connection:
            return self._connection.execute(query, values).fetchall()


@contextmanager
def kept_answers(job: str, other_places: Sequence[Path]) -> Iterator[KeptAnswers]:
    """The answers of `job`, which are removed once they are marked as finished.

    They go in the user's state folder or, for a user with no home to write to, in the first of
    `other_places` that can be written to.
    """
    folders = [state_home() / "predict" / job, *(p / f".etude-predict-{job}" for p in other_places)]
    with ExitStack() as stack:
        folder = _claim_any(folders, stack)
        kept = KeptAnswers(folder)
        try:
            yield kept
        finally:
            is_needless = kept.is_finished or kept.is_empty()
            kept.close()
            if is_needless:
                shutil.rmtree(folder, ignore_errors=True)


def _claim_any(folders: Sequence[Path], stack: ExitStack) -> Path:
    for folder in folders[:-1]:
        with suppress(OSError):
            return _claim(folder, stack)
    with writing(folders[-1]):
        return _claim(folders[-1], stack)


def _claim(usual: Path, stack: ExitStack) -> Path:
    """Locks it. While another process has it, the same job gets a numbered folder beside it."""
    for number in itertools.count(1):
        folder = usual if number == 1 else usual.with_name(f"{usual.name}-{number}")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # This fails if it is another user's.
        with suppress(Timeout):
            stack.enter_context(FileLock(folder / LOCK, timeout=0, mode=0o600))
            break
    return folder
