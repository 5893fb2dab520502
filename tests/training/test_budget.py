import pytest

from etude.training.budget import TimeBudget
from etude.training.seams import Stage


@pytest.mark.parametrize(
    ("spent", "taken", "stage", "steps"),
    [
        (30, [2, 2, 2], {}, 28),  # 100 - 30 - 20 leaves 50 seconds, at 2 a step.
        (30, [2, 2, 2], {"time_share": 0.5}, 14),  # Half of the 56 that there were.
        (30, [2, 2, 2], {"steps": 10}, 10),
        (95, [2, 2, 2], {}, 3),
        (30, [], {}, 1000),
        (85, [], {}, 0),
        (30, [], {"answers_a_step": 50}, 2),
        (70, [], {"answers_a_step": 50}, 0),
        (40, [100] + [1] * 20, {}, 61),  # Only the latest steps set the pace.
    ],
)
def test_the_steps_that_fit(spent, taken, stage, steps):
    budget = TimeBudget(100, spent=lambda: spent, reserve=lambda: 20, answer_seconds=lambda: 0.5)
    given = {"label": "", "steps": 1000, "lr": 0, "prepare": None} | stage
    assert budget.steps_for(Stage(**given), taken) == steps
