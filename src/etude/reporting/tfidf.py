"""For label tasks, the classifier that a language model has to beat to be worth its cost."""

import warnings
from dataclasses import dataclass

from etude.core.attempt import Group, Outcome, Verdict
from etude.evaluation.audit.replies import meaning
from etude.evaluation.gains import paired_scores
from etude.reporting.breakdown import labels_of
from etude.reporting.facts import Facts
from etude.stats.intervals import Interval
from etude.tasks.splitting import shuffled

MAX_TASKS, MAX_FEATURES = 20_000, 50_000


@dataclass(frozen=True)
class Classifier:
    accuracy: float
    gain: Interval
    """The trained model's, over the classifier."""

    @property
    def verdict(self) -> str:
        if self.gain.low > 0:
            return "The model beats a TF-IDF classifier."
        if self.gain.value >= 0:
            return "A TF-IDF classifier does as well, within noise, and is far cheaper to run."
        clearly = "" if self.gain.high < 0 else ", though within noise"
        return f"A TF-IDF classifier wins{clearly}, and is far cheaper to run."


def tfidf_baseline(facts: Facts) -> Classifier | None:
    """Words and word pairs into a linear SVM, fitted on the run's tasks and never tuned."""
    tasks = [task for task in shuffled(facts.learned_from, 0) if task.answer][:MAX_TASKS]
    is_answered = facts.record.measure == "answers"
    if not (tasks and facts.final and is_answered and labels_of(facts)):
        return None
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(
        ngram_range=(1, 2), sublinear_tf=True, max_features=MAX_FEATURES, token_pattern=r"\w+|\S"
    )
    classifier = make_pipeline(words, LinearSVC(random_state=0))
    with warnings.catch_warnings(action="ignore"):
        classifier.fit([task.prompt for task in tasks], [task.answer for task in tasks])
    groups = []
    guesses = classifier.predict([group.task.prompt for group in facts.final])
    for group, guess in zip(facts.final, guesses, strict=True):
        right = meaning(str(guess)) in map(meaning, group.task.answers)
        verdict = Verdict(right, Outcome.RIGHT if right else Outcome.WRONG)
        groups.append(Group(group.task, group.attempts[:1], (verdict,)))
    paired = paired_scores(groups, facts.final, facts.grouping)
    if paired is None or not paired.after.has_accuracy or paired.after.parts:
        return None  # The classifier is judged by its label alone, and the model is not.
    return Classifier(paired.before.accuracy, paired.gain)
