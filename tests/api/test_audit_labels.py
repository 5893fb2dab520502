import json
import random

import numpy as np
import pytest
from helpers import Recorder
from tickets import random_texts
from topics import TOPICS, as_tasks, messages

import etude
from etude.checkers.specs import parse_specs
from etude.config.common import TaskSettings
from etude.embed.encoder import Encoder
from etude.evaluation.audit import labels
from etude.evaluation.audit.noise import kappa, posterior, worth_listing
from etude.jobs.audit import quick_audit
from etude.rivals import texts

pytestmark = pytest.mark.usefixtures("by_words")

CLEAN = messages(150)
FLIPPED = {row: list(TOPICS)[(row + 1) % 3] for row in range(0, 150, 10)}
NOISY = [(text, FLIPPED.get(row, label)) for row, (text, label) in enumerate(CLEAN)]
NOISY[3] = (NOISY[3][0], "PlayMusik")


def findings(rows, **options):
    result = etude.audit(rows, limit=1, progress=False, **options)
    return {finding.kind: finding for finding in result.findings if "label" in finding.kind}


def corrections(finding):
    return {(row.prompt, row.label, row.likely) for row in finding.rows}


WANTED = {(CLEAN[row][0], label, CLEAN[row][1]) for row, label in FLIPPED.items()}


@pytest.mark.parametrize("embedder", ["some", "none"])
def test_flipped_and_misspelt_labels_are_listed(embedder):
    found = findings(NOISY, embedder=embedder)
    assert corrections(found["suspect_labels"]) == WANTED
    chances = [row.confidence for row in found["suspect_labels"].rows]
    assert chances == sorted(chances, reverse=True) and chances[-1] > 0.5
    assert corrections(found["labels_used_once"]) == {(NOISY[3][0], "PlayMusik", "PlayMusic")}
    assert findings(CLEAN, embedder=embedder) == {}


def test_the_text_has_the_first_few_and_the_json_all(cli, write):
    file = write("t.csv", "text,intent\n" + "".join(f"{text},{label}\n" for text, label in NOISY))
    text = " ".join(cli("audit", file, "--limit", 1).out.split())
    assert "15 suspect labels in 150 rows." in text and text.count("(99%)") == 3
    assert "t.csv, line 5 has 'PlayMusik', likely 'PlayMusic'." in text
    listed = {f["kind"]: f["rows"] for f in cli("audit", file, "--json").json["findings"]}
    assert {row["origin"] for row in listed["suspect_labels"]} == {
        f"t.csv, line {row + 2}" for row in FLIPPED
    }


def test_closed_fields_of_json_are_audited_each():
    draw = random.Random(0)
    rows = [
        (text, json.dumps({"call": {"name": label}, "word": text.split()[-1], "n": draw.randint(1, 4) if row else 77}))
        for row, (text, label) in enumerate(NOISY)
    ]  # fmt: skip
    found = findings(rows)
    assert corrections(found["suspect_labels"]) == WANTED
    assert [(r.field, r.likely) for r in found["labels_used_once"].rows] == [
        ("call.name", "PlayMusic")
    ]
    assert "the labels in 'n' from" in found["unpredictable_labels"].message


def test_a_habit_of_confusing_two_labels_is_found():
    rows = [(text, "GetWeather" if row % 15 == 0 else own) for row, (text, own) in enumerate(CLEAN)]
    assert corrections(findings(rows)["suspect_labels"]) == {
        (text, "GetWeather", "PlayMusic") for text, _ in CLEAN[::15]
    }


@pytest.mark.parametrize("weights", [(1, 1), (19, 1), (10, 5, 2, 1), (1,) * 30])
def test_labels_that_the_text_does_not_tell_are_not_accused(weights):
    drawn = random.Random(0).choices(range(len(weights)), weights, k=300)
    rows = [(text, f"class {label}") for text, label in zip(random_texts(300), drawn, strict=True)]
    assert set(findings(rows)) == {"unpredictable_labels"}


def test_a_label_that_cuts_across_the_others_is_not_accused():
    rows = [
        (text, "Escalate" if row in FLIPPED else label) for row, (text, label) in enumerate(CLEAN)
    ]
    assert findings(rows) == {}


def test_a_large_file_is_judged_in_parts_and_counted_whole(monkeypatch):
    monkeypatch.setattr(labels, "MAX_ROWS", 80)
    assert corrections(findings(NOISY)["suspect_labels"]) == WANTED
    monkeypatch.setattr(texts, "MAX_TASKS", 75)
    found = findings(NOISY)
    assert (found["suspect_labels"].tried, found["labels_used_once"].tried) == (75, 150)


def test_other_tasks_load_no_embedder(monkeypatch):
    monkeypatch.delattr(Encoder, "queries")
    assert findings([(text, text[::-1]) for text, _ in CLEAN]) == {}
    assert findings(NOISY[:20]) == {}


def test_before_training_they_are_only_counted(monkeypatch):
    monkeypatch.delattr(Encoder, "queries")
    assert quick_audit(as_tasks(NOISY), parse_specs("exact"), TaskSettings(), Recorder()) == [
        "15 suspect labels in 150 rows. See etude audit.",
        "1 label used only once in 150 rows. See etude audit.",
    ]


def test_kappa():
    # They agree on 3 of 4, and would on half by chance.
    assert kappa(np.array([0, 1, 1, 1]), np.array([0, 0, 1, 1])) == 0.5
    assert kappa(np.array([0, 0]), np.array([0, 0])) == 0


def test_the_chance_of_a_wrong_label():
    # Right and kept: 0.9 * 0.05 = 0.045. Another class, replaced by this one: 0.95 * 0.1 / 2.
    wrong, likelihood = posterior(np.array([0.05]), noise=0.1, num_classes=3)
    assert (wrong[0], likelihood[0]) == pytest.approx((0.0475 / 0.0925, 0.0925))


def test_the_list_ends_where_a_quarter_of_it_would_be_sound():
    assert worth_listing(np.array([0.4, 1.0, 0.3, 0.9])) == [1, 3, 0]
    assert worth_listing(np.array([1.0] * 9 + [0.05])) == list(range(9))
    assert worth_listing(np.array([0.7, 0.6])) == worth_listing(np.array([])) == []
