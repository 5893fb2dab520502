"""Drafted tokens change how many passes a reply takes, and nothing else."""

import random

import pytest
from helpers import load

from etude.core.constraint import Constraint
from etude.core.sampling import Sampling
from etude.engine.scheduling import drafting
from etude.engine.scheduling.drafting import drafts_for, look_up
from etude.engine.scheduling.drawing import SequenceState


@pytest.mark.parametrize(
    ("ids", "draft"),
    [
        ((1, 2, 3, 4, 5, 1), (2, 3)),
        ((1, 2, 3, 9, 2, 4, 1, 2), (3, 9)),  # The longer match wins.
        ((2, 3, 2, 4, 2), (4, 2)),  # Of two as long, the later.
        ((1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4), (5, 6, 7)),
        ((0xD800, 7, 200_000, 0xD800), (7, 200_000)),
        ((1, 2, 3), ()),
        ((1,), ()),
    ],
)
def test_look_up(ids, draft):
    assert look_up(ids, 3, None) == draft


def test_no_draft_begins_with_a_forbidden_token():
    assert look_up((1, 2, 3, 9, 2, 4, 1, 2), 3, mask=1 << 4) == (4, 1)
    assert look_up((1, 2, 3, 9, 2, 4, 1, 2), 3, mask=1 << 9) == ()


def test_only_a_few_greedy_sequences_get_drafts():
    def sequence(limit=20, temperature=0):
        sampling = Sampling(limit, temperature=temperature)
        return SequenceState(tuple(range(9)), sampling, random.Random(0), ids=[0])

    assert drafts_for([sequence()], 32) == [(1, 2)]
    assert drafts_for([sequence(limit=3)], 32) == [(1,)]
    assert drafts_for([sequence(), sequence(temperature=1)], 32) == [(1, 2), ()]
    assert drafts_for([sequence()] * 4, 32) == [()] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_bfloat16_gets_no_drafts(installed, model, dtype, monkeypatch):
    local, asked = load(model, dtype=dtype), []
    monkeypatch.setattr(drafting, "look_up", lambda *given: asked.append(given) or ())
    replies(local, None)
    assert bool(asked) == (dtype == "float32")


def replies(local, constraint):
    """Of a greedy sequence beside a sampled one, and then of their next turns."""
    local.forget()
    prompts, made, steps = [(5, 6, 7), (8, 9)], [], 0
    for _ in range(2):
        sequences = [
            SequenceState(prompt, Sampling(30, 30, temperature=heat), random.Random(0))
            for prompt, heat in zip(prompts, (0, 1), strict=True)
        ]
        sequences[0].constraint = constraint
        for sequence in sequences:
            local.scheduler.add(sequence)
        while not sequences[0].finish:
            local.scheduler.step()
            steps += 1
        while local.scheduler.busy:
            local.scheduler.step()
        made += sequences
        prompts = [(*each.prompt, *each.ids, 5) for each in sequences]
    return [each.ids for each in made], [p for each in made for p in each.logprobs], steps


@pytest.mark.parametrize("regex", [None, "([0-9]ab[0-9]){12}"])
@pytest.mark.parametrize("right_share", [0, 0.7, 1])
def test_replies_are_the_same_whatever_is_drafted(
    installed, model, regex, right_share, monkeypatch
):
    local, constraint = load(model), regex and Constraint(f"start: /{regex}/")
    monkeypatch.setattr(drafting, "PASS_TOKENS", 1)
    ids, logprobs, steps = replies(local, constraint)
    truth, draw = (5, 6, 7, *ids[0], 5, *ids[2]), random.Random(0)

    def guess(known, most, mask):
        ahead = truth[len(known) :][:most]
        return tuple(token if draw.random() < right_share else token ^ 1 for token in ahead)

    monkeypatch.setattr(drafting, "PASS_TOKENS", 12)
    monkeypatch.setattr(drafting, "look_up", guess)
    found, found_logprobs, found_steps = replies(local, constraint)
    assert found == ids and found_logprobs == pytest.approx(logprobs, abs=1e-4)
    assert found_steps == steps if right_share == 0 else found_steps < 0.7 * steps
