"""The work of `probe`."""

from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from etude.config.base import validate
from etude.config.common import DEFAULT_IMAGE_MODEL, DEFAULT_MODEL
from etude.config.evaluate import ProbeSettings
from etude.core.attempt import Attempt, Verdict
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampling
from etude.core.task import Task, column_key
from etude.core.text import count
from etude.evaluation.evaluator import PHASE, Evaluator
from etude.evaluation.scores import unjudged_warnings, verdicts_of
from etude.evaluation.solver import Solver
from etude.jobs.dataset import digest, read_tasks
from etude.jobs.report import write_report
from etude.jobs.results import ProbeResult
from etude.policy.environments import strategy_context_of
from etude.policy.images import encode_images
from etude.policy.policy import connect
from etude.probes import covert, icl, memory, multiple_choice, prefill, reversal
from etude.probes.measures import Measure, Series, measured
from etude.runs.approval import approve_settings
from etude.runs.inherit import LONG_TOKENS
from etude.runs.lifecycle import (
    RunWriter,
    check_resume,
    free_folder,
    refusal,
    require_same_model,
    run_to_resume,
    writing_run,
)
from etude.runs.run import trained_run_in
from etude.store.database import Database
from etude.store.record import RunRecord, TaskFiles
from etude.store.run import REPORT, RunFolder
from etude.strategies.context import StrategyContext
from etude.tasks.cells import as_text
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source

if TYPE_CHECKING:
    from etude.engine.model import LocalModel

PROBES = {
    "memory": memory.PROBE,
    "icl": icl.PROBE,
    "prefill": prefill.PROBE,
    "covert": covert.PROBE,
    "reversal": reversal.PROBE,
    "spatial": multiple_choice.SPATIAL,
    "medical": multiple_choice.MEDICAL,
}
LOCAL_CONCURRENCY = 64


@dataclass(frozen=True)
class ProbeJob:
    name: str
    folder: RunFolder
    settings: ProbeSettings
    tasks: list[Task]
    record: RunRecord
    resumed: bool


def plan(
    name: str,
    out: RunFolder | None,
    given: dict[str, Any],
    *,
    questions: Source | None,
    resume: bool,
    progress: Progress,
) -> ProbeJob:
    """A folder that holds the same probe goes on. Only with `resume` may settings be left out."""
    if name not in PROBES:
        raise InputError(f"There is no probe {name!r}. Use {', '.join(PROBES)}.")
    resumed = resume or (out is not None and out.exists)
    if resumed:
        run = run_to_resume("probe", out)
        if run.record.probe != name:
            raise refusal(run, f"another name ({run.record.probe})")
        tasks = run.tasks("test")
        if not resume:
            given = _resolve_settings(validate(ProbeSettings, given), tasks).model_dump()
        elif _is_none(given.get("before")):
            given = given | {"before": ""}
        settings = check_resume(run, ProbeSettings, given).settings
        folder, record = run.folder, run.record
        if questions is not None or not resume:
            asked = _tasks(name, questions, settings, progress)
            if PROBES[name].from_questions and digest(asked) != digest(tasks):
                raise refusal(run, "other questions")
    else:
        settings = validate(ProbeSettings, given)
        tasks = _tasks(name, questions, settings, progress)
        settings = _resolve_settings(settings, tasks)
        folder, record = (
            free_folder(out, f"probe-{name}"),
            _new_record(name, settings).updated(given=list(given)),
        )
        approve_settings(None, settings, given)
    return ProbeJob(name, folder, settings, tasks, record, resumed)


def _tasks(
    name: str, source: Source | None, settings: ProbeSettings, progress: Progress
) -> list[Task]:
    probe = PROBES[name]
    if source is None:
        if probe.tasks is None:
            raise InputError(f"The {name} probe needs a file of your questions after its name.")
        return with_system(probe.tasks(settings.limit, settings.seed), settings.system)
    if probe.from_questions is None:
        raise InputError(f"The {name} probe makes its own tasks, and takes no file.")
    questions = read_tasks(source, settings.reading([]), progress)
    if settings.subset_column:
        questions = [_in_subset(question, settings.subset_column) for question in questions]
    if len(questions) > settings.limit:
        progress.note(
            f"Asking {settings.limit} of {len(questions):,} questions. --limit sets that."
        )
    tasks = probe.from_questions(questions, settings.limit, settings.seed, progress)
    return with_system(tasks, settings.system)


def _in_subset(question: Task, column: str) -> Task:
    cells = {column_key(name): cell for name, cell in question.fields.items()}
    if column_key(column) not in cells:
        raise InputError(f"{question.origin}: it has no {column!r}, which --subset-column names.")
    return replace(question, kind=as_text(cells[column_key(column)]))


def _is_none(model: object) -> bool:
    return isinstance(model, str) and model.lower() == "none"


def _resolve_settings(settings: ProbeSettings, tasks: list[Task]) -> ProbeSettings:
    """A trained run is compared with the model that it began from."""
    usual = DEFAULT_IMAGE_MODEL if any(task.images for task in tasks) else DEFAULT_MODEL
    changes: dict[str, Any] = {} if settings.model or settings.base_url else {"model": usual}
    if (run := trained_run_in(settings.model)) is not None:
        if "image_size" not in settings.model_fields_set:
            changes["image_size"] = run.record.settings.get("image_size", settings.image_size)
        if not (settings.before or settings.base_url or run.is_export):
            changes["before"] = run.record.model
    if _is_none(settings.before):
        changes["before"] = ""
    return settings.model_copy(update=changes)


def _new_record(name: str, settings: ProbeSettings) -> RunRecord:
    return RunRecord(
        kind="eval",
        command="probe",
        probe=name,
        versions={"etude": version("etude")},
        settings=settings.model_dump(mode="json"),
        tasks=TaskFiles(),
        read_for=[],
        system=settings.system,
        labels=[],
        checker=[],
        checker_files="",
        measure="probe",
    )


async def execute(job: ProbeJob, progress: Progress) -> ProbeResult:
    tasks = {"test": job.tasks}
    async with writing_run(job.folder, job.record, tasks, resumed=job.resumed) as writer:
        with job.folder.database() as database:
            attempt = partial(
                _attempt_all, job, writer=writer, database=database, progress=progress
            )
            layers_before: list[Series] = []
            if job.settings.before:
                _, layers_before = await attempt(job.settings.before, "before")
            model, layers = await attempt(job.settings.model, PHASE)
            result = _result(job, model, database, measured(layers, layers_before))
        writer.finish(result.to_dict())
    write_report(job.folder.path)
    return result


async def _attempt_all(
    job: ProbeJob, model: str, phase: str, writer: RunWriter, database: Database, progress: Progress
) -> tuple[str, list[Series]]:
    """Stores `model`'s attempts under `phase`. Returns its name, which an endpoint may supply, and
    what its hidden states show."""
    probe, settings = PROBES[job.name], job.settings.model_copy(update={"model": model})

    async def check(task: Task, attempt: Attempt) -> Verdict:
        return probe.check(task, attempt)

    async with connect(settings, progress) as (sampler, local, name):
        known, fingerprint = writer.record.fingerprints, local.fingerprint if local else name
        stored = known.get(phase)
        is_same = local.has_fingerprint(stored) if local else stored in (None, name)
        require_same_model(job.folder, model or name, is_same=is_same)
        writer.save(writer.record.updated(fingerprints=known | {phase: fingerprint}))

        if local:
            await encode_images(job.tasks, local, progress)
        usual_tokens = probe.tokens if local and not local.chat.thinks else LONG_TOKENS
        temperature = 1.0 if settings.samples > 1 else 0.0
        sampling = Sampling(settings.max_tokens or usual_tokens, 0, temperature)
        strategy = probe.strategy(strategy_context_of(StrategyContext(sampling), sampling, local))
        evaluator = Evaluator(
            tasks=job.tasks,
            samples=settings.samples,
            seed=settings.seed,
            solver=Solver(strategy, sampler, check),
            database=database,
            progress=progress,
            concurrency=LOCAL_CONCURRENCY if local else settings.concurrency,
            paid=local is None,
            phase=phase,
        )
        await evaluator.run()
        is_team = (run := trained_run_in(model)) is not None and run.is_team
        if local is None or probe.of_states is None or is_team:
            return model or name, []
        progress.begin("Reading the hidden states")
        return model or name, probe.of_states(await _states_before_replies(job.tasks, local))


async def _states_before_replies(tasks: list[Task], model: "LocalModel") -> Any:
    from etude.engine.worker import compute

    prompts = [model.chat.encode(task.messages) for task in tasks]
    states = await compute(model.prompt_states, prompts, range(1, model.depth + 1))
    return states.double().reshape(len(tasks), model.depth, -1).numpy()


def _result(job: ProbeJob, model: str, database: Database, by_layer: list[Measure]) -> ProbeResult:
    probe = PROBES[job.name]
    before = database.groups("before", 0) if job.settings.before else []
    after = database.groups(PHASE, 0)
    measures = measured(probe.series(after), probe.series(before) if before else ())
    verdicts, verdict = verdicts_of(before + after), _verdict(measures)
    if unjudged := sum(each.failed for each in verdicts):
        verdict += f" {count(unjudged, 'attempt')} could not be judged."
    return ProbeResult(
        run=job.folder.path,
        report=job.folder.path / REPORT,
        probe=job.name,
        model=model,
        before_model=job.settings.before or None,
        measures=measures + by_layer,
        verdict=verdict,
        tokens=database.usage(),
        warnings=unjudged_warnings(verdicts, "--resume tries them again."),
        unjudged=unjudged,
        complete=not unjudged,
    )


def _verdict(measures: list[Measure]) -> str:
    if not any(each.is_control and each.low > 0 for each in measures):
        return "Not measurable: the model does not clearly pass the control."
    changes = [each for each in measures if each.change]
    moved = [e.name for e in changes if e.change and not e.change.low <= 0 <= e.change.high]
    if not changes:
        return "The model passes the control, so the probe can tell its outcomes apart."
    return (
        f"The model passes the control. {len(moved)} of {len(changes)} measures changed by more "
        "than their interval, where chance would move one in twenty."
    )
