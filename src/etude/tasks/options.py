"""The options of a multiple-choice row, and the answer as the letter of one."""

import ast
import json
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from etude.core.errors import InputError
from etude.core.task import column_key as key
from etude.tasks.cells import as_list, as_plain, as_text, is_empty
from etude.tasks.table import Table

LETTERS = string.ascii_uppercase
LISTS = ("choices", "options", "answer_choices", "answer_options", "endings")
_LIST = re.compile(
    r"(?:mcq?|multiple_choice)_(?:options|choices)|(?:option|choice)s?_(?:list|text)s?"
)
_DOUBTFUL_LISTS = ("alternatives", "possible_answers", "candidates", "answer_candidates")
_STEMS = (
    *("option", "opt", "op", "choice", "ending", "answer_option", "answer_choice"),
    *("opcion", "opción", "opção", "opzione", "choix", "вариант", "选项", "選択肢"),
)
_DOUBTFUL_STEMS = (
    *("answer", "ans", "sol", "solution", "response", "output", "completion", "alternative"),
    *("candidate", "antwort", "réponse", "reponse", "respuesta", "resposta", "risposta"),
)
"""Such columns are options only if the answer points at one. Else they are several answers."""
_ONE_OF_SEVERAL = re.compile(rf"({'|'.join((*_STEMS, *_DOUBTFUL_STEMS))})?_?\(?([a-z]|\d\d?)[.)]?")
_LABELLED = re.compile(r"(?s)\(?([A-Za-z])\s?[.):]\s*(.*)")
_NUMPY_TEXTS = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


@dataclass(frozen=True)
class Options:
    texts: list[str]
    labels: list[str]
    """What the file calls each, if anything."""

    def listed(self) -> str:
        if len(self.texts) == 1:  # A cell that lists them in a way of its own.
            return f"Options: {self.texts[0]}"
        if len(self.texts) > len(LETTERS):
            return "\n".join(["Options:", *(f"- {text}" for text in self.texts)])
        lines = (f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))
        return "\n".join(line.rstrip() for line in lines)

    def are_listed_in(self, prompt: str) -> bool:
        return all(text in prompt for text in self.texts) and all(
            re.search(rf"(?i)\b{letter}\W{{1,4}}{re.escape(text)}", prompt)
            for letter, text in zip(LETTERS, self.texts, strict=False)
        )

    def place_of(self, answer: str, scheme: str) -> int | None:
        """Where the option stands that `answer` names in this scheme."""
        if scheme == "text":
            return _index([text.casefold() for text in self.texts], answer.casefold())
        if scheme == "label":
            label = answer.strip("().: ").upper()
            own = _index(self.labels, label)
            return _index(LETTERS[: len(self.texts)], label) if own is None else own
        if not (answer.isdecimal() and len(answer) < 5):
            return None
        place = int(answer) - (1 if scheme == "from 1" else 0)
        return place if 0 <= place < len(self.texts) else None

    def as_answer(self, answer: str, scheme: str) -> str:
        """The letter of the option that `answer` names. One that names none stays as it is."""
        for tried in (scheme, "label", "text"):
            if len(self.texts) > 1 and (place := self.place_of(answer, tried)) is not None:
                return LETTERS[place] if len(self.texts) <= len(LETTERS) else self.texts[place]
        return answer


def _index(items: Iterable[str], wanted: str) -> int | None:
    return next((place for place, item in enumerate(items) if item == wanted), None)


def option_columns(names: Sequence[str]) -> tuple[str, ...]:
    """By their names alone: a run such as A, B, C or option_1, option_2, or else one list."""
    runs: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _ONE_OF_SEVERAL.fullmatch(key(name)):
            runs[match[1] or ""][match[2]] = name
    lists = [(name,) for name in names if key(name) in LISTS or _LIST.fullmatch(key(name))]
    lists += [(name,) for name in names if key(name) in _DOUBTFUL_LISTS]
    found = (
        *(_run(runs[stem]) for stem in _STEMS),
        *lists,
        *(_run(runs[stem]) for stem in ("", *_DOUBTFUL_STEMS)),
    )
    return next(filter(None, found), ())


def _run(columns: Mapping[str, str]) -> tuple[str, ...]:
    """From columns by their label, two or more that count on from a, 0 or 1."""
    numbers = [str(number) for number in range(len(columns) + 1)]
    for labels in (string.ascii_lowercase, numbers, numbers[1:]):
        if len(run := list(takewhile(columns.__contains__, labels))) > 1:
            return tuple(columns[label] for label in run)
    return ()


def are_options(table: Table, columns: Sequence[str], prompt: str, answer: str | None) -> bool:
    """Whether columns with such names hold options, and not a sum's operands or other answers."""
    if len(columns) == 1 and key(columns[0]) not in _DOUBTFUL_LISTS:
        return any(options.texts for options in _every(table, columns))
    stem = _parts(columns[0])[0] if len(columns) > 1 else "alternative"
    if stem in _STEMS:
        return True
    answers = list(_answers(table, columns, answer)) if answer else []
    if answers and _fits_all(answers, "label") and not _parts(columns[0])[1].isdecimal():
        return True
    if stem:
        schemes = ["label", "from 0", "from 1"]
        if "candidate" in key(columns[0]):  # Other names may list the spellings of the answer.
            schemes.append("text")
        return bool(answers) and any(_fits_all(answers, scheme) for scheme in schemes)
    rows = zip(_every(table, columns), table.cells(prompt), strict=True)
    return not all(text in str(asked) for options, asked in rows for text in options.texts)


def _parts(column: str) -> tuple[str, str]:
    match = _ONE_OF_SEVERAL.fullmatch(key(column))
    return (match[1] or "", match[2]) if match else ("", "")


def options_of(row: Mapping[str, Any], columns: Sequence[str]) -> Options:
    if len(columns) == 1:
        return _in_one_cell(row.get(columns[0]))
    texts = [as_text(row.get(name)) for name in columns]
    while texts and not texts[-1]:
        texts.pop()
    return _without_letters(texts)


def _in_one_cell(cell: Any) -> Options:
    if is_empty(cell):
        return Options([], [])
    value = _parsed(cell.strip()) if isinstance(cell, str) else as_plain(cell)
    if isinstance(value, Mapping):
        if texts := as_list(value.get("text")):  # ARC's layout.
            labels = as_list(value.get("label")) or []
            return Options(list(map(as_text, texts)), [as_text(each).upper() for each in labels])
        value = [{"label": name, "text": text} for name, text in value.items() if text is not None]
        if not all(len(str(item["label"])) == 1 or _parts(item["label"])[1] for item in value):
            return Options([], [])  # Some program's settings.
    if not isinstance(value, list | tuple):
        return Options([as_text(value)] if isinstance(value, str) else [], [])
    if any(isinstance(item, Mapping) for item in value):
        if not all(isinstance(item, Mapping) for item in value):
            return Options([as_text(value)], [])
        if any("finish_reason" in item or "message" in item for item in value):
            return Options([], [])  # The log of a chat API.
        labels = [as_text(item.get("label", item.get("key"))).upper() for item in value]
        return Options(list(map(_text_of, value)), labels)
    return _without_letters(list(map(as_text, value)))


def _text_of(option: Mapping[str, Any]) -> str:
    """Nothing else of it is shown, since it may say whether it is the right one."""
    for name in ("text", "value", "content", "option", "choice", "answer"):
        if name in option:
            return as_text(option[name])
    raise ValueError("an option that is an object needs a 'text'")


def _parsed(text: str) -> Any:
    """What a text cell spells: JSON, Python, an array as NumPy prints it, or separated texts."""
    if text[0] in "[{":
        quoted = _NUMPY_TEXTS.findall(text)
        if len(quoted) > 1 and _NUMPY_TEXTS.sub("", text).split() == ["[", "]"]:
            text = f"[{', '.join(quoted)}]"
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError):
                return parse(text)
    for separator in "\n|;":
        if separator in text:
            return [part for part in text.split(separator) if part.strip()]
    return text


def _without_letters(texts: list[str]) -> Options:
    """Options that come with their letters, as in `A) 21`, are not lettered twice."""
    matches = [match for text in texts if (match := _LABELLED.fullmatch(text))]
    letters = "".join(match[1].upper() for match in matches)
    if len(matches) == len(texts) > 1 and LETTERS.startswith(letters):
        return Options([match[2] for match in matches], [])
    return Options(texts, [])


def _every(table: Table, columns: Sequence[str]) -> Iterator[Options]:
    for number, row in zip(table.numbers, table.rows, strict=True):
        try:
            yield options_of(table.as_shown(number, row, columns), columns)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{table.origin(number)}: {error}.") from None


Answered = tuple[Options, str]


def _answers(table: Table, columns: Sequence[str], answer: str) -> Iterator[Answered]:
    for options, cell in zip(_every(table, columns), table.cells(answer), strict=True):
        items = [cell] if str(cell) in options.texts else as_list(cell) or [cell]
        for item in items:
            if len(options.texts) > 1 and not is_empty(item):
                yield options, item.strip() if isinstance(item, str) else as_text(item)


def _fits_all(answers: Sequence[Answered], scheme: str) -> bool:
    return all(options.place_of(answer, scheme) is not None for options, answer in answers)


def answer_scheme(table: Table, columns: Sequence[str], answer: str) -> str | None:
    """How the column `answer` names options: by `label`, by `text`, or by a number that counts
    `from 0` or `from 1`; None if it does not. The whole column decides, since one row can often be
    read in two ways."""
    answers = list(_answers(table, columns, answer))
    fitting = {
        scheme: sum(options.place_of(text, scheme) is not None for options, text in answers)
        for scheme in ("label", "text", "from 0", "from 1")
    }
    if max(fitting.values()) <= len(answers) / 2:
        return None
    best = [scheme for scheme, fits in fitting.items() if fits == max(fitting.values())]
    if best[0] == "label" or len(best) == 1:
        return best[0]
    if best[0] == "text":
        if not _is_index(table, columns, answer):
            return "text"
        best = best[1:]
    if len(best) == 1:
        return best[0]
    first = _parts(columns[0])[1] if len(columns) > 1 else "0"  # A list's index is Python's.
    if first.isdecimal():
        return f"from {first}"
    raise InputError(
        f"{table.source}: the numbers in {answer!r} could count the options from 0 or from 1. "
        "Write the answers as letters."
    )


def _is_index(table: Table, columns: Sequence[str], answer: str) -> bool:
    """Where options are numbers themselves: by its name, or since it is a number among texts."""
    if re.search("idx|index|label", key(answer)):
        return True
    first = table.rows[0]
    options = as_list(first.get(columns[0])) or [first.get(columns[0])]
    return isinstance(first.get(answer), int) and all(isinstance(each, str) for each in options)
