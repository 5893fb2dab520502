"""Labels that are probably wrong, or used only once: of label tasks, and in JSON answers."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rapidfuzz import fuzz, process

from etude.checkers.exact import normalise
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count, excerpt
from etude.embed.encoder import Vectors
from etude.evaluation.audit.finding import DoubtedLabel, Finding
from etude.evaluation.audit.noise import OtherRows, chances_wrong, worth_listing
from etude.rivals.features import Ngrams, embed, open_encoder
from etude.rivals.fields import ABSENT, fields_of
from etude.rivals.labels import labels_of
from etude.rivals.leave_one_out import MAX_ROWS, cosines
from etude.rivals.rival import have_no_replies
from etude.rivals.texts import Template, sample
from etude.tasks.splitting import shuffled

MIN_ROWS, SHOWN = 30, 3
QUICK_ROWS, QUICK_CHARACTERS = 1_000, 300
EMBEDDING_WEIGHT = 0.75
NEAR_SPELLING = 80
"""RapidFuzz's ratio, of 100."""
_NO_LABELS = ("set", "entities", "hits", "sql", "f1")


@dataclass(frozen=True)
class _Labelled:
    """
    Attributes:
        tasks: In a random order.
        texts: Of the first tasks, which are those that are searched for suspects.
        columns: Each task's label, by the name of its JSON field, or else by "".
    """

    tasks: Sequence[Task]
    texts: Sequence[str]
    columns: Mapping[str, Sequence[str]]

    def doubt(self, row: int, field: str, likely: str | None, chance: float | None) -> DoubtedLabel:
        task = self.tasks[row]
        return DoubtedLabel(
            origin=task.origin,
            prompt=task.prompt,
            field=field,
            label=self.columns[field][row],
            likely=likely,
            confidence=chance,
        )


def audit_labels(
    tasks: Sequence[Task], checkers: Collection[str], embedder: str, progress: Progress
) -> Iterator[Finding]:
    if (labelled := _labelled(tasks, checkers)) is None:
        return
    encoder = open_encoder(embedder, progress)
    vectors = embed(encoder, labelled.texts, progress) if encoder else None
    progress.begin("Looking for wrong labels")
    suspects, unpredictable = _suspects(labelled, vectors)
    for finding in _findings(labelled, suspects):
        examples = "; ".join(map(_in_words, finding.rows[:SHOWN]))
        more = " --json lists them all." if finding.count > SHOWN else ""
        yield replace(finding, message=f"{finding.message} To look at: {examples}.{more}")
    if unpredictable:
        where = ", ".join(map(excerpt, filter(None, unpredictable)))
        message = (
            f"A linear classifier cannot predict the labels{f' in {where}' if where else ''} from "
            "the prompts, so wrong ones cannot be told."
        )
        yield Finding("info", "unpredictable_labels", message, 0, len(labelled.texts))


def quick_audit_labels(tasks: Sequence[Task], checkers: Collection[str]) -> Iterator[Finding]:
    """With no embedder, on the start of a sample's prompts. Its messages give only the counts."""
    if labelled := _labelled(tasks, checkers):
        texts = [text[:QUICK_CHARACTERS] for text in labelled.texts[:QUICK_ROWS]]
        labelled = replace(labelled, texts=texts)
        suspects, _ = _suspects(labelled, None)
        yield from _findings(labelled, suspects)


def _labelled(tasks: Sequence[Task], checkers: Collection[str]) -> _Labelled | None:
    """A task's text says nothing of its image."""
    answered = [task for task in shuffled(tasks, 0) if task.answer and not task.images]
    if len(answered) < MIN_ROWS or have_no_replies(checkers) or set(checkers) & set(_NO_LABELS):
        return None
    template = Template.of(answered)
    if fields := fields_of(answered, template.texts(answered)):
        columns = {
            ".".join(map(str, path)): list(map(_unquoted, labels))
            for path, labels in fields.closed.items()
            if len(set(labels)) > 1
        }
    else:
        labels = labels_of(answered, checkers)
        columns = {"": labels} if labels else {}
    if not columns:
        return None
    return _Labelled(answered, template.texts(sample(answered, template)), columns)


def _unquoted(label: str) -> str:
    return json.loads(label) if label.startswith('"') else label


def _findings(labelled: _Labelled, suspects: list[DoubtedLabel]) -> Iterator[Finding]:
    if suspects:
        tried = len(labelled.texts)
        message = f"{count(len(suspects), 'suspect label')} in {count(tried, 'row')}."
        yield Finding("warning", "suspect_labels", message, len(suspects), tried, suspects)
    if once := sorted(_used_once(labelled), key=lambda row: row.likely is None):
        message = f"{count(len(once), 'label')} used only once in {len(labelled.tasks):,} rows."
        yield Finding("warning", "labels_used_once", message, len(once), len(labelled.tasks), once)


def _in_words(row: DoubtedLabel) -> str:
    words = f"{row.origin} has {excerpt(row.label)}"
    if row.field:
        words += f" in {excerpt(row.field)}"
    if row.likely is not None:
        words += f", likely {excerpt(row.likely)}"
    return words if row.confidence is None else f"{words} ({min(row.confidence, 0.99):.0%})"


def _used_once(labelled: _Labelled) -> Iterator[DoubtedLabel]:
    for field, labels in labelled.columns.items():
        uses = Counter(labels)
        recurring = [label for label, times in uses.most_common() if times > 1]
        for row, label in enumerate(labels):
            is_amount = bool(field) and not any(map(str.isalpha, label))
            if uses[label] == 1 and label != ABSENT and not is_amount:
                near = process.extractOne(
                    label,
                    recurring,
                    scorer=fuzz.ratio,
                    processor=normalise,
                    score_cutoff=NEAR_SPELLING,
                )
                yield labelled.doubt(row, field, near[0] if near else None, None)


def _suspects(labelled: _Labelled, vectors: Vectors | None) -> tuple[list[DoubtedLabel], list[str]]:
    """With the fields whose labels cannot be predicted. A large file is judged in equal parts."""
    size = len(labelled.texts)
    doubts, predictable = [], set()
    for rows in np.array_split(np.arange(size), math.ceil(size / MAX_ROWS)):
        similarities = cosines(Ngrams.fit([labelled.texts[row] for row in rows])[1])
        if vectors is not None:
            similarities += EMBEDDING_WEIGHT * (cosines(vectors[rows]) - similarities)
        others = OtherRows(similarities)
        for field, column in labelled.columns.items():
            labels, classes = np.unique([column[row] for row in rows], return_inverse=True)
            scores = others.scores(classes)
            if (chances := chances_wrong(scores, classes)) is None:
                continue
            predictable.add(field)
            scores[np.arange(len(rows)), classes] = -np.inf
            for row, likely, chance in zip(rows, labels[scores.argmax(1)], chances, strict=True):
                # A row with several accepted answers is known to be unclear.
                if column[row] != ABSENT and len(labelled.tasks[row].answers) == 1:
                    doubts.append(labelled.doubt(row, field, str(likely) or None, float(chance)))
    listed = worth_listing(np.array([doubt.confidence for doubt in doubts]))
    return [doubts[at] for at in listed], [f for f in labelled.columns if f not in predictable]
