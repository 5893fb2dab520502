"""Finds attempts anywhere in a run's store."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from etude.core.attempt import Attempt, Outcome, Verdict
from etude.core.scale import on_one_scale
from etude.core.task import Task
from etude.store.database import TASK, VERDICT, WITH_TASKS, Database, verdict_from
from etude.store.details import restored

_ENTRIES = "SELECT id, phase, step, task, sample, outcome FROM attempts WHERE NOT set_aside"
_WITH_DETAILS = "LEFT JOIN details d ON d.attempt = a.id"


class Entry(NamedTuple):
    """An attempt without its texts."""

    id: int
    phase: str
    step: int
    task: str
    sample: int
    outcome: Outcome


@dataclass(frozen=True)
class Found:
    """The attempt has no completions."""

    task: Task
    attempt: Attempt
    verdict: Verdict


class AttemptSearch(Database):
    def entries(self) -> list[Entry]:
        """All that count, in the order in which they were stored."""
        outcomes, reread = {each.value: each for each in Outcome}, self._on_one_scale()
        return [
            Entry(number, phase, step, task, sample, reread.get(number) or outcomes[outcome])
            for number, phase, step, task, sample, outcome in self._select(_ENTRIES)
        ]

    def latest(self, limit: int) -> list[Entry]:
        """The first attempts of the newest groups, the newest first."""
        query = f"{_ENTRIES} AND sample = 0 ORDER BY id DESC LIMIT ?"
        return [Entry._make((*row[:-1], Outcome(row[-1]))) for row in self._select(query, limit)]

    def _on_one_scale(self) -> dict[int, Outcome]:
        """Of the attempts whose outcome depends on the other scores of their step."""
        by_step = defaultdict(list)
        for number, phase, step, kind, details, *verdict in self._select(
            f"SELECT a.id, a.phase, a.step, t.kind, d.content, {VERDICT} "
            "FROM details d CROSS JOIN attempts a ON a.id = d.attempt "
            "JOIN tasks t ON t.split = a.split AND t.id = a.task WHERE NOT a.set_aside AND EXISTS "
            "(SELECT 1 FROM json_each(d.content, '$.parts') WHERE json_extract(value, '$[3]'))"
        ):
            judged = verdict_from(*verdict, details=json.loads(details))
            by_step[phase, step].append((number, judged, kind))
        outcomes: dict[int, Outcome] = {}
        for members in by_step.values():
            numbers, verdicts, kinds = zip(*members, strict=True)
            reread = (verdict.outcome for verdict in on_one_scale(verdicts, kinds))
            outcomes.update(zip(numbers, reread, strict=True))
        return outcomes

    def matching(self, words: str) -> set[int]:
        """The attempts that hold these, in any case: in their prompt, answer, reply or turns."""
        wanted = words.lower()
        self._connection.create_function("holds", 1, lambda text: wanted in str(text or "").lower())
        pattern = "".join(map(_like, wanted))

        def holds(text: str) -> str:
            """LIKE is many times faster, and knows only the cases of ASCII."""
            test = f"{text} LIKE ?1 ESCAPE '\\'"
            return test if wanted.isascii() else f"({test} AND holds({text}))"

        content, calls = "json_extract(value, '$.content')", "json_extract(value, '$.tool_calls')"
        last_turn = holds("json_extract(messages, '$[#-1].content')")
        tasks = (
            f"SELECT id FROM tasks WHERE {last_turn} "
            f"OR EXISTS (SELECT 1 FROM json_each(answers) WHERE {holds('value')})"
        )
        opening = holds("json_extract(content, '$.episode.opening')")
        episodes = (
            f"SELECT attempt FROM details WHERE {opening} OR EXISTS (SELECT 1 FROM "
            f"json_each(content, '$.episode.messages') WHERE {holds(content)} OR {holds(calls)})"
        )
        query = (
            f"SELECT id FROM attempts WHERE task IN ({tasks}) OR id IN ({episodes}) "
            f"OR {holds('reply')}"
        )
        return {number for (number,) in self._select(query, f"%{pattern}%")}

    def found(self, numbers: Sequence[int]) -> dict[int, Found]:
        found = {}
        for number, reply, content, *rest in self._select(
            f"SELECT a.id, a.reply, d.content, {VERDICT}, {TASK} FROM {WITH_TASKS} {_WITH_DETAILS} "
            "WHERE a.id IN (SELECT value FROM json_each(?))",
            json.dumps(numbers),
        ):
            details = json.loads(content or "{}") | {"extends": (), "asides": 0}
            verdict = verdict_from(*rest[:4], details=details)
            found[number] = Found(
                self._task(*rest[4:]), restored(reply, (), details, self._image), verdict
            )
        return found


def _like(character: str) -> str:
    if not character.isascii() and character.upper() != character:
        return "_"
    return f"\\{character}" if character in "%_\\" else character
