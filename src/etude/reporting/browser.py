"""The rows of the attempt browser. A report holds a sample of a large run's, and the web app asks
for any."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.core.images import Image
from etude.core.task import Task
from etude.core.text import shortened
from etude.evaluation.scores import part_scores
from etude.reporting.facts import Facts

MAX_HELD_OUT_ROWS = 2000
MAX_TEXT, MAX_TURNS = 1500, 24
MAX_IMAGES, IMAGE_SIDE = 400, 320
"""The first so many are shown, which keeps a report to a few more megabytes."""
HELD_OUT = "Held out"
PARTS = {
    "after": HELD_OUT,
    "eval": HELD_OUT,
    "validation": "Validation",
    "train": "Training",
    "before": "Held out, at the start",
    "supervised": "Held out, after the supervised start",
    "lenient": "Held out, at the start, graded leniently",
    "unconstrained": "Held out, without the constraint",
    "other_image": "Held out, but shown another task's image",
    "earlier": "The earlier run's tasks",
}
"""By phase, in the order in which they are offered."""
BY_STEP = ("train", "validation", "earlier")


def part_of(phase: str) -> str:
    return PARTS.get(phase, phase.capitalize())


def change_of(before: Outcome, after: Outcome) -> str:
    """A task that was not judged before is not fixed, since it may have been right."""
    if after is Outcome.RIGHT and before not in (Outcome.RIGHT, Outcome.CHECKER_FAILED):
        return "fixed"
    return "broken" if before is Outcome.RIGHT and after is not Outcome.RIGHT else ""


def changes(facts: Facts) -> Counter[str]:
    before = {group.task.id: group.verdicts[0].outcome for group in facts.before}
    paired = (group for group in facts.final if group.task.id in before)
    return Counter(change_of(before[g.task.id], v.outcome) for g in paired for v in g.verdicts)


@dataclass
class Rows:
    """Rows name their tasks, and tasks their earlier turns, by place, since most are shared.

    Attributes:
        is_search: Whether a training group is a greedy reply and then a search.
    """

    is_search: bool
    max_text: int = MAX_TEXT
    max_turns: int = MAX_TURNS
    rows: list[dict[str, Any]] = field(default_factory=list)
    is_cut: bool = False
    _images: dict[Image, int] = field(default_factory=dict)
    _tasks: dict[tuple[str, str, int, tuple[int, ...]], int] = field(default_factory=dict)
    _contexts: dict[tuple[tuple[str, str], ...], int] = field(default_factory=dict)

    def add(
        self,
        task: Task,
        judged: tuple[Attempt, Verdict],
        *,
        phase: str,
        step: int,
        sample: int,
        before: tuple[Attempt, Verdict] | None = None,
    ) -> None:
        row = {
            "task": self._task(task),
            "part": part_of(phase),
            "step": step if phase in BY_STEP else None,
            "reply": self._reply(*judged),
        }
        if before is not None:
            row["before"] = self._reply(*before)
            row["change"] = change_of(before[1].outcome, judged[1].outcome)
        if self.is_search and phase == "train":
            row["how"] = f"search {sample}" if sample else "greedy"
        self.rows.append(row)

    @property
    def shown(self) -> int:
        return len(self.rows) + sum("before" in row for row in self.rows)

    def to_dict(self) -> dict[str, Any]:
        names = ("prompt", "answer", "context", "images")
        tasks = [dict(zip(names, task, strict=True)) for task in self._tasks]
        urls = [
            image.scaled_url(IMAGE_SIDE, quality=70) for image in list(self._images)[:MAX_IMAGES]
        ]
        return {"contexts": list(self._contexts), "images": urls, "tasks": tasks, "rows": self.rows}

    def _cut(self, text: str) -> str:
        self.is_cut |= len(text) > self.max_text
        return shortened(text, self.max_text)

    def _place_of(self, image: Image) -> int:
        return self._images.setdefault(image, len(self._images))

    def _task(self, task: Task) -> int:
        asked = max((i for i, m in enumerate(task.messages) if m.role == "user"), default=-1)
        others = [message for i, message in enumerate(task.messages) if i != asked]
        if len(others) > self.max_turns:
            others, self.is_cut = [others[0], *others[1 - self.max_turns :]], True
        turns = tuple((message.role, self._cut(message.in_words())) for message in others)
        context = self._contexts.setdefault(turns, len(self._contexts))
        images = tuple(map(self._place_of, task.images))
        key = self._cut(task.prompt), self._cut(" | ".join(task.answers)), context, images
        return self._tasks.setdefault(key, len(self._tasks))

    def _reply(self, attempt: Attempt, verdict: Verdict) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        if attempt.episode and (turns := attempt.episode.transcript[-self.max_turns :]):
            shown["turns"] = [
                [turn.role, self._cut(turn.in_words()), *map(self._place_of, turn.images)]
                for turn in turns
            ]
        return shown | {
            "text": self._cut(attempt.reply),
            "outcome": verdict.outcome.value,
            "score": None if verdict.failed else round(verdict.score, 4),
            "note": verdict.reason[:200] if verdict.failed else _note(verdict, attempt.reply),
        }


def _note(verdict: Verdict, reply: str) -> str:
    answer = verdict.extracted or ""
    if answer.startswith(("{", "[")) and len(answer) == len(reply):
        answer = ""  # It is the whole reply again, with its keys sorted.
    parts = ", ".join(f"{name} {score:.3g}" for name, score in part_scores(verdict).items())
    return " · ".join(filter(None, [answer[:80], parts[:200]]))


def each_attempt(groups: Sequence[Group]) -> Iterator[tuple[Task, int, tuple[Attempt, Verdict]]]:
    for group in groups:
        for sample, judged in enumerate(zip(group.attempts, group.verdicts, strict=True)):
            yield group.task, sample, judged


def browser(facts: Facts) -> Rows:
    rows = Rows(facts.is_search)
    before = {task.id: judged for task, sample, judged in each_attempt(facts.before) if not sample}
    held_out = list(each_attempt(facts.final or facts.before))
    n = min(len(held_out), MAX_HELD_OUT_ROWS)
    places = {i * len(held_out) // n for i in range(n)}
    if facts.is_before_sampled:  # Only these few can show what was fixed or broken.
        places.update(i for i, (task, _, _) in enumerate(held_out) if task.id in before)
    phase = "after" if facts.final else "before"
    for task, sample, judged in (held_out[place] for place in sorted(places)):
        earlier = before.get(task.id) if facts.final else None
        rows.add(task, judged, phase=phase, step=0, sample=sample, before=earlier)
    for phase, steps in (("validation", facts.validating), ("train", facts.training)):
        for step, groups in steps.items():
            for task, sample, judged in each_attempt(groups):
                rows.add(task, judged, phase=phase, step=step, sample=sample)
    return rows
