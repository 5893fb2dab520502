"""The life cycle that all runs share: choose a folder, or check that the run in it may go on; lock
it; create or reopen the run; and say how to go on if the work stops.

Only `writing_run` changes anything, so a job's `plan` may call all else here.
"""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from etude.checkers.specs import Spec
from etude.config.base import Settings, Tag, flag, tagged, validate
from etude.config.common import EnvSettings
from etude.core.blocking import Stopped
from etude.core.commands import for_shell
from etude.core.credentials import masked
from etude.core.errors import CapReached, EtudeError, InputError, Interrupted
from etude.core.task import Task
from etude.core.text import describe
from etude.runs.approval import approve_resume
from etude.runs.fingerprint import edited_tools
from etude.runs.run import NOUNS, Run
from etude.store.activity import ActivityWriter
from etude.store.record import RunRecord, RunType
from etude.store.run import RESULT, RunFolder, new_folder, newest_run

S = TypeVar("S", bound=Settings)


class ResumeRefused(InputError):
    """The run cannot go on like this, so the message gets no advice to resume it."""


def free_folder(out: RunFolder | None, name: str) -> RunFolder:
    """For a new run: `out`, or else the next `runs/NAME-N`, which this claims. It makes neither."""
    folder = out or new_folder(name)
    folder.require_free()
    return folder


def run_to_resume(command: str, out: RunFolder | None) -> Run:
    """The run of `command` in `out`, or else its newest."""
    run = Run.at(out or newest_run(command))
    record, path = run.record, run.folder.path
    if record.made_by == command:
        return run
    advice = "Choose another --out."
    if record.run_type is not RunType.SERVED:
        advice = f"It was made by etude {record.made_by}. Use that, or choose another --out."
    noun = NOUNS[record.run_type]
    raise ResumeRefused(f"{path} already holds {noun}, not a run of etude {command}. {advice}")


@dataclass(frozen=True)
class Resumed(Generic[S]):
    """What a run goes on with.

    Attributes:
        specs: The given checkers, or else its own.
        edited_tools: The tools, environments and methods whose code has changed, by name. Only a
            training run goes on with any, since it can measure again.
    """

    settings: S
    specs: list[Spec]
    edited_tools: list[str]


def check_resume(
    run: Run,
    cls: type[S],
    given: Mapping[str, Any],
    specs: Sequence[Spec] = (),
    *,
    may_also_change: Collection[str] = (),
) -> Resumed[S]:
    """The run's own settings and checkers apply, if they are approved. What is given again must
    agree with them, unless it is a resumable setting."""
    _require_not_cleaned(run)
    may_change = {*tagged(cls, Tag.RESUMABLE), *may_also_change}
    settings = _resumed_settings(run, cls, given, may_change)
    if specs and list(map(str, specs)) != run.record.checker:
        raise refusal(run, f"another checker ({', '.join(run.record.checker)})")
    approved_specs = approve_resume(run.folder, settings, given, specs)
    edited = edited_tools(run.record, settings) if isinstance(settings, EnvSettings) else []
    if edited and not run.is_trained:
        raise ResumeRefused(
            f"{edited[0]} has changed since {run.folder.path} began, so new attempts would not be "
            "like the stored ones. Undo the change, or start anew with another --out."
        )
    return Resumed(settings, approved_specs, edited)


def _require_not_cleaned(run: Run) -> None:
    result = run.result if run.is_trained else None
    if result is not None and result.steps and not run.folder.checkpoints():
        raise ResumeRefused(
            f"{run.folder.path} has finished, and cannot be resumed: its last checkpoint is gone, "
            "as after etude clean. The run is as it was. To train its model further, start a new "
            f"run with --model {for_shell([str(run.folder.path)])}"
        )


def _resumed_settings(
    run: Run, cls: type[S], given: Mapping[str, Any], may_change: Collection[str]
) -> S:
    stored, asked = run.record.settings, run.record.asked
    old, new = run.settings(cls), validate(cls, {**stored, **given})
    accepted = {}
    for name in given:
        old_value, new_value = getattr(old, name), getattr(new, name)
        if name in may_change or new_value == old_value:
            # Also if it is equal, since the record has only the name of a Python object.
            accepted[name] = given[name]
        elif name in asked and new_value == asked[name]:
            continue  # The same command as before, such as with a dtype of auto.
        elif run.is_trained:
            raise refusal(run, f"{flag(name)} {new_value}: the run has {old_value}")
        else:
            raise refusal(run, f"another {flag(name)} ({asked.get(name, old_value)})")
    return validate(cls, stored | accepted)


def require_same_tasks(run: Run, digest: str, *, of_test: bool = False) -> None:
    """For tasks that were given again, or `of_test` for a --test."""
    stored = run.record.test if of_test else run.record.tasks
    if stored is None or stored.digest != digest:
        raise refusal(run, "another --test" if of_test else "other tasks")


def require_same_model(folder: RunFolder, name: str, *, is_same: bool) -> None:
    """Stored attempts stand only for the model that made them."""
    if not is_same:
        raise ResumeRefused(f"{name} has changed since {folder.path} began. Choose another --out.")


def refusal(run: Run, what: str) -> ResumeRefused:
    """Training goes on only with --resume, so its advice differs."""
    path = run.folder.path
    if run.is_trained:
        return ResumeRefused(f"Cannot resume {path} with {what}. Leave it out, or start a new run.")
    noun = NOUNS[run.record.run_type]
    return ResumeRefused(f"{path} already holds {noun} with {what}. Choose another --out.")


class RunWriter:
    """A run that this process has locked. `record` is what `run.json` holds now."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self.folder, self.record = folder, record
        self.activity = ActivityWriter.for_this_process(folder)

    @property
    def run(self) -> Run:
        return Run(self.folder, self.record)

    def save(self, record: RunRecord) -> None:
        self.folder.write_record(record)
        self.record = record

    def withdraw_result(self) -> None:
        """Call it just before changing what the result describes, and no sooner, so that a
        finished run which fails to go further stays usable."""
        self.folder.withdraw_result()

    def finish(self, result: Mapping[str, Any]) -> None:
        self.folder.write(RESULT, result)


@asynccontextmanager
async def writing_run(
    folder: RunFolder,
    record: RunRecord,
    tasks: Mapping[str, Sequence[Task]],
    *,
    resumed: bool,
    reopen: Callable[[RunWriter], Awaitable[None]] | None = None,
    advice: str | None = None,
) -> AsyncIterator[RunWriter]:
    """Locks the folder, and creates or reopens the run. After that, a stop or an error says how to
    go on. A result that the run has stays until the writer withdraws or replaces it.

    Args:
        folder: From `free_folder`, or that of the run from `run_to_resume`.
        record: What `run.json` is to hold.
        tasks: By split. Only a new run stores them.
        resumed: Whether the plan was to go on. If not, a run that has appeared since is refused.
        reopen: Readies a stored run before its record is replaced. Whatever can refuse the resume
            must come before it changes anything.
        advice: How to go on, in place of the run's own command, if it is part of another job.
    """
    with folder.locked():
        if resumed:
            writer = RunWriter(folder, folder.record())
            if reopen is not None:
                await reopen(writer)
            writer.save(record)
        else:
            folder.create(record, tasks)
            writer = RunWriter(folder, record)
        try:
            with _showing_activity(writer.activity):
                yield writer
        except asyncio.CancelledError:
            way_back = advice or how_to_go_on(writer.run)
            raise Stopped(f"Stopped. {_what_is_saved(writer.run)} {way_back}") from None
        except ResumeRefused:
            raise
        except EtudeError as error:
            way_back = advice or how_to_go_on(writer.run)
            if isinstance(error, CapReached) and advice is None:
                way_back += " --token-cap MORE"
            if writer.run.is_trained:
                way_back = f"{_what_is_saved(writer.run)} {way_back}"
            raise type(error)(f"{error}\n{way_back}") from error
        except (Exception, KeyboardInterrupt) as error:  # The user's own keeps its type.
            error.add_note(f"{_what_is_saved(writer.run)} {advice or how_to_go_on(writer.run)}")
            raise


@contextmanager
def _showing_activity(activity: ActivityWriter) -> Iterator[None]:
    activity.write()
    cause = None
    try:
        yield
    except ResumeRefused:
        raise
    except Exception as error:
        cause = masked(str(error)) if isinstance(error, EtudeError) else describe(error)
        raise
    finally:
        if cause is None:
            activity.remove()
        else:
            activity.write(error=cause)


def how_to_go_on(run: Run) -> str:
    return f"To go on: {run.resume_command}"


def _what_is_saved(run: Run) -> str:
    if not run.is_trained:
        return "What was done is stored."
    step = max(run.folder.checkpoints(), default=0)
    saved = f"The checkpoint of step {step} is saved" if step else "No step is saved yet"
    if run.result is not None:
        saved += ", and the model that the run had finished with is still there"
    return f"{saved}."


@contextmanager
def advising(*, on_stop: str = "", on_error: str = "") -> Iterator[None]:
    """Says how to go on, for work that keeps files of its own under `RunFolder.locked`.

    Args:
        on_stop: Follows "Stopped." if the work is cancelled.
        on_error: A line to add to an error, or to the stop of a job within this one.
    """
    try:
        yield
    except asyncio.CancelledError:
        raise Stopped(f"Stopped. {on_stop}".strip()) from None
    except (EtudeError, Interrupted) as error:
        if not on_error:
            raise
        raise type(error)(f"{error}\n{on_error}") from error
