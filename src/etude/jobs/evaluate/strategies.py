"""Evaluates several strategies on the same tasks, and picks the best or its cheaper equal."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from urllib.parse import quote

from etude.api.report import report
from etude.core.attempt import Group
from etude.core.errors import EtudeError, InputError, Interrupted
from etude.evaluation.evaluator import PHASE
from etude.evaluation.gains import EQUAL_WITHIN, paired_scores
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import mean_scores
from etude.jobs.results import Contender, Estimate, EvalResult
from etude.store.run import CALIBRATION, FEEDBACK, REPORT, STRATEGIES, RunFolder, new_folder
from etude.strategies.table import look_up

Sit = Callable[[str, RunFolder, bool], EvalResult | Estimate]


def contest(
    names: Sequence[str], folder: RunFolder | None, source: str, sit: Sit, *, resume: bool
) -> EvalResult | Estimate:
    """Each strategy is an evaluation in a folder of its own. Later calls may add others."""
    for name in names:
        look_up(name)
    if folder is None and resume:
        raise InputError("Name the folder of these strategies with --out.")
    folder, earlier = folder or new_folder(f"eval-{source}"), list[str]()
    if (folder.path / STRATEGIES).exists():
        earlier = folder.read_file(STRATEGIES)["names"]
    elif folder.exists:
        raise InputError(f"{folder.path} already holds a run. Choose another --out.")
    else:
        folder.require_free()
    names = list(dict.fromkeys([*earlier, *names]))
    runs = [RunFolder(folder.path / quote(name.replace(":", "-"), safe="=")) for name in names]
    results = []
    for name, run in zip(names, runs, strict=True):
        try:
            results.append(sit(name, run, False))
        except (EtudeError, Interrupted) as error:
            text, found, _ = str(error).partition("To go on: ")
            raise type(error)(
                f"{text}To go on, repeat the command with --out {folder.path}." if found else text
            ) from error
        finally:
            if not (folder.path / STRATEGIES).exists() and run.exists:
                folder.write(STRATEGIES, {"names": [name], "chosen": run.path.name, "table": []})
    if estimates := [asdict(each) for each in results if isinstance(each, Estimate)]:
        return Estimate(**{name: sum(each[name] for each in estimates) for name in estimates[0]})
    done = [each for each in results if isinstance(each, EvalResult)]
    table, chosen = _ranked(done)
    if (
        earlier
        and (used := folder.path / folder.read_file(STRATEGIES)["chosen"]) != chosen.run
        and any((used / name).exists() for name in (CALIBRATION, FEEDBACK))
    ):
        kept = next(each for each in done if each.run == used)
        warning = (
            f"{chosen.strategy} would now be chosen, but {kept.strategy} has been calibrated or "
            f"served, so the folder still stands for it. To change, use {chosen.run}."
        )
        chosen = replace(kept, warnings=[*kept.warnings, warning])
    rows = [asdict(row) for row in table]
    folder.write(STRATEGIES, {"names": names, "chosen": chosen.run.name, "table": rows})
    report(folder.path, out=folder.path / REPORT)
    return replace(chosen, strategies=tuple(table))


def _ranked(results: Sequence[EvalResult]) -> tuple[list[Contender], EvalResult]:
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
    grouping = Grouping.of(RunFolder(best.run).read())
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
