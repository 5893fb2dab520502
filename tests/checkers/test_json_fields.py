"""Credit by field, and the precision, recall and F1 that are reported."""

import json
import random
from functools import cache

import pytest
from verdicts import verdicts

import etude
from etude.checkers.json_fields import total

ANSWER = '{"intent": "Book", "slots": {"city": "Oslo", "size": 4}}'


def judged(answer, reply):
    return verdicts("json", "Q", answer, [reply])[0]


def graded(replies, answer=ANSWER, **settings):
    rows = [{"prompt": f"Q{i}", "answer": answer, "reply": r} for i, r in enumerate(replies)]
    return etude.grade(rows, progress=False, **settings)


@pytest.mark.parametrize(
    ("answer", "reply", "score"),
    [
        (ANSWER, '{"intent": "Book", "slots": {"city": "Rome", "size": 4.0}}', 4 / 6),
        (ANSWER, '{"intent": "Book"}', 2 / 4),
        (ANSWER, '{"intent": "Book", "slots": {"city": "Oslo", "size": 4, "a": 1, "b": 2}}', 6 / 8),
        (ANSWER, '{"intent": "Book", "slots": {"city": "Oslo", "size": "4"}}', 4 / 6),
        (ANSWER, '{"intent": "Book", "slots": {"city": "Oslo", "size": 4, "a": null}}', 6 / 7),
        (ANSWER, '{"intent": "Book", "slots.city": "Oslo", "slots.size": 4}', 6 / 7),
        (ANSWER, "{}", 0),
        ('{"a": null, "b": null, "c": 1}', '{"a": null, "b": null, "c": null}', 0),
        ('{"a": true}', '{"a": 1}', 0),
        ("[1, 2, 3, 4]", "[2, 3, 4]", 6 / 7),
        ("[1, 2, 3, 4]", "[4, 3, 2, 1]", 2 / 8),
        ('{"items": [{"n": 1}, {"n": 2}]}', '{"items": [{"n": 2}, {"n": 2}, {"n": 2}]}', 2 / 5),
        ("7", "8", 0),
    ],
)
def test_a_wrong_reply_earns_its_f1(answer, reply, score):
    verdict = judged(answer, reply)
    assert verdict.outcome == "wrong" and verdict.score == pytest.approx(score)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"intent": "Book", "slots": {"city": "Oslo"', "not valid JSON: Expecting"),
        ('{"intent": "Book", "intent": "Book", "slots": {"city": "Oslo", "size": 4}}', "twice"),
        ("Oslo", "holds no JSON"),
        (f'{ANSWER} or {{"intent": "Play"}}', "no single answer"),
    ],
)
def test_what_cannot_be_read_earns_nothing_and_says_why(reply, reason):
    verdict = judged(ANSWER, reply)
    assert (verdict.outcome, verdict.score) == ("no_answer", 0) and reason in verdict.reason


def test_values_in_common_are_the_longest_common_subsequence():
    @cache
    def longest(a, b):
        if not (a and b):
            return 0
        return (
            longest(a[1:], b[1:]) + 1 if a[0] == b[0] else max(longest(a[1:], b), longest(a, b[1:]))
        )

    draw = random.Random(0)
    for _ in range(200):
        a, b = ("".join(draw.choices("abc", k=draw.randrange(9))) for _ in range(2))
        assert total({"x": list(a)}, {"x": list(b)}).right == longest(a, b)


def test_the_headline_is_accuracy_and_fields_are_micro_averaged(cli, write):
    invented = '{"intent": "Book", "slots": {"city": "Oslo", "size": 4, "day": "today"}}'
    replies = [ANSWER, invented, '{"intent": "Play", "slots": {"size": 4}}', '{"intent": ']
    result = graded(replies)
    assert (result.accuracy, result.score_interval) == (0.25, None)
    fields = result.to_dict()["fields"]
    assert (fields["precision"], fields["recall"], fields["f1"]) == (7 / 9, 7 / 12, 14 / 21)
    assert list(fields["by_field"]) == ["intent", "slots.city", "slots.day", "slots.size"]
    day = {"precision": 0, "recall": 0, "f1": 0, "wanted": 0, "given": 1}
    assert fields["by_field"]["slots.day"] == day

    rows = [{"prompt": f"Q{i}", "answer": ANSWER, "reply": r} for i, r in enumerate(replies)]
    summary = " ".join(cli("grade", write("r.json", json.dumps(rows))).out.split())
    assert summary.startswith("Accuracy 25.0%") and "all fields 77.8% 58.3% 66.7%" in summary


def test_only_what_was_judged_as_json_has_field_scores():
    assert graded([ANSWER], checker=lambda reply, task: True).fields is None
    assert graded([ANSWER], checker="exact").fields is None
    assert graded(["7"], answer="7", checker="json").fields is None
    combined = graded([ANSWER, "No."], checker=["json", "regex:Oslo"])
    assert combined.score_interval and combined.fields.recall == 0.5


def test_graded_files_are_compared_by_accuracy():
    graded(['{"intent": "Play"}'] * 20, out="a.csv")
    graded(['{"intent": "Book"}'] * 20, out="b.csv")
    found = etude.compare("a.csv", "b.csv")
    assert (found.finding, found.mean_score, found.gain.value) == ("noise", None, 0)


def test_an_audit_has_nothing_against_credit_by_field():
    rows = [{"prompt": f"Q{i}", "answer": {n: f"{n}{i}" for n in "abcdefgh"}} for i in range(12)]
    found = etude.audit(rows, progress=False)
    assert [finding.kind for finding in found.findings if finding.severity != "info"] == []
