"""A plan only reads. The models named here do not exist, so loading one would fail."""

from pathlib import Path

from helpers import COLOURS, PROMPTS

from etude.core.progress import Progress
from etude.jobs.train.plan import plan


def test_a_plan_asks_no_teacher_and_makes_no_folder():
    before = set(Path().iterdir())
    arguments = {"tasks": COLOURS, "model": "no/student", "teacher": "no/teacher", "holdout": 20}
    job = plan("distill", arguments, Progress())
    assert (job.record.command, job.record.checker) == ("distill", ["exact"])
    assert len(job.splits.test) == 20
    assert job.folder.path.parent == Path("runs")
    assert set(Path().iterdir()) == before


def test_a_plan_does_not_audit_the_checker():
    replies = []

    def accepts_anything(reply, task):
        replies.append(reply)
        return True

    arguments = {"tasks": PROMPTS, "checker": accepts_anything, "model": "no/model", "holdout": 0}
    job = plan("train", arguments, Progress())
    assert job.settings.audit
    assert (len(job.splits.train), replies) == (len(PROMPTS), [])
