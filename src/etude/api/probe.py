"""`etude probe`."""

import asyncio
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from typing import Any

from etude.api.report import report
from etude.config.common import DEFAULT_MODEL, ProbeSettings, flag, validate
from etude.core import blocking
from etude.core.attempt import Attempt, Group, Verdict
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampling
from etude.core.task import Task
from etude.core.text import count
from etude.evaluation.evaluator import PHASE, Evaluator
from etude.evaluation.scores import unjudged_warnings, verdicts_of
from etude.evaluation.solver import Solver
from etude.jobs.evaluate.plan import MAY_CHANGE
from etude.jobs.results import ProbeResult
from etude.policy.environments import strategy_context_of
from etude.policy.policy import connect
from etude.probes import covert, icl, memory, prefill
from etude.probes.measures import Measure, measured
from etude.runs.approval import approve_settings, approve_writing
from etude.runs.origin import LONG_TOKENS, Origin
from etude.store.database import Database
from etude.store.run import RECORD, REPORT, RESULT, RunFolder, new_folder, newest_run
from etude.strategies.context import StrategyContext
from etude.tasks.prompting import with_system

PROBES = {
    "memory": memory.PROBE,
    "icl": icl.PROBE,
    "prefill": prefill.PROBE,
    "covert": covert.PROBE,
}
LOCAL_AT_ONCE = 64


def probe(
    name: str,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> ProbeResult:
    """Measures one ability against a control, on one model or before and after training.

    Args:
        name: memory, icl, prefill or covert.
        out: The run folder. By default a new one under `runs/`. The same probe goes on in it.
        resume: Continue the probe in `out`, or else the newest under `runs/`, with its settings.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude probe`, with underscores: `model="runs/a-1"`.
    """
    if name not in PROBES:
        raise InputError(f"There is no probe {name!r}. Use {', '.join(PROBES)}.")
    given, shown = {n: v for n, v in settings.items() if v is not None}, as_progress(progress)
    named = given
    if resume:
        out = out or newest_run("probe").path
        if "probe" in (earlier := RunFolder(out).read()):
            given = (
                earlier["settings"] | {"before": earlier["settings"]["before"] or "none"} | given
            )
    options = _settled(validate(ProbeSettings, given))
    folder = new_folder(f"probe-{name}") if out is None else RunFolder(out)
    tasks = with_system(PROBES[name].tasks(options.limit, options.seed), options.system)
    record: dict[str, Any] = {"kind": "eval", "command": "probe", "probe": name}
    record |= {"settings": options.model_dump(mode="json"), "versions": {"etude": version("etude")}}
    record |= {"checker": [], "checker_files": "", "read_for": [], "labels": [], "tasks": {}}
    record |= {"system": options.system, "measure": "probe"}
    if not folder.exists:
        folder.require_free()
    elif (old := folder.read()).get("probe") != name:
        raise InputError(f"{folder.path} already holds another run. Choose another --out.")
    elif changed := _differences(validate(ProbeSettings, old["settings"]), options):
        raise InputError(
            f"{folder.path} was begun with another {flag(changed[0])}. Choose another --out."
        )
    approve_settings(folder if folder.exists else None, options, named)
    if folder.exists:
        approve_writing(folder)
    with folder.locked():
        if not folder.exists:
            folder.create(record, {"test": tasks})
        result = blocking.run(_Sitting(name, options, tasks, folder, shown).run(), shown)
        folder.write(RESULT, result.to_dict())
    report(folder.path)
    return result


def _differences(old: ProbeSettings, new: ProbeSettings) -> list[str]:
    return [name for name, value in old if name not in MAY_CHANGE and value != getattr(new, name)]


def _settled(settings: ProbeSettings) -> ProbeSettings:
    changes = {} if settings.model or settings.base_url else {"model": DEFAULT_MODEL}
    if run := Origin.of(settings.model):
        if not run.is_trained:
            raise InputError(f"{settings.model} has no weights of its own. Name its model.")
        if not settings.before and not settings.base_url:
            changes["before"] = run.record["settings"]["model"]
    if settings.before.lower() == "none":
        changes["before"] = ""
    return settings.model_copy(update=changes)


@dataclass(frozen=True)
class _Sitting:
    name: str
    settings: ProbeSettings
    tasks: list[Task]
    folder: RunFolder
    progress: Progress

    async def _attempts(
        self, database: Database, model: str, phase: str
    ) -> tuple[list[Group], str]:
        probe = PROBES[self.name]

        async def check(task: Task, attempt: Attempt) -> Verdict:
            return probe.check(task, attempt)

        settings = self.settings.model_copy(update={"model": model})
        async with connect(settings, self.progress) as (sampler, local, name):
            self._require_same_model(phase, model or name, local.fingerprint if local else name)
            tokens = probe.tokens if local and not local.chat.thinks else LONG_TOKENS
            sampling = Sampling(settings.max_tokens or tokens, 0, float(settings.samples > 1))
            solver = Solver(
                probe.strategy(strategy_context_of(StrategyContext(sampling), sampling, local)),
                sampler,
                check,
            )
            concurrency = LOCAL_AT_ONCE if local else settings.concurrency
            size = self.tasks, settings.samples, settings.seed
            await Evaluator(
                *size, solver, database, self.progress, concurrency, not local, phase
            ).run()
        return database.groups(phase, 0), model or name

    def _require_same_model(self, phase: str, name: str, fingerprint: str) -> None:
        """Stored attempts stand only for the weights, or the endpoint's model, that made them."""
        record = self.folder.read()
        known = record.setdefault("fingerprints", {})
        if phase not in known:
            known[phase] = fingerprint
            self.folder.write(RECORD, record)
        elif known[phase] != fingerprint:
            raise InputError(
                f"{name} has changed since {self.folder.path} began. Choose another --out."
            )

    async def run(self) -> ProbeResult:
        with self.folder.database() as database:
            return await self._measure(database)

    async def _measure(self, database: Database) -> ProbeResult:
        probe, settings = PROBES[self.name], self.settings
        try:
            before = (
                (await self._attempts(database, settings.before, "before"))[0]
                if settings.before
                else []
            )
            after, model = await self._attempts(database, settings.model, PHASE)
        except asyncio.CancelledError:
            raise Stopped(
                f"Stopped. To go on: etude probe {self.name} --resume --out {self.folder.path}"
            ) from None
        measures = measured(probe.series(after), probe.series(before) if before else ())
        verdicts, verdict = verdicts_of(before + after), _verdict(measures)
        if unjudged := sum(each.failed for each in verdicts):
            verdict += f" {count(unjudged, 'attempt')} could not be judged."
        return ProbeResult(
            run=self.folder.path,
            report=self.folder.path / REPORT,
            probe=self.name,
            model=model,
            before_model=settings.before or None,
            measures=measures,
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
