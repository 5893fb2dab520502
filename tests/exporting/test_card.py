from etude.exporting.card import Training, model_card
from etude.store.record import ResultSummary

CHECKER = "/private/rewards.py:stars"
TRAINING = Training(
    base_model="base", method="grpo", lora_rank=None, max_tokens=8, checker=[CHECKER]
)


def side(n, mean, **outcomes):
    parts = {CHECKER: mean}
    return {"n": n, "accuracy": 0.0, "mean_score": mean, "outcomes": outcomes, "parts": parts}


def test_a_graded_reward_is_shown_by_its_mean_with_all_that_qualifies_it():
    gain = {"value": 1.0, "low": 0.5, "high": 1.5}
    gains = {"gain": gain, "score_gain": gain}
    rest = gains | {"before": side(7, 2, scored=7), "after": side(7, 3, scored=7)}
    result = gains | {
        "before": side(10, 2, scored=10),
        "after": side(10, 3, scored=8, checker_failed=2),
        "near_copies": 3,
        "without_near_copies": rest,
        "best_step": 0,
        "steps": [],
        "verdict": "Better.",
    }
    card = model_card(TRAINING, ResultSummary(**result), [], adapter=False, is_calibrated=True)
    for text in (
        "| 10 | 2.000 | 3.000 | +1.000 (+0.500 to +1.500) |",
        "| ` rewards.py:stars ` | 2.000 | 3.000 | |",
        "Without the 3 tasks with a near copy",
        "| 7 | 2.000 |",
        "2 attempts could not be judged",
        "The starting model was kept",
        "apply only through `etude serve`",
    ):
        assert text in card
    assert "0.0%" not in card and "/private" not in card
