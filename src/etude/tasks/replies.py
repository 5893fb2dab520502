"""Reads a row's demonstration, or its pair of replies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from etude.core import calls
from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, as_dicts, images_in
from etude.core.task import Task
from etude.core.task import column_key as key
from etude.tasks import cells, chats, images, masks
from etude.tasks.columns import CHOSEN, NAMES, REJECTED, Wanted
from etude.tasks.given import answer_in, as_reply, with_given
from etude.tasks.layout import joined

REPLY = ("reply", "demonstration", "fusion", "response", "completion", "solution", "output")
TRACES = ("traces",)
REASONING = (
    *("reasoning_content", "reasoning", "reasoning_trace", "reasoning_steps", "deepseek_reasoning"),
    *("thinking", "think", "thought", "thoughts", "thought_process", "scratchpad"),
    *("chain_of_thought", "cot", "complex_cot", "rationale"),
)
_SETTINGS = ("on", "off", "none", "n/a", "low", "medium", "high")
"""Such a cell says whether or how hard a model reasoned."""
T = TypeVar("T")


def _reasoning_of(side: str) -> tuple[str, ...]:
    return tuple(n for name in REASONING for n in (f"{side}_{name}", f"{name}_{side}"))


def wanting_demonstrations(wanted: Wanted, column: str | None) -> Wanted:
    used = (*REPLY, *TRACES, *filter(None, [column]))
    if wanted.version == 1:
        return replace(wanted, replies=used)
    demonstrations = (column,) if column else REPLY
    return replace(wanted, replies=used, demonstrations=demonstrations, reasoning=REASONING)


def wanting_pairs(wanted: Wanted, chosen: str | None, rejected: str | None) -> Wanted:
    used = (*CHOSEN, *REJECTED, *filter(None, (chosen, rejected)))
    reasoning = (*_reasoning_of("chosen"), *_reasoning_of("rejected"))
    return replace(wanted, last_prompt=chosen or "chosen", replies=used, reasoning=reasoning)


@dataclass(frozen=True)
class _Chat:
    """A whole chat that ends in a reply, and which of its assistant turns are only context."""

    messages: list[Message]
    context: list[int]


def with_demonstration(task: Task, column: str | None, version: int) -> Task:
    """A column of replies wins; then a chat's closing reply; and else the answer is the reply."""
    if column and _column(task, [column]) is None:  # A row of JSON may leave it out.
        return with_given(task, [])
    source = _column(
        task, [column] if column else _filled(task, version), column and "--reply-column"
    )
    source = source or _closed_chat(task, version)
    if source and calls.calls_of(task.answer or "") and calls.is_call_task(task):
        is_answer = task.layout is not None and source == task.layout.answer
        if is_answer and _closing_role(task.fields[source]) not in ("assistant", "tool"):
            source = None  # Calls that stand alone are learned as the answer spells them.
    if source is None:
        messages = [*task.messages, Message.of("assistant", _answer_as_reply(task, version))]
        chat = _Chat(messages, task.fields.get(masks.FIELD, []))
    else:
        chat = _chat(task, source, version)
    *lead, reply = masks.until_last_learned(chat.messages, chat.context)
    if masks.count_replies(lead) in chat.context or reply.role != "assistant":
        return with_given(_without_answer(task, chat.messages[-1]), [])
    if reply is not chat.messages[-1] or reply.calls:
        task = _without_answer(task, chat.messages[-1])
    if not (reply.text or reply.calls):
        return with_given(task, [])
    if version > 1:
        reply = _with_reasoning(task, reply, REASONING)

    earlier: list[Any] = _traces(task, version)
    if source and (working := chats.working_in(lead)):
        earlier, lead = as_dicts(working), lead[: -len(working)]
    fields = {name: value for name, value in task.fields.items() if name != masks.FIELD}
    if chat.context:
        fields[masks.FIELD] = chat.context
    return with_given(
        replace(task, messages=tuple(lead), fields=fields), [[*earlier, as_reply(reply)]]
    )


def _filled(task: Task, version: int) -> list[str]:
    """The names for a demonstration, but for those that a unified schema gave the row as null."""
    nulls = {key(name) for name, cell in task.fields.items() if cell is None and version > 3}
    names = [name for name in REPLY if name not in nulls]
    return names if _column(task, names) or _closed_chat(task, version) else list(REPLY)


def with_solution(task: Task, column: str, version: int) -> Task:
    """Only that column counts, so a row that leaves it empty has none."""
    name = _column(task, [column])
    if name is None or cells.is_empty(task.fields[name]):
        return task
    return with_demonstration(task, column, version)


def with_pair(task: Task, chosen: str | None, rejected: str | None, version: int) -> Task:
    """It has none if the row lacks a reply, or its two are the same or answer different chats."""
    chosen = _column(task, [chosen] if chosen else CHOSEN, chosen and "--chosen-column")
    rejected = _column(task, [rejected] if rejected else REJECTED, rejected and "--rejected-column")
    if not (chosen and rejected):
        return with_given(task, [])
    *lead, better = _chat(task, chosen, version).messages
    *other, worse = _chat(task, rejected, version).messages
    turns = len(chats.as_chat(task.fields[chosen]) or [better])
    is_prompt = task.prompt == better.text or (task.layout and task.layout.prompt == chosen)
    if turns == len(task.messages) == 1 and is_prompt:
        raise InputError(f"{task.origin} has no prompt. Name its column with --prompt-column.")
    if turns > 1:  # The chat may have been read as prompt and answer.
        task = _without_answer(task, better)
    if version > 1:
        better = _with_reasoning(task, better, _reasoning_of("chosen"))
        worse = _with_reasoning(task, worse, _reasoning_of("rejected"))
    is_pair = better != worse and all(
        reply.role == "assistant" and (reply.text or reply.calls) for reply in (better, worse)
    )
    if version > 1 and other != list(task.messages):
        is_pair = is_pair and _in_words(lead) == _in_words(other)
    task = replace(task, messages=tuple(lead))
    return with_given(task, [[as_reply(better), as_reply(worse)]] if is_pair else [])


def _in_words(chat: Sequence[Message]) -> list[str]:
    return [m.key if m.images else m.in_words() for m in chat if m.role != "system"]


def _chat(task: Task, column: str, version: int) -> _Chat:
    read = _chat_of_version_1 if version == 1 else _chat_in
    return _read(task, column, partial(read, task))


def _chat_in(task: Task, cell: Any) -> _Chat:
    """A cell that holds a whole chat is that chat, whatever a prompt column says. Any other goes on
    from the task's prompt."""
    is_chat = _closing_role(cell) in ("assistant", "tool")
    if is_chat:
        turns = chats.as_messages(cell, to_image=partial(_image_in, task, iter(task.images)))
    else:
        turns = [Message.of("assistant", cells.as_indented(cell))]
    context = masks.context_turns(cell if is_chat else None, task.fields)
    if is_chat and calls.is_call_task(task):
        is_open = turns[-1].role == "tool"
        turns = list(
            calls.in_plain_turns(masks.until_last_learned(turns, []) if is_open else turns)
        )
    if turns[0].role in ("system", "user") and any(turn.role == "user" for turn in turns):
        turns = joined(turns, task.fields, task.layout) if task.layout else turns
        if task.images and not images_in(turns):
            turns = images.shown_first(turns, task.images)
        return _Chat(_with_system(task, turns), context)
    before = masks.count_replies(task.messages)
    context = [*task.fields.get(masks.FIELD, []), *(before + turn for turn in context)]
    return _Chat([*task.messages, *turns], context)


def _image_in(task: Task, in_order: Iterator[Image], source: Any) -> Image | None:
    """The task has read those of its prompt. Any other can only be told from them."""

    def refuse() -> bytes:
        raise InputError(f"{task.origin}: its reply's chat has an image that its prompt lacks.")

    if source is None or not task.images:
        return next(in_order, None)
    digest = str(source).removeprefix(images.DIGEST)
    return next((i for i in task.images if i.digest == digest), Image.unopened(digest, refuse))


def _chat_of_version_1(task: Task, cell: Any) -> _Chat:
    if _closing_role(cell) != "assistant":
        return _Chat([*task.messages, Message.of("assistant", cells.as_text(cell))], [])
    *lead, last = (replace(turn, reasoning="") for turn in chats.as_messages(cell, cells.as_text))
    is_whole = any(turn.role == "user" for turn in lead)
    asked = _with_system(task, lead) if is_whole else task.messages
    return _Chat([*asked, Message.of("assistant", last.text)], [])


def _with_system(task: Task, turns: Sequence[Message]) -> list[Message]:
    system = [m for m in task.messages[:1] if m.role == "system" != turns[0].role]
    if calls.is_call_task(task):
        return list(calls.with_tools([*system, *turns], task.fields[calls.FIELD]))
    return [*system, *turns]


def _closing_role(cell: Any) -> str | None:
    last = (chats.as_chat(cell) or [None])[-1]
    return chats.role_of(last) if isinstance(last, Mapping) else None


def _closed_chat(task: Task, version: int) -> str | None:
    """The column of a chat that has its reply in it. Where that is no reply to learn, an answer
    in a column of its own takes its place."""
    own = task.layout and task.layout.prompt
    answer = task.fields.get(task.layout.answer or "") if task.layout else None
    for name, cell in task.fields.items():
        is_prompt = any(key(name) in tier for tier in NAMES["prompt"])
        if not (is_prompt or (name == own and version > 1)):
            continue
        role = _closing_role(cell)
        if role == "assistant" and (version == 1 or cells.is_empty(answer)):
            return name
        if role == "tool" and version > 1 and cells.is_empty(answer):
            return name
        if role == "assistant":
            chat = _chat(task, name, version)
            return None if masks.count_replies(chat.messages) - 1 in chat.context else name
    return None


def _answer_as_reply(task: Task, version: int) -> str:
    cell = task.fields.get(task.layout.answer or "") if task.layout and version > 1 else None
    is_as_given = isinstance(cell, str) and cells.as_text(cell) == task.answer
    return cells.as_indented(cell) if is_as_given else task.answer or ""


def _without_answer(task: Task, reply: Message) -> Task:
    """Where its answer is just the text of `reply`."""
    is_reply = task.answers in ((reply.text.strip(),), (answer_in(reply.text),))
    return replace(task, answers=()) if is_reply else task


def _with_reasoning(task: Task, reply: Message, names: Sequence[str]) -> Message:
    column = _column(task, names)
    if column is None or reply.reasoning or (task.layout and column == task.layout.answer):
        return reply
    reasoning = _read(task, column, chats.as_reasoning)
    is_setting = reasoning.casefold() in _SETTINGS or cells.as_truth(reasoning) is not None
    return reply if is_setting or reasoning in reply.text else replace(reply, reasoning=reasoning)


def _traces(task: Task, version: int) -> list[str]:
    if (column := _column(task, TRACES)) is None:
        return []
    to_text = cells.as_text if version == 1 else cells.as_indented

    def read(cell: Any) -> list[str]:
        if not cells.as_text(cell):
            return []
        if (items := cells.as_list(cell)) is None:
            raise ValueError("it must hold a list of texts")
        return [text for item in items if (text := to_text(chats.last_turn(item)))]

    return _read(task, column, read)


def _column(task: Task, names: Sequence[str], flag: str | None = None) -> str | None:
    """The first of `names` that the row has. With a `flag`, one of them must be there."""
    in_answer = task.layout.answer_fields if task.layout and not flag else ()
    columns = {key(name): name for name in task.fields if name not in in_answer}
    found = next((columns[key(name)] for name in names if key(name) in columns), None)
    if flag and found is None:
        raise InputError(f"{task.origin} has no column {names[0]!r} ({flag}).")
    return found


def _read(task: Task, column: str, read: Callable[[Any], T]) -> T:
    try:
        return read(task.fields[column])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{task.origin}, column {column!r}: {error}.") from None
