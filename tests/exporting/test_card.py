from dataclasses import replace

from etude.exporting.card import Training, model_card
from etude.store.record import ResultSummary
from etude.tasks.shared_prompt import SharedPrompt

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
    card = model_card(
        TRAINING, ResultSummary(**result), SharedPrompt(), adapter=False, is_calibrated=True
    )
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


def test_the_card_tells_the_weights_apart_from_what_etude_serves():
    gain = {"value": 0.02, "low": 0.01, "high": 0.03}
    result = ResultSummary(
        before=side(900, 0, wrong=900),
        after=side(900, 0, wrong=900) | {"accuracy": 0.92},
        gain=gain,
        best_step=1,
        steps=[{"reward": None}, {"reward": 0.5}],
        unconstrained={"accuracy": 0.9, "n": 400, "gain": gain, "score_gain": None},
        answerer="blend",
        served={"accuracy": 0.94},
    )
    training = replace(TRAINING, constraint="the pattern '<b>`'")
    card = model_card(training, result, SharedPrompt(), adapter=False)
    for text in (
        "Without one, it got 90.0% of 400 held-out tasks right",
        "gain was +2.0 points (95% interval +1.0 to +3.0)",
        "a blend of the model and the rival, which got 94.0% right",
        "`` the pattern '<b>`' ``",
        "tags: [etude, sft]",
        "Step 1 of 2, by sft,",
    ):
        assert text in card
    assert card.index("90.0%") < card.index("92.0%")
    later = model_card(training, result.updated(best_step=2), SharedPrompt(), adapter=False)
    assert "by sft and then grpo," in later and "reinforcement-learning" in later
