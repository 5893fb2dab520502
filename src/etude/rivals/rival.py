"""Picks and fits the strongest cheap way of doing a run's tasks."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from etude.checkers.exact import normalise
from etude.core.progress import Progress
from etude.core.queries import is_query
from etude.core.task import Task
from etude.rivals.classifier import Classifier, fit_classifiers
from etude.rivals.extractor import Extractor
from etude.rivals.features import open_encoder
from etude.rivals.fields import fields_of
from etude.rivals.labels import labels_of
from etude.rivals.nearest import Nearest
from etude.rivals.texts import Template, sample
from etude.tasks.given import answer_in, given_of

Kind = Literal["labels", "fields", "nearest"]
NO_REPLIES = ("regex", "stdio", "python-tests", "reward", "repo", "app")
"""Checkers whose references are patterns, tests or output. No task's reply could suit another."""
MIN_COVERAGE = 0.5
"""Of the values in JSON answers, the share that a classifier or a tagger must be able to give."""
TIMED_ANSWERS = 9


@dataclass(frozen=True)
class Rival:
    """`fitted_on` is the number of tasks that it learned from."""

    predictor: Classifier | Extractor | Nearest
    template: Template
    fitted_on: int

    @property
    def kind(self) -> Kind:
        """Only one of "labels" gives probabilities, and can be kept."""
        if isinstance(self.predictor, Classifier):
            return "labels"
        return "fields" if isinstance(self.predictor, Extractor) else "nearest"

    @property
    def name(self) -> str:
        return self.predictor.name

    @property
    def labels(self) -> Sequence[str]:
        assert isinstance(self.predictor, Classifier)
        return self.predictor.labels

    def replies(self, tasks: Sequence[Task]) -> list[str]:
        return self.predictor.predict(self.template.texts(tasks)) if tasks else []

    def probabilities(self, tasks: Sequence[Task]) -> list[dict[str, float]]:
        """For each task, by label."""
        assert isinstance(self.predictor, Classifier)
        rows = self.predictor.probabilities(self.template.texts(tasks)).tolist() if tasks else []
        return [dict(zip(self.labels, row, strict=True)) for row in rows]

    def seconds_per_answer(self, tasks: Sequence[Task]) -> float:
        """The median for the first few, each asked alone."""
        seconds = []
        for task in tasks[:TIMED_ANSWERS]:
            started = time.perf_counter()
            self.replies([task])
            seconds.append(time.perf_counter() - started)
        return median(seconds)


def fit_rival(
    tasks: Sequence[Task], *, checkers: Collection[str], embedder: str, progress: Progress
) -> Rival | None:
    """None if there is nothing to copy, or a copy would mean nothing.

    Args:
        tasks: To learn from. Replies given with them are taken as solutions, so must be no pairs.
        checkers: The names of the run's checkers.
        embedder: A sentence-transformers model, or "none". It is loaded only if it is needed.
    """
    if have_no_replies(checkers):
        return None
    template = Template.of(tasks)
    answered = sample([task for task in tasks if task.answer], template)
    if answered and "sql" not in checkers:
        texts = template.texts(answered)
        if labels := labels_of(answered, checkers):
            # As the model is taught it: by the first spelling in the file.
            first = {normalise(t.answers[0]): t.answers[0] for t in reversed(tasks) if t.answer}
            labels = [first.get(normalise(label), label) for label in labels]
            encoder = open_encoder(embedder, progress)
            (classifier,) = fit_classifiers(texts, [labels], encoder, progress)
            return Rival(classifier, template, len(texts))
        # A few answers in words, as where no tool fits, must not leave the rest without a tagger.
        structured = [task for task in answered if task.answers[0].lstrip().startswith(("{", "["))]
        if len(structured) > len(answered) / 2:
            answered, texts = structured, template.texts(structured)
        if (fields := fields_of(answered, texts)) and fields.coverage >= MIN_COVERAGE:
            # Texts with spans are full of names, which mislead an embedding more than n-grams.
            encoder = None if fields.spans else open_encoder(embedder, progress)
            extractor = Extractor(texts, fields, encoder, progress)
            return Rival(extractor, template, extractor.fitted_on)
    solved = sample([task for task in tasks if _reply_of(task, checkers)], template)
    if not solved or "choice" in checkers:
        return None
    nearest = Nearest(template.texts(solved), [_reply_of(task, checkers) for task in solved])
    return Rival(nearest, template, len(solved))


def have_no_replies(checkers: Collection[str]) -> bool:
    return any(name in NO_REPLIES or name.startswith("command:") for name in checkers)


def _reply_of(task: Task, checkers: Collection[str]) -> str:
    """Its written solution, or else its answer. A query's result is no reply."""
    replies = [*(answer_in(given[-1]) for given in given_of(task)), *task.answers]
    return next(filter(is_query if "sql" in checkers else None, replies), "")
