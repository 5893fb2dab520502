"""A teacher writes the demonstrations of `distill`. Its attempts are an evaluation beside the run,
named for what it asks, so the same command goes on with it and another begins anew."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from etude.checkers.specs import Spec
from etude.config.train import DistillSettings
from etude.core import blocking
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.core.task import Task
from etude.core.text import count
from etude.jobs import dataset
from etude.jobs.dataset import TaskSplits
from etude.jobs.evaluate.execute import execute
from etude.jobs.evaluate.plan import EvalRequest, plan
from etude.jobs.train import data
from etude.runs.approval import inner_call
from etude.runs.run import Run, run_at
from etude.store.run import RunFolder
from etude.strategies.table import is_program
from etude.tasks.given import right_attempts

# These three are hashed into the folder's name. Any other names or order would lose users the
# replies that they have paid for, so a new setting may enter only when it is set.
SAMPLING = (
    "device",
    "dtype",
    "max_tokens",
    "seed",
    "samples",
    "temperature",
    "base_url",
    "extra_body",
)
ACTING = (
    "tools",
    "environment",
    "agent",
    "max_turns",
    "tool_output",
    "search_results",
    "embedder",
    "time_column",
)
JUDGING = ("judge_model", "judge_url")

NOT_IN_NAME = (
    "memory",
    "code_memory",
    "sandbox",
    "checker_timeout",
    "database",
    "tool_timeout",
    "agent_processes",
    "api_key_env",
    "judge_key_env",
    "concurrency",
    "request_timeout",
)
"""The teacher gets these too. They may change while it goes on."""


def demonstrate(
    splits: TaskSplits,
    specs: Sequence[Spec],
    settings: DistillSettings,
    student: RunFolder,
    progress: Progress,
) -> list[Task]:
    """The training tasks, each with the teacher's right attempts at it."""
    tasks = splits.train
    asked = _asked(settings, splits.system)
    fingerprint = derive_seed(repr(asked), dataset.digest(tasks), *map(str, specs)) % 16**6
    out = Path(f"{student.path.absolute()}-teacher-{fingerprint:06x}")
    progress.note(f"The teacher attempts the {count(len(tasks), 'training task')}, in {out.name}.")
    options = asked | {name: getattr(settings, name) for name in NOT_IN_NAME}
    # A teacher that is a run keeps its own tools, and their limits.
    if not settings.is_interactive:
        del options["tool_timeout"], options["agent_processes"]
    if settings.strategy and not run_at(settings.teacher or ""):
        options["strategy"] = settings.strategy
    given = {name: value for name, value in options.items() if value is not None}
    request = EvalRequest(tasks, RunFolder(out), list(specs), given | {"keep_trained": True})
    with inner_call():
        job = plan(request, progress)
        blocking.run(execute(job, progress, advice="To go on, repeat the command."), progress)
    pick = partial(right_attempts, most=settings.keep_attempts)
    return data.with_attempts(tasks, Run.at(job.folder), pick)


def _asked(settings: DistillSettings, system: str | None) -> dict[str, Any]:
    """The evaluation's settings that decide its attempts, in the order in which they are hashed."""
    names = SAMPLING + ACTING + JUDGING if settings.is_interactive else SAMPLING + JUDGING
    asked = {
        **{name: getattr(settings, name) for name in names},
        "model": settings.teacher,
        # The student's system prompt is in the tasks. With none, a teacher's own applies.
        "system": None if system is None else "",
        "list_labels": False,
    }
    if settings.strategy and is_program(settings.strategy):
        asked["strategy"] = settings.strategy
    return asked | settings.model_dump(
        include={"constrain", "schema", "image_size"}, exclude_defaults=True
    )
