"""Chooses a run's answer format from its training tasks."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import regex

from etude.checkers import label_set
from etude.checkers.choice import SEPARATOR
from etude.checkers.exact import normalise
from etude.checkers.number import is_bare_number
from etude.constraints.base import AnswerFormat
from etude.constraints.calls import CallFormat, fault_of_tool, signatures_of, tools_of
from etude.constraints.json_format import JsonFormat, for_schema, is_prose
from etude.constraints.json_types import Path, loads
from etude.constraints.schema import GivenSchema
from etude.constraints.schema_inference import (
    MAX_UNSEEN_LABELS,
    Example,
    infer_schema,
    unseen_share,
)
from etude.constraints.spans import SpanField, learn_spans, source_of
from etude.constraints.text_formats import Choices, Labels, LabelSets, Pattern
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.regions import regions_in
from etude.core.task import Task
from etude.core.text import count
from etude.tasks.given import answer_in, given_of
from etude.tasks.prompting import closed_labels


def infer_format(
    tasks: Sequence[Task],
    checkers: Sequence[str],
    progress: Progress,
    *,
    schema: GivenSchema | None = None,
) -> AnswerFormat | None:
    """None where replies are to be free: text, numbers, code, or a mixture of kinds.

    An inferred format accepts the `canonical` reference of every task. A given `schema` and the
    rows' tools may not, which is warned of.

    Args:
        checkers: Their names, as in `json` or `regex:PATTERN`.
    """
    answered = [task for task in tasks if task.answer]
    if schema is not None:
        return _given(for_schema(schema), answered, progress)
    try:
        if any(map(tools_of, answered)):
            return _calls(answered, progress)
        inferred = _inferred(answered, checkers) if answered else None
    except InputError as error:
        progress.warn(f"Replies are not constrained. {error}")
        return None
    if inferred is None or misfits(inferred, answered) or _shows_more(inferred, tasks):
        return None
    return inferred


def misfits(answer_format: AnswerFormat, tasks: Sequence[Task]) -> list[tuple[Task, str]]:
    """The tasks whose reference has no `canonical` form, each with the reason."""
    found = []
    for task in tasks:
        if task.answer and (reason := _why_not(answer_format, task.answer, task)):
            found.append((task, reason))
    return found


def allows(answer_format: AnswerFormat, task: Task) -> bool:
    """Whether a reply under the format could give one of the task's answers."""
    tools = tools_of(task)
    if answer_format.constraint_for(task.messages, tools) is None:
        return True
    for answer in task.answers:
        with suppress(ValueError):
            reply = answer_format.canonical(answer, task.messages, tools)
            if answer_format.accepts(reply, task.messages, tools):
                return True
    return False


def _why_not(answer_format: AnswerFormat, reply: str, task: Task) -> str | None:
    try:
        answer_format.canonical(reply, task.messages, tools_of(task))
    except ValueError as error:
        return str(error)
    return None


def _shows_more(answer_format: AnswerFormat, tasks: Sequence[Task]) -> bool:
    """Whether a written reply is more than an answer, as a worked solution is."""
    for task in tasks:
        for given in given_of(task):
            replies = (answer_in(given[0]), answer_in(given[-1]))  # A pair's chosen one is first.
            if all(_why_not(answer_format, reply, task) for reply in replies):
                return True
            # The `choice` checker reads a letter that is followed by any text as that letter.
            is_long = min(map(len, replies)) > 2 * len(task.answer or "") + 20
            if isinstance(answer_format, Choices) and is_long:
                return True
    return False


def _inferred(tasks: Sequence[Task], checkers: Sequence[str]) -> AnswerFormat | None:
    names = set(checkers)
    if names == {"json"}:
        return _json(tasks)
    if {name.partition(":")[0] for name in names} == {"regions"}:
        return _regions(tasks)
    if names == {"choice"}:
        return _choices(tasks)
    if names == {"set"}:
        return _label_sets(tasks)
    if names == {"exact"}:
        labels = _closed(tasks)
        return Labels(labels) if labels else None
    match sorted(names - {"exact"}):
        # A pattern that picks a number out of a reply leaves room for working.
        case [name] if name.startswith("regex:"):
            pattern = name.removeprefix("regex:")
            # With no group it checks only the form, which every constrained reply would have.
            checks_answer = "exact" in names or regex.compile(pattern).groups
            if checks_answer and not all(is_bare_number(task.answers[0]) for task in tasks):
                return Pattern(pattern)
    return None


def _closed(tasks: Sequence[Task]) -> tuple[str, ...]:
    """One common answer among many that are seen once does not make labels."""
    uses = Counter(normalise(task.answers[0]) for task in tasks)
    if not uses or unseen_share(uses) > MAX_UNSEEN_LABELS:
        return ()
    return tuple(closed_labels(tasks))


def _label_sets(tasks: Sequence[Task]) -> LabelSets | None:
    members = [label_set.members(task.answers[0]) for task in tasks]
    uses = [
        replace(task, answers=(label,))
        for task, own in zip(tasks, members, strict=True)
        for label in own
    ]
    labels = _closed(uses)
    return LabelSets(labels, may_be_empty=not all(members)) if labels else None


def _choices(tasks: Sequence[Task]) -> Choices | None:
    several = Choices(several=True)
    if misfits(several, tasks) or not any(several.constraint_for(t.messages) for t in tasks):
        return None
    references = (several.canonical(task.answers[0], task.messages) for task in tasks)
    return Choices(several=any(SEPARATOR in reference for reference in references))


def _json(tasks: Sequence[Task]) -> JsonFormat | None:
    examples = []
    try:
        for task in tasks:
            source = source_of(task.messages).casefold()
            examples += [Example(loads(answer), source) for answer in task.answers]
        schema = infer_schema(examples)
    except (ValueError, RecursionError):
        return None
    plain = for_schema(schema)
    return replace(plain, spans=_spans(tasks, lambda _: plain))


def _regions(tasks: Sequence[Task]) -> JsonFormat | None:
    """None unless all are boxes with one label."""
    regions = [
        each for t in tasks for answer in t.answers for each in regions_in(json.loads(answer))
    ]
    if not regions or not all(region.is_box and len(region.labels) == 1 for region in regions):
        return None
    labels = Counter(region.labels[0] for region in regions)
    label: dict[str, object] = {"type": "string"}
    if unseen_share(labels) <= MAX_UNSEEN_LABELS:
        label["enum"] = sorted(labels)
    is_whole = all(isinstance(number, int) for region in regions for number in region.box)
    number = {"type": "integer" if is_whole else "number"}
    box = {"type": "array", "items": number, "minItems": 4, "maxItems": 4}
    region = {
        "type": "object",
        "properties": {"label": label, "box": box},
        "required": ["label", "box"],
        "additionalProperties": False,
    }
    return for_schema({"type": "array", "items": region})


def _given(plain: JsonFormat, tasks: Sequence[Task], progress: Progress) -> JsonFormat:
    _report_misfits(plain, tasks, "the schema", progress)
    return replace(plain, spans=_spans(tasks, lambda _: plain))


def _calls(tasks: Sequence[Task], progress: Progress) -> CallFormat | None:
    answers = [answer for task in tasks if tools_of(task) for answer in task.answers]
    if all(map(is_prose, answers)):
        return None
    offers = dict.fromkeys(signatures_of(tools_of(task)) for task in tasks)
    tools = dict.fromkeys(tool for offer in offers for tool in offer)
    if faults := [fault for tool in tools if (fault := fault_of_tool(*tool))]:
        progress.warn(f"The arguments of {count(len(faults), 'tool')} are left free. {faults[0]}")
    plain = CallFormat(
        usual_tools=next(iter(offers)) if len(offers) == 1 else (),
        parallel=any(answer.startswith("[") for answer in answers),
        or_prose=any(map(is_prose, answers)),
    )
    _report_misfits(plain, tasks, "the tools' schemas", progress)
    return replace(plain, spans=_spans(tasks, lambda task: plain.as_json(tools_of(task))))


def _report_misfits(
    answer_format: AnswerFormat, tasks: Sequence[Task], what: str, progress: Progress
) -> None:
    """Warns of a few, and raises if they are most of the tasks."""
    if not (found := misfits(answer_format, tasks)):
        return
    task, reason = found[0]
    report = (
        f"{len(found):,} of {count(len(tasks), 'answer')} cannot be given under {what}. "
        f"{task.origin or f'Task {task.id}'}: {reason}."
    )
    if len(found) > len(tasks) / 2:
        raise InputError(report)
    progress.warn(report)


def _spans(
    tasks: Sequence[Task], format_of: Callable[[Task], JsonFormat | None]
) -> tuple[SpanField, ...]:
    def strings() -> Iterator[tuple[Path, str, str]]:
        for task in tasks:
            if (own := format_of(task)) is None:
                continue
            source = source_of(task.messages)
            for answer in task.answers:
                with suppress(ValueError):  # It was reported as a misfit.
                    yield from ((path, text, source) for path, text in own.free_strings(answer))

    return learn_spans(strings())
