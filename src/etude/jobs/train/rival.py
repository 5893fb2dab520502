"""A run's cheap rival: fitted before training, and then compared and blended with the model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

from etude.checkers.exact import normalise
from etude.checkers.regions import RegionsChecker
from etude.checkers.specs import is_users, paying
from etude.constraints.text_formats import Labels
from etude.core.attempt import Attempt, Group
from etude.core.progress import Progress
from etude.core.sampling import TokenSequence
from etude.core.scale import groups_on_one_scale
from etude.core.task import Task
from etude.core.waiting import together
from etude.engine.worker import compute
from etude.evaluation.gains import paired_scores
from etude.evaluation.grouping import Grouping
from etude.evaluation.scores import score_groups
from etude.jobs.results import RivalScore, TrainResult
from etude.jobs.train import verdicts
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.rivals.blend import Blend, Score, choose_blend, gather_opinions, short_list
from etude.rivals.images import ImageRival
from etude.rivals.kept import FILE, save_rival
from etude.rivals.labels import labels_of
from etude.rivals.mean_box import MeanBox
from etude.rivals.rival import Rival, fit_rival
from etude.runs.weights import without_pickles
from etude.tasks.given import given_of, with_given
from etude.tasks.image_copies import asked_about

REFITTED_FROM = 0.02
"""If the validation tasks are so large a share, a classifier is fitted again with them."""
TIMED_ANSWERS, TIMED_SECONDS = 3, 4
DISAGREEING_SHARE = 0.2
"""Of the held-out tasks, those whose labels the model is expected to score for the blend."""

Probabilities = dict[str, float]


@dataclass(frozen=True)
class FittedRival:
    """It has learned from all the tasks that are not held out.

    Attributes:
        replies: To the held-out tasks.
        validation: For labels, what a classifier that lacked the validation tasks made of them.
        held_out: For labels, its probabilities for the held-out tasks.
    """

    rival: Rival | ImageRival | MeanBox
    replies: Sequence[str]
    validation: Sequence[Probabilities] = ()
    held_out: Sequence[Probabilities] = ()

    @classmethod
    async def of(cls, context: TrainContext) -> Self | None:
        job = context.job
        if not job.splits.test or job.record.measure != "answers" or job.settings.is_interactive:
            return None
        names = [spec.name for spec in paying(job.specs)]
        if any(name.partition(":")[0] == "judge" for name in names):  # Its verdicts cost money.
            return None
        has_replies = job.splits.reference_is_reply or any(map(given_of, job.splits.train))
        if any(map(is_users, names)) and not has_replies:
            return None
        context.progress.begin("Fitting a cheap rival")
        return await compute(cls._fit, context)

    @classmethod
    def _fit(cls, context: TrainContext) -> Self | None:
        job, splits = context.job, context.job.splits

        if any(task.images for task in splits.train):
            return cls._fit_to_images(context)

        def fit(tasks: Sequence[Task], progress: Progress) -> Rival | None:
            if job.settings.command == "prefer":
                tasks = [with_given(task, []) for task in tasks]
            return fit_rival(
                tasks,
                checkers=[spec.name for spec in paying(job.specs)],
                embedder=without_pickles(job.settings.embedder),
                progress=progress,
            )

        if not job.record.labels or not splits.validation:
            rival = fit(splits.train + splits.validation, context.progress)
            return None if rival is None else cls(rival, rival.replies(splits.test))
        if (rival := fit(splits.train, context.progress)) is None:
            return None
        if rival.kind != "labels":
            return cls(rival, rival.replies(splits.test))
        validation = rival.probabilities(splits.validation)
        if len(splits.validation) >= REFITTED_FROM * len(splits.train):
            again = fit(splits.train + splits.validation, Progress())
            rival = again if again is not None and again.kind == "labels" else rival
        held_out = rival.probabilities(splits.test)
        replies = [max(each, key=each.__getitem__) for each in held_out]
        return cls(rival, replies, validation, held_out)

    @classmethod
    def _fit_to_images(cls, context: TrainContext) -> Self | None:
        """Only for labels and regions."""
        splits, encoder = context.job.splits, context.model.images
        tasks = [task for task in splits.train + splits.validation if task.answer]
        names = [spec.name for spec in paying(context.job.specs)]
        if {name.partition(":")[0] for name in names} == {RegionsChecker.name}:
            mean_box = MeanBox(tasks)
            return cls(mean_box, mean_box.replies(splits.test))
        labels = labels_of(tasks, names)
        if len(set(labels or ())) < 2 or not all(task.images for task in tasks + splits.test):
            return None
        rival = ImageRival(
            tasks, labels or (), lambda image: encoder.features(image)[:, 0].float().mean(0).numpy()
        )
        return cls(rival, rival.replies(splits.test))

    @property
    def closing_answers(self) -> int:
        """About as many greedy answers as the blend takes to choose and to measure."""
        return len(self.validation) + round(DISAGREEING_SHARE * len(self.held_out))


async def with_rival(
    result: TrainResult,
    fitted: FittedRival | None,
    context: TrainContext,
    program: TrainProgram,
    *,
    validation: Sequence[Group],
    after: Sequence[Group],
) -> TrainResult:
    """`validation` and `after` are the attempts of the model that is kept, which it now is."""
    (context.job.folder.path / FILE).unlink(missing_ok=True)  # It was for an earlier model.
    if fitted is None:
        return result
    tasks, grouping = context.job.splits.test, Grouping.of(context.job.record)
    judged = await _judged(context, tasks, fitted.replies)
    paired = paired_scores(judged, after, grouping)
    assert paired is not None
    encoding = sum(
        [await compute(context.model.images.seconds_for, i) for i in asked_about(tasks[0])]
    )
    rival_encoding = encoding if isinstance(fitted.rival, ImageRival) else 0.0
    rival = RivalScore(
        name=fitted.rival.name,
        accuracy=paired.before.accuracy,
        gain=paired.gain,
        n=paired.before.n,
        answer_seconds=rival_encoding + await compute(fitted.rival.seconds_per_answer, tasks),
        mean_score=paired.before.mean_score,
        score_gain=paired.score_gain,
    )
    seconds = encoding + await _answer_seconds(context, program)
    result = replace(result, rival=rival, answer_seconds=seconds)
    if fitted.validation and validation and _can_blend(context, program, fitted):
        result = await _with_blend(result, fitted, context, validation, after, judged)
    elif fitted.rival.kind == "labels" and result.checker == ["number"] and rival.gain.high < 0:
        advice = "If these numbers are labels, --checker exact lets the rival or a blend answer."
        result = replace(result, warnings=[*result.warnings, advice])
    return replace(result, verdict=f"{result.verdict} {verdicts.on_rival(result)}")


async def _with_blend(
    result: TrainResult,
    fitted: FittedRival,
    context: TrainContext,
    validation: Sequence[Group],
    after: Sequence[Group],
    judged: Sequence[Group],
) -> TrainResult:
    """`judged` has the rival's replies."""
    tasks, grouping = context.job.splits.test, Grouping.of(context.job.record)
    blend = await _choose_blend(context, validation, fitted.validation)
    assert isinstance(fitted.rival, Rival)
    save_rival(context.job.folder.path, fitted.rival, blend)
    # The blend is measured also if it lost, so that the summary can give all three.
    mixed = blend if blend.answerer == "blend" else replace(blend, rival_weight=0.5)
    blended = await _judged(context, tasks, await _blended(context, mixed, after, fitted.held_out))
    served = {"model": after, "rival": judged, "blend": blended}[blend.answerer]
    over_rival = paired_scores(judged, served, grouping)
    assert over_rival is not None
    return replace(
        result,
        answerer=blend.answerer,
        blend=score_groups(blended, grouping),
        served=over_rival.after,
        served_gain=over_rival.gain,
    )


def _can_blend(context: TrainContext, program: TrainProgram, fitted: FittedRival) -> bool:
    """Only where the reply is one model's bare label, and the rival knows every label. The model
    may have learned others in an earlier run."""
    if isinstance(context.answer_format, Labels):
        known = set(map(normalise, fitted.validation[0]))
        if not known.issuperset(map(normalise, context.answer_format.labels)):
            return False
    is_bare = context.job.splits.reference_is_reply and not context.model.chat.thinks
    abstains = getattr(context.settings, "confidence", None) is not None
    is_single = program.sampler is None and context.strategy_of(program) == "once"
    return is_bare and is_single and not abstains


async def _judged(
    context: TrainContext, tasks: Sequence[Task], replies: Sequence[str]
) -> list[Group]:
    attempts = list(map(Attempt, replies))
    pairs = list(zip(tasks, attempts, strict=True))
    found = await together(context.checker(task, attempt) for task, attempt in pairs)
    return groups_on_one_scale(
        [Group(task, (attempt,), (v,)) for (task, attempt), v in zip(pairs, found, strict=True)]
    )


async def _answer_seconds(context: TrainContext, program: TrainProgram) -> float:
    """For a task that is asked alone."""
    solver, seconds = context.greedy_solver(program), []
    await compute(context.model.forget)
    for place, task in enumerate(context.job.splits.test[:TIMED_ANSWERS]):
        started = time.perf_counter()
        await solver.attempt(task, 0, place, 0)
        seconds.append(time.perf_counter() - started)
        if sum(seconds) > TIMED_SECONDS:
            break
    return median(seconds)


async def _scorers(
    context: TrainContext, groups: Sequence[Group], wanted: Sequence[Sequence[str]]
) -> list[Score]:
    """For each group. The `wanted` labels of all are scored at once, which is far quicker."""

    def sequence(task: Task, label: str) -> TokenSequence:
        plain = context.sequence(task.messages, label)
        start = plain.targets[0]
        constraint = context.constraint_for(task, reply=label)
        return TokenSequence.of_reply(plain.ids[:start], plain.ids[start:], constraint)

    sequences = [
        {label: sequence(group.task, label) for label in labels}
        for group, labels in zip(groups, wanted, strict=True)
    ]
    every = [each for of_task in sequences for each in of_task.values()]
    logprobs = await context.logprobs(every, "Blending the model with its rival")

    def scorer(of_task: dict[str, TokenSequence]) -> Score:
        async def score(labels: Sequence[str]) -> list[float]:
            return [logprobs[of_task[label]] for label in labels]

        return score

    return list(map(scorer, sequences))


async def _choose_blend(
    context: TrainContext, groups: Sequence[Group], chances: Sequence[Probabilities]
) -> Blend:
    replies = [group.attempts[0].reply for group in groups]
    scorers = await _scorers(context, groups, list(map(short_list, replies, chances)))
    opinions = await together(map(gather_opinions, replies, chances, scorers))
    return choose_blend(opinions, [group.task.answers for group in groups])


async def _blended(
    context: TrainContext, blend: Blend, groups: Sequence[Group], chances: Sequence[Probabilities]
) -> list[str]:
    replies = [group.attempts[0].reply for group in groups]
    wanted = [
        [] if reply == labels[0] else labels
        for reply, labels in zip(replies, map(short_list, replies, chances), strict=True)
    ]
    scorers = await _scorers(context, groups, wanted)
    return await together(map(blend.answer, replies, chances, scorers))
