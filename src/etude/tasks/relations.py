"""Links between the tasks that share a conversation or are near copies, by their places."""

import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence

from etude.core.task import Task, column_key
from etude.tasks.cells import as_text
from etude.tasks.chained import links_to_parents
from etude.tasks.conversations import LEAST_EXCHANGE, Exchange, conversation_links, shared_exchanges
from etude.tasks.copies import families_of_copies
from etude.tasks.graph import Link, links_by

SERIAL_DIGITS = 6
MOST_LATER_ROWS = 32
"""An exchange with which more rows begin is a worked example."""


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip(" .!?")


def plain_cell(task: Task, columns: Collection[str]) -> str:
    cells = (value for name, value in task.fields.items() if column_key(name) in columns)
    cell = next(cells, None)
    return "" if cell is None else plain(cell if isinstance(cell, str) else as_text(cell))


def exchanges_of(task: Task) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for message in task.messages:
        if message.role == "user":
            exchanges.append((plain(message.key), ""))
        elif message.role == "assistant" and exchanges:
            exchanges[-1] = (exchanges[-1][0], plain(message.text))
    if exchanges and not exchanges[-1][1]:
        exchanges[-1] = (exchanges[-1][0], plain(task.answer or ""))
    return exchanges


def links_by_turns(tasks: Sequence[Task]) -> list[Link]:
    """Between the tasks of which one holds the other's question."""
    links = links_to_parents(tasks, plain)
    if not any(message.role == "assistant" for task in tasks for message in task.messages):
        return links + _links_by_transcript(tasks)
    return links + conversation_links(list(map(exchanges_of, tasks)))


def _links_by_transcript(tasks: Sequence[Task]) -> list[Link]:
    """Where chats are written out as text, a later row begins with an earlier one and its reply."""
    if not any("\n" in task.prompt for task in tasks):
        return []
    places = sorted(range(len(tasks)), key=lambda place: plain(tasks[place].prompt))
    prompts = [plain(tasks[place].prompt) for place in places]
    links = []
    for place, task in enumerate(tasks):
        opening = plain(f"{task.prompt} {task.answer}") if task.answer else ""
        if len(opening) < LEAST_EXCHANGE:
            continue
        first = bisect_left(prompts, opening)
        end = bisect_left(prompts, opening + chr(sys.maxunicode), first)
        if end - first <= min(MOST_LATER_ROWS, len(tasks) / 2):
            links += [(place, later) for later in places[first:end]]
    return links


def links_by_conversation_id(tasks: Sequence[Task], columns: Collection[str]) -> list[Link]:
    """A serial number holds only within its file, since the next file may count anew. A column
    that has one value throughout tells no conversations apart."""
    named = []
    for place, task in enumerate(tasks):
        if name := plain_cell(task, columns):
            is_serial = name.isdigit() and len(name) <= SERIAL_DIGITS
            named.append((place, (task.origin.rpartition(", ")[0] if is_serial else "", name)))
    return links_by(named) if len({name for _, (_, name) in named}) > 1 else []


def _without_examples(tasks: Sequence[Task]) -> list[list[str]]:
    """The texts of each task's turns, less the worked examples that many rows begin with. Beside
    those, any two short questions would differ in only a few of their words."""
    turns = [[m for m in task.messages if m.role != "system"] for task in tasks]
    if any(len(own) > 2 for own in turns):
        for own, shared in zip(
            turns, shared_exchanges(list(map(exchanges_of, tasks))), strict=True
        ):
            questions = [place for place, message in enumerate(own) if message.role == "user"]
            del own[: questions[min(shared, len(questions) - 1)] if shared else 0]
    return [[message.text for message in own] for own in turns]


def links_by_copying(tasks: Sequence[Task], prompts: Iterable[list[int]]) -> list[Link]:
    """`prompts` has the places of each prompt's rows, of which one stands for all."""
    turns = _without_examples(tasks)

    def content(place: int) -> tuple[str, str]:
        return "\n".join(turns[place]), tasks[place].answer or ""

    chosen = [places[0] if len(places) == 1 else max(places, key=content) for places in prompts]
    texts, answers = zip(*map(content, chosen), strict=True)
    return [
        (chosen[first], chosen[other])
        for first, *others in families_of_copies(texts, answers)
        for other in others
    ]
