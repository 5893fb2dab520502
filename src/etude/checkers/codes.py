"""Tells a column of codes that look like numbers, such as versions, from one of amounts."""

import re
from collections.abc import Iterable, Sequence

from etude.checkers import numerals
from etude.core.task import Task, column_key
from etude.core.text import excerpt

MIN_WIDTH = 4
"""Of codes with leading zeros. Contests pad their whole-number answers to three digits."""
MAX_VERSIONS = 50
"""Among more different decimals, two of one value are likelier a slip than two versions."""

_CODE = re.compile(r"-?0\d[\d.]*+|\+\d[\d ]{6,}+|\d++(?:\.\d++){2,}+|\d\d++[eE]\d++")
_DIGITS_AND_SIGNS = re.compile(r"[-+]?\d[\d ./eE+-]*+")
_PLAIN = re.compile(r"-?[1-9]\d*+|-?(?:0|[1-9]\d*+)\.\d*[1-9]|0")
"""A spelling that no other plain one shares its value with."""
_NAMES_A_CODE = re.compile(
    r"(?<![a-z])(?:versions?|release|firmware|zip|post(?:al)? ?codes?|codes?|ids?|identifier|sku"
    r"|isbn|pin|(?:tele)?phone|(?:account|order|serial|part) number|section|clause|verse"
    r"|time signature)(?![a-z])",
    re.IGNORECASE,
)
_ASKS_AN_AMOUNT = re.compile(
    r"[$€£¥%]|\b(?:how (?:many|much|long|far)|price|cost|total|sum|average|mean|calculate|compute"
    r"|round|probability|fraction)\b|\d ?[+*×÷] ?\d|\d [-/x] \d",
    re.IGNORECASE,
)


def is_code(answer: str) -> bool:
    """Whether no amount is written so: with a leading zero, a dialling prefix or several points."""
    return _CODE.fullmatch(answer) is not None


def twins(answers: Iterable[str]) -> tuple[str, str] | None:
    """Two answers of one value whose digits differ, such as 3.1 and 3.10."""
    spellings = {answer for answer in answers if _DIGITS_AND_SIGNS.fullmatch(answer)}
    unusual: dict[str, str] = {}
    for answer in sorted(each for each in spellings if not _PLAIN.fullmatch(each)):
        numbers = numerals.numbers_in(answer)
        if len(numbers) != 1 or numbers[0].amount is None:
            continue
        value = numbers[0].value
        if value != answer and value in spellings:
            return value, answer
        if unusual.setdefault(value, answer) != answer:
            return unusual[value], answer
    return None


def _names_a_code(answer: str, task: Task) -> bool:
    """Whether the prompt, or the name of the answer's column, says so."""
    if _ASKS_AN_AMOUNT.search(task.prompt):
        return False
    columns = [
        column_key(n) for n, cell in task.fields.items() if isinstance(cell, str) and cell == answer
    ]
    return any(_NAMES_A_CODE.search(text) for text in (task.prompt, *columns))


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags)


def why_codes(answers: Sequence[tuple[str, Task]]) -> str | None:
    """What shows that reading these answers as numbers would take different ones for the same."""
    texts = [answer for answer, _ in answers]
    if not all(map(_DIGITS_AND_SIGNS.fullmatch, texts)):
        return None
    unusual = [(answer, task) for answer, task in answers if not _PLAIN.fullmatch(answer)]
    if not unusual:
        return None
    example = f"{excerpt(unusual[0][0])} keeps its spelling"
    if _share([_names_a_code(answer, task) for answer, task in answers[:100]]) > 0.5:
        return example
    if code := next((answer for answer, _ in unusual if is_code(answer)), None):
        is_padded = len(set(map(len, texts))) == 1 and len(code) >= MIN_WIDTH
        is_dotted = code.count(".") > 1 and _share(["." in text for text in texts]) > 0.5
        if is_padded or is_dotted or code.startswith("+") or _share([*map(is_code, texts)]) >= 0.5:
            return f"{excerpt(code)} keeps its spelling"
    pair = twins(texts)
    if pair is None or not all(re.search("[./]", each) for each in pair):
        return None  # 5 and 5.0 are what a spreadsheet makes of one amount.
    if any(_ASKS_AN_AMOUNT.search(task.prompt) for answer, task in answers if answer in pair):
        return None
    is_dotted = _share([bool(re.search("[./]", text)) for text in texts]) >= 0.5
    if not is_dotted or len(set(texts)) > MAX_VERSIONS:
        return None
    return f"{excerpt(pair[0])} and {excerpt(pair[1])} differ"
