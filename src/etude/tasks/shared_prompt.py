"""The start that all of a run's prompts share: its system message and few-shot example turns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from etude.core import calls
from etude.core.messages import Message
from etude.core.task import Task
from etude.tasks.prompting import with_system, without_system

Chat = tuple[Message, ...]


@dataclass(frozen=True)
class SharedPrompt:
    """Asks new rows as a run's tasks were asked.

    Attributes:
        system: What the run put before every task, such as `--system` and the list of labels.
        start: The messages that all of its rows began with.
        start_by_kind: The same for the rows of each kind, which may share more.
        tools: Those that all of its rows were to call, if they had the same.
    """

    system: str | None = None
    start: Chat = ()
    start_by_kind: Mapping[str, Chat] = field(default_factory=dict)
    tools: Sequence[calls.Tool] = ()

    @classmethod
    def of(cls, tasks: Sequence[Task], system: str | None) -> Self:
        """From a run's tasks, with or without its `system` before them."""
        chats, by_kind = [], defaultdict(list)
        for task in without_system([task for task in tasks if task.messages], system):
            chats.append(_own_chat(task))
            by_kind[task.kind].append(chats[-1])
        start = _common_start(chats)
        own = {kind: _common_start(members) for kind, members in by_kind.items()}
        longer = {kind: own[kind] for kind in own if len(own[kind]) > len(start)}
        tools = tasks[0].fields.get(calls.FIELD) if tasks else None
        are_shared = tools and all(task.fields.get(calls.FIELD) == tools for task in tasks)
        return cls(system, start, longer, tools if tools and are_shared else ())

    @property
    def messages(self) -> Chat:
        """All that comes before a bare question."""
        start = calls.with_tools(self.start, self.tools) if self.tools else self.start
        return with_system([Task("", start)], self.system)[0].messages

    def apply(self, task: Task) -> Task:
        """Adds only what the task lacks. Its own system message and tools replace those of the
        run's rows."""
        (task,) = without_system([task], self.system)
        shared_system, examples = _split_system(self.start_by_kind.get(task.kind, self.start))
        own_system, turns = _split_system(_own_chat(task))
        repeated = _whole_exchanges(_common_prefix(examples, turns[:-1]))
        messages = (*(own_system or shared_system), *examples, *turns[len(repeated) :])
        if calls.is_call_task(task) or self.tools:
            tools = task.fields.get(calls.FIELD, self.tools)
            messages = calls.with_tools(messages, tools)
            if task.answer is None or calls.calls_of(task.answer):  # Any other is checked as it is.
                task = replace(task, fields={**task.fields, calls.FIELD: tools})
        return with_system([replace(task, messages=messages)], self.system)[0]


def _own_chat(task: Task) -> Chat:
    if not calls.is_call_task(task):
        return task.messages
    return calls.in_plain_turns(calls.without_tools(task.messages))


def _split_system(chat: Chat) -> tuple[Chat, Chat]:
    end = next((i for i, message in enumerate(chat) if message.role != "system"), len(chat))
    return chat[:end], chat[end:]


def _content(message: Message) -> object:
    """Without its spacing, which the reader of a task file trims and a client does not."""
    return message.role, message.key.split(), message.calls


def _common_prefix(one: Chat, other: Chat) -> Chat:
    for place, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine != theirs and _content(mine) != _content(theirs):
            return one[:place]
    return one[: len(other)]


def _whole_exchanges(turns: Chat) -> Chat:
    """Up to the last reply of the assistant's, so that a user's turn can follow."""
    while turns and (turns[-1].role != "assistant" or turns[-1].calls):
        turns = turns[:-1]
    return turns


def _common_start(chats: Sequence[Chat]) -> Chat:
    if not chats:
        return ()
    common = chats[0][:-1]
    for chat in chats:
        common = _common_prefix(common, chat[:-1])
    system, turns = _split_system(common)
    if all(chat == chats[0] for chat in chats):  # The turns of one conversation are its history.
        return system
    return (*system, *_whole_exchanges(turns))
