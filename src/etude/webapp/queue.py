"""The commands that the app has started or is to start. Each is a process that outlives it.

The queue lies in the user's state folder, so that a folder from someone else can bring no command.
"""

import hashlib
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from etude.core.errors import EtudeError, InputError
from etude.core.files import remove, writing
from etude.core.processes import Process
from etude.runs.finding import runs_under
from etude.store.activity import VANISHED, Activity
from etude.store.outputs import state_home
from etude.store.record import Stored
from etude.store.run import RunFolder

Lane = Literal["run", "look", "use"]
"""Runs; audits and estimates; predictions and calibrations. Each takes one job at a time."""
State = Literal["waiting", "running", "done", "stopped", "failed"]
FILE, OUTPUT, LOG = "job.json", "output.json", "log.txt"
MOST_WAITING, MOST_KEPT = 100, 200
LOG_BYTES = 16_000


class Job(Stored):
    id: str
    lane: Lane
    words: list[str]
    """After `etude`."""
    run: str | None = None
    """The name of the one that it is for."""
    version: str = ""
    """Of the file that it reads, if its result is to be used again."""
    added: float
    state: State = "waiting"
    started: float | None = None
    pid: int | None = None
    created: float = 0
    is_stopping: bool = False
    error: str | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def process(self) -> Process | None:
        return None if self.pid is None else Process(self.pid, self.created)


class Queue:
    """It may be called from any thread."""

    def __init__(self, root: Path, before_run: Callable[[], None] = lambda: None) -> None:
        name = hashlib.blake2b(os.fsencode(root), digest_size=8).hexdigest()
        self._root, self._home = root, state_home() / "ui" / name
        self._before_run = before_run
        self._jobs: dict[str, Job] = {}
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._other: RunFolder | None = None
        """A run which was started elsewhere, and holds ours up."""
        self._lock = threading.RLock()

    @contextmanager
    def opened(self) -> Iterator[None]:
        with writing(self._home):
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self._home / ".lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another etude ui has {self._root} open. Use that one.") from None
        try:
            for path in self._home.glob(f"*/{FILE}"):
                with suppress(InputError):
                    job = Job.parse(RunFolder(path.parent).read_file(FILE), path)
                    self._jobs[job.id] = job
            yield
        finally:
            for job in self.jobs("look"):
                self.stop(job.id)
            lock.release()

    def jobs(self, lane: Lane | None = None, run: str | None = None) -> list[Job]:
        """The earliest first."""
        with self._lock:
            found = [
                j for j in self._jobs.values() if lane in (None, j.lane) and run in (None, j.run)
            ]
        return sorted(found, key=lambda job: job.added)

    def find(self, identity: str) -> Job:
        if (job := self._jobs.get(identity)) is None:
            raise InputError("The app no longer knows of that job.")
        return job

    def add(
        self, lane: Lane, words: list[str], *, run: str | None = None, version: str = ""
    ) -> Job:
        """The same job, if it is under way or its result still holds, is not added again."""
        with self._lock:
            for job in self.jobs(lane):
                still_holds = job.is_active or (job.state == "done" and version)
                if (
                    (job.words, job.version) == (words, version)
                    and still_holds
                    and not job.is_stopping
                ):
                    return job
            if sum(job.state == "waiting" for job in self.jobs()) >= MOST_WAITING:
                raise InputError(f"{MOST_WAITING} jobs are waiting already, which is the limit.")
            job = Job(
                id=secrets.token_hex(8),
                lane=lane,
                words=words,
                run=run,
                version=version,
                added=time.time(),
            )
            with writing(self._home):
                (self._home / job.id).mkdir()
            self._save(job)
            for old in [each for each in self.jobs() if not each.is_active][:-MOST_KEPT]:
                self.forget(old.id)
            self.advance()
            return self._jobs[job.id]

    def stop(self, identity: str) -> None:
        """A run saves first. It is asked only once, since a second signal would not wait."""
        with self._lock:
            job = self.find(identity)
            if job.state == "waiting":
                self._save(job.updated(state="stopped"))
            elif job.state == "running" and job.process and not job.is_stopping:
                self._save(job.updated(is_stopping=True))
                job.process.send(signal.SIGTERM)

    def forget(self, identity: str) -> None:
        with self._lock:
            if not self.find(identity).is_active:
                del self._jobs[identity]
                remove(self._home / identity)

    def result(self, job: Job) -> dict[str, Any] | None:
        """What it printed for `--json`."""
        try:
            return dict(json.loads((self._home / job.id / OUTPUT).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def log(self, job: Job) -> str:
        """Its end."""
        with suppress(OSError), (self._home / job.id / LOG).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_BYTES))
            return file.read().decode(errors="replace").strip()
        return ""

    def advance(self) -> None:
        """Notes which jobs have ended, and starts those whose turn it is."""
        with self._lock:
            busy = set()
            for job in self.jobs():
                if job.state == "running" and not self._has_ended(job):
                    busy.add(job.lane)
            for job in self.jobs():
                if job.state == "waiting" and job.lane not in busy:
                    busy.add(job.lane)
                    if job.lane != "run" or not self._is_another_running():
                        self._start(job)

    def _has_ended(self, job: Job) -> bool:
        if job.process is not None and job.process.is_alive:
            return False
        if child := self._children.pop(job.id, None):
            child.wait()
        if self.result(job) is not None:
            self._save(job.updated(state="done"))
            return True
        log = f"\n{self.log(job)}"
        _, is_error, message = log.rpartition("\nError: ")
        if not is_error and (job.is_stopping or "\nStopped." in log):
            self._save(job.updated(state="stopped"))
        else:
            if not is_error:
                message = log.splitlines()[-1] if "\nTraceback" in log else VANISHED
            self._save(job.updated(state="failed", error=message))
        return True

    def _is_another_running(self) -> bool:
        def is_running(folder: RunFolder) -> bool:
            activity = Activity.of(folder)
            return activity is not None and activity.process is not None

        if self._other is None or not is_running(self._other):
            self._other = next(filter(is_running, runs_under(self._root)), None)
        return self._other is not None

    def _start(self, job: Job) -> None:
        if job.lane == "run":
            self._before_run()
        job = job.updated(state="running", started=time.time())
        self._save(job)  # First, so that no crash of the app can start it twice.
        folder = self._home / job.id
        # With -P, no module in the folder can stand in for one of etude's.
        command = [sys.executable, "-P", "-m", "etude", *job.words, "--json"]
        try:
            with (folder / OUTPUT).open("wb") as output, (folder / LOG).open("wb") as log:
                child = subprocess.Popen(
                    command,
                    cwd=self._root,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            self._save(job.updated(state="failed", error=f"It could not be started: {error}"))
            return
        self._children[job.id] = child
        self._save(job.updated(pid=child.pid, created=Process.of(child.pid).created))

    def _save(self, job: Job) -> None:
        is_new = job.id not in self._jobs
        try:
            RunFolder(self._home / job.id).write(FILE, job.to_dict())
        except EtudeError:  # On a full disk, what has begun must still be followed and stopped.
            if is_new:
                raise
        self._jobs[job.id] = job
