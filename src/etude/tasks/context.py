"""Columns that a prompt cannot be answered without: a passage, a table, a premise, a title."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from statistics import median
from typing import Any

from etude.core.messages import Message
from etude.core.task import CHECKER
from etude.core.task import column_key as key
from etude.tasks.cells import as_indented, as_list, as_plain, as_text, is_empty
from etude.tasks.chats import as_chat, as_messages
from etude.tasks.columns import NAMES, Wanted
from etude.tasks.table import Table

LEAST_REPEATED = 20
"""Characters. A shorter text may be in a prompt by chance."""
LEAST_ROWS = 3
"""Fewer cells do not show that a column numbers or sorts the rows."""
_NOUNS = (
    "context|ctx|passage|paragraph|premise|background|scenario|excerpt|transcript|dialogue|dialog"
    "|evidence|starter_code|input_text|source_text"
    "|kontext|absatz|contexte|contexto|pasaje|contesto|контекст|上下文|段落|文脈|지문"
)
_NOUNS_OR_IDS = (
    "document|doc|article|story|stories|table|schema|snippet|chunk|fact|knowledge"
    "|dokument|tabelle|documento|tabla|документ|文章"
)
"""A column of such a name may also just say which document or table a row came from."""
_NOUNS_IF_PROSE = "e_?mail|ticket|report|contract|letter|post|essay|poem|case|texte|texto|текст"
_HISTORIES = ("history", "chat_history", "conversation_history", "dialogue_history")
_EXACT_NAMES = ("input", "instructions", "aspect", "target_language", "target_lang", *_HISTORIES)
_NOT_FOR_THE_MODEL = (
    "has|is|use|with|n|num|number|count|answer|expected|output|target|reference|supporting|etude"
)


def _naming(nouns: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?!(?:{_NOT_FOR_THE_MODEL})_)(?:\w+_)?(?:{nouns})s?(?:_text|_content|_body)?"
        r"(?:_?\d+|_[a-z])?"
    )


_CONTEXT, _CONTEXT_OR_ID, _CONTEXT_IF_PROSE = map(_naming, (_NOUNS, _NOUNS_OR_IDS, _NOUNS_IF_PROSE))
_SERIES = re.compile(r"(sentence|sent|text|question|statement|input)(?:_?\d{1,2}|_[a-z])")
_CLAIMS = ("hypothesis", "claim", "statement")
_SECOND_PARTS = (*_CLAIMS, "body", "content", "abstract", "description")
_HEADINGS = ("title", "subject", "headline", "heading")
_TEXTS = ("text", "sentence", "message", "utterance", "review", "body", "content", "abstract")
_WITH_HEADING = (*_TEXTS, "description")
_QUESTIONS = ("prompt", *NAMES["prompt"][2])
_AFTER_PROMPT = ("input", "question", "starter_code", *_TEXTS, *_CLAIMS)
_ID = re.compile(r"(?ai)https?://\S+|.+\.(?:pdf|txt|md|rst|docx?|html?)|[\w./:#-]+(?: \d+)?")
_SERIAL = re.compile(r"(?i)(?:q|question|problem|task|item|exercise)?[ _#-]{0,2}\d+")
_PARTS_OF_A_WORK = ("passage", "paragraph", "scenario", "excerpt", "dialogue", "dialog")
_STATUS_OR_TOPIC = ("subject", "review", "message", "content", "history", "scenario")
"""Such a column may also just sort the rows, as `algebra` or `done` does."""


def prompt_among(names: Sequence[str]) -> str | None:
    """For a file with none of the usual names: the second of a pair, or its one long text."""
    spelled = {key(name): name for name in names}
    series = sorted((name for name in names if _SERIES.fullmatch(key(name))), key=_order)
    if len(series) > 1:
        return series[-1]
    if second := next((spelled[name] for name in _SECOND_PARTS if name in spelled), None):
        return second
    texts = [name for name in names if _is_named_as_context(key(name))]
    return texts[0] if len(texts) == 1 else None


def _is_named_as_context(name: str) -> bool:
    return bool(_CONTEXT.fullmatch(name) or _CONTEXT_OR_ID.fullmatch(name))


def find_context(
    table: Table, free: Sequence[str], prompt: str, wanted: Wanted, *, has_answers: bool
) -> tuple[str, ...]:
    """Those of the `free` columns that belong in the prompt, in an order of their own."""
    asked, keys = key(prompt), {key(name) for name in free}
    if asked == "prompt" and {CHECKER, "labelled_by"} <= keys:  # `make docs` cites its source.
        free = [name for name in free if key(name) not in ("passage", "document")]
    found = [name for name in free if _is_context(table, name, asked)]
    is_as_trained = wanted.trained_with is not None and asked == key(wanted.usual_prompt)
    if not is_as_trained:
        likely = _likely_names(asked, has_context=bool(found), has_answers=has_answers)
        found += [name for name in free if key(name) in likely and name not in found]
        if asked in _QUESTIONS:
            found += [name for name in free if _is_prose_context(table, name)]
    if found and not _mostly_repeat(table, prompt):
        found = [name for name in found if not _is_bookkeeping(table, name, asked)]
    is_alpaca = asked == "instruction"
    needed = [
        name
        for name in found
        if (is_alpaca and key(name) in ("input", "context")) or _adds_to(table, name, prompt)
    ]
    return in_order(needed)


def in_order(names: Collection[str]) -> tuple[str, ...]:
    """The same for every file that has these columns."""
    return tuple(sorted(set(names), key=_order))


def _order(name: str) -> tuple[bool, str]:
    padded = re.sub(r"\d+", lambda number: number[0].zfill(4), key(name))
    return key(name) not in _HEADINGS, padded


def _is_context(table: Table, name: str, asked: str) -> bool:
    own, series = _SERIES.fullmatch(key(name)), _SERIES.fullmatch(asked)
    if key(name) in _EXACT_NAMES or (own and (not series or own[1] == series[1])):
        return True
    if _CONTEXT.fullmatch(key(name)):
        return not all(isinstance(cell, bool) or is_empty(cell) for cell in table.cells(name))
    if _CONTEXT_OR_ID.fullmatch(key(name)):
        return not all(map(_is_id, table.cells(name)))
    return False


def _is_prose_context(table: Table, name: str) -> bool:
    """An `email` may be a letter or an address, and a `ticket` a complaint or a number."""
    if not _CONTEXT_IF_PROSE.fullmatch(key(name)):
        return False
    sample = [cell for cell in islice(table.cells(name), 200) if isinstance(cell, str)]
    return bool(sample) and median(len(cell.split()) for cell in sample) >= 5


def _is_bookkeeping(table: Table, name: str, asked: str) -> bool:
    """Whether it only numbers the rows or sorts them, as `Question 7` and `algebra` do."""
    filled = [cell for cell in table.cells(name) if not is_empty(cell)]
    if len(filled) < LEAST_ROWS or not all(isinstance(cell, str | int | float) for cell in filled):
        return False
    texts = {str(cell).strip() for cell in filled}
    if key(name) in _PARTS_OF_A_WORK and all(text.isdecimal() for text in texts):
        return True
    if asked not in _QUESTIONS:
        return False
    if key(name) in _HEADINGS and all(map(_SERIAL.fullmatch, texts)):
        return True
    is_few = len(texts) <= len(filled) / 2 and all(len(text.split()) <= 2 for text in texts)
    return is_few and key(name) in _STATUS_OR_TOPIC


def _mostly_repeat(table: Table, prompt: str) -> bool:
    """Then it is other columns that tell the rows apart, however short their cells are."""
    return len(set(map(str, table.cells(prompt)))) <= len(table.rows) / 2


def _is_id(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip() or (len(cell) < 300 and bool(_ID.fullmatch(cell.strip())))
    return is_empty(cell) or not isinstance(as_plain(cell), list | tuple | Mapping)


def _likely_names(asked: str, *, has_context: bool, has_answers: bool) -> set[str]:
    """Names that are context only beside a certain kind of prompt."""
    if asked in _WITH_HEADING:
        return {*_CLAIMS, *_HEADINGS, "body"}
    if _is_named_as_context(asked):
        return {*_CLAIMS, *_HEADINGS}
    if asked not in _QUESTIONS:
        return set()
    names = set(_CLAIMS)
    if asked == "prompt":
        names |= {"question", "instruction"}
    if has_answers or asked != "prompt":  # Beside a bare prompt, a text may be its completion.
        names |= set(_TEXTS)
    if asked == "question" and not has_context:
        names |= set(_HEADINGS)
    return names


def _adds_to(table: Table, name: str, prompt: str) -> bool:
    """Not if the prompts hold it already, and not if it is the whole row written out, as the
    `text` of Alpaca is, answer and all."""
    is_in_prompts, holds_prompts, longest = True, key(name) in _TEXTS, 0
    for cell, asked in zip(table.cells(name), table.cells(prompt), strict=True):
        if is_empty(cell):
            continue
        text, question = _searchable(cell), _searchable(asked)
        is_in_prompts = is_in_prompts and text in question
        holds_prompts = holds_prompts and question in text
        if not (is_in_prompts or holds_prompts):
            return True
        longest = max(longest, len(text))
    return not holds_prompts and 0 < longest < LEAST_REPEATED


def _searchable(cell: Any) -> str:
    if isinstance(cell, str) and not cell.startswith("["):
        return cell.strip()
    turns = [turn for turn in as_chat(cell) or [] if isinstance(turn, Mapping)]
    return " ".join(str(turn.get("content", turn.get("value", turn))) for turn in turns) or str(
        cell
    )


def may_be_blank(prompt: str | None) -> bool:
    """Whether a row says something without this column: a title does, and a passage does not."""
    return key(prompt) in (*_WITH_HEADING, "instruction")


def earlier_turns(name: str, cell: Any) -> list[Message]:
    """Of a history that is a chat, or pairs of a question and its reply. Any other is just text."""
    items = as_list(cell) if key(name) in _HISTORIES else None
    if not items:
        return []
    if all(isinstance(item, Mapping) and item.keys() & {"role", "from"} for item in items):
        try:
            return as_messages(items)
        except ValueError:  # Such as speakers who have names.
            return []
    pairs = [as_list(item) or [] for item in items]
    if any(len(pair) != 2 for pair in pairs):
        return []
    return [
        Message.of(role, as_indented(text))
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def with_context(text: str, row: Mapping[str, Any], prompt: str, context: Sequence[str]) -> str:
    """Each column under its name. An instruction's input follows it unnamed, as in Alpaca."""
    asked = key(prompt)
    if not (text or may_be_blank(prompt)):
        return ""
    names = {key(name) for name in context}
    unnamed = "context" if asked == "instruction" and "input" not in names else "input"
    before, after = [], []
    for name in context:
        if is_empty(row.get(name)):
            continue
        if key(name) == unnamed:
            after.append(as_indented(row[name]))
        elif key(name) in _AFTER_PROMPT:
            after.append(_named(name, _written(row[name])))
        else:
            before.append(_named(name, _written(row[name])))
    if text and before and (asked in _SECOND_PARTS or _SERIES.fullmatch(asked)):
        text = _named(prompt, text)
    return "\n\n".join(filter(None, [*before, text, *after]))


def _named(name: str, text: str) -> str:
    gap = "\n" if "\n" in text or text[:1].isspace() else " "
    return f"{key(name).replace('_', ' ').capitalize()}:{gap}{text}"


def _written(cell: Any) -> str:
    """A list of passages one to a line, and any other structure as JSON."""
    passages = list(map(_passage, as_list(cell) or []))
    if passages and None not in passages:
        return "\n".join(filter(None, passages))
    return as_indented(cell)


def _passage(item: Any) -> str | None:
    """Of an object only the title and the text, since the rest may say that it holds the answer."""
    if not isinstance(item, Mapping):
        return as_text(item) if isinstance(item, str) else None
    texts = (item.get(name) for name in ("paragraph_text", "passage_text", "page_content", "text"))
    if not (text := next((text for text in texts if isinstance(text, str)), None)):
        return None
    if not item.keys() & {"title", "is_supporting", "is_selected", "has_answer", "page_content"}:
        return None  # Such as a turn with its speaker.
    return ": ".join(filter(None, map(as_text, (item.get("title"), text))))
