"""Pretrains the in-context model, or fills a table's gaps and writes a marked copy."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from etude.core.errors import InputError
from etude.core.files import writing
from etude.core.paths import as_path, cache_home
from etude.core.progress import Progress
from etude.core.text import count
from etude.lab import training
from etude.lab.arguments import Count, Device, Layers, Minutes, PathName, Seed, Width, validated
from etude.lab.imputation import network as net
from etude.lab.imputation.columns import Column, columns_of
from etude.lab.imputation.methods import (
    BASELINES,
    BLEND,
    Gaps,
    Trial,
    blended,
    guessed,
    try_methods,
)
from etude.lab.pictures import Array
from etude.lab.result import Report, Result
from etude.lab.scores import by_unit, compare
from etude.lab.tables import read_table
from etude.lab.training import Budget, seeded
from etude.reporting.plots import BLUE, GREY
from etude.tasks.writers import free_names, require_faithful

IN_CONTEXT, WINNERS = "the in-context model", "each column's winner"
SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet")


def model_folder() -> Path:
    return cache_home() / "fill-1"


@validated
def fill(
    file: PathName | None = None,
    *,
    missing: list[str] | None = None,
    pretrain: bool = False,
    width: Width = 64,
    layers: Layers = 4,
    minutes: Minutes = 30,
    steps: Count | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Fill a table's gaps by whichever method wins on its known cells.

    Args:
        file: CSV, TSV, JSON, JSONL, Parquet or xlsx. It is not changed.
        missing: What stands for a gap, beside an empty cell. Repeat it for several. By default NA,
            N/A, NaN, null and ?.
        pretrain: Train the in-context model on synthetic tables, and keep it in your cache, in
            the place of any earlier one. From then on it joins the other methods.
        width: Of that model.
        layers: Of that model.
    """
    if file is None and not pretrain:
        raise InputError("Name a table to fill, or give --pretrain.")
    table, report = None if file is None else read_table(file), Report("fill", out, progress)
    budget, place = Budget(minutes, steps, report.progress), training.device_named(device)
    columns = [] if table is None else columns_of(table, missing, report)
    if pretrain:
        with writing(model_folder()):
            model_folder().mkdir(parents=True, exist_ok=True)
        with seeded(seed):
            network = net.CellNetwork(width=width, layers=layers).to(place)
            losses = net.pretrain(network, budget, seed)
        recipe = network.settings | {"steps": len(losses), "seed": seed}
        training.save(model_folder() / training.WEIGHTS, "fill", network, recipe)
        report.note(f"The in-context model took {len(losses):,} steps, and is in {model_folder()}.")
        report.plot("Pretraining loss", training.loss_curve(losses))
    if file is None or table is None:
        return report.finish()

    methods = BASELINES | {BLEND: blended}
    report.result.notes += table.notes
    if (model_folder() / training.WEIGHTS).exists():
        model = training.load(model_folder(), "fill", net.CellNetwork).to(place)
        methods[IN_CONTEXT] = lambda gaps, n: net.in_context(model, gaps.cells, gaps.classes, n)
    else:
        report.note("etude lab fill --pretrain adds an in-context model to these methods.")
    suffix = as_path(file).suffix.lower()
    target = f"filled{suffix if suffix in SUFFIXES else '.csv'}"
    require_faithful(Path(target), table.rows, lambda row: table.origin(table.numbers[row]), 1)
    classes = np.array([len(each.classes) for each in columns])
    gaps = Gaps(np.column_stack([each.values for each in columns]), classes)
    wanted = [n for n, each in enumerate(columns) if np.isnan(each.values).any()]
    trial = try_methods(gaps, methods, wanted, seed, report.progress)
    rows, marks = [dict(row) for row in table.rows], [list[str]() for _ in table.rows]
    for n in report.track("Filling", wanted):
        values = columns[n].cells(guessed(methods[trial.winner(n)], gaps, n))
        for row, value in zip(np.flatnonzero(np.isnan(columns[n].values)), values, strict=True):
            rows[row][columns[n].name] = value
            marks[row].append(columns[n].name)
    (mark,) = free_names(["filled"], table.names())
    report.write_rows(target, [r | {mark: ", ".join(m)} for r, m in zip(rows, marks, strict=True)])
    report.note(
        f"{report.result.out / target} has {count(sum(map(len, marks)), 'filled cell')}, which its "
        f"column {mark!r} names. They are guesses, and understate the spread."
    )
    _describe(trial, columns, wanted, report)
    return report.finish()


def _describe(trial: Trial, columns: list[Column], wanted: list[int], report: Report) -> None:
    if not len(trial.rows):
        return
    errors = {WINNERS: trial.errors_of_winners()} | trial.errors
    own = {name: by_unit(each, trial.rows) for name, each in errors.items()}
    baselines = {name: own.pop(name) for name in BASELINES}
    report.add(compare("Error on known cells", "rows", own, baselines, is_error=True))
    report.note("An error is squared, in its column's deviations, or is 1 for a wrong class.")
    rows = []
    for n in np.intersect1d(wanted, trial.columns):
        means = {name: float(e[trial.columns == n].mean()) for name, e in trial.errors.items()}
        gaps = int(np.isnan(columns[n].values).sum())
        rows.append({"column": columns[n].name, "gaps": gaps, "filled by": trial.winner(n)} | means)
    report.table("Error by column", rows)
    report.plot("Error on known cells", partial(_draw, own | baselines))


def _draw(errors: dict[str, Array], axes: Axes) -> None:
    colours = [GREY if name in BASELINES else BLUE for name in errors]
    axes.barh(list(errors), [each.mean() for each in errors.values()], color=colours)
    axes.invert_yaxis()
    axes.grid(False)
