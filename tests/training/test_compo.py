import pytest
import torch
from pytest import approx

from etude.training import compo
from etude.training.compo import RADIUS, Pair, improvement, probe, sparse_direction


def pair_and_weight(seed, words=64, scale=0.3):
    torch.manual_seed(seed)
    pair = Pair(torch.randn(6, 16), torch.randint(words, [6]), 3, lambda products: products)
    return pair, scale * torch.randn(words, 16)


def test_worked_step():
    z = torch.tensor([[1.0, 2, -1], [-1, 0, 1], [2, 1, 0], [0, -1, 1]])
    total = torch.tensor([-1.0, 1, -1, 1]) @ z
    assert sparse_direction(total, 0).tolist() == approx([-0.6247, -0.6247, 0.4685], abs=1e-4)
    assert (-0.5 * sparse_direction(total, 0.5)).tolist() == approx([0.3123, 0.3123, 0], abs=1e-4)


def test_accepted_steps_raise_the_chosen_reply_and_lower_the_rejected_one():
    accepted = 0
    for seed in range(12):
        pair, weight = pair_and_weight(seed)
        step, measures = improvement(pair, weight, None, 1600, torch.Generator().manual_seed(seed))
        assert measures["accepted_share"] == (step is not None)
        if step is not None:
            accepted += 1
            old, new = (pair.logprobs(pair.states @ w.T) for w in (weight, weight + step))
            assert (new - old)[:3].sum() > 0 > (new - old)[3:].sum()
    assert accepted >= 4


@pytest.mark.slow
@pytest.mark.parametrize("likely", [1024, 20])
def test_drawing_within_the_span_equals_drawing_whole_matrices(monkeypatch, likely):
    monkeypatch.setattr(compo, "LIKELY_WORDS", likely)
    (pair, weight), draws = pair_and_weight(0, scale=1), 40_000
    products = pair.states @ weight.T
    total, share = probe(pair, products, draws, torch.Generator().manual_seed(1))

    z = torch.randn(draws, *weight.shape)
    tables = (pair.states.double() @ (weight + RADIUS * z).double().mT).log_softmax(-1)
    helps = pair.helps(tables[:, range(6), pair.tokens] - pair.logprobs(products.double()))
    naive = torch.tensordot(1 - 2 * helps.float(), z, 1)
    assert share == approx(helps.float().mean().item(), abs=0.01)
    assert naive.norm() > 2 * (draws * weight.numel()) ** 0.5  # There is a signal to agree on,
    assert (total - naive).std() == approx((2 * draws) ** 0.5, rel=0.1)  # and only noise differs.
