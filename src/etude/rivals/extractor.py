"""Writes JSON answers: a classifier for each closed field, and a tagger for the spans."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from etude.core.progress import Progress
from etude.embed.encoder import Encoder
from etude.rivals.classifier import fit_classifiers
from etude.rivals.fields import ABSENT, Fields, Path, Values, assemble, is_filled, items_of
from etude.rivals.spans import Span, Tokens
from etude.rivals.tagger import Tagger


def _as_number(text: str) -> Any:
    return (
        json.loads(text) if re.fullmatch(r"-?(?:0|[1-9]\d{0,30})(?:\.\d+)?", text, re.A) else text
    )


_FORMS: tuple[Callable[[str], Any], ...] = (str, _as_number, str.lower, str.upper, str.title)
"""Ways from a span to a value."""


class Extractor:
    """The closed field that most answers have, such as an intent or a function's name, is the
    context: it tells the tagger which spans to expect, and decides what stands in empty fields."""

    def __init__(
        self, texts: Sequence[str], fields: Fields, encoder: Encoder | None, progress: Progress
    ) -> None:
        self._paths = fields.spans
        self._order = dict.fromkeys(path for answer in fields.answers for path in answer)
        closed = sorted(
            fields.closed.items(), key=lambda item: (item[1].count(ABSENT), -len(set(item[1])))
        )
        columns = [labels for _, labels in closed]
        classifiers = fit_classifiers(texts, columns, encoder, progress)
        self._classifiers = dict(zip((path for path, _ in closed), classifiers, strict=True))
        contexts = columns[0] if columns else [ABSENT] * len(texts)

        by_context = defaultdict(list)
        for context, answer in zip(contexts, fields.answers, strict=True):
            by_context[context].append(answer)
        self._blanks = {context: _blank(answers) for context, answers in by_context.items()}

        examples = []
        copies: dict[int, list[tuple[str, Any]]] = defaultdict(list)
        for text, context, answer in zip(texts, contexts, fields.answers, strict=True):
            tokens = Tokens(text)
            located = self._locate(tokens, answer)
            examples.append((tokens, context, {span: field for span, field, _ in located}))
            for span, field, value in located:
                copies[field].append((tokens[span], value))
        self._forms = {field: _form(pairs) for field, pairs in copies.items()}
        self._lists = {
            path
            for answer in fields.answers
            for path, value in answer.items()
            if isinstance(value, list)
        }
        self._tagger = Tagger(examples) if copies else None
        self.fitted_on = self._tagger.fitted_on if self._tagger else len(texts)
        self.name = "a CRF tagger" if self._tagger else "a classifier for each field"

    def _locate(self, tokens: Tokens, answer: Values) -> list[tuple[Span, int, Any]]:
        """Each value's span and field. The longest go first, since a short one may be in them."""
        values = [
            (field, item)
            for field, path in enumerate(self._paths)
            if path in answer
            for item in items_of(answer[path])
        ]
        located, taken = [], set[int]()
        for field, value in sorted(values, key=lambda pair: -len(str(pair[1]))):
            if span := tokens.find(value, taken):
                located.append((span, field, value))
                taken.update(range(*span))
        return located

    def predict(self, texts: Sequence[str]) -> list[str]:
        columns = {path: each.predict(texts) for path, each in self._classifiers.items()}
        return [
            self._reply(text, {path: labels[row] for path, labels in columns.items()})
            for row, text in enumerate(texts)
        ]

    def _reply(self, text: str, labels: dict[Path, str]) -> str:
        context = next(iter(labels.values()), ABSENT)
        values = dict(self._blanks[context])
        values |= {path: json.loads(label) for path, label in labels.items() if label != ABSENT}
        tokens = Tokens(text)
        for field, spans in self._tagger(tokens, context).items() if self._tagger else ():
            path, form = self._paths[field], self._forms[field]
            if path in self._lists:
                values[path] = [form(tokens[span]) for span in spans]
            else:
                values[path] = form(tokens[max(spans, key=spans.__getitem__)])
        in_order = {path: values[path] for path in self._order if path in values}
        return json.dumps(assemble(in_order), ensure_ascii=False)


def _form(copies: Sequence[tuple[str, Any]]) -> Callable[[str], Any]:
    """The one that makes most of these values from their spans."""
    return max(_FORMS, key=lambda form: sum(form(span) == value for span, value in copies))


def _blank(answers: Sequence[Values]) -> Values:
    """An answer with nothing in it: null, "", [] or {} wherever that is commoner than no field."""
    present: Counter[Path] = Counter()
    empty: dict[Path, Counter[str]] = defaultdict(Counter)
    for answer in answers:
        present.update(answer.keys())
        for path, value in answer.items():
            if not is_filled(value):
                empty[path][json.dumps(value)] += 1
    return {
        path: json.loads(spellings.most_common(1)[0][0])
        for path, spellings in empty.items()
        if spellings.total() >= len(answers) - present[path]
    }
