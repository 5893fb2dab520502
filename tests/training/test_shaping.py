from dataclasses import replace

import pytest
from helpers import group

from etude.core.attempt import Outcome, Verdict
from etude.training.credit.shaping import shaped


@pytest.mark.parametrize(("bonus", "scores"), [(0.1, [0.1, 0]), (-1, [-1, -1])])
def test_a_cut_off_reply_is_not_paid_for_its_length(bonus, scores):
    verdicts = Verdict(0, Outcome.WRONG), Verdict(0, Outcome.TRUNCATED)
    assert shaped(replace(group([0, 0]), verdicts=verdicts), lambda _: bonus).scores == scores
