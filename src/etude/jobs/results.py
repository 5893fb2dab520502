"""What the public functions return. `to_dict()` is what `--json` prints."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from etude.core.attempt import Group, Verdict
from etude.core.sampling import Usage
from etude.core.step import Step
from etude.core.text import count, printable
from etude.evaluation.audit.finding import Finding
from etude.evaluation.comparison import Comparison
from etude.evaluation.episodes import Conduct
from etude.evaluation.gains import PairedScores, paired_gain, paired_scores
from etude.evaluation.gaming.drift import Gaming
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import Score, part_scores
from etude.experience.evolving.lineage import Version
from etude.experience.findings import Calibration, Detection, Steering
from etude.experience.searching.findings import Effect
from etude.experience.searching.graph import Slots
from etude.experience.searching.overview import Entry
from etude.jobs.summaries import doctor, learning, notebook, others, searching, tables
from etude.probes.measures import Measure
from etude.stats.intervals import Interval


class _Plain:
    """`str` gives the command's summary. Declare a subclass with `repr=False`."""

    _summary: ClassVar[Callable[[Any], str]]
    _in_repr: ClassVar[tuple[str, ...]] = ()

    def to_dict(self: Any) -> dict[str, Any]:
        """What `--json` prints."""
        return {k: str(v) if isinstance(v, Path) else v for k, v in asdict(self).items()}

    def __str__(self) -> str:
        return printable(self._summary())

    def __repr__(self) -> str:
        return notebook.short_repr(self, self._in_repr)

    def _repr_html_(self) -> str:
        return notebook.text_html(str(self))


class _OfRun(_Plain):
    """It stands for its run wherever a path is taken."""

    run: Path

    def __fspath__(self) -> str:
        return str(self.run)


@dataclass(frozen=True)
class Baseline:
    """Something that the trained model should beat, and its paired gain over that.

    Attributes:
        accuracy: Its own accuracy.
        gain: The model's paired gain over it.
        n: The tasks that it was measured on, which may be a sample of the held-out ones.
        lead: Its own gain over the starting model, on those tasks.
        mean_score: Its own mean score.
        score_gain: The model's gain over it in mean score, where scores are more than right or
            wrong. `gain` and `lead` are in accuracy.
    """

    accuracy: float
    gain: Interval | None
    n: int
    lead: float | None
    mean_score: float | None = None
    score_gain: Interval | None = None

    @classmethod
    def of(
        cls,
        own: Sequence[Group],
        before: Sequence[Group],
        after: Sequence[Group],
        grouping: Grouping,
    ) -> "Baseline | None":
        if not any(group.scores for group in own) or not (
            paired := paired_scores(own, after, grouping)
        ):
            return None
        lead = paired_gain(before, own)
        return cls(
            accuracy=paired.before.accuracy,
            gain=paired.gain,
            n=paired.before.n,
            lead=lead.value if lead else None,
            mean_score=paired.before.mean_score,
            score_gain=paired.score_gain,
        )


@dataclass(frozen=True, kw_only=True)
class CheapBaseline(Baseline):
    """The best-paid reply of a kind that takes no skill.

    Attributes:
        name: The kind, in words.
        example: The reply to one task.
    """

    name: str
    example: str


@dataclass(frozen=True)
class RivalScore:
    """The cheap way of doing the job, on the held-out tasks.

    Attributes:
        name: What it is: a classifier, a tagger, or the nearest example's answer.
        accuracy: Its own accuracy.
        gain: The model's paired gain over it.
        n: The tasks that it was measured on.
        answer_seconds: Its time for one task that is asked alone.
        mean_score: Its own mean score.
        score_gain: The model's gain over it in mean score, where scores are more than right or
            wrong.
    """

    name: str
    accuracy: float
    gain: Interval
    n: int
    answer_seconds: float
    mean_score: float
    score_gain: Interval | None


@dataclass(frozen=True)
class HeldOutLoss:
    """The loss on held-out replies or passages, in nats a token.

    Attributes:
        before: The starting model's.
        after: The trained model's.
        change: The paired change. Below 0 is better.
        n: How many replies or passages it was measured on.
    """

    before: float
    after: float
    change: Interval
    n: int


@dataclass(frozen=True)
class Change:
    """One held-out task, and the replies before and after training.

    Attributes:
        prompt: The task's prompt.
        answer: Its reference answer, if it has one.
        before: The starting model's reply.
        after: The trained model's.
        right_before, right_after: Whether that reply was judged right.
    """

    prompt: str
    answer: str | None
    before: str
    after: str
    right_before: bool
    right_after: bool


@dataclass(frozen=True, repr=False)
class TrainResult(_OfRun):
    """What a run achieved. With no held-out tasks, the fields that need them are None.

    Attributes:
        run: The run folder.
        model: The folder of the trained model, which plain transformers loads.
        report: The HTML report.
        best_step: The step that the model is from: the best on the validation tasks, or the last.
            0 means that no step beat the starting model, which was kept.
        validation: The accuracy on the validation tasks, by step.
        system: The system prompt that it was trained with, and should be used with.
        checker: The checkers that were used.
        steps: What was measured at each step.
        warnings: What may make the figures misleading, in sentences.
        strategy: How the model is meant to answer, and was measured.
        findings: What the method measured of itself: `critic`, `routing`, `compo` or `proposals`.
        reference_share: The share of groups that learned from their reference, if that was on.
        verdict: What the figures below amount to, in a sentence.
        validation_loss: The loss on the validation tasks' given replies or passages, by step. It
            decides between equal scores, and alone where no checker fits.
        before: The starting model's greedy replies to the held-out tasks, or to a sample of many
            if it gets none of those right.
        after: The trained model's.
        gain: The gain in accuracy. It is paired, unless `before` is a sample.
        score_gain: The paired gain in mean score, where scores are more than right or wrong.
            The verdict then goes by it.
        complete: False if a held-out attempt could not be judged.
        near_copies: How many tasks of a given test file are near copies of training tasks.
        without_near_copies: The same figures for the rest, if there are near copies and others.
        lenient: The starting model, with ample tokens and lenient grading.
        constant: The best single reply to all tasks.
        cheap: For a reward of your own, what cheap replies earn, by kind and the best paid first.
        gaming: Signs that the model earns such a reward in a way that was not meant.
        ended_by_callback: Whether a callback ended the training.
        supervised: The model after the supervised start, if the run had one.
        constraint: What replies were held to, before and after, if anything.
        unconstrained: The trained model without that, as it answers once it is exported.
        other_image: The trained model, asked the same questions about other tasks' images.
        rival: The cheap way of doing the job, if there is one.
        answer_seconds: The model's time for one task that is asked alone, if there is a rival.
        answerer: What `predict` and `serve` answer with: `model` or, for labels, `rival` or
            `blend`. The validation tasks chose it.
        blend: For labels, the product of the model's and the rival's probabilities.
        served: For labels, the score of the `answerer`.
        served_gain: Its paired gain over the rival.
        forgetting: If the run builds on another with new tasks: the starting and the trained model
            on tasks that the other held out.
        loss: On the held-out demonstrations, chosen replies or passages, if there are any.
        loss_without_near_copies: The same for the test tasks that are no near copies.
        examples: A few held-out tasks, with the replies before and after.
        conduct: How the trained model used its tools or environment on the held-out tasks.
    """

    _summary = learning.train_summary
    _in_repr = ("run", "before", "after", "score_gain", "gain", "verdict")

    run: Path
    model: Path
    report: Path
    best_step: int
    validation: dict[str, float]
    system: str | None
    checker: list[str]
    steps: list[Step]
    warnings: list[str]
    strategy: str
    findings: dict[str, Any]
    reference_share: float | None
    verdict: str = "No tasks were held out, so the gain is not measured."
    validation_loss: dict[str, float] = field(default_factory=dict)
    before: Score | None = None
    after: Score | None = None
    gain: Interval | None = None
    score_gain: Interval | None = None
    complete: bool = True
    near_copies: int = 0
    without_near_copies: PairedScores | None = None
    lenient: Baseline | None = None
    constant: Baseline | None = None
    cheap: dict[str, CheapBaseline] = field(default_factory=dict)
    gaming: list[Gaming] = field(default_factory=list)
    ended_by_callback: bool = False
    supervised: Baseline | None = None
    constraint: str | None = None
    unconstrained: Baseline | None = None
    other_image: Baseline | None = None
    rival: RivalScore | None = None
    answer_seconds: float | None = None
    answerer: str = "model"
    blend: Score | None = None
    served: Score | None = None
    served_gain: Interval | None = None
    forgetting: PairedScores | None = None
    loss: HeldOutLoss | None = None
    loss_without_near_copies: HeldOutLoss | None = None
    examples: tuple[Change, ...] = ()
    conduct: Conduct | None = None

    def _repr_html_(self) -> str:
        return notebook.train_html(self, str(self))


@dataclass(frozen=True)
class PlannedPhase:
    """A part of a training run.

    Attributes:
        name: What it does.
        seconds: How long it is expected to take.
        steps: Its training steps, if it has any.
    """

    name: str
    seconds: float
    steps: int | None = None


@dataclass(frozen=True, repr=False)
class TrainEstimate(_Plain):
    """What a training run would take on this machine.

    Attributes:
        seconds: The whole run.
        memory_gb: Its peak.
        method: The method that it would use.
        phases: Its plan, in order.
    """

    _summary = learning.train_estimate_summary

    seconds: float
    memory_gb: float
    method: str
    phases: list[PlannedPhase]


@dataclass(frozen=True, repr=False)
class RecipeResult(_Plain):
    """What a recipe achieved.

    Attributes:
        run: The folder that holds the stages.
        last: The run of the last stage that trained, to evaluate, export or go on from.
        stages: By folder name, what each stage's own `--json` would print.
        gain: In accuracy, from before the first stage that held out the last one's tasks.
        score_gain: The same in mean score, where scores are more than right or wrong.
    """

    _summary = learning.recipe_summary

    run: Path
    last: Path | None
    stages: dict[str, dict[str, Any]]
    gain: Interval | None
    score_gain: Interval | None = None

    def __fspath__(self) -> str:
        return str(self.last or self.run)


@dataclass(frozen=True)
class BestSettings:
    """What a search chose. For a worker that only added trials, it is the best so far, with no run.

    Attributes:
        settings: Those that differ from the defaults.
        run: The last run, which was trained with them.
        model: The folder of its model.
        command: The command that repeats it, unless it was given objects in Python.
    """

    settings: dict[str, Any]
    run: str | None
    model: str | None
    command: str | None


@dataclass(frozen=True, repr=False)
class SearchResult(_OfRun):
    """What a search found.

    Attributes:
        run: The search's folder, which stands for its last run.
        trials: Those of all its workers, oldest first, with the winner's verification.
        best: The choice.
        verdict: What the trials amount to, in a sentence.
        gain: Of the winner's second seed over the defaults, in mean score on the validation tasks.
        effects: Which settings mattered, the largest first.
        is_graded: Whether scores say more than right or wrong.
        final: What the last run's own `--json` would print. Only it answers the held-out tasks.
        report: The HTML report.
    """

    _summary = searching.search_summary
    _in_repr = ("run", "verdict")

    run: Path
    trials: list[Entry]
    best: BestSettings
    verdict: str
    gain: Interval | None
    effects: list[Effect]
    is_graded: bool
    final: dict[str, Any] | None
    report: Path


@dataclass(frozen=True, repr=False)
class Frontier(_Plain):
    """The record of a search.

    Attributes:
        slots: What to build on.
        contributions: All of them, oldest first.
        effects: Which settings mattered, the largest first.
        defaults: What the settings of the search came to in the trial of the defaults.
        is_graded: Whether scores say more than right or wrong.
        is_finished: Whether the last run has been made.
    """

    _summary = searching.frontier_summary

    slots: Slots
    contributions: list[Entry]
    effects: list[Effect]
    defaults: dict[str, Any]
    is_graded: bool
    is_finished: bool


@dataclass(frozen=True, repr=False)
class Contributed(_Plain):
    """What was added to the record of a search.

    Attributes:
        id: Its commit.
        kind: Its kind.
        parents: The whole ids of what it builds on.
    """

    _summary = searching.contributed_summary

    id: str
    kind: str
    parents: list[str]


@dataclass(frozen=True, repr=False)
class GradeResult(_Plain, Score):
    """The score of a file of replies.

    Attributes:
        checker: The checkers that were used.
        verdicts: The verdict on each row, in order.
    """

    _summary = others.grade_summary

    checker: list[str]
    verdicts: list[Verdict]

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, verdicts=[]))
        return fields | {"verdicts": [verdict_fields(verdict) for verdict in self.verdicts]}


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    fields = {
        "correct": verdict.correct,
        "outcome": verdict.outcome.value,
        "extracted": verdict.extracted,
        "score": None if verdict.failed else verdict.score,
        "reason": verdict.reason,
    }
    return fields | {"parts": parts} if (parts := part_scores(verdict)) else fields


def verdict_columns(verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """For a file: every row has the same columns, and any parts are one cell of JSON."""
    rows = list(map(verdict_fields, verdicts))
    if any("parts" in row for row in rows):
        for row in rows:
            row["parts"] = json.dumps(row.get("parts", {}), ensure_ascii=False)
    return rows


@dataclass(frozen=True)
class Contender:
    """One of several strategies.

    Attributes:
        strategy: Its name, as it was given.
        accuracy: The share of its attempts that were right.
        low, high: The 95% interval of that.
        n: The tasks that it was measured on.
        tokens: Prompt and reply tokens for an attempt, with any planner's and judge's.
        reply_tokens: The sampled ones among them.
        gap: Its paired gain in accuracy over the best strategy.
        workings: What it did, such as the traces that it halted or a debate's flips.
        unjudged: The attempts that the checker could not judge.
        has_accuracy: False if the checker scores above 1, so that no reply is called right.
        score_interval: Of its mean score, where scores are more than right or wrong.
        score_gap: Its paired gain in mean score over the best strategy.
    """

    strategy: str
    accuracy: float
    low: float
    high: float
    n: int
    tokens: float
    reply_tokens: float
    gap: Interval | None
    workings: dict[str, Any]
    unjudged: int
    has_accuracy: bool
    score_interval: Interval | None
    score_gap: Interval | None


@dataclass(frozen=True, repr=False)
class EvalResult(_OfRun, Score):
    """How a model did on a set of tasks.

    Attributes:
        run: The run folder, for `compare` and `report`.
        model: The name of the model that answered.
        checker: The checkers that were used.
        samples: The attempts at each task.
        total: The tasks that it was given. If the cap stopped it, the figures are for `n` of them.
        pass_at: For each k, the chance that k attempts hold a right one.
        by_kind: A score for each `kind` of task, if the tasks have kinds.
        tokens: The prompt and reply tokens used, including those before a resume.
        warnings: What may make the figures misleading, in sentences.
        conduct: How the model used its tools or environment, if it had any.
        strategy: The strategy that the figures are for. Of several, the one that was chosen.
        workings: What the strategy did, such as the traces that it halted or a debate's flips.
        strategies: If several were given, all of them, the cheapest first.
        near_copies: How many of the tasks are near copies of those that the run was trained on.
        without_near_copies: The score on the rest, if there are near copies and others.
        left_out_trained: The rows that the run was trained on, which were not evaluated.
        complete: False if an attempt could not be judged, or the token cap stopped it.
    """

    _summary = others.eval_summary
    _in_repr = ("run", "n", "accuracy", "low", "high", "mean_score")

    run: Path
    model: str
    checker: list[str]
    samples: int
    total: int
    pass_at: dict[str, float]
    by_kind: dict[str, Score]
    tokens: Usage
    warnings: list[str]
    conduct: Conduct | None = None
    strategy: str = "once"
    workings: dict[str, Any] = field(default_factory=dict)
    strategies: tuple[Contender, ...] = ()
    near_copies: int = 0
    without_near_copies: Score | None = None
    left_out_trained: int = 0


@dataclass(frozen=True, repr=False)
class Estimate(_Plain):
    """What an evaluation still has to ask for.

    Attributes:
        requests: The most requests to the model.
        prompt_tokens: About how many tokens their prompts hold, at four bytes a token.
        max_completion_tokens: The most tokens that the replies can hold.
    """

    _summary = others.estimate_summary

    requests: int
    prompt_tokens: int
    max_completion_tokens: int


@dataclass(frozen=True, repr=False)
class CompareResult(_Plain, Comparison):
    """How two sides differ on the tasks that they share.

    Attributes:
        warnings: What may make the figures misleading, in sentences.
    """

    _summary = others.compare_summary
    _in_repr = ("verdict", "n", "before", "after", "gain")

    warnings: list[str]


@dataclass(frozen=True, repr=False)
class CompareTable(_Plain):
    """How several sides differ from the first, on the tasks that all of them share.

    Attributes:
        sides: Their names, in the order given.
        n: The number of those tasks.
        comparisons: One for each side after the first. Its `p_value`, and so its `finding`, allows
            for the others by Holm's method.
        warnings: What may make the figures misleading, in sentences.
    """

    _summary = tables.compare_table_summary

    sides: list[str]
    n: int
    comparisons: list[CompareResult]
    warnings: list[str]


@dataclass(frozen=True)
class ListedRun:
    """One run of a list. It stands for its run wherever a path is taken.

    Attributes:
        path: Its folder.
        status: `running`, `finished`, `stopped`, `failed` or `damaged`.
        updated: When it was last written to, in ISO 8601.
        command: The command that made it.
        data: The files of its tasks.
        model: The one that it asked, or began from.
        measure: What `score` and `gain` are in: `accuracy` or `mean score`.
        score: On its held-out tasks, once it has finished.
        gain: Over its start.
        seconds: Of its steps, evaluations and saves, where those were timed.
        problem: Why it failed, or cannot be read.
    """

    path: Path
    status: str
    updated: str
    command: str | None = None
    data: list[str] = field(default_factory=list)
    model: str | None = None
    measure: str = "accuracy"
    score: float | None = None
    gain: Interval | None = None
    seconds: float | None = None
    problem: str | None = None

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, repr=False)
class RunList(_Plain):
    """What `list_runs` found.

    Attributes:
        runs: The latest first.
    """

    _summary = tables.run_list_summary

    runs: list[ListedRun]

    def __repr__(self) -> str:
        return f"RunList({count(len(self.runs), 'run')})"

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"runs": [asdict(run) | {"path": str(run.path)} for run in self.runs]}


@dataclass(frozen=True, repr=False)
class AuditResult(_Plain):
    """What an audit found.

    Attributes:
        passed: Whether no finding is an error.
        checker: The checkers that were tried.
        n: The number of tasks.
        seconds_per_check: How long the checker takes for one reply.
        findings: What is wrong, or worth knowing, about the checker and the tasks.
    """

    _summary = others.audit_summary

    passed: bool
    checker: list[str]
    n: int
    seconds_per_check: float
    findings: list[Finding]


@dataclass(frozen=True, repr=False)
class PredictResult(_Plain):
    """A run's answers to a file of prompts.

    Attributes:
        n: The rows that had a prompt.
        unanswered: Those whose reply held no usable answer, or was not sure enough.
        out: The file with the answers, if one was written.
        rows: Those of the input, with `prediction` (for JSON answers, a column for each field),
            `reply` and any `confidence` added.
        failed: Those of the unanswered that got no reply: the request failed, or the prompt was
            too long.
    """

    _summary = others.predict_summary

    n: int
    unanswered: int
    out: Path | None
    rows: list[dict[str, Any]]
    failed: int = 0

    def to_dict(self) -> dict[str, Any]:
        counts = {"n": self.n, "unanswered": self.unanswered, "failed": self.failed}
        return counts | {"out": None if self.out is None else str(self.out)}


@dataclass(frozen=True, repr=False)
class Written(_Plain):
    """What `report` or `export` wrote.

    Attributes:
        out: The file or the folder.
        n: The lines of a JSONL file.
        notes: For a model: what it lacks that its run has, and how to ask it.
    """

    _summary = others.written_summary

    out: Path
    n: int | None = None
    notes: list[str] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.out)


@dataclass(frozen=True, repr=False)
class CalibrateResult(_OfRun, Calibration):
    """How far a run's confidence can be trusted, on tasks that the fit did not see.

    Attributes:
        run: The run folder, which keeps the calibration.
        report: The HTML report, with the curves.
        warnings: What may make the figures misleading, in sentences.
    """

    _summary = others.calibrate_summary

    run: Path
    report: Path
    warnings: list[str]


@dataclass(frozen=True)
class Citation:
    """A passage that a report cites.

    Attributes:
        id: Its number in the report.
        document: Its file's path within the documents, without the suffix.
        part: Where in that it lies. A part has up to 1,800 characters.
        text: All of the passage.
        section: The headings above it, with `>` between them. It is empty if there are none.
    """

    id: int
    document: str
    part: int
    text: str
    section: str


@dataclass(frozen=True, repr=False)
class ResearchResult(_Plain):
    """A report, and what it rests on.

    Attributes:
        report: In Markdown, with a list of its sources.
        citations: The passages that it cites, all of which were retrieved.
        rejected_citations: The numbers that it tried to cite, and that were never retrieved.
        searches: How many the program made.
        calls: How often it called the model.
        out: The folder with `report.md` and `program.py`.
    """

    _summary = others.research_summary

    report: str
    citations: list[Citation]
    rejected_citations: list[int]
    searches: int
    calls: int
    out: Path


@dataclass(frozen=True, repr=False)
class ScreenResult(_Plain):
    """How well ill-posed questions are told from others, each by a fit that did not see it.

    Attributes:
        n: The number of questions.
        ill_posed_share: The share of them that are labelled ill-posed.
        detectors: By name: `topology`, and its baselines `pooled`, `length` and `words`.
        chosen: The better of the first two.
        out: Where that one is, if the model is a run.
        steering: What steering does to the replies, with `steer`.
    """

    _summary = others.screen_summary

    n: int
    ill_posed_share: float
    detectors: dict[str, Detection]
    chosen: str
    out: Path | None
    steering: Steering | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Improvement(_OfRun):
    """What was gained without training. With no held-out tasks, the fields that need them are None.

    Attributes:
        run: The run folder, which `eval`, `predict` and `serve` take as a model.
        report: The HTML report.
        system: The whole system prompt that it answers with.
        calls: Those made to models.
        warnings: What may make the figures misleading, in sentences.
        tokens: The prompt and reply tokens of those calls.
        verdict: What the figures amount to, in a sentence.
        before: The score on the held-out tasks at the start.
        after: The score with the memory, or with the evolved prompt.
        gain: The paired gain in accuracy.
        score_gain: The paired gain in mean score, where scores are more than right or wrong.
        complete, near_copies, without_near_copies: As for `train`.
    """

    run: Path
    report: Path
    system: str | None
    calls: int
    warnings: list[str]
    tokens: Usage = field(default_factory=Usage)
    verdict: str = "No tasks were held out, so the gain is not measured."
    before: Score | None = None
    after: Score | None = None
    gain: Interval | None = None
    score_gain: Interval | None = None
    complete: bool = True
    near_copies: int = 0
    without_near_copies: PairedScores | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class RememberResult(Improvement):
    """What a memory of graded tasks gained.

    Attributes:
        cases: How many the memory holds.
        nearest: The most similar case's answer, with no model, where an answer is a reply.
    """

    _summary = learning.remember_summary
    _in_repr = ("run", "before", "after", "gain", "verdict")

    cases: int
    nearest: Baseline | None


@dataclass(frozen=True, kw_only=True, repr=False)
class EvolveResult(Improvement):
    """What evolving a text gained.

    With a judge, an attempt counts as right if the judge prefers it, over both orders.

    Attributes:
        text: The best one.
        best: Its number in the `lineage`.
        lineage: Every text that was written, and what it came from.
        rulings: The pairs on which a judge was `consistent`, went by position (`first`, `second`)
            or was `unread`.
        conduct: How the model used its tools or environment, if it had any.
        examples: The questions and replies that follow the best text, as earlier turns of the chat.
    """

    _summary = learning.evolve_summary
    _in_repr = ("run", "before", "after", "gain", "verdict")

    text: str
    best: int
    lineage: list[Version]
    rulings: dict[str, int]
    conduct: Conduct | None
    examples: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, repr=False)
class MakeResult(_Plain):
    """The tasks that were made.

    Attributes:
        out: The JSONL file of tasks.
        kept: How many it holds.
        rejected: How many candidates, by reason.
        rejected_file: The file that lists the rejected candidates.
        suspects: The rows whose label differs from an answer on which all routes agree.
        figures: What the kind of factory has measured, such as the values that it masked.
        seconds: How long this call took, without earlier ones that it went on from.
        warnings: What to know before using the tasks, in sentences.
    """

    _summary = others.make_summary

    out: Path
    kept: int
    rejected: dict[str, int]
    rejected_file: Path
    suspects: list[dict[str, Any]]
    figures: dict[str, Any]
    seconds: float
    warnings: list[str]

    def __fspath__(self) -> str:
        return str(self.out)


@dataclass(frozen=True, repr=False)
class ProbeResult(_OfRun):
    """What a probe measured.

    Attributes:
        run: The run folder.
        report: The HTML report.
        probe: Its name.
        model: The model that was probed.
        before_model: The model that it was compared with, if any.
        measures: Of `model`. With a `before_model`, each has its value there too.
        verdict: What they amount to, in a sentence.
        tokens: The prompt and reply tokens used.
        warnings: What may make the figures misleading, in sentences.
        unjudged: The attempts that failed.
        complete: False if there are any.
    """

    _summary = others.probe_summary

    run: Path
    report: Path
    probe: str
    model: str
    before_model: str | None
    measures: list[Measure]
    verdict: str
    tokens: Usage
    warnings: list[str]
    unjudged: int = 0
    complete: bool = True


@dataclass(frozen=True, repr=False)
class DoctorResult(_Plain):
    """What `doctor` found.

    Attributes:
        system: The operating system.
        versions: Of Python and the main packages.
        device: cpu, cuda or mps.
        device_name: Its make.
        memory_gb: The default memory budget there.
        dtype: What it computes in.
        passed_over: Why a faster device or dtype that the machine has is not used.
        kernels: The instruction set of the CPU kernels, `triton`, or None.
        model: What the fast paths were tried on. None is a tiny random Llama.
        fast_paths: Those that equal the stock pass.
        without: Those that are off, each with the reason.
        sandbox_problem: Why a model's code cannot run in the sandbox, or None if it can.
        extras: Whether each is installed.
    """

    _summary = doctor.doctor_summary
    _in_repr = ("device", "dtype", "kernels")

    system: str
    versions: dict[str, str]
    device: str
    device_name: str
    memory_gb: float
    dtype: str
    passed_over: list[str]
    kernels: str | None
    model: str | None
    fast_paths: list[str]
    without: dict[str, str]
    sandbox_problem: str | None
    extras: dict[str, bool]


@dataclass(frozen=True, repr=False)
class TrustResult(_Plain):
    """What `trust` did.

    Attributes:
        run: The folder that was given.
        approved: In words, what had not been approved before.
    """

    _summary = others.trust_summary

    run: Path
    approved: list[str]


@dataclass(frozen=True)
class CleanedRun:
    """A run that can no longer be resumed.

    Attributes:
        run: Its folder.
        bytes: The size of its checkpoints.
    """

    run: Path
    bytes: int


@dataclass(frozen=True)
class KeptRun:
    """A run whose checkpoints were left as they are.

    Attributes:
        run: Its folder.
        reason: Why, in words.
    """

    run: Path
    reason: str


@dataclass(frozen=True, repr=False)
class CleanResult(_Plain):
    """What `clean` did, or in a dry run what it would do. Runs with no checkpoints are not listed.

    Attributes:
        cleaned: The finished runs.
        kept: The others.
        bytes: What was freed in all.
        dry_run: Whether nothing was deleted.
    """

    _summary = others.clean_summary

    cleaned: list[CleanedRun]
    kept: list[KeptRun]
    bytes: int
    dry_run: bool

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        content = asdict(self)
        for each in (*content["cleaned"], *content["kept"]):
            each["run"] = str(each["run"])
        return content
