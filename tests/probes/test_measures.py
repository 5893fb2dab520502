import pytest

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.probes.measures import Series, measured, task_for, values_of


@pytest.mark.parametrize("form", ["share", "gap"])
def test_unjudged_items_count_and_make_no_finding(form):
    verdicts = [Verdict(1.0, Outcome.RIGHT)] * 10 + [Verdict.failure("refused")] * 30
    groups = [
        Group(task_for(item, "plain", ["Hi"]), (Attempt(""),), (verdict,))
        for item, verdict in enumerate(verdicts)
    ]
    series = [Series("Right", values_of(groups, lambda _, verdict: verdict.correct), form)]
    (measure,) = measured(series, series)
    assert (measure.value, measure.before, measure.n, measure.high) == (0.25, 0.25, 40, 1)
    assert measure.low < (0.25 if form == "share" else 0)
    assert measure.change.low < 0 < measure.change.high
