"""The arithmetic of PANORAMA's mask selector."""

import io
import math

import PIL.Image
import pytest
import torch
from tiny_vision import as_bytes

from etude.core.regions import Region
from etude.engine.selection.proposals import Proposals, describe
from etude.engine.selection.sampler import selected
from etude.engine.selection.segmenter import Masks, without_copies
from etude.training.selection import focal_losses, matched, selection_loss

LIKELY = math.log(0.8 / 0.2)


def strips(*spans):
    """Masks of 4 rows and 8 columns, each over a span of the columns."""
    masks = torch.zeros(len(spans), 4, 8, dtype=torch.bool)
    for mask, (start, end) in zip(masks, spans, strict=True):
        mask[:, start:end] = True
    return masks


def test_the_focal_loss_of_a_score_of_four_fifths():
    losses = focal_losses(torch.tensor([LIKELY, LIKELY]), torch.tensor([True, False]))
    assert losses.tolist() == pytest.approx([0.0022, 0.7725], abs=5e-5)


def test_an_images_loss_is_doubled_and_divided_by_its_matches():
    overlaps = [torch.tensor([[0.9, 0.0]]), torch.tensor([[0.0, 0.7]])]
    loss = selection_loss(torch.full((2, 2), LIKELY), overlaps)
    assert float(loss) == pytest.approx(2 * (2 * 0.00223 + 2 * 0.77253) / 2, abs=1e-4)


@pytest.mark.parametrize(
    "logits, overlaps, wanted",
    [
        ([0, 0, 0], [[0.9, 0.8, 0], [0.85, 0.1, 0]], [True, True, False]),  # One to one.
        ([-5, 5], [[0.80, 0.78]], [False, True]),  # Its own score settles a near tie.
        ([-5, 5], [[0.9, 0.5]], [True, False]),
        ([5, 5], [[0.4, 0.1]], [False, False]),
        ([], [[]], []),
    ],
)
def test_matching(logits, overlaps, wanted):
    assert matched(torch.tensor(logits).float(), torch.tensor(overlaps)).tolist() == wanted


def test_near_copies_and_empty_masks_are_no_proposals():
    masks = Masks(strips((0, 5), (0, 6), (0, 0), (0, 3)), torch.tensor([0.5, 0.75, 1, 0.25]))
    assert without_copies(masks).qualities.tolist() == [0.75, 0.25]


def test_a_description_has_the_mean_patch_and_the_box():
    patches = torch.tensor([[[3.0, 0, 0], [0, 0, 3]]])
    (own,) = describe(strips((2, 8)), torch.tensor([0.9]), patches).tolist()
    normalised = [0, -math.sqrt(1.5), math.sqrt(1.5)]  # Of the mean, which is 1, 0 and 2.
    shape = [0.25, 0, 1, 1, math.log(0.75), 0, 1, 0.9]
    assert own == pytest.approx([*normalised, *shape], abs=1e-4)


def test_proposals_are_compared_and_given_in_the_images_pixels():
    proposals = Proposals((80, 40), strips((0, 4), (2, 8)), torch.empty(0))
    mask = PIL.Image.new("1", (80, 40))
    mask.paste(1, (0, 0, 40, 40))
    for shape in ({"box": [0, 0, 40, 40]}, {"mask": as_bytes(mask)}):
        assert proposals.overlaps(Region.of({"label": "a"} | shape)).tolist() == [1, 0.25]
    region = proposals.region(1, "a")
    assert region.box == PIL.Image.open(io.BytesIO(region.mask)).getbbox() == (20, 0, 80, 40)


def test_a_phrase_selects_the_best_mask_of_each_object():
    proposals = Proposals((8, 4), strips((0, 3), (0, 4), (5, 8), (4, 5)), torch.empty(0))
    assert selected([1, 2, 0.5, -0.1], proposals) == [1, 2]
