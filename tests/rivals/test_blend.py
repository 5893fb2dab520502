import asyncio
import math

import numpy as np
import pytest
from scipy.special import log_softmax

from etude.rivals.blend import Blend, Opinions, choose_blend, fit_temperature, gather_opinions

RIVAL = {"lost": 0.6, "top_up": 0.2, "refund": 0.1, "pin": 0.06, "fee": 0.04}


class Scorer:
    def __init__(self, **chances):
        self.chances, self.asked = chances, []

    async def __call__(self, replies):
        self.asked.append(list(replies))
        return [math.log(self.chances[r]) if r in self.chances else -math.inf for r in replies]


def answer(blend, reply, scorer):
    return asyncio.run(blend.answer(reply, RIVAL, scorer))


def test_nothing_is_scored_where_they_agree_or_one_answers_alone():
    scorer = Scorer()
    assert answer(Blend(0.5), "It is gone.\nAnswer: Lost", scorer) == "It is gone.\nAnswer: Lost"
    assert answer(Blend(0), "no label", scorer) == "no label"
    assert answer(Blend(1), "fee", scorer) == "lost"
    assert scorer.asked == []


def test_a_disagreement_is_settled_on_the_short_list():
    scorer = Scorer(fee=0.95, lost=0.04, top_up=0.01)
    # fee: 0.95 * 0.04 = 0.038, and lost: 0.04 * 0.6 = 0.024.
    assert answer(Blend(0.5), "fee", scorer) == "fee"
    assert scorer.asked == [["lost", "top_up", "refund", "fee"]]
    # With the roots of the model's: 0.975 * 0.04 = 0.039, and 0.2 * 0.6 = 0.12.
    assert answer(Blend(0.5, model_temperature=2), "fee", scorer) == "lost"
    assert answer(Blend(0.5, rival_temperature=0.5), "fee", scorer) == "lost"
    assert answer(Blend(0.75), "fee", scorer) == "lost"


def test_the_answer_may_be_neithers_first_and_the_reply_no_label():
    assert answer(Blend(0.5), "fee", Scorer(fee=0.5, top_up=0.45, lost=0.05)) == "top_up"
    assert answer(Blend(0.5), "Sorry, I", Scorer(refund=0.9, lost=0.1)) == "refund"
    assert answer(Blend(0.5), "", Scorer()) == "lost"


def test_an_impossible_label_has_a_finite_score():
    opinions = asyncio.run(gather_opinions("b", {"a": 1.0, "b": 0.0}, Scorer(b=1)))
    assert opinions == Opinions("b", ["a", "b"], [-50, 0], [0, -50])


def test_the_temperature_makes_the_odds_match_the_accuracy():
    # Odds of 81 to 1, but right 3 times in 4: 81 ** (1 / 4) = 3.
    logprobs = [[0, -math.log(81)]] * 400
    assert fit_temperature(logprobs, [[True, False]] * 300 + [[False, True]] * 100) == 4
    assert fit_temperature(logprobs[:2], [[False, False]] * 2) == 1
    assert 0.7 < fit_temperature(logprobs[:5], [[True, False]] * 5) <= 1


def chosen(both=0, model=0, rival=0):
    """From how many tasks only those get right. Neither is surer when it is right."""
    sure, other = [-0.1, -2.4], [-2.4, -0.1]
    agreed, split = Opinions("a", "ab", sure, sure), Opinions("b", "ab", other, sure)
    answers = [["A"]] * both + [["B"]] * model + [["A"]] * rival
    return choose_blend([agreed] * both + [split] * (model + rival), answers)


def test_a_side_that_is_clearly_worse_gets_no_say():
    # Of 10 disagreements, 9 or more fall to one side 1.1% of the time, and 8 or more 5.5%.
    assert chosen(50, model=9, rival=1).answerer == "model"
    assert chosen(50, model=1, rival=9).answerer == "rival"
    assert chosen(50, model=8, rival=2).rival_weight == 0.5
    assert chosen(50).rival_weight == 0.5
    assert chosen().answerer == "model"


def test_another_weight_must_clearly_beat_the_even_one():
    def weight(times):
        # Each is right as often, but the model only where the rival is a little surer than it.
        steady = [Opinions("a", "ab", [0, -9], [0, -9])] * 50
        close = Opinions("b", "ab", [-1, 0], [0, -1.5])
        clear = Opinions("b", "ab", [-1, 0], [0, -9])
        answers = [["a"]] * 50 + [["b"]] * times + [["a"]] * times
        return choose_blend(steady + [close] * times + [clear] * times, answers).rival_weight

    assert (weight(2), weight(8)) == (0.5, 0.25)


def simulated(draw, n, model_skill, rival_skill):
    """Two classifiers of ten labels with some errors in common: one too sure, and one too unsure."""
    truth, common = draw.integers(10, size=n), draw.normal(size=(n, 10))
    model, rival = (
        log_softmax(
            sureness * skill * (skill * np.eye(10)[truth] + 0.6 * common + 0.8 * draw.normal(size=(n, 10))),
            axis=1,
        )
        for skill, sureness in ((model_skill, 4), (rival_skill, 0.5))
    )  # fmt: skip
    opinions = []
    for ours, theirs in zip(model, rival, strict=True):
        short = list(dict.fromkeys([*np.argsort(-theirs)[:3], ours.argmax()]))
        opinions.append(
            Opinions(str(ours.argmax()), list(map(str, short)), ours[short], theirs[short])
        )
    return opinions, [[str(label)] for label in truth]


def accuracy(blend, opinions, answers):
    return np.mean([[blend.pick(o)] == a for o, a in zip(opinions, answers, strict=True)])


@pytest.mark.parametrize(
    ("skills", "size", "least_gain"),
    [((3, 3), 30, 0.02), ((3, 3), 200, 0.02), ((1, 3), 100, -0.005), ((3, 1), 100, -0.005)],
)
def test_in_simulation_it_gains_from_equals_and_loses_nothing_to_the_weak(skills, size, least_gain):
    draw = np.random.default_rng(0)
    test = simulated(draw, 2000, *skills)
    best = max(accuracy(Blend(weight), *test) for weight in (0, 1))
    blends = [choose_blend(*simulated(draw, size, *skills)) for _ in range(8)]
    served = np.mean([accuracy(blend, *test) for blend in blends])
    assert served >= best + least_gain
    assert served > accuracy(Blend(0.5), *test) - 0.01
