"""Evaluates several strategies on the same tasks, and picks the best or its cheaper equal."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from urllib.parse import quote

from etude.core import blocking
from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.evaluation.evaluator import PHASE
from etude.evaluation.gains import EQUAL_WITHIN, paired_scores
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import mean_scores
from etude.jobs.evaluate.execute import estimate, execute
from etude.jobs.evaluate.plan import EvalRequest, plan
from etude.jobs.report import write_report
from etude.jobs.results import Contender, Estimate, EvalResult
from etude.store.run import CALIBRATION, FEEDBACK, REPORT, STRATEGIES, RunFolder, new_folder
from etude.strategies.table import look_up
from etude.tasks.sources import short_name


def compare_strategies(
    names: Sequence[str], request: EvalRequest, progress: Progress, *, only_estimate: bool
) -> EvalResult | Estimate:
    """Each strategy is an evaluation in a folder of its own. Later calls may add others."""
    for name in names:
        look_up(name)
    if request.folder is None and request.resume:
        raise InputError("Name the folder of these strategies with --out.")
    folder = request.folder or new_folder(f"eval-{short_name(request.source)}")
    earlier = _stored_names(folder)
    names = list(dict.fromkeys([*earlier, *names]))

    def request_for(name: str) -> EvalRequest:
        own = RunFolder(folder.path / quote(name.replace(":", "-"), safe="="))
        return replace(request, folder=own, given=request.given | {"strategy": name}, resume=False)

    if only_estimate:
        estimates = [estimate(plan(request_for(name), progress)) for name in names]
        return Estimate(
            requests=sum(each.requests for each in estimates),
            prompt_tokens=sum(each.prompt_tokens for each in estimates),
            max_completion_tokens=sum(each.max_completion_tokens for each in estimates),
        )

    advice = f"To go on, repeat the command with --out {folder.path}."
    results = []
    for name in names:
        job = plan(request_for(name), progress)
        try:
            results.append(blocking.run(execute(job, progress, advice=advice), progress))
        finally:  # Also after a stop, so that the same command knows the folder for its own.
            if job.folder.exists and not (folder.path / STRATEGIES).exists():
                first = {"names": [name], "chosen": job.folder.path.name, "table": []}
                folder.write(STRATEGIES, first)
    table, chosen = _ranked(results)
    if earlier:
        chosen = _unless_in_use(folder, chosen, results)
    rows = [asdict(row) for row in table]
    folder.write(STRATEGIES, {"names": names, "chosen": chosen.run.name, "table": rows})
    write_report(folder.path, out=folder.path / REPORT)
    return replace(chosen, strategies=tuple(table))


def _stored_names(folder: RunFolder) -> list[str]:
    if (folder.path / STRATEGIES).exists():
        return list(folder.read_file(STRATEGIES)["names"])
    if folder.exists:
        raise InputError(f"{folder.path} already holds a run. Choose another --out.")
    folder.require_free()
    return []


def _unless_in_use(
    folder: RunFolder, chosen: EvalResult, results: Sequence[EvalResult]
) -> EvalResult:
    """The earlier choice stays if it has a calibration or feedback, which would be lost."""
    used = folder.path / folder.read_file(STRATEGIES)["chosen"]
    if used == chosen.run or not any((used / name).exists() for name in (CALIBRATION, FEEDBACK)):
        return chosen
    kept = next(each for each in results if each.run == used)
    warning = (
        f"{chosen.strategy} would now be chosen, but {kept.strategy} has been calibrated or "
        f"served, so the folder still stands for it. To change, use {chosen.run}."
    )
    return replace(kept, warnings=[*kept.warnings, warning])


def _ranked(results: Sequence[EvalResult]) -> tuple[list[Contender], EvalResult]:
    """The table, cheapest first, and the cheapest that is shown to be as good as the best."""

    def cost(result: EvalResult) -> float:
        return result.tokens.total / sum(result.outcomes.values())

    def groups(result: EvalResult) -> list[Group]:
        with RunFolder(result.run).database() as database:
            return database.groups(PHASE, 0)

    results = sorted(results, key=cost)
    # One that the token cap stopped early may have been lucky, so it is no candidate.
    most_done = max(result.n for result in results)
    candidates = [result for result in results if result.n == most_done]
    means = [round(mean, 9) for mean in mean_scores(list(map(groups, candidates)))]
    best = candidates[means.index(max(means))]
    best_groups, table, equals = groups(best), [], []
    grouping = Grouping.of(RunFolder(best.run).record())
    for each in results:
        paired = paired_scores(best_groups, groups(each), grouping)
        table.append(
            Contender(
                strategy=each.strategy,
                accuracy=each.accuracy,
                low=each.low,
                high=each.high,
                n=each.n,
                tokens=cost(each),
                reply_tokens=each.tokens.completion / sum(each.outcomes.values()),
                gap=paired.gain if paired else None,
                workings=each.workings,
                unjudged=each.unjudged,
                has_accuracy=each.has_accuracy,
                score_interval=each.score_interval,
                score_gap=paired.score_gain if paired else None,
            )
        )
        is_equal = paired is not None and paired.deciding_gain.low >= -EQUAL_WITHIN
        if each is best or (is_equal and each.n == most_done):
            equals.append(each)
    return table, equals[0]
