"""Settings that the user left open, chosen from the tasks and the model."""

from collections.abc import Iterable, Sequence
from typing import Any

from etude.checkers.abstaining import ABSTENTION
from etude.checkers.number import has_marked_number, is_bare_number
from etude.checkers.specs import Spec, is_users, paying, specs_for
from etude.config.train import PANORAMA, DistillSettings, LearnSettings, TrainSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.selection import by_phrase, with_marks
from etude.core.task import Task
from etude.engine.model import LocalModel
from etude.jobs.dataset import REPLY_CHECKERS
from etude.jobs.train import stages
from etude.jobs.train.plan import TrainJob
from etude.tasks.given import given_of, replies_among
from etude.tasks.prompting import lists_labels

WORKING_TOKENS, THINKING_TOKENS = 256, 2048
BASE_LR, BASE_WIDTH = 2e-5, 576
"""The rate of `train` for a model of this width. A wider one's is lower in proportion."""
LR_FACTORS = {"train": 1, "distill": 10, "prefer": 0.25}
LORA_LR_FACTORS = {"train": 10, "distill": 50, "prefer": 2.5}


def is_teachable(task: Task, specs: Sequence[Spec]) -> bool:
    """Teaching a bare number would train the working away."""
    answer = task.answer
    names = {spec.name for spec in paying(specs_for(specs, task.kind))}
    if answer is None or (not any(map(is_users, names)) and not names & set(REPLY_CHECKERS)):
        return False
    return not (is_bare_number(answer) or has_marked_number(answer))


def lr_factor(command: str, settings: LearnSettings) -> float:
    return LORA_LR_FACTORS[command] if settings.lora else LR_FACTORS[command]


def _learning_rate(settings: LearnSettings, model: LocalModel) -> float:
    lr = BASE_LR * BASE_WIDTH / max(BASE_WIDTH, model.width)
    lr *= lr_factor(settings.command, settings)
    return float(f"{lr:.2g}")


def resolve(job: TrainJob, model: LocalModel, progress: Progress) -> dict[str, Any]:
    """Values for the settings that are None."""
    settings = job.settings
    if isinstance(settings, TrainSettings):
        chosen = _for_sampling(job, settings, model, progress)
    elif isinstance(settings, DistillSettings) and settings.thinking_budget:
        chosen = {"max_tokens": settings.max_tokens or settings.tokens_for_budget}
    elif settings.method == PANORAMA:
        replies = [with_marks(by_phrase(task)) for task in job.splits.train]
        chosen = {"max_tokens": settings.max_tokens or _room_for(replies, model)}
    else:
        replies = _given_replies(job, model)
        tokens = _room_for(replies, model) if replies else WORKING_TOKENS
        chosen = {"max_tokens": settings.max_tokens or max(tokens, job.record.least_tokens)}
    if settings.lr is None:
        chosen["lr"] = _learning_rate(settings, model)
    return chosen


def _given_replies(job: TrainJob, model: LocalModel) -> list[str]:
    given = (replies for task in job.splits.train for replies in given_of(task))
    return [model.chat.written(message) for each in given for message in replies_among(each)]


def _longest(replies: Iterable[str], model: LocalModel) -> int:
    """In tokens. Only those with the most characters are encoded."""
    candidates = sorted(set(replies), key=len)[-100:]
    return max(len(model.chat.encode_reply(reply)) for reply in candidates)


def _room_for(replies: Iterable[str], model: LocalModel) -> int:
    return _longest(replies, model) * 3 // 2 + 4


def _for_sampling(
    job: TrainJob, settings: TrainSettings, model: LocalModel, progress: Progress
) -> dict[str, Any]:
    tasks, specs, thinks = job.splits.train, paying(job.specs), model.chat.thinks
    chosen: dict[str, Any] = {}
    # A bare answer would teach an agent to skip its tools.
    teachable = (
        job.splits.reference_is_reply
        and not settings.is_interactive
        and any(is_teachable(task, specs) for task in tasks)
    )
    abstains = settings.confidence is not None
    teaches = settings.learn_from_reference
    if teaches and not abstains and not any(task.answers for task in tasks):
        raise InputError("--learn-from-reference needs tasks with answers.")
    if settings.finds_paths:
        teaches = False  # Not as a bare reply.
    elif teaches is None:
        teaches = (teachable or abstains) and not thinks
        if not teaches:
            chosen["learn_from_reference"] = False
            if teachable:
                progress.note(
                    "The model thinks before it answers, so it is not taught bare answers."
                )
    notes_teaching = teaches and settings.learn_from_reference is None
    teaches = teaches and not abstains

    answers = [task.answer or "" for task in tasks]
    if abstains:
        answers.append(ABSTENTION)
    # A system prompt may ask for working, which the reference does not show.
    is_brief = not thinks and (teaches or (teachable and not settings.system))
    is_brief = is_brief and all(
        any(spec.name in REPLY_CHECKERS for spec in specs_for(specs, kind))
        for kind in {task.kind for task in tasks}
    )
    if settings.max_tokens is None:
        tokens = 0
        thinks_freely = thinks and not settings.thinking_budget
        if not is_brief:
            tokens = THINKING_TOKENS if thinks_freely else WORKING_TOKENS
        for_answer = _room_for(answers, model) if teaches or teachable else 0
        # A program's answer is not bounded by the few solutions that teach its steps.
        if (solutions := _given_replies(job, model)) and not settings.is_interactive:
            tokens = max(THINKING_TOKENS if thinks_freely else 0, _room_for(solutions, model))
        least = max(settings.min_tokens, settings.tokens_for_budget, job.record.least_tokens)
        chosen["max_tokens"] = max(tokens, for_answer, least)
        progress.note(f"Replies may take {chosen['max_tokens']:,} tokens. --max-tokens sets that.")
    elif (teaches or teachable) and (longest := _longest(answers, model)) > settings.max_tokens:
        progress.warn(
            f"The longest answer takes {longest:,} tokens, so with --max-tokens "
            f"{settings.max_tokens:,} it is always truncated, and never right."
        )

    is_own_checker = all(is_users(spec.name) for spec in specs)
    teaches_answers = teaches and (is_brief or (teachable and is_own_checker and not thinks))
    if settings.finds_paths:  # A step is a choice among relations, with no room to think.
        teaches_answers = settings.leaves_plan_open or not settings.reply_column
    chosen |= stages.choose(job, model, progress, teaches_answers=teaches_answers)
    is_unlisted = job.splits.labels and job.splits.system == settings.system
    if thinks and is_unlisted and not lists_labels(tasks, job.splits.labels):
        progress.warn("The model is neither shown nor taught the labels. Give --list-labels.")
    if notes_teaching and chosen.get("method", settings.method) != stages.EXPERT_ITERATION:
        what = f'to say "{ABSTENTION}"' if abstains else "from its reference answer"
        progress.note(
            f"A group of only wrong attempts learns {what}. "
            "--no-learn-from-reference turns this off."
        )
    return chosen
