"""The rivals in benchmarks/kv_references.py, whose figures the manual quotes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

ways = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/kv_references.py"))


def test_v_smooth_has_the_errors_of_the_worked_example():
    values = torch.tensor([10, -1, 10.6, -1.2, 9.8, -0.7, 10.2, -1.1]).view(1, 8, 1)
    ordered = ways.in_order(values, ways.cluster_order(values, block=4))
    errors = [
        float((ways.by_block(each, 4, means=means, block=4) - each).square().mean().sqrt())
        for each in (values, ordered)
        for means in (False, True)
    ]
    assert errors == pytest.approx([0.4331, 0.2707, 0.3599, 0.0154], abs=1e-4)


def test_sorting_alone_changes_no_attention():
    query, keys, values = torch.randn(3, 2, 256, 8, generator=torch.Generator().manual_seed(0))
    order, attend = ways.cluster_order(values), torch.nn.functional.scaled_dot_product_attention
    found = attend(query, ways.in_order(keys, order), ways.in_order(values, order))
    torch.testing.assert_close(found, attend(query, keys, values))


def test_exp_cast_is_that_of_the_worked_example_and_its_bytes_are_e4m3():
    scores = torch.tensor([0.0, -1, -2, -5])
    codes = ways.exp_cast(scores)
    assert codes.tolist() == [120, 108, 97, 62]
    weights = ways.decoded(codes)
    assert weights.tolist() == [256, 96, 36, 1.75]
    variation = (weights / weights.sum() - scores.softmax(0)).abs().sum() / 2
    assert float(variation) == pytest.approx(0.0054, abs=1e-4)
    every = torch.arange(127, dtype=torch.uint8)
    assert torch.equal(ways.decoded(every), every.view(torch.float8_e4m3fn).float())
