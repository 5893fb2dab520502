"""Tells which tasks are related, by content, so that a split can keep them on one side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from etude.core.sampling import derive_seed
from etude.core.task import GROUP, Task, column_key
from etude.core.times import time_of
from etude.tasks.graph import Link, components, links_by, places_by
from etude.tasks.image_copies import links_by_likeness, own_images
from etude.tasks.overlaps import overlapping_passages
from etude.tasks.relations import (
    exchanges_of,
    links_by_conversation_id,
    links_by_copying,
    links_by_turns,
    plain,
    plain_cell,
)

DEFAULT_HOLDOUT, DEFAULT_SHARE = 200, 0.2
MIN_VALIDATION, MAX_VALIDATION = 10, 100
FEW_CLUSTERS = 8
MOST_OPENINGS = 64
"""Turns of a chat that are looked for as prompts, since each costs as much as all before it."""
CONVERSATION_IDS = frozenset(
    f"{name}{separator}id"
    for name in ("conversation", "conv", "chat", "dialog", "dialogue", "thread", "session")
    for separator in ("_", "")
)


def content_key(task: Task) -> str:
    """Equal for prompts that differ only in case, spacing, final punctuation or system prompt."""
    return plain(" ".join(m.key for m in task.messages if m.role != "system"))


def distinct(tasks: Sequence[Task]) -> list[Task]:
    """Without repeated rows. Rows that differ only in fields, which a checker may read, stay and
    get ids of their own."""
    seen: set[tuple[str, str]] = set()
    uses: Counter[str] = Counter()
    kept = []
    for task in tasks:
        identity = (task.id, repr(task.fields))
        if identity not in seen:
            seen.add(identity)
            uses[task.id] += 1
            kept.append(
                task if uses[task.id] == 1 else replace(task, id=f"{task.id}-{uses[task.id]}")
            )
    return kept


def default_holdout(tasks: Sequence[Task]) -> int:
    return min(DEFAULT_HOLDOUT, max(1, round(len(tasks) * DEFAULT_SHARE)))


def default_validation(tasks: Sequence[Task]) -> int:
    """A tenth. A small file spares up to a fifth, since very few tasks would choose by chance."""
    if len(tasks) < 2:
        return 0
    least = max(1, min(MIN_VALIDATION, len(tasks) // 5))
    return min(MAX_VALIDATION, max(least, len(tasks) // 10))


def _keys(task: Task) -> tuple[str, ...]:
    """Its prompt's, and then that of what it was made from, if the row names that. A group
    that is named by a prompt takes in the task which has that prompt."""
    if group := plain_cell(task, (GROUP,)):
        return content_key(task), group
    return (content_key(task),)


def _links_by_overlap(tasks: Sequence[Task], time_column: str | None) -> list[Link]:
    """Only between passages of plain text, which have neither an answer nor a row of their own.
    Tasks that share a long text may ask different things about it."""
    passages = {
        place: task.prompt
        for place, task in enumerate(tasks)
        if not (task.answers or task.images)
        and len(task.fields) == len(relating_cells(task, time_column))
    }
    return overlapping_passages(passages)


class Clusters:
    """The tasks that are not independent of each other: by their prompt, image, conversation or
    group, or as near copies, directly or through other tasks.

    It answers for the very objects that it was made of. With a time column, one prompt at two
    times is two tasks, which are related only if they are near copies. Rows that have no prompt
    are not related for that.

    Attributes:
        copies: Pairs of near copies that are related in no other way. They link every family.
        is_templated: Nearly all tasks are near copies of a few. Those few are then what the tasks
            are about, so their copies count as unrelated. Give it for a part of a larger whole.
    """

    def __init__(
        self,
        *parts: Iterable[Task],
        time_column: str | None = None,
        is_templated: bool | None = None,
        by_prompt_alone: bool = False,
    ) -> None:
        """`by_prompt_alone` relates even the rows of a stock prompt, as a split must: later runs
        know its tasks by their prompts."""
        # The tasks are kept so that no other object takes one's id.
        self._tasks = tasks = list({id(task): task for part in parts for task in part}.values())
        keys = list(map(_keys, tasks))
        texts = [own[0] for own in keys]
        stock = set() if by_prompt_alone else _stock_prompts(tasks, texts)
        texts = [_in_full(task) if t in stock else t for t, task in zip(texts, tasks, strict=True)]
        prompts = _timed(texts, tasks, time_column)
        groups = [(place, group) for place, own in enumerate(keys) for group in own[1:]]
        asked = [(place, prompt) for place, prompt in enumerate(prompts) if keys[place][0]]
        links = links_by([*asked, *groups])
        links += links_by_turns(tasks) + links_by_conversation_id(tasks, CONVERSATION_IDS)
        images = own_images(tasks)
        links += links_by(images)
        without_copies = components(len(tasks), links)
        # One question is often asked about many images, and does not relate them.
        with_image = {place for place, _ in images}
        of_text = [places for places in places_by(prompts).values() if places[0] not in with_image]
        copies = links_by_copying(tasks, of_text) if of_text else []
        copies += _links_by_overlap(tasks, time_column) + links_by_likeness(images)
        self.copies = [
            (tasks[one], tasks[other])
            for one, other in copies
            if without_copies[one] != without_copies[other]
        ]
        self._with_copies = components(len(tasks), links + copies)
        if is_templated is None:
            is_templated = _are_too_few(len(set(self._with_copies)), len(set(without_copies)))
        self.is_templated = is_templated
        self._numbers = without_copies if self.is_templated else self._with_copies
        self._places = {id(task): place for place, task in enumerate(tasks)}

    def number(self, task: Task) -> int:
        return self._numbers[self._places[id(task)]]

    def related(self, tasks: Iterable[Task], others: Iterable[Task]) -> list[Task]:
        numbers = set(map(self.number, others))
        return [task for task in tasks if self.number(task) in numbers]

    def unrelated(self, tasks: Iterable[Task], others: Iterable[Task]) -> list[Task]:
        numbers = set(map(self.number, others))
        return [task for task in tasks if self.number(task) not in numbers]

    def near_copies(self, tasks: Iterable[Task], others: Iterable[Task]) -> list[Task]:
        """As `related`, but copies count also where the tasks are templated."""
        numbers = {self._with_copies[self._places[id(task)]] for task in others}
        return [task for task in tasks if self._with_copies[self._places[id(task)]] in numbers]

    def quoted(self) -> list[Task]:
        """The tasks that stand, with their answer, as an earlier turn in the chats of another
        cluster, as a worked example does."""
        quoting = defaultdict(set)
        for task in self._tasks:
            for exchange in exchanges_of(task)[:-1] if len(task.messages) > 2 else ():
                quoting[exchange].add(self.number(task))

        def is_quoted(task: Task) -> bool:
            clusters = quoting.get((plain(_question_key(task)), plain(task.answer or "")), ())
            return any(number != self.number(task) for number in clusters)

        return list(filter(is_quoted, self._tasks)) if quoting else []

    def in_seeded_order(self, tasks: Sequence[Task], seed: int) -> list[list[Task]]:
        """The clusters among `tasks`. The order of the tasks has no part in theirs."""
        clusters = [
            [tasks[place] for place in places]
            for places in places_by(map(self.number, tasks)).values()
        ]
        return sorted(clusters, key=lambda rows: derive_seed(seed, min(_keys(t)[-1] for t in rows)))


def _question_key(task: Task) -> str:
    return next((m.key for m in reversed(task.messages) if m.role == "user"), "")


def _stock_prompts(tasks: Sequence[Task], keys: Sequence[str]) -> set[str]:
    """The content keys that do not say what their task is, such as "Play" or "Sum it up". Its
    system prompt does, or the columns that an environment reads."""
    stock = set()
    for key, places in places_by(keys).items():
        if len(places) > max(1, len(tasks) / 2):
            is_stock = len({_in_full(tasks[place]) for place in places}) > 1
        else:
            is_stock = len(places) > FEW_CLUSTERS and (
                len({_system_of(tasks[place]) for place in places}) > FEW_CLUSTERS
            )
        if is_stock:
            stock.add(key)
    return stock


def _system_of(task: Task) -> str:
    return " ".join(message.text for message in task.messages if message.role == "system")


def _in_full(task: Task) -> str:
    """Its prompt with its system prompt and, if it has no answer, its cells."""
    cells = [] if task.answers else sorted(f"{name}={cell}" for name, cell in task.fields.items())
    return "\n".join([content_key(task), _system_of(task), *cells])


def _timed(prompts: list[str], tasks: Sequence[Task], column: str | None) -> Sequence[Hashable]:
    """Each prompt with its time. One that also occurs with no time stands for itself at any."""
    if not column:
        return prompts
    timed = [(prompt, time_of(task, column)) for prompt, task in zip(prompts, tasks, strict=True)]
    timeless = {prompt for prompt, time in timed if time is None}
    return [prompt if prompt in timeless else (prompt, time) for prompt, time in timed]


def _are_too_few(with_copies: int, without: int) -> bool:
    """Whether so few clusters are left by near copies that no split could be made of them."""
    if with_copies < min(3, without):
        return True
    return with_copies < FEW_CLUSTERS and without > FEW_CLUSTERS * with_copies


def cluster_ids(
    tasks: Sequence[Task], time_column: str | None = None, *, is_templated: bool | None = None
) -> list[int]:
    """Tasks that are not independent share an id. The ids count from 0."""
    clusters = Clusters(tasks, time_column=time_column, is_templated=is_templated)
    return list(map(clusters.number, tasks))


def near_copies(
    tasks: Sequence[Task], others: Sequence[Task], time_column: str | None = None
) -> list[Task]:
    """Those of `tasks` that are related to one of `others`, in any way that `Clusters` knows."""
    if not (tasks and others):
        return []
    return Clusters(tasks, others, time_column=time_column).near_copies(tasks, others)


def not_trained_on(
    tasks: Sequence[Task], seen: Sequence[Task], time_column: str | None = None
) -> list[Task]:
    """Without those whose prompt is that of a task in `seen`, or an earlier turn of its chat."""
    learned = {(key, time_of(task, time_column)) for task in seen for key in _openings(task)}
    keys = list(map(content_key, seen))
    stock = _stock_prompts(seen, keys)
    in_full = {_in_full(task) for task, key in zip(seen, keys, strict=True) if key in stock}

    def is_learned(task: Task) -> bool:
        if (key := content_key(task)) in stock:
            return _in_full(task) in in_full
        return (key, None) in learned or (key, time_of(task, time_column)) in learned

    return [task for task in tasks if not (learned and is_learned(task))]


def _openings(task: Task) -> Iterator[str]:
    """The content keys of its chat up to each earlier reply, and then its own."""
    turns = [message for message in task.messages if message.role != "system"]
    for place, message in enumerate(turns[:MOST_OPENINGS]):
        if message.role == "assistant":
            yield plain(" ".join(turn.key for turn in turns[:place]))
    yield content_key(task)


def other_conversations(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    """Those of `tasks` that were cut from no conversation that one of `others` was."""
    numbers = components(len(tasks) + len(others), links_by_turns([*tasks, *others]))
    taken = set(numbers[len(tasks) :])
    return [task for task, number in zip(tasks, numbers, strict=False) if number not in taken]


def sample_by_content(tasks: Sequence[Task], n: int, seed: int) -> list[Task]:
    """`n` tasks with different prompts, in their own order, and from as few groups as that takes.
    The file's order does not matter."""
    if not n:
        return []
    first = {(keys := _keys(task))[0]: (task, keys) for task in reversed(tasks)}
    drawn = sorted(first.values(), key=lambda one: [derive_seed(seed, k) for k in one[1][::-1]])
    chosen = {id(task) for task, _ in drawn[:n]}
    return [task for task in tasks if id(task) in chosen]


def without_overlap(tasks: Sequence[Task], held_out: Sequence[Task]) -> list[Task]:
    keys = {key for task in held_out for key in _keys(task)}
    return [task for task in tasks if not keys or keys.isdisjoint(_keys(task))]


def overlap(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    keys = {key for task in others for key in _keys(task)}
    return [task for task in tasks if keys and not keys.isdisjoint(_keys(task))]


def relating_cells(task: Task, time_column: str | None = None) -> dict[str, Any]:
    """The cells that name its group, its conversation and its time."""
    time = column_key(time_column) if time_column else None
    return {
        name: cell
        for name, cell in task.fields.items()
        if (key := column_key(name)) in CONVERSATION_IDS or key in (GROUP, time)
    }


def keys_of(tasks: Sequence[Task], time_column: str | None = None) -> list[Task]:
    """The least that must be kept of tasks to find those related to them, each once."""
    kept: dict[Hashable, Task] = {}
    for task in tasks:
        turns = tuple(message for message in task.messages if message.role != "system")
        cells = relating_cells(task, time_column)
        key = turns, tuple(map(str, cells.values()))
        kept.setdefault(key, Task(str(len(kept)), turns or task.messages, task.answers[:1], cells))
    return list(kept.values())


def shuffled(tasks: Sequence[Task], seed: int) -> list[Task]:
    """In an order that depends on the ids alone, so that any first n are a fair sample."""
    return sorted(tasks, key=lambda task: derive_seed(seed, "sample", task.id))
