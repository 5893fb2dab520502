"""Tables from random causal graphs, which are all that the in-context model is trained on."""

import numpy as np

from etude.lab.pictures import Array

FEWEST_COLUMNS, MOST_COLUMNS, FEWEST_ROWS, MOST_ROWS, MOST_CLASSES = 3, 12, 64, 256, 10


def _of_parents(parents: Array, chance: np.random.Generator) -> Array:
    """A random linear map, small network or tree."""
    kind, count = chance.choice(3, p=[0.55, 0.3, 0.15]), parents.shape[1]
    if kind == 0:
        return parents @ chance.normal(size=count)
    if kind == 1:
        hidden = np.tanh(parents @ chance.normal(size=(count, 4)) + chance.normal(size=4))
        return np.asarray(hidden @ chance.normal(size=4))
    sides = parents[:, chance.integers(count, size=2)] > chance.normal(0, 0.5, 2)
    return np.asarray(chance.normal(size=4)[sides @ [1, 2]])


def table(rows: int, columns: int, chance: np.random.Generator) -> tuple[Array, Array]:
    """Its cells, with NaN for a gap, and each column's number of classes, or 0 for numbers."""
    nodes = chance.normal(size=(rows, columns + chance.integers(3)))
    for node in range(nodes.shape[1]):
        if node and chance.random() < 0.9:
            parents = chance.permutation(node)[: chance.integers(1, 4)]
            signal = _of_parents(nodes[:, parents], chance)
            noise = np.exp(chance.uniform(np.log(0.05), np.log(1.2))) * nodes[:, node]
            nodes[:, node] = signal / (signal.std() + 1e-6) + noise
        nodes[:, node] = (nodes[:, node] - nodes[:, node].mean()) / nodes[:, node].std()
    cells = nodes[:, chance.permutation(nodes.shape[1])[:columns]]
    classes = np.zeros(columns, int)
    for column, kind in enumerate(chance.random(columns)):
        if kind < 0.25:
            classes[column] = count = min(MOST_CLASSES, 1 + chance.geometric(0.5))
            edges = np.quantile(cells[:, column], np.sort(chance.uniform(0.1, 0.9, count - 1)))
            cells[:, column] = chance.permutation(count)[np.digitize(cells[:, column], edges)]
        elif kind < 0.4:
            cells[:, column] = np.exp(chance.uniform(0.2, 0.8) * cells[:, column])
    cells[chance.random(cells.shape) < chance.uniform(0, 0.1)] = np.nan
    return cells, classes
