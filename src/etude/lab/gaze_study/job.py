"""Makes or reads a table of features, tests each, and predicts the label from all."""

from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Any

import numpy as np
from matplotlib.axes import Axes
from pydantic import Field, NonNegativeFloat

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.task import column_key
from etude.lab.arguments import PathName, validated
from etude.lab.gaze_study.features import CATEGORIES, of_window, read_tracks
from etude.lab.gaze_study.statistics import clustered, confusions, macro_f1, predicted
from etude.lab.pictures import Array
from etude.lab.result import Report, Result
from etude.lab.scores import Floats, compare, q_values, rank_biserial
from etude.lab.tables import as_numbers, column, find_column, keys, numbers, read_table, texts
from etude.reporting.plots import BLUE, GREY
from etude.tasks.table import Table

DIALOGUE = ("dialogue", "dialogue_id", "dialog", "interaction", "interaction_id")
FEWEST_DIALOGUES, MOST_FEATURES = 3, 1000
FOLD_WIDENING = 2**0.5
"""Folds share their training data, which about doubles the variance (Nadeau and Bengio, 2003)."""


@validated
def gaze(
    file: PathName,
    labels: PathName | None = None,
    *,
    features: list[str] | None = None,
    controls: list[str] | None = None,
    label_column: str = "label",
    dialogue_column: str | None = None,
    group_column: str | None = None,
    categories: list[str] | None = None,
    before: NonNegativeFloat = 0,
    after: NonNegativeFloat = 1.5,
    coverage: Annotated[float, Field(ge=0, le=1)] = 0.3,
    folds: Annotated[int, Field(ge=2)] = 10,
    out: PathName | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Test whether coded behaviour predicts a label, by dialogue.

    Args:
        file: Intervals, with the columns dialogue, who, start, end and category. Without LABELS,
            a table of features with a dialogue and a label in each row.
        labels: Moments, with the columns dialogue, start, end and label, and perhaps who.
        features: A feature's name, or a pattern such as ``*_share_*``. Repeat it for several. By
            default all that are made from intervals.
        controls: A column beside the label that holds no gaze. Repeat it for several.
        label_column: It holds 1 and 0, or yes and no.
        dialogue_column: By default dialogue or interaction, with or without _id.
        group_column: Names dialogues that share people. Then those groups are held out whole, and
            each test is made for them too.
        categories: What a code of yours is, as in up=partner. Repeat it for several.
        before: Seconds by which a window begins before its moment.
        after: Seconds by which it goes on after it.
        coverage: The share of a window for which each person must have been observed.
        folds: The most that the predictions are made in.
    """
    report = Report("gaze", out, progress)
    table, names = read_table(labels or file), [dialogue_column] if dialogue_column else DIALOGUE
    dialogues, truth = np.array(keys(table, *names)), numbers(table, label_column)
    if not np.isin(truth, (0, 1)).all():
        raise InputError(f"{table.source}: {label_column} must hold only 1 and 0, or yes and no.")
    kept = np.arange(len(truth))
    report.result.notes += table.notes
    if labels is not None:
        intervals = read_table(file)
        tracks = read_tracks(intervals, keys(intervals, *names), _renamed(categories or []))
        windows = _windows(table, dialogues, tracks, (before, after), coverage)
        kept = np.array(list(windows), int)
        report.note(f"{len(kept):,} of {len(truth):,} windows had both people observed enough.")
        made = next(iter(windows.values()), {})
        values = {name: np.array([w[name] for w in windows.values()], float) for name in made}
        values = {name: values[name] for name in _matching(features or ["*"], list(made))}
    elif features:
        taken = {column(table, *names), column(table, label_column)}
        offered = [name for name in table.names() if name not in taken]
        values = {name: numbers(table, name).round(12) for name in _matching(features, offered)}
    else:
        raise InputError("Name a file of labels, or else this file's --features.")

    truth, clusters = truth[kept].astype(int), {"dialogue": dialogues[kept]}
    if group_column:
        clusters["group"] = np.array(keys(table, group_column))[kept]
    unit, groups = list(clusters.items())[-1]
    if min(len(set(groups[truth == each])) for each in (0, 1)) < FEWEST_DIALOGUES:
        raise InputError(f"Each label must occur in at least {FEWEST_DIALOGUES} {unit}s.")
    inputs = {"gaze": np.column_stack(list(values.values()))}
    if controls:
        inputs["the controls alone"] = np.hstack([_control(table, n)[kept] for n in controls])
        inputs["gaze and the controls"] = np.hstack(list(inputs.values()))
    try:
        found = {name: predicted(each, truth, groups, folds) for name, each in inputs.items()}
    except ValueError:
        raise InputError("A fold has only one label to learn from. Raise --folds.") from None
    found["the majority class"] = np.full(len(truth), int(truth.mean() >= 0.5))
    counts = {name: confusions(truth, each, groups) for name, each in found.items()}
    # The majority class scores so low by macro-F1 that even noise beats it.
    rates = np.bincount(found["gaze"], minlength=2) / len(truth)
    counts["guessing at its own rate"] = counts["gaze"].sum(2, keepdims=True) * rates
    own = {name: counts.pop(name) for name in inputs if name.startswith("gaze")}
    report.add(
        compare("Macro-F1", f"{unit}s", own, counts, pooled=macro_f1, widening=FOLD_WIDENING)
    )
    _test(values, truth, clusters, report)
    if labels is not None:
        about = (
            {"dialogue": d, "label": int(t)} for d, t in zip(dialogues[kept], truth, strict=True)
        )
        report.write_rows(
            "features.csv", [a | w for a, w in zip(about, windows.values(), strict=True)]
        )
    return report.finish()


def _renamed(given: list[str]) -> dict[str, str]:
    parts = (each.casefold().rpartition("=") for each in given)
    pairs = {code.strip(): category.strip() for code, _, category in parts}
    if not all(code and category in CATEGORIES for code, category in pairs.items()):
        raise InputError("--categories takes CODE=partner, CODE=task or CODE=away.")
    return pairs


def _windows(
    table: Table, dialogues: Array, tracks: Any, margins: tuple[float, float], coverage: float
) -> dict[int, dict[str, float]]:
    """By row. With no column who, the first person is the first by name."""
    starts, ends = numbers(table, "start", "time"), numbers(table, "end", "time")
    people = keys(table, "who", "speaker") if find_column(table, "who", "speaker") else None
    found = {}
    for row, dialogue in enumerate(dialogues):
        own, who = tracks.get(dialogue, {}), people[row] if people else None
        if who and len(own) == 2 and who not in own:
            raise InputError(f"{table.origin(table.numbers[row])}: {who} is not in {dialogue}.")
        start, end = max(0, starts[row] - margins[0]), ends[row] + margins[1]
        if (features := of_window(own, who, start, end, coverage)) is not None:
            found[row] = features
    if not found:
        raise InputError("No window has both people observed enough. Are all times in seconds?")
    return found


def _matching(patterns: list[str], names: list[str]) -> list[str]:
    found = []
    for pattern in patterns:
        if not (own := [n for n in names if fnmatchcase(column_key(n), column_key(pattern))]):
            raise InputError(f"--features {pattern} matches none of {', '.join(names):.600}.")
        found += own
    if len(found) > MOST_FEATURES:
        raise InputError(f"There are over {MOST_FEATURES:,} features, which is the limit.")
    return list(dict.fromkeys(found))


def _control(table: Table, name: str) -> Floats:
    """Its numbers, or a column for each of its values."""
    cells = [cell.casefold() for cell in texts(table, column(table, name))]
    if not np.isnan(values := as_numbers(cells)).any():
        return values[:, None]
    if np.isnan(values).mean() < 0.5:
        return numbers(table, name)[:, None]  # Which names the cell that is no number.
    if len(set(cells)) > MOST_FEATURES:
        raise InputError(f"The control {name} has over {MOST_FEATURES:,} values.")
    return np.asarray(np.array(cells)[:, None] == np.unique(cells), float)


def _test(
    values: dict[str, Floats], truth: Array, clusters: dict[str, Array], report: Report
) -> None:
    rows: list[dict[str, Any]] = []
    for name, own in report.track("Testing each feature", values.items()):
        effect, p = rank_biserial(own[truth == 1], own[truth == 0])
        rows.append({"feature": name, "rank-biserial": effect, "q by window": p})
        for unit, ids in clusters.items():
            slope, rows[-1][f"q by {unit}"] = clustered(own, truth, ids)
            rows[-1].setdefault("log-odds a deviation", slope)
    for unit in ("window", *clusters):
        name = f"q by {unit}"
        for row, q in zip(rows, q_values([row[name] for row in rows]), strict=True):
            row[name] = q
        clear = sum(row[name] < 0.05 for row in rows)
        report.note(f"Tested by {unit}, {clear} of {len(rows)} features have a q under 0.05.")
    report.note("Windows are not independent. Nothing here says whether one person understood.")
    report.table("Features", sorted(rows, key=lambda row: row[name]))
    report.plot("Each feature's effect, and how sure it is", partial(_draw, rows, name))


def _draw(rows: list[dict[str, Any]], name: str, axes: Axes) -> None:
    sureness = -np.log10([max(row[name], 1e-12) for row in rows])
    axes.scatter([row["rank-biserial"] for row in rows], sureness, s=12, color=BLUE)
    axes.axhline(-np.log10(0.05), color=GREY, linestyle="--", linewidth=1)
    axes.set_xlabel("rank-biserial correlation", color=GREY)
    axes.set_ylabel(f"−log₁₀ {name}", color=GREY)
