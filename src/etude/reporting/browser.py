"""The attempts that the page's browser holds. A large run's are a sample."""

from dataclasses import dataclass
from typing import Any

from etude.core.attempt import Group, Verdict
from etude.core.task import Task
from etude.core.text import shortened
from etude.evaluation.scores import part_scores
from etude.reporting.facts import Facts

MAX_HELD_OUT_ROWS = 2000
MAX_TEXT, MAX_TURNS = 1500, 24


@dataclass(frozen=True)
class AttemptList:
    tasks: list[dict[str, str]]
    rows: list[dict[str, Any]]
    shown: int
    is_cut: bool


def _note(verdict: Verdict, reply: str) -> str:
    answer = verdict.extracted or ""
    if answer.startswith(("{", "[")) and len(answer) == len(reply):
        answer = ""  # It is the whole reply again, with its keys sorted.
    parts = ", ".join(f"{name} {score:.3g}" for name, score in part_scores(verdict).items())
    return " · ".join(filter(None, [answer[:80], parts[:200]]))


def browser(facts: Facts) -> AttemptList:
    tasks: dict[tuple[str, str], int] = {}
    rows: list[dict[str, Any]] = []
    is_cut = False

    def cut(text: str) -> str:
        nonlocal is_cut
        is_cut |= len(text) > MAX_TEXT
        return shortened(text, MAX_TEXT)

    def number(task: Task) -> int:
        return tasks.setdefault((cut(task.prompt), cut(" | ".join(task.answers))), len(tasks))

    def reply(group: Group, sample: int) -> dict[str, Any]:
        verdict, episode = group.verdicts[sample], group.attempts[sample].episode
        text = group.attempts[sample].reply
        shown: dict[str, Any] = {}
        if episode:
            turns = [("user", episode.opening)] if episode.opening else []
            turns += [(message.role, message.in_words()) for message in episode.messages]
            if turns:
                shown["turns"] = [[role, cut(words)] for role, words in turns[-MAX_TURNS:]]
        return shown | {
            "text": cut(text),
            "outcome": verdict.outcome.value,
            "score": None if verdict.failed else round(verdict.score, 4),
            "note": verdict.reason[:200] if verdict.failed else _note(verdict, text),
        }

    before = {group.task.id: group for group in facts.before}
    held_out = [(g, i) for g in facts.final or facts.before for i in range(len(g.attempts))]
    n = min(len(held_out), MAX_HELD_OUT_ROWS)
    places = {i * len(held_out) // n for i in range(n)}
    if facts.is_before_sampled:  # Only these few can show what was fixed or broken.
        places.update(i for i, (group, _) in enumerate(held_out) if group.task.id in before)
    for group, sample in (held_out[place] for place in sorted(places)):
        row = {"task": number(group.task), "reply": reply(group, sample)}
        if facts.final and group.task.id in before:
            row["before"] = reply(before[group.task.id], 0)
        rows.append(row)
    for step, groups in facts.training.items():
        for group in groups:
            for sample in range(len(group.attempts)):
                row = {"task": number(group.task), "step": step, "reply": reply(group, sample)}
                if facts.is_search:
                    row["how"] = f"search {sample}" if sample else "greedy"
                rows.append(row)
    shown = len(rows) + sum("before" in row for row in rows)
    return AttemptList([{"prompt": p, "answer": a} for p, a in tasks], rows, shown, is_cut)
