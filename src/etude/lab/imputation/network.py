"""One vector for each cell, with attention along a row and then along a column."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from etude.lab.imputation import synthetic
from etude.lab.imputation.synthetic import FEWEST_COLUMNS, MOST_CLASSES, MOST_COLUMNS, MOST_ROWS
from etude.lab.pictures import Array
from etude.lab.training import Budget, fit

BINS, HEADS, CODE, MASKED_SHARE, CELLS_A_STEP = 32, 4, 16, 0.15, 3000


def standardised(cells: Tensor, context: int) -> Tensor:
    """Of `[tables, rows, columns]`, by the first `context` rows alone."""
    mean = cells[:, :context].nanmean(1, keepdim=True)
    deviation = (cells[:, :context] - mean).square().nanmean(1, keepdim=True).sqrt()
    return (cells - mean) / deviation.clamp(min=1e-12)


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)
        self.projections = nn.Linear(width, 3 * width)

    def forward(self, states: Tensor, seen: int) -> Tensor:
        """Along the third of four axes, to its first `seen` places."""
        projected = self.projections(self.norm(states)).flatten(0, 1).unflatten(2, (3, HEADS, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        found = functional.scaled_dot_product_attention(
            queries, keys[:, :, :seen], values[:, :, :seen]
        )
        return states + torch.as_tensor(self.out(found.transpose(1, 2).reshape(states.shape)))


class CellNetwork(nn.Module):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings, width, layers = settings, settings["width"], range(settings["layers"])
        self.number, self.code = nn.Linear(2, width), nn.Linear(CODE, width, bias=False)
        self.kind = nn.Embedding(MOST_CLASSES + 2, width)  # Then a masked class and number.
        self.along_rows = nn.ModuleList(_Attention(width) for _ in layers)
        self.along_columns = nn.ModuleList(_Attention(width) for _ in layers)
        self.mlps = nn.ModuleList(
            nn.Sequential(
                *(nn.LayerNorm(width), nn.Linear(width, 2 * width)),
                *(nn.GELU(), nn.Linear(2 * width, width)),
            )
            for _ in layers
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, MOST_CLASSES + 2))

    def forward(self, cells: Tensor, classes: Tensor, codes: Tensor, context: int) -> Tensor:
        """For each cell after the `context` rows, logits of its classes or of its quantile bins."""
        is_class, is_masked = classes[:, None] > 0, cells.isnan()
        values = standardised(cells, context).nan_to_num().clamp(-6, 6)
        kinds = torch.where(is_masked, MOST_CLASSES + (~is_class).long(), cells.nan_to_num().long())
        states = torch.where(
            (is_class | is_masked)[..., None],
            0.5 * self.kind(kinds.clamp(0, MOST_CLASSES + 1)),
            self.number(torch.stack([values, values.tanh()], -1)),
        )
        states = states + self.code(codes)[:, None]
        for rows, columns, mlp in zip(self.along_rows, self.along_columns, self.mlps, strict=True):
            states = rows(states, states.shape[2])
            states = columns(states.transpose(1, 2), context).transpose(1, 2)
            states = states + mlp(states)
        found = self.head(states[:, context:])
        # Bins have an order, so two numbers give their logits: where they peak, and how sharply.
        places = torch.special.ndtri((torch.arange(BINS, device=cells.device) + 0.5) / BINS)
        of_bins = 3 * found[..., -2:-1] * places - 3 * found[..., -1:] * places**2
        of_classes = functional.pad(found[..., :-2], (0, BINS - MOST_CLASSES))
        is_absent = torch.arange(BINS, device=cells.device) >= classes[:, None, :, None]
        return torch.where(is_class[..., None], of_classes.masked_fill(is_absent, -1e4), of_bins)


def pretrain(network: CellNetwork, budget: Budget, seed: int) -> list[float]:
    chance, device = np.random.default_rng(seed), next(network.parameters()).device
    shares = torch.arange(1, BINS, device=device) / BINS

    def loss() -> Tensor:
        # Small tables are cheap, and teach the most for their cost.
        rows = int(
            synthetic.FEWEST_ROWS * (MOST_ROWS / synthetic.FEWEST_ROWS) ** chance.random() ** 2
        )
        columns = int(chance.triangular(FEWEST_COLUMNS, FEWEST_COLUMNS, MOST_COLUMNS + 1))
        count, context = max(1, CELLS_A_STEP // (rows * columns)), int(0.6 * rows)
        drawn = zip(*(synthetic.table(rows, columns, chance) for _ in range(count)), strict=True)
        cells, classes = (torch.tensor(np.array(each), device=device) for each in drawn)
        cells = cells.float()
        truth = cells[:, context:].clone()
        is_masked = torch.rand_like(truth) < MASKED_SHARE
        is_masked[:, :, 0] = True
        cells[:, context:][is_masked] = torch.nan
        logits = network(cells, classes, torch.randn(count, columns, CODE, device=device), context)
        edges = cells[:, :context].nanquantile(shares, 1).permute(1, 2, 0)
        bins = (truth[..., None] > edges[:, None]).sum(-1)
        targets = torch.where(classes[:, None] > 0, truth.nan_to_num().long(), bins)
        scored = is_masked & ~truth.isnan()
        return functional.cross_entropy(logits[scored], targets[scored])

    return fit(network, loss, budget, "Pretraining on synthetic tables")


@torch.no_grad()
def in_context(network: CellNetwork, cells: Array, classes: Array, column: int) -> Array | None:
    """That column's gaps, from the columns most related to it and up to 256 of its known rows."""
    if classes[column] > MOST_CLASSES:
        return None
    is_gap, device = np.isnan(cells[:, column]), next(network.parameters()).device
    known = np.random.default_rng(0).permutation(np.flatnonzero(~is_gap))[:MOST_ROWS]
    centred = standardised(torch.tensor(cells[known])[None], len(known))[0].nan_to_num().numpy()
    related = np.abs(centred.T @ centred[:, column]) + len(known) * (classes > 0) / 2
    related[column] = np.inf
    shown = [n for n in np.argsort(-related) if classes[n] <= MOST_CLASSES][:MOST_COLUMNS]
    codes = torch.randn(1, len(shown), CODE, generator=torch.Generator().manual_seed(0)).to(device)
    kinds, values = torch.tensor(classes[None, shown], device=device), np.sort(cells[known, column])
    origin = np.where(classes == 0, np.nan_to_num(cells[known]).mean(0), 0)  # Float32 is coarse.
    means = np.quantile(values, (np.arange(8 * BINS) + 0.5) / 8 / BINS).reshape(BINS, 8).mean(1)
    found = []
    for asked in np.split(np.flatnonzero(is_gap), range(1024, is_gap.sum(), 1024)):
        table = torch.tensor((cells[np.r_[known, asked]] - origin)[None, :, shown]).float()
        chances = network(table.to(device), kinds, codes, len(known))[0, :, 0].softmax(1).cpu()
        found.append(chances.argmax(1).numpy() if classes[column] else chances.numpy() @ means)
    return np.concatenate(found)
