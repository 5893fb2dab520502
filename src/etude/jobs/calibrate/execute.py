"""Grades the run's answers within a budget of calls, and fits a confidence model to them."""

from collections.abc import Sequence
from contextlib import closing

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler, with_logprobs
from etude.core.text import count
from etude.experience.calibrating import Calibrator, Graded
from etude.experience.confidence_model import NEED_EMBEDDER, NEED_LOGPROBS, SIGNALS, is_answer
from etude.experience.evidence import SignalCollector, logprobs_of
from etude.experience.spending import Costs, Scope, within
from etude.jobs.calibrate.data import LEAST_ATTEMPTS, SPLIT, CalibrationData
from etude.jobs.calibrate.plan import CalibrateJob
from etude.jobs.report import write_report
from etude.jobs.results import CalibrateResult
from etude.policy.confidence import collector_for, save_confidence_model
from etude.policy.policy import Policy, open_policy
from etude.runs.fingerprint import policy_fingerprint
from etude.runs.inherit import single_strategy
from etude.runs.lifecycle import advising
from etude.runs.stored_columns import Readers
from etude.store import fitted
from etude.store.calls import CachedSampler, CallCache
from etude.store.run import CALIBRATION, CALLS, REPORT
from etude.strategies.table import replies_in
from etude.tasks.splitting import sample_by_content

SIGNAL_CALLS = 2000
"""What the usual budget allows beyond one attempt at each task."""


async def execute(job: CalibrateJob, progress: Progress) -> CalibrateResult:
    folder = job.run.folder
    with folder.locked(), advising(on_stop="The replies are stored, so the same command goes on."):
        _keep_tasks(job)
        result = await _calibrate(job, progress)
        write_report(folder.path)
    return result


def _keep_tasks(job: CalibrateJob) -> None:
    with job.run.folder.database() as database:
        outdated = database.tasks(SPLIT) if job.options.forget else job.new_tasks
        database.drop_tasks(SPLIT, [task.id for task in outdated])
        database.add_tasks(SPLIT, Readers.of(job.specs, job.settings).narrowed(job.new_tasks))


async def _calibrate(job: CalibrateJob, progress: Progress) -> CalibrateResult:
    run, settings = job.run, job.settings
    data = CalibrationData(job, progress)
    signals = _wanted_signals(job)
    needs_logprobs = not NEED_LOGPROBS.isdisjoint(signals)
    tasks, feedback = data.unseen()
    data.require(len(tasks) + len(feedback))
    stored = data.stored_attempts(needs_logprobs=needs_logprobs)

    unanswered = sum(task.messages not in stored for task in tasks)
    whole = Scope(signals, len(tasks), unanswered, len(feedback))
    scope = _affordable(whole, job, data.warnings, progress)
    signals = list(scope.signals)
    tasks = sample_by_content(tasks, scope.tasks, 0)
    feedback = feedback[len(feedback) - scope.feedback :]  # The latest.

    with closing(CallCache(run.folder.path / CALLS)) as calls:
        opening = open_policy(settings, job.answering, run.built_in, run.record.labels, progress)
        async with opening as policy:
            fingerprint = policy_fingerprint(settings, job.answering.by_model)
            sampler = CachedSampler(policy.sampler, calls, fingerprint)
            answering = with_logprobs(sampler) if needs_logprobs else sampler
            attempts = await data.attempts(tasks, stored, policy, answering)
            fitting, held_out = data.halves(attempts, feedback)
            signals = _usable(signals, fitting + held_out)
            signals, collector = await _collector(job, policy, sampler, signals, data.warnings)
            concurrency = policy.concurrency
            if policy.model is not None:
                concurrency //= 4  # The signals of one attempt take several replies at once.
            calibrator = Calibrator(signals, collector, progress, concurrency)
            confidence_model, calibration = await calibrator.run(fitting, held_out, _max_error(job))

    save_confidence_model(
        run.folder, settings, job.answering, confidence_model, calibration, job.specs
    )
    if calibration.auroc_interval is None or calibration.auroc_interval[0] <= 0.5:
        data.warnings.append("The confidence is not shown to tell right answers from wrong ones.")
    path = run.folder.path
    return CalibrateResult(
        **vars(calibration), run=path, report=path / REPORT, warnings=data.warnings
    )


def _wanted_signals(job: CalibrateJob) -> list[str]:
    if job.options.signals:
        return [name for name in SIGNALS if name in job.options.signals]
    has_logprobs = job.settings.logprobs or not job.settings.base_url
    return [name for name in SIGNALS if has_logprobs or name not in NEED_LOGPROBS]


async def _collector(
    job: CalibrateJob, policy: Policy, sampler: Sampler, signals: list[str], warnings: list[str]
) -> tuple[list[str], SignalCollector]:
    """With the signals that it can gather. Without an embedder, only those named are missed."""
    embedder = job.settings.embedder
    try:
        return signals, await collector_for(policy, sampler, signals, embedder)
    except InputError as error:
        if job.options.signals:
            raise
        warnings.append(f"The signals that need an embedder were left out. {error}")
    signals = [name for name in signals if name not in NEED_EMBEDDER]
    return signals, await collector_for(policy, sampler, signals, embedder)


def _costs(job: CalibrateJob) -> Costs:
    settings = job.settings
    specs = job.specs or job.run.built_in
    return Costs(
        attempt=replies_in(settings.strategy, settings.turns),
        check=sum(spec.name.partition(":")[0] == "judge" for spec in specs),
        voter=replies_in(single_strategy(settings), settings.turns),
    )


def _affordable(whole: Scope, job: CalibrateJob, warnings: list[str], progress: Progress) -> Scope:
    """As much of `whole` as the budget covers. What is left out is added to `warnings`."""
    options, costs = job.options, _costs(job)
    budget = options.budget or whole.tasks * (costs.attempt + costs.check) + SIGNAL_CALLS
    scope = within(budget, whole, costs, may_drop_signals=not options.signals)
    if scope.tasks + scope.feedback < LEAST_ATTEMPTS:
        raise InputError(
            f"A budget of {count(budget, 'call')} covers fewer than the {LEAST_ATTEMPTS} graded "
            f"attempts that calibration needs. Raise --budget: {whole.calls(costs):,} covers all."
        )
    left_out = []
    if dropped := whole.signals[len(scope.signals) :]:
        left_out.append(f"the signals {', '.join(dropped)}")
    if unused := whole.tasks + whole.feedback - scope.tasks - scope.feedback:
        left_out.append(count(unused, "task"))
    if left_out:
        warnings.append(
            f"A budget of {count(budget, 'call')} left out {' and '.join(left_out)}. "
            f"--budget {whole.calls(costs)} covers all, and asks only what is new."
        )
    progress.note(f"It makes at most {count(scope.calls(costs), 'call')}. --budget sets the limit.")
    return scope


def _max_error(job: CalibrateJob) -> float | None:
    """As given, or else as in the last calibration. A limit of 1 is no limit."""
    max_error = job.options.max_error
    if max_error is None and (earlier := fitted.facts_of(job.run.folder, CALIBRATION)):
        max_error = earlier["measured"]["max_error"]
    return max_error if max_error and max_error < 1 else None


def _usable(signals: list[str], graded: Sequence[Graded]) -> list[str]:
    if all(logprobs_of(each.attempt) for each in graded if is_answer(each.attempt)):
        return signals
    if NEED_LOGPROBS.issuperset(signals):
        raise InputError("Some replies have no log-probabilities. Choose other --signals.")
    return [name for name in signals if name not in NEED_LOGPROBS]
