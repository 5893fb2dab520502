"""Steps of episodes, as LeRobot stores them, cut into chunks."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.task import column_key
from etude.lab.action_tokens.space import LAYOUTS, as_features
from etude.lab.arguments import PathName
from etude.lab.pictures import Array
from etude.lab.tables import column, find_column, keys, numbers, read_table, texts
from etude.tasks.table import Table

STATES = ("observation.state", "state")


def read_steps(file: PathName) -> Table:
    """A LeRobot data set has its rows under data/, and the words of its tasks under meta/."""
    root = as_path(file)
    if not ((root / "data").is_dir() and (root / "meta").is_dir()):
        return read_table(file)
    table = read_table(root / "data")
    listed = next(iter(sorted((root / "meta").glob("tasks.*"))), None)
    if listed is None or not find_column(table, "task_index"):
        return table
    tasks = read_table(listed)
    words = texts(tasks, column(tasks, "task", "__index_level_0__"))
    by_index = dict(zip(keys(tasks, "task_index"), words, strict=True))
    return table.with_column("task", [by_index.get(n, n) for n in keys(table, "task_index")])


def _parts_of(table: Table, name: str) -> list[str]:
    """NAME_0, NAME_1 and so on, or else such as NAME_x, in the file's order."""
    pattern = re.compile(rf"{re.escape(name)}[._](?!is_pad$)(.+)")
    parts = {n: found[1] for n in table.names() if (found := pattern.fullmatch(column_key(n)))}
    if all(part.isdecimal() for part in parts.values()):
        return sorted(parts, key=lambda each: int(parts[each]))
    return list(parts)


@dataclass(frozen=True)
class Demonstrations:
    """`chunks` has the rows of every run of steps within an episode, and `episodes` names that."""

    table: Table
    layout: str
    actions: Array
    features: Tensor
    chunks: Tensor
    episodes: Array
    states: Array | None

    @classmethod
    def of(cls, table: Table, layout: str, chunk: int) -> "Demonstrations":
        values = vectors(table, "action")
        if layout == "auto":
            layout = {7: "rotvec", 8: "quaternion"}.get(values.shape[1], "plain")
            if layout == "rotvec" and np.linalg.norm(values[:, 3:6], axis=1).max() > np.pi + 0.01:
                raise InputError("An action turns by over 180°. Joints are --rotation plain.")
        if LAYOUTS.get(layout, values.shape[1]) != values.shape[1]:
            raise InputError(f"A {layout} action has {LAYOUTS[layout]} numbers, and these do not.")
        lengths = np.linalg.norm(values[:, 3:7], axis=1)
        if layout == "quaternion" and np.abs(lengths - 1).max() > 0.1:
            raise InputError("An action's numbers 4 to 7 are no quaternion. See --rotation.")
        timed = find_column(table, "frame_index", "step", "timestamp")
        order = np.argsort(numbers(table, timed), stable=True) if timed else range(len(values))
        names, rows = keys(table, "episode_index", "episode"), defaultdict(list)
        for row in order:
            rows[names[row]].append(row)
        runs = [torch.tensor(own).unfold(0, chunk, 1) for own in rows.values() if len(own) >= chunk]
        if not runs:
            raise InputError(f"No episode of {table.source} has {chunk} steps.")
        chunks, features = torch.cat(runs), torch.tensor(as_features(values, layout)).float()
        state = next((n for n in STATES if find_column(table, n) or _parts_of(table, n)), None)
        states = vectors(table, state) if state else None
        episodes = np.array(names)[chunks[:, 0].numpy()]
        return cls(table, layout, values, features, chunks, episodes, states)


def vectors(table: Table, name: str) -> Array:
    """From a column of lists, or a column for each number."""
    if not find_column(table, name) and (parts := _parts_of(table, name)):
        return np.column_stack([numbers(table, each) for each in parts])
    name, found = column(table, name), list[Array]()
    for number, row in zip(table.numbers, table.rows, strict=True):
        cell = row.get(name)
        if isinstance(cell, str):
            cell = re.findall(r"[^\s,\[\]]+", cell)
        try:
            own = np.array(cell, float)
        except (TypeError, ValueError):
            own = np.array(np.nan)
        found.append(own)
        is_vector = own.ndim == 1 and len(own) and np.isfinite(own).all()
        if not is_vector or own.shape != found[0].shape:
            origin = table.origin(number)
            raise InputError(f"{origin}: {name} must be a list of numbers, as long in every row.")
    return np.array(found)
