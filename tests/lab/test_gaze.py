from pathlib import Path

import numpy as np
import pytest

from etude import InputError, lab
from etude.lab.gaze_study import features, statistics
from etude.lab.gaze_study.features import Span, Track
from etude.lab.scores import q_values, rank_biserial


def test_worked_values():
    track = Track([Span(-1, 1, "partner"), Span(2, 3, "task"), Span(1, 2, "task")])
    found = features.of_person(track.within(0, 4), 4)
    assert [found[f"share_{name}"] for name in features.CATEGORIES] == [0.25, 0.5, 0]
    assert found["entropy"] == pytest.approx(0.9183, abs=1e-4)
    assert (found["changes"], found["partner_to_task"], found["runs_task"]) == (1, 1, 1)
    assert features.mutual(track.within(0, 4), [Span(0.5, 3, "partner")], 4) == 0.125
    assert rank_biserial(np.array([0.6, 0.8, 0.5]), np.array([0.4, 0.5]))[0] == pytest.approx(
        0.8333, abs=1e-4
    )
    assert q_values([0.01, 0.04, 0.03, 0.2]) == pytest.approx([0.04, 0.0533, 0.0533, 0.2], abs=1e-4)
    assert statistics.macro_f1(np.array([[8, 2], [1, 4]])) == pytest.approx((16 / 19 + 8 / 11) / 2)


def test_a_glance_interrupts_a_look_and_an_unseen_person_drops_the_window():
    track = Track([Span(0, 4, "task"), Span(1, 2, "away")])
    assert [run.category for run in track.within(0, 4)] == ["task", "away", "task"]
    tracks = {"a": track, "b": Track([Span(0, 1, "partner")])}
    assert features.of_window(tracks, "b", 0, 4, 0.3) is None
    assert features.of_window(tracks, "b", 0, 2, 0.3)["first_share_partner"] == 0.5


def test_only_the_clustered_test_keeps_its_level():
    chance, dialogues = np.random.default_rng(0), np.repeat(range(15), 30)
    by_window = by_dialogue = 0
    for _ in range(100):
        feature = chance.normal(size=15)[dialogues] + chance.normal(size=450)
        labels = chance.logistic(size=450) < chance.normal(size=15)[dialogues]
        by_window += rank_biserial(feature[labels], feature[~labels])[1] < 0.05
        by_dialogue += statistics.clustered(feature, labels * 1, dialogues)[1] < 0.05
    assert by_window > 20 and 1 <= by_dialogue <= 10


def test_a_planted_effect_is_found_from_intervals_and_from_their_features(example):
    example("lab/dialogues.py").write(Path(), effect=4, count=10)
    coded = Path("intervals.csv").read_text().replace("partner", "UP").replace(",", "\t").title()
    Path("intervals.tsv").write_text(coded)
    with pytest.raises(InputError, match="--categories up=task"):
        lab.gaze("intervals.tsv", "labels.csv")
    given = {"features": ["*share*"], "progress": False}
    result = lab.gaze("intervals.tsv", "labels.csv", categories=["up=Partner"], **given)
    surest = result.tables["Features"][0]
    assert (
        surest["feature"] == "first_share_partner"
        and surest["q by dialogue"] < 0.05 < surest["rank-biserial"]
    )
    assert (
        result.comparisons[0].verdict
        == "Gaze beats the strongest baseline, guessing at its own rate."
    )
    again = lab.gaze(
        result.out / "features.csv", controls=["second_changes"], group_column="dialogue", **given
    )
    assert again.comparisons[0]["gaze"].value == result.comparisons[0]["gaze"].value
    assert (
        again.comparisons[0]["the controls alone"].is_baseline
        and "q by group" in again.tables["Features"][0]
    )


def test_noise_does_not_beat_the_baselines_when_one_label_is_rare():
    chance = np.random.default_rng(0)
    cells = np.column_stack(
        [
            np.arange(2000) % 20,
            chance.random(2000) < 0.1,
            chance.random((2000, 3)),
            np.full(2000, 0.3),
        ]
    )
    np.savetxt("noise.csv", cells, delimiter=",", header="dialogue,label,f1,f2,f3,f4", comments="")
    assert (
        "beats" not in lab.gaze("noise.csv", features=["f*"], progress=False).comparisons[0].verdict
    )
