"""Auditing a checker whose scores go beyond 1."""

import etude

ROWS = [
    {"prompt": f"Name animal {n}.", "answer": word}
    for n, word in enumerate(["owl", "bee", "fox"] * 4)
]


def kinds(checker):
    result = etude.audit(ROWS, checker=checker, progress=False)
    return {finding.kind for finding in result.findings if finding.severity == "error"}


def test_a_sound_scale_does_not_reject_the_reference():
    assert kinds(lambda reply, task: 5 if reply.strip() == task.answer else 1) == set()


def test_junk_that_scores_as_high_as_the_reference_is_accepted():
    assert {"empty", "praise"} <= kinds(lambda reply, task: 5)
