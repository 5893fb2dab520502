"""`etude compare`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from etude.api.results import CompareResult
from etude.api.trained import run_at
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.comparison import compare_groups
from etude.evaluation.evaluator import PHASE
from etude.evaluation.scores import paired_gain
from etude.stats.intervals import Interval
from etude.stats.paired import FEW_TASKS
from etude.store.run import RunFolder
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import content_key

Name = str | PathLike[str]


@dataclass(frozen=True)
class _Measured:
    groups: list[Group]
    conditions: dict[str, object] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def compare(
    before: Name | Sequence[Name], after: Name | Sequence[Name] | None = None
) -> CompareResult:
    """Compares two sides task by task, and says whether the difference is more than noise.

    Args:
        before: An evaluation, a training run, or a file that `grade` wrote; or a list of them,
            one for each seed. A training run stands for its trained model.
        after: The other side. If left out, `before` must be training runs, and their starting
            model is compared with their trained one.
    """
    names = [_names(side) for side in (before, before if after is None else after)]
    sides = [
        [_measured(name, start=after is None) for name in names[0]],
        [_measured(name, start=False) for name in names[1]],
    ]
    comparison = compare_groups(*([run.groups for run in side] for side in sides))
    warnings = []
    if comparison.unpaired:
        warnings.append(f"Left out {count(comparison.unpaired, 'task')} that not every run judged.")
    runs = [run for side in sides for run in side]
    warnings += dict.fromkeys(warning for run in runs for warning in run.warnings)
    for name in dict.fromkeys(name for run in runs for name in run.conditions):
        if len({repr(run.conditions[name]) for run in runs if run.conditions}) > 1:
            warnings.append(f"The runs differ in their {name}, which alone can make a difference.")
    if comparison.n < FEW_TASKS:
        warnings.append(f"{count(comparison.n, 'task')} can show only a large difference.")
    return CompareResult(**vars(comparison), warnings=warnings)


def overall_gain(runs: Sequence[Path]) -> Interval | None:
    """Over a chain of runs: from the earliest start that was measured like the last one's end."""
    held_out = [run for run in runs if (RunFolder(run).result() or {}).get("gain")]
    if not held_out or held_out[-1] != runs[-1]:
        return None
    end, measure = _measured(runs[-1], start=False).groups, RunFolder(runs[-1]).read()["measure"]
    by_prompt = {content_key(group.task): group.task for group in end}
    for run in held_out:
        start = _measured(run, start=True).groups
        if (
            RunFolder(run).read()["measure"] == measure
            and {content_key(g.task) for g in start} == by_prompt.keys()
        ):
            return paired_gain(
                [replace(g, task=by_prompt[content_key(g.task)]) for g in start], end
            )
    return None


def _names(side: Name | Sequence[Name]) -> list[Path]:
    names = [side] if isinstance(side, str | PathLike) else side
    paths = [as_path(name) for name in names]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Each side needs at least one run, and none twice.")
    return paths


def _measured(path: Path, *, start: bool) -> _Measured:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    folder = run_at(path)
    record = folder.read() if folder else {}
    if start and record.get("kind") != "train" and "command" not in record:
        raise InputError(f"{path} is no training run, so give a second run to compare it with.")
    if folder is None:
        if path.is_dir():
            raise InputError(f"{path} is not a run folder. Evaluate a model with etude eval first.")
        return _Measured(_graded(path))
    phase = "before" if start else "after" if record["kind"] == "train" else PHASE
    with folder.database() as database:
        if not (steps := database.counts(phase)):
            raise InputError(f"{path} has no evaluated tasks. It is unfinished, or held none out.")
        groups = database.groups(phase, max(steps))
    conditions = {
        "checker": (record["checker"], record["checker_files"]),
        "system prompt": record["system"],
        "measure": record.get("measure", "answers"),
        "strategy": record.get("strategy") or record["settings"].get("strategy", "once"),
        "token limit": record["settings"]["max_tokens"],
        "temperature": record["settings"]["temperature"] if phase == PHASE else 0.0,
    }
    return _Measured(groups, conditions, [f"{path}: {text}" for text in record.get("warnings", ())])


def _graded(path: Path) -> list[Group]:
    """Rows of one task are its samples."""
    judged: dict[str, tuple[Task, list[Verdict]]] = {}
    for task in load_tasks(path, Reading(Wanted()), Progress()).tasks:
        name = max(
            (n for n in task.fields if n.replace("etude_", "") == "outcome"), default="", key=len
        )
        try:
            outcome = Outcome(task.fields.get(name, ""))
        except ValueError:
            raise InputError(
                f"{task.origin} has no outcome. etude grade --out writes one."
            ) from None
        verdict = Verdict(float(outcome is Outcome.RIGHT), outcome)
        judged.setdefault(task.id, (task, []))[1].append(verdict)
    return [
        Group(task, (Attempt(""),) * len(found), tuple(found)) for task, found in judged.values()
    ]
