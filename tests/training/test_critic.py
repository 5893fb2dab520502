import random
from statistics import fmean

import pytest
import tiny
import torch
from helpers import group, load, method
from pytest import approx

from etude.core.sampling import TokenSequence
from etude.training.critic import model as critic_model
from etude.training.critic.estimates import (
    anchors,
    estimate,
    explained_variance,
    value_loss,
    whiten,
)
from etude.training.critic.model import Critic, Target


def test_advantages_and_returns():
    assert estimate([[0.5, 0.6, 0.8]], 1, 1, 1) == [(approx([0.5, 0.4, 0.2]), approx([1, 1, 1]))]
    (first, _), (second, _) = estimate([[0.5], [0.6, 0.8]], 1, 1, 0.95)
    assert first + second == approx([0.4705, 0.39, 0.2])
    assert estimate([[0, 0]], 1, 0.5, 1)[0][1] == [0.5, 1]


def test_whitening_is_over_the_whole_step():
    assert whiten([[1, 2], [3]]) == [approx((-1, 0), abs=1e-3), approx((1,), abs=1e-3)]
    assert whiten([[4]]) == [(0,)]


@pytest.mark.parametrize(
    ("length", "places"),
    [(1, [0]), (2, [0]), (11, [3, 6, 9]), (16, [4, 9, 14]), (6144, [1843, 3686, 5529, 5836])],
)
def test_anchors(length, places):
    assert anchors(length) == places


def test_the_value_loss_is_the_worse_of_clipped_and_free():
    loss = value_loss(torch.tensor([0.9, 0.2, -1]), torch.zeros(3), torch.ones(3))
    assert loss.tolist() == approx([0.125, 0.32, 2])


@pytest.mark.parametrize(("name", "later"), [("ppo", 2 * 11), ("sp3o", 2 * 3)])
def test_the_critic_warms_up_alone_and_densely(model, monkeypatch, name, later):
    covered = []
    monkeypatch.setattr(
        critic_model, "value_loss", lambda v, *a: covered.append(len(v)) or value_loss(v, *a)
    )
    made = method(name, load(model), critic_warmup=1)
    groups = [group([1.0, 0], [tuple(range(10, 21)), tuple(range(30, 41))])]
    assert made.credit(groups) == []
    made.after_step(groups)
    assert [len(example.advantage) for example in made.credit(groups)] == [11, 11]
    made.after_step(groups)
    assert covered == [2 * 11, later]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "lfm2", "falcon_h1"])
def test_the_critic_learns_what_follows_each_prefix_at_any_budget(family):
    good, bad = (TokenSequence.of_reply((1, 9), (token, 20, 2)) for token in (10, 11))

    def values(budget, batches):
        critic = Critic(load(tiny.save("m", family), batch_tokens=budget), 0)
        for _ in range(batches):
            pairs = zip((good, bad), critic.values([good, bad]), (1, 0), strict=True)
            critic.learn([Target(s, old, [reward] * 3, range(3)) for s, old, reward in pairs])
        return critic.values([good, bad])

    assert values(1000, 60) == [approx([0.5, 1, 1], abs=0.1), approx([0.5, 0, 0], abs=0.1)]
    assert values(1, 3) == [approx(own, abs=1e-4) for own in values(1000, 3)]


def test_explained_variance():
    assert explained_variance([0.75, 0.25], [1, 0]) == approx(0.75)
    assert explained_variance([0.5, 0.5], [1, 0]) == 0
    assert explained_variance([1, 1], [1, 0]) == -1
    assert explained_variance([1, 0], [1, 1]) is None


@pytest.mark.parametrize("name", ["ppo", "sp3o"])
def test_the_critic_beats_a_constant_within_a_few_batches_of_long_replies(model, name):
    """The fourth of 30 tokens decides the reward."""
    made, chance = method(name, load(model), critic_warmup=0), random.Random(0)
    for _ in range(6):
        scores = [float(place % 2) for place in range(32)]
        chance.shuffle(scores)
        replies = [(20, 21, 22, 10 + int(s), *[30 + int(s)] * 26) for s in scores]
        groups = [group(scores, replies)]
        made.credit(groups)
        explained = made.after_step(groups)["explained_variance"]
    assert explained > 0.4


def test_the_critic_learns_the_mean_of_a_rare_reward_and_not_its_median(model):
    critic, chance = Critic(load(model), 0), random.Random(0)
    reply, values = TokenSequence.of_reply((3, 4, 5), (20, 21)), []
    for _ in range(30):
        (old,) = critic.values([reply])
        values.append(old[0])
        returns = chance.sample([0.0, 4.0], counts=[14, 2], k=16)
        critic.learn([Target(reply, old, [each] * 2, range(2)) for each in returns])
    assert fmean(values[10:]) == approx(0.5, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "sp3o"])
def test_credit_goes_to_the_token_that_decides(model, name):
    made = method(name, load(model), critic_warmup=40)
    groups = [group([1.0, 0], [(10, 20, 21, 2), (11, 20, 21, 2)])]
    for _ in range(40):
        made.credit(groups)
        made.after_step(groups)
    good, bad = (example.advantage for example in made.credit(groups))
    assert good[0] - bad[0] > 3 * abs(good[-1] - bad[-1])
