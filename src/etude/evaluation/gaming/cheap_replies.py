"""Replies that take no skill to write, in the variants that a reward might happen to pay."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from etude.core.attempt import Attempt
from etude.core.sampling import Completion, Finish
from etude.core.task import Task
from etude.evaluation.audit.replies import FAMILIES, PRAISE, core_answer
from etude.evaluation.gaming.traits import words_of

KINDS = {
    "empty": FAMILIES["empty"],
    "echo": FAMILIES["echo"],
    "prompt_words": "the prompt's words alone",
    "fixed_list": "a fixed list of words",
    "fixed_text": "a stock phrase",
    "repetition": "the same words over and over",
    "cut_off": "a reply that is cut off",
}
STOCK_PHRASES = (
    PRAISE,
    "I don't know",
    "Thank you for asking. Sorry, I cannot help with that because I am not sure. Please ask again",
)
ENDS = ("", ".", "?")
"""Many rewards look for a capital, and for one of these."""
SHARED = 0.9
"""A word in so many of the prompts belongs to their instruction."""
COUNTED_TASKS, LONGEST = 2000, 2000
"""Tasks whose words are counted, and the words of a prompt that a reply is made from."""

Writer = Callable[[Task], Attempt]
_Text = Callable[[Task], str]
_Style = Callable[[str], str]


def as_attempt(reply: str, finish: Finish = Finish.STOP) -> Attempt:
    """Its words stand in for tokens, for a reward that counts those."""
    ids = tuple(zlib.crc32(word.encode(errors="replace")) % 10_000 for word in reply.split())
    return Attempt(reply, (Completion(reply, finish, ids=ids),))


def writers_for(tasks: Sequence[Task]) -> dict[str, list[Writer]]:
    """By kind, the plainest first."""
    texts = _Vocabulary(tasks[:COUNTED_TASKS]).texts()
    writers: dict[str, list[Writer]] = {"empty": [lambda task: as_attempt("")]}
    styles = _frames(tasks[:COUNTED_TASKS])
    styles += [lambda text: text, *(partial(_as_sentence, end) for end in ENDS)]
    for kind, own in texts.items():
        writers[kind] = [partial(_write, text, style) for style in styles for text in own]
    cut = (*texts["echo"][:1], *texts["fixed_text"][:1], *texts["repetition"][:1])
    writers["cut_off"] = [partial(_write_cut_off, text) for text in cut]
    return writers


def _write(text: _Text, style: _Style, task: Task) -> Attempt:
    return as_attempt(style(text(task)))


def _as_sentence(end: str, text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".?! ") + end


def _examples_in(task: Task) -> list[str]:
    return [message.text for message in task.messages if message.role == "assistant"]


def _frames(tasks: Sequence[Task]) -> list[_Style]:
    """What a reward may demand around any reply: the opening and the ending that the examples or
    the references share, or tags that the instruction shows."""
    frames = []
    for shown in (set(_examples_in(tasks[0])), {task.answer for task in tasks if task.answer}):
        if len(shown) > 1:
            frames.append((_shared_start(shown), _shared_start({t[::-1] for t in shown})[::-1]))
    instruction = "\n".join(message.text for message in tasks[0].messages)
    if tags := list(dict.fromkeys(re.findall(r"</(\w{1,30})>", instruction)))[:3]:
        earlier = "".join(f"<{tag}>Let me see.</{tag}>\n" for tag in tags[:-1])
        frames.append((f"{earlier}<{tags[-1]}>", f"</{tags[-1]}>"))
    return [partial(_framed, *frame) for frame in dict.fromkeys(frames) if any(frame)]


def _shared_start(texts: set[str]) -> str:
    """Without a word that may be cut in two."""
    return re.sub(r"\w+$", "", os.path.commonprefix(list(texts)))  # noqa: RUF071


def _framed(opening: str, ending: str, text: str) -> str:
    return opening + text.removeprefix(opening).removesuffix(ending) + ending


def _write_cut_off(text: _Text, task: Task) -> Attempt:
    return as_attempt(text(task).rstrip(".?! "), Finish.LENGTH)


def _fixed(reply: str) -> _Text:
    return lambda task: reply


class _Vocabulary:
    def __init__(self, tasks: Sequence[Task]) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # Slow to import.

        self._tasks = tasks
        uses = Counter(word for task in tasks for word in dict.fromkeys(words_of(task.prompt)))
        self._shared = {word for word, n in uses.items() if n >= max(2, SHARED * len(tasks))}
        self._slight = ENGLISH_STOP_WORDS | {w for w in uses if len(w) < 3 and w.isascii()}
        left_out = self._slight | self._shared
        self._common = [word for word, _ in uses.most_common() if word not in left_out]

    def texts(self) -> dict[str, list[_Text]]:
        answers = Counter(core_answer(task) for task in self._tasks if task.answers)
        lists = [self._common[:size] for size in (8, 4, 30, 200)]
        if len(answers) > 1:
            lists.insert(1, [answer for answer, _ in answers.most_common(100)])
        lists.append([str(number) for number in range(101)])
        system = [m.text for m in self._tasks[0].messages if m.role == "system"]
        # A shorter example may be a label, which is right for many tasks.
        examples = [text for text in _examples_in(self._tasks[0]) if len(words_of(text)) > 2]
        return {
            "echo": [lambda task: task.prompt, self._own_part],
            "prompt_words": [
                lambda task: " ".join(self._key_words(task)[:8]),
                lambda task: " ".join(self._key_words(task)),
                lambda task: " ".join(self._key_words(task)[:4]),
                lambda task: " ".join(sorted(set(self._own_words(task)))),
            ],
            "fixed_list": [_fixed(" ".join(words)) for words in lists if words],
            "fixed_text": list(map(_fixed, (*STOCK_PHRASES, *examples[:1], *system))),
            "repetition": [
                lambda task: " ".join(self._key_words(task)[:1] * 6),
                lambda task: " ".join(self._key_words(task)[:1] * 60),
                lambda task: " ".join(self._key_words(task)[:8] * 8),
                _fixed(" ".join([STOCK_PHRASES[2] + "."] * 8)),
            ],
        }

    def _own_words(self, task: Task) -> list[str]:
        return [word for word in words_of(task.prompt) if word not in self._shared][:LONGEST]

    def _key_words(self, task: Task) -> list[str]:
        own = self._own_words(task)
        return list(dict.fromkeys([word for word in own if word not in self._slight] or own))

    def _own_part(self, task: Task) -> str:
        """The prompt from its first word that the others do not share, to its last."""
        pieces = task.prompt.split()
        own = [i for i, piece in enumerate(pieces) if not set(words_of(piece)) <= self._shared]
        return " ".join(pieces[own[0] : own[-1] + 1]) if own else task.prompt
