"""`etude calibrate`."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

from etude.api.report import report
from etude.checkers.specs import Given, Spec, parse_specs
from etude.config.common import AskSettings, CalibrateSettings, validate
from etude.core import blocking
from etude.core.blocking import Stopped, as_progress
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed, with_logprobs
from etude.core.task import Task
from etude.core.text import count
from etude.experience.calibrating import Calibrator, Graded
from etude.experience.confidence_model import SIGNALS, is_answer
from etude.experience.evidence import logprobs_of
from etude.experience.spending import Costs, Scope, within
from etude.jobs import dataset
from etude.jobs.calibration_data import LEAST, SPLIT, Record
from etude.jobs.results import CalibrateResult
from etude.policy.confidence import collector_for, save_confidence_model
from etude.policy.policy import open_policy
from etude.runs.approval import approve_checkers, approve_writing
from etude.runs.origin import Origin, asked_as, mark_of
from etude.runs.stored_columns import Readers
from etude.store import fitted
from etude.store.calls import CachedSampler, CallCache
from etude.store.run import CALIBRATION, CALLS, REPORT
from etude.strategies.table import replies_in
from etude.tasks import recorded
from etude.tasks.prompting import with_system
from etude.tasks.sources import Source
from etude.tasks.splitting import content_key, sample_by_content

SIGNAL_CALLS = 2000
"""What the usual budget allows beyond one attempt at each task."""


def calibrate(
    run: str | PathLike[str],
    tasks: Source | None = None,
    *,
    checker: Given | None = None,
    progress: bool | Progress = True,
    **settings: Any,
) -> CalibrateResult:
    """Fits the chance that a run's answer is right, for `serve` and `predict` to use.

    Args:
        run: A finished run. Its held-out tasks and its server's feedback are used.
        tasks: More tasks that it did not learn from. The run keeps them for later calibrations.
        checker: As for `train`. By default as in the last calibration, or else the run's.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude calibrate`, with underscores: `max_error=0.05`.
    """
    given, shown = {n: v for n, v in settings.items() if v is not None}, as_progress(progress)
    options = validate(CalibrateSettings, given)
    asking, origin = asked_as(run, given)
    if asking.environment:
        raise InputError("A run in an environment gives no answers to be sure of.")
    approve_writing(origin.folder)
    earlier = None if options.forget else fitted.facts_of(origin.folder, CALIBRATION)
    last_checker = earlier["checker"] if earlier else []
    specs, new = approve_checkers(origin.folder, parse_specs(checker), last_checker), list[Task]()
    if tasks is not None:
        reading = validate(CalibrateSettings, _columns(origin, given) | given).reading(
            specs or origin.built_in
        )
        reading = recorded.as_trained(replace(reading, usual_split="test"), origin.record)
        new = dataset.read_tasks(tasks, reading, shown)
        specs = specs or approve_checkers(origin.folder, [], origin.checker)
        specs = dataset.settle_checker(specs, new, shown)
        new = with_system(
            [replace(t, id=f"{derive_seed(content_key(t)):x}") for t in new], asking.system
        )
    with origin.folder.locked():
        with origin.folder.database() as database:
            old = database.tasks(SPLIT) if options.forget else new
            database.drop_tasks(SPLIT, [task.id for task in old])
            database.add_tasks(SPLIT, Readers.of(specs, asking).narrowed(new))
        record = Record(origin, asking, specs, options.limit, shown)
        result = blocking.run(_calibrate(origin, asking, options, record, new, shown), shown)
        report(origin.folder.path)
    return result


def _columns(origin: Origin, given: dict[str, Any]) -> dict[str, Any]:
    usual = origin.defaults(given)
    return {name: usual.get(name) for name in ("prompt_template", "answer_separator")}


async def _calibrate(
    origin: Origin,
    asking: AskSettings,
    options: CalibrateSettings,
    record: Record,
    new: Sequence[Task],
    progress: Progress,
) -> CalibrateResult:
    usual = SIGNALS if asking.logprobs or not asking.base_url else SIGNALS[1:]
    signals = [name for name in SIGNALS if name in (options.signals or usual)]
    path = origin.folder.path
    tasks, feedback = record.unseen(new)
    record.require(len(tasks) + len(feedback))
    stored = record.stored_attempts(needs_logprobs="logprob" in signals)
    unanswered = sum(task.messages not in stored for task in tasks)
    whole = Scope(signals, len(tasks), unanswered, len(feedback))
    scope = _affordable(whole, _costs(asking, record.specs, origin), options, record, progress)
    signals, tasks = list(scope.signals), sample_by_content(tasks, scope.tasks, 0)
    feedback = feedback[len(feedback) - scope.feedback :]
    opening = open_policy(asking, origin.built_in, origin.record["labels"], progress)
    try:
        with closing(CallCache(path / CALLS)) as calls:
            async with opening as policy:
                sampler = CachedSampler(policy.sampler, calls, mark_of(asking))
                answering = with_logprobs(sampler) if "logprob" in signals else sampler
                attempts = await record.attempts(tasks, stored, policy, answering)
                fitting, held_out = record.halves(attempts, feedback)
                signals = _usable(signals, fitting + held_out)
                collector = await collector_for(policy, sampler, signals, asking.embedder)
                concurrency = policy.concurrency // (1 if policy.model is None else 4)
                calibrator = Calibrator(signals, collector, progress, concurrency)
                confidence_model, found = await calibrator.run(
                    fitting, held_out, _max_error(origin, options)
                )
    except asyncio.CancelledError:
        raise Stopped("Stopped. The replies are stored, so the same command goes on.") from None
    save_confidence_model(origin, asking, confidence_model, found, record.specs)
    if found.auroc_interval is None or found.auroc_interval[0] <= 0.5:
        record.warnings.append("The confidence is not shown to tell right answers from wrong ones.")
    return CalibrateResult(**vars(found), run=path, report=path / REPORT, warnings=record.warnings)


def _costs(asking: AskSettings, specs: Sequence[Spec], origin: Origin) -> Costs:
    return Costs(
        attempt=replies_in(asking.strategy, asking.turns),
        check=sum(spec.name.partition(":")[0] == "judge" for spec in specs or origin.built_in),
        voter=replies_in(asking.usual_strategy, asking.turns),
    )


def _affordable(
    whole: Scope, costs: Costs, options: CalibrateSettings, record: Record, progress: Progress
) -> Scope:
    budget = options.budget or whole.tasks * (costs.attempt + costs.check) + SIGNAL_CALLS
    scope = within(budget, whole, costs, may_drop_signals=not options.signals)
    if scope.tasks + scope.feedback < LEAST:
        raise InputError(
            f"A budget of {count(budget, 'call')} covers fewer than the {LEAST} graded attempts "
            f"that calibration needs. Raise --budget: {whole.calls(costs):,} covers all."
        )
    left_out = []
    if dropped := whole.signals[len(scope.signals) :]:
        left_out.append(f"the signals {', '.join(dropped)}")
    if unused := whole.tasks + whole.feedback - scope.tasks - scope.feedback:
        left_out.append(count(unused, "task"))
    if left_out:
        record.warnings.append(
            f"A budget of {count(budget, 'call')} left out {' and '.join(left_out)}. "
            f"--budget {whole.calls(costs)} covers all, and asks only what is new."
        )
    progress.note(f"It makes at most {count(scope.calls(costs), 'call')}. --budget sets the limit.")
    return scope


def _max_error(origin: Origin, options: CalibrateSettings) -> float | None:
    earlier = fitted.facts_of(origin.folder, CALIBRATION)
    most = options.max_error or (earlier and earlier["measured"]["max_error"])
    return most if most and most < 1 else None


def _usable(signals: list[str], graded: Sequence[Graded]) -> list[str]:
    if all(logprobs_of(each.attempt) for each in graded if is_answer(each.attempt)):
        return signals
    if signals == ["logprob"]:
        raise InputError("Some replies have no log-probabilities. Choose other --signals.")
    return [name for name in signals if name != "logprob"]
