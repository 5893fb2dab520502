"""The attempt browser's source: every attempt of a run."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from etude.core.attempt import Attempt, Verdict
from etude.reporting.browser import BY_STEP, HELD_OUT, PARTS, Rows, change_of, part_of
from etude.store.run import DATABASE
from etude.store.search import AttemptSearch, Entry
from etude.webapp.context import Context

router = APIRouter()
MOST_ROWS, LONGEST_SEARCH = 100, 1000
MAX_TEXT, MAX_TURNS = 20_000, 400
_Key = tuple[str, int | None, str, str]


@dataclass(frozen=True)
class _Index:
    """
    Attributes:
        before: For each held-out attempt, the starting model's at its task.
        sets: The ids of the attempts that no filter tells apart, by part, step, outcome and change.
    """

    entries: dict[int, Entry]
    before: dict[int, Entry]
    sets: dict[_Key, list[int]]


@lru_cache(maxsize=2)
def _index(store: Path, _version: int) -> _Index:
    with AttemptSearch(store) as search:
        entries = search.entries()
    starts = {e.task: e for e in entries if e.phase == "before" and not e.sample}
    before, by_phase = {}, defaultdict(list)
    for entry in entries:
        change = ""
        if PARTS.get(entry.phase) == HELD_OUT and entry.task in starts:
            before[entry.id] = starts[entry.task]
            change = change_of(starts[entry.task].outcome, entry.outcome)
        by_phase[entry.phase, entry.step, entry.outcome, change].append(entry.id)
    order = {phase: place for place, phase in enumerate(PARTS)}
    sets: dict[_Key, list[int]] = defaultdict(list)
    for key in sorted(by_phase, key=lambda key: order.get(key[0], len(order))):
        phase, step, outcome, change = key
        sets[part_of(phase), step if phase in BY_STEP else None, outcome.value, change] += by_phase[
            key
        ]
    return _Index({entry.id: entry for entry in entries}, before, dict(sets))


@router.get("/attempts")
def search_attempts(
    context: Context, run: str, words: Annotated[str, Query(max_length=LONGEST_SEARCH)] = ""
) -> JSONResponse:
    store = context.workspace.run(run).folder.path / DATABASE
    index, matching = _index(store, store.stat().st_mtime_ns), None
    if words:
        with AttemptSearch(store) as search:
            matching = search.matching(words)
        matching |= {number for number, start in index.before.items() if start.id in matching}
    found = []
    for (part, step, outcome, change), ids in index.sets.items():
        if own := ids if matching is None else [number for number in ids if number in matching]:
            found.append(
                {"part": part, "step": step, "outcome": outcome, "change": change, "ids": own}
            )
    return JSONResponse(found)


@router.get("/attempt-rows")
def attempt_rows(
    context: Context, run: str, ids: Annotated[list[int] | None, Query(max_length=MOST_ROWS)] = None
) -> dict[str, Any]:
    opened = context.workspace.run(run)
    store = opened.folder.path / DATABASE
    index = _index(store, store.stat().st_mtime_ns)
    entries = [index.entries[number] for number in ids or () if number in index.entries]
    starts = [index.before[entry.id] for entry in entries if entry.id in index.before]
    with AttemptSearch(store) as search:
        found = search.found([entry.id for entry in entries + starts])

    def judged(entry: Entry) -> tuple[Attempt, Verdict]:
        return found[entry.id].attempt, replace(found[entry.id].verdict, outcome=entry.outcome)

    rows = Rows(opened.record.method == "expert-iteration", MAX_TEXT, MAX_TURNS)
    for entry in entries:
        start = index.before.get(entry.id)
        rows.add(
            found[entry.id].task,
            judged(entry),
            phase=entry.phase,
            step=entry.step,
            sample=entry.sample,
            before=judged(start) if start else None,
        )
    return rows.to_dict()
