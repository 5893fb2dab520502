"""What a run is doing, from its own files and from the queue."""

import threading
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from etude.jobs.results import ListedRun
from etude.reporting.browser import Rows
from etude.reporting.facts import read_facts
from etude.reporting.plots import curves
from etude.runs.run import Run
from etude.store.run import DATABASE
from etude.store.search import AttemptSearch
from etude.webapp.queue import Job

ACTIVE = ("waiting", "starting", "running", "stopping")
LIVE_CURVES, LATEST_ATTEMPTS = 3, 4
SHARE_OF_TIME, BURST_SECONDS = 0.005, 1.0
"""Drawing may take so much of one core, and at first so many seconds more."""


def with_job(listed: ListedRun | None, path: Path, job: Job | None) -> ListedRun | None:
    """`listed` is None until the run has a folder. `job` is the last that was to start it."""
    if job is None:
        return listed
    if listed is None:
        if job.state in ("done", "stopped"):
            return None
        added = datetime.fromtimestamp(job.added, UTC).isoformat(timespec="seconds")
        is_new = "--resume" not in job.words
        listed = ListedRun(path, "", added, job.words[0], data=job.words[1:2] if is_new else [])
    if job.state == "waiting" and listed.status != "running":
        return replace(listed, status="waiting", problem=None)
    if job.state == "running" and listed.status != "finished":
        status = "running" if listed.status == "running" else "starting"
        return replace(listed, status="stopping" if job.is_stopping else status, problem=None)
    has_moved_on = datetime.fromisoformat(listed.updated).timestamp() > (job.started or 0)
    if job.state == "failed" and (not listed.status or not has_moved_on):
        return replace(listed, status="failed", problem=job.error)
    return listed


@dataclass(frozen=True)
class Drawn:
    version: int
    """When the store was last written to."""
    curves: dict[str, str]
    latest: dict[str, Any]


class Curves:
    """Draws a run anew only when it has changed, and as seldom as its share of time demands."""

    def __init__(self) -> None:
        self._drawn: dict[Path, Drawn] = {}
        self._credit, self._counted = BURST_SECONDS, time.monotonic()
        self._lock = threading.Lock()

    def of(self, run: Run) -> Drawn:
        path = run.folder.path
        version = (path / DATABASE).stat().st_mtime_ns
        with self._lock:
            now = time.monotonic()
            self._credit = min(BURST_SECONDS, self._credit + SHARE_OF_TIME * (now - self._counted))
            self._counted = now
            old = self._drawn.get(path)
            if old is None or (old.version != version and self._credit > 0):
                started = time.thread_time()
                drawn = {}
                if run.is_trained:
                    drawn = curves(read_facts(run.folder, is_brief=True), most=LIVE_CURVES)
                self._drawn[path] = Drawn(version, drawn, _latest(run))
                self._credit -= time.thread_time() - started
            return self._drawn[path]

    def forget(self, run: Path) -> None:
        with self._lock:
            self._drawn.pop(run, None)


def _latest(run: Run) -> dict[str, Any]:
    rows = Rows(is_search=run.record.method == "expert-iteration")
    with AttemptSearch(run.folder.path / DATABASE) as store:
        entries = store.latest(LATEST_ATTEMPTS)
        found = store.found([entry.id for entry in entries])
    for entry in entries:
        each = found[entry.id]
        judged = each.attempt, each.verdict
        rows.add(each.task, judged, phase=entry.phase, step=entry.step, sample=entry.sample)
    return rows.to_dict()
