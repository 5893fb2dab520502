"""The loss of PANORAMA's mask selector, and its file, which lies beside the model's weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid

from etude.checkers.regions import LEAST_OVERLAP
from etude.core.errors import InputError
from etude.core.sampling import Sampler
from etude.core.selection import SELECTOR_FILE
from etude.engine.model import LocalModel
from etude.engine.selection.proposals import Proposer
from etude.engine.selection.sampler import SelectingSampler
from etude.engine.selection.selector import MaskSelector
from etude.training.checkpoints import VERSION, reading

FORMAT = 1
SEGMENTER = "segmenter"
"""The tensor with its name's bytes."""
MATCHED_WEIGHT, SCORE_WEIGHT = 0.25, 0.1


def matched(logits: Tensor, overlaps: Tensor) -> Tensor:
    """Which proposals stand for a phrase's references, from their IoUs, `[references, proposals]`.

    No loss can mend a proposal, so one that overlaps too little to count is never matched.
    """
    counts = overlaps >= LEAST_OVERLAP
    dice = 2 * overlaps / (1 + overlaps)
    gains = (dice + SCORE_WEIGHT * logits.detach().sigmoid()) * counts
    references, proposals = map(torch.from_numpy, linear_sum_assignment(gains, maximize=True))
    is_matched = torch.zeros(len(logits), dtype=torch.bool)
    is_matched[proposals] = counts[references, proposals]
    return is_matched


def focal_losses(logits: Tensor, is_matched: Tensor) -> Tensor:
    right = logsigmoid(torch.where(is_matched, logits, -logits))
    weights = torch.where(is_matched, MATCHED_WEIGHT, 1 - MATCHED_WEIGHT)
    return -weights * (1 - right.exp()) ** 2 * right


def selection_loss(logits: Tensor, overlaps: Sequence[Tensor]) -> Tensor:
    """Of one image, with a row of logits and a table of IoUs for each phrase."""
    is_matched = torch.stack(list(map(matched, logits, overlaps)))
    return 2 * focal_losses(logits, is_matched).sum() / is_matched.sum().clamp(min=1)


def save_selector(selector: MaskSelector, segmenter: str, folder: Path) -> None:
    name = torch.tensor(list(segmenter.encode()), dtype=torch.uint8)
    tensors = selector.state_dict() | {SEGMENTER: name}
    save_file(tensors, folder / SELECTOR_FILE, {VERSION: str(FORMAT)})


def load_selector(folder: Path, state_width: int) -> tuple[MaskSelector, str]:
    """With the name of its segmenter."""
    with reading(folder / SELECTOR_FILE, FORMAT) as tensors:
        segmenter = bytes(tensors.pop(SEGMENTER).tolist()).decode()
        width, description_width = tensors["scorer.0.weight"].shape
        selector = MaskSelector(state_width, description_width, width)
        own = selector.state_dict()
        if {n: t.shape for n, t in tensors.items()} != {n: t.shape for n, t in own.items()}:
            raise InputError(f"{folder / SELECTOR_FILE} is for another model.")
        selector.load_state_dict(tensors)
    return selector, segmenter


def selecting_sampler(model: LocalModel, ordinary: Sampler) -> SelectingSampler:
    selector, segmenter = load_selector(Path(model.name), model.width)
    return SelectingSampler(model, Proposer(model, segmenter), selector, ordinary)
