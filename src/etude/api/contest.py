"""Evaluates several strategies on the same tasks, and picks the cheapest that works."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from urllib.parse import quote

from etude.api.report import report
from etude.api.results import Contender, Estimate, EvalResult
from etude.core.attempt import Group
from etude.core.errors import EtudeError, InputError, Interrupted
from etude.evaluation.evaluator import PHASE
from etude.evaluation.scores import paired_gain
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
    best = groups(max(results, key=lambda result: result.accuracy))
    table = [
        Contender(
            each.strategy,
            each.accuracy,
            each.low,
            each.high,
            each.n,
            cost(each),
            each.tokens.completion / sum(each.outcomes.values()),
            paired_gain(best, groups(each)),
            each.workings,
        )
        for each in results
    ]
    pairs = zip(results, table, strict=True)
    return table, next(each for each, row in pairs if row.gap and row.gap.high >= 0)
