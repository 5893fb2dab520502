"""The lettered options that a prompt lists."""

import re
import string
from functools import lru_cache

from etude.checkers import scripts
from etude.checkers.exact import normalise

ALPHABETS = (string.ascii_uppercase, "АБВГДЕЖЗИК", "ΑΒΓΔΕΖΗΘ")
LETTER = "[A-Za-zА-Ка-кΑ-Θα-θ]"
STOP = r"(?:\.\)|\)\.|[.):\]>}])"
"""What follows a label's letter in most layouts."""

_ENCLOSED = {code: f"({chr(65 + (code - 0x249C) % 26)}) " for code in range(0x249C, 0x24EA)}
"""⒜, Ⓐ and ⓐ."""
_PADDING = " \t\r\n|"
_LIST_COMMA = re.compile("(?<=[A-ZＡ-Ｚ])、")
_OPEN = r"[*_]{0,2}[(\[<{]?"
_LINE = r"^[ \t>#|•*+-]{0,12}(?:(?i:option|choice) )?"
_LAYOUTS = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # Labels that open a line come first, since an option may hold "A. A. Milne".
        rf"{_LINE}{_OPEN}({LETTER})[*_]{{0,2}} ?(?:{STOP}|[,;/|=·•–—→\t]|-+>?|=>)[*_]{{0,2}}",
        rf"(?<!\S){_OPEN}({LETTER})[*_]{{0,2}}{STOP}[*_]{{0,2}}(?=\s)",
        rf"(?<![A-Za-zÀ-ÿΑ-я\d'’_(]){_OPEN}({LETTER})(?:{STOP}| [-–—] )[*_]{{0,2}}",
        rf"{_LINE}{_OPEN}({LETTER})[*_]{{0,2}} (?=\S)",
    )
)


def with_plain_labels(text: str) -> str:
    return text if text.isascii() else scripts.plain(text).translate(_ENCLOSED)


@lru_cache(maxsize=256)
def options(prompt: str) -> dict[str, str]:
    """The text of each option, by letter: the prompt's last run of labels that starts at A."""
    prompt = with_plain_labels(_LIST_COMMA.sub(".", prompt))
    return {
        letter: normalise(prompt[after].strip(_PADDING).partition("\n")[0])
        for letter, after in _after_labels(prompt).items()
    }


def option_spans(prompt: str) -> dict[str, slice]:
    """Where the text of each option stands, in a prompt that has plain labels."""
    spans = {}
    for letter, after in _after_labels(_LIST_COMMA.sub(".", prompt)).items():
        text = prompt[after].lstrip(_PADDING)
        start = after.stop - len(text)
        text = text.partition("\n")[0] if after.stop == len(prompt) else text
        spans[letter] = slice(start, start + len(text.rstrip(_PADDING + ",;")))
    return spans


def _after_labels(prompt: str) -> dict[str, slice]:
    runs = [run for layout in _LAYOUTS if (run := _last_run(list(layout.finditer(prompt))))]
    if not runs:
        return {}
    # A line may hold several options, and then another layout finds more of the same run.
    run = max((run for run in runs if run[0].start(1) == runs[0][0].start(1)), key=len)
    ends = [label.start() for label in run[1:]] + [len(prompt)]
    return {label[1].upper(): slice(label.end(), end) for label, end in zip(run, ends, strict=True)}


def _last_run(labels: list[re.Match[str]]) -> list[re.Match[str]]:
    runs: list[list[re.Match[str]]] = []
    for label in labels:
        letter = label[1].upper()
        if any(letter == alphabet[0] for alphabet in ALPHABETS):
            runs.append([label])
        elif runs and any(runs[-1][-1][1].upper() + letter in alphabet for alphabet in ALPHABETS):
            runs[-1].append(label)
    return next((run for run in reversed(runs) if len(run) > 1), [])
