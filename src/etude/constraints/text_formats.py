"""Formats of plain text: a label, a set of labels, the letters of options, and a pattern."""

from dataclasses import dataclass
from functools import cached_property

import regex
from llguidance import regex_to_lark

from etude.checkers import label_set
from etude.checkers.choice import SEPARATOR, ChoiceChecker
from etude.checkers.exact import normalise
from etude.checkers.options import options
from etude.constraints import lark
from etude.constraints.base import AnswerFormat, Messages, Tools
from etude.core.constraint import Constraint
from etude.core.errors import InputError
from etude.core.text import count, excerpt

_ESCAPE_OR_CLASS = regex.compile(r"\\[pP]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", regex.DOTALL)
_POSSESSIVE = regex.compile(r"[*+?}]\+")
_END = regex.compile(r"(?<!\\)((?:\\\\)*)\\Z\Z")


@dataclass(frozen=True)
class Labels(AnswerFormat):
    labels: tuple[str, ...]

    kind = "labels"

    def __post_init__(self) -> None:
        if not self.labels or not all(self.labels):
            raise InputError("A format of labels needs labels that are not empty.")

    @property
    def description(self) -> str:
        return f"one of {count(len(self.labels), 'label')}"

    @cached_property
    def _spellings(self) -> dict[str, str]:
        # The labels themselves come last, since two may differ in no more than punctuation.
        exact = {label: label for label in self.labels}
        return {normalise(label): label for label in self.labels} | exact

    @cached_property
    def _grammar(self) -> str:
        grammar = lark.Grammar()
        return grammar.text(grammar.one_of(self.labels))

    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint:
        return Constraint(self._grammar)

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        if label := self._spellings.get(answer) or self._spellings.get(normalise(answer)):
            return label
        raise ValueError(f"{excerpt(answer)} is not one of the labels")


@dataclass(frozen=True)
class LabelSets(Labels):
    may_be_empty: bool = False

    kind = "label_sets"

    @property
    def description(self) -> str:
        return f"a set out of {count(len(self.labels), 'label')}"

    @property
    def _separator(self) -> str:
        return "; " if any("," in label for label in self.labels) else ", "

    @cached_property
    def _grammar(self) -> str:
        grammar = lark.Grammar()
        start = grammar.subset([lark.literal(label) for label in self.labels], self._separator)
        if self.may_be_empty:
            start += f" | {lark.literal(label_set.NO_LABELS)}"
        return grammar.text(start)

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        members = [answer] if answer in self._spellings else label_set.members(answer)
        if not members and not self.may_be_empty:
            raise ValueError("it names no label")
        spelled = (Labels.canonical(self, member, messages) for member in members)
        labels = list(dict.fromkeys(spelled))
        if len(self.labels) > lark.MAX_UNORDERED:
            labels.sort(key=self.labels.index)
        return self._separator.join(labels) or label_set.NO_LABELS


@dataclass(frozen=True)
class Choices(AnswerFormat):
    several: bool = False

    kind = "choices"

    @property
    def description(self) -> str:
        return f"{'letters' if self.several else 'the letter'} of the prompt's options"

    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint | None:
        if not (letters := list(options(_prompt(messages)))):
            return None
        grammar = lark.Grammar()
        if self.several:
            start = grammar.subset([lark.literal(letter) for letter in letters], SEPARATOR)
        else:
            start = grammar.one_of(letters)
        return Constraint(grammar.text(start))

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        letters = ChoiceChecker().reference(answer, _prompt(messages))
        if SEPARATOR in letters and not self.several:
            raise ValueError("it names several options")
        return letters


def _prompt(messages: Messages) -> str:
    return next((m.text for m in reversed(messages) if m.role == "user"), "")


@dataclass(frozen=True)
class Pattern(AnswerFormat):
    """A regular expression that the whole reply matches."""

    pattern: str

    kind = "regex"

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise InputError(f"The pattern {excerpt(self.pattern)} cannot be enforced: {fault}.")

    def _fault(self) -> str | None:
        try:
            regex.compile(self.pattern)
        except regex.error as error:
            return str(error)
        if _POSSESSIVE.search(_ESCAPE_OR_CLASS.sub("x", self.pattern)):
            return "possessive repetition is not supported"  # llguidance reads a++ as (a+)+.
        return lark.fault_of(self._grammar) if self.pattern else "it is empty"

    @property
    def description(self) -> str:
        return f"the pattern {excerpt(self.pattern)}"

    @cached_property
    def _grammar(self) -> str:
        pattern = _END.sub(r"\1", self.pattern)  # Rust has no \Z.
        return f"start: /{regex_to_lark(pattern, use_ascii='d')}/\n"

    def constraint_for(self, messages: Messages, tools: Tools = ()) -> Constraint:
        return Constraint(self._grammar)

    def canonical(self, answer: str, messages: Messages, tools: Tools = ()) -> str:
        if not self.accepts(answer, messages):
            raise ValueError(f"{excerpt(answer)} does not match it")
        return answer
