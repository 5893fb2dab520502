"""The stages of `etude train` where the user left them open: a supervised start, and its method."""

import math
from typing import Any

from etude.config.train import MOST_EPOCHS_IN_TIME, LearnSettings, TrainSettings
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count
from etude.engine.forward.tree import count_nodes, shared_length
from etude.engine.model import LocalModel
from etude.jobs.train.plan import TrainJob
from etude.tasks.augmenting import MentionReplacer
from etude.tasks.given import as_message, given_of
from etude.training.methods.table import WITHOUT_REUSE

EXPERT_ITERATION = "expert-iteration"
USUAL_STEPS = 60
USUAL_EXAMPLES, USUAL_PASSES, MOST_EXAMPLES = 2400, 6, 16_000
"""With no time budget, a small file is repeated towards the first, and a large one cut."""
EXAMPLES_A_LABEL, FEWEST_EXAMPLES = 160, 1000
"""A few labels are learned sooner."""
BATCH_SIZES = (8, 16, 32)
FEWEST_STEPS_A_PASS, MOST_STEPS_A_PASS = 8, 200
"""Of the batch sizes, one is chosen that makes about so many."""
SEARCHED_TASKS, SEARCH_SAMPLES = 64, 16
TASKS_A_MINUTE = 4
"""Of the budget, for each step of a search, which then takes a few percent of it on a CPU."""
POLICY_GRADIENT_FLAGS = {
    *("method", "kl", "clip", "clip_high", "options", "updates_per_batch"),
    *("temperature", "min_tokens", "vllm_url"),
}
"""Whoever gives one of these has a method in mind."""


def is_mostly_taught(taught: int, tasks: int) -> bool:
    """Whether so many tasks have a reply to learn that rewards have little to find."""
    return taught >= 0.9 * tasks


def choose(
    job: TrainJob, model: LocalModel, progress: Progress, *, teaches_answers: bool
) -> dict[str, Any]:
    """Values for the settings. `teaches_answers` says whether a reference is the whole reply."""
    settings, tasks = job.settings, job.splits.train
    assert isinstance(settings, TrainSettings)
    given = settings.model_fields_set
    taught = [task for task in tasks if given_of(task) or (teaches_answers and task.answers)]
    has_solutions = any(map(given_of, tasks))
    is_open = settings.leaves_plan_open and not job.record.follows

    chosen: dict[str, Any] = {}
    if taught and settings.supervised_steps != 0 and (has_solutions or is_open):
        chosen |= _supervised_start(job, settings, taught, model)
        noun = "written solution" if has_solutions else "reference answer"
        what = "the paths" if settings.finds_paths else count(len(taught), noun)
        progress.note(f"Supervised passes over {what} come first. --supervised-steps 0 skips them.")
        if chosen["augment"]:
            progress.note(
                "From the second pass on, copied values are exchanged between tasks. --no-augment "
                "turns this off."
            )
        if not (given & POLICY_GRADIENT_FLAGS or settings.is_interactive):
            chosen["method"] = EXPERT_ITERATION
    if chosen.get("method", settings.method) == EXPERT_ITERATION:
        usual = _for_search(settings, len(taught), len(tasks))
        chosen |= {name: value for name, value in usual.items() if name not in given}
    if settings.steps is None and settings.minutes is None:
        chosen.setdefault("steps", USUAL_STEPS)
    return chosen


def _supervised_start(
    job: TrainJob, settings: TrainSettings, taught: list[Task], model: LocalModel
) -> dict[str, Any]:
    size = settings.supervised_batch_size or _batch_size(taught, model)
    may_augment = settings.augment is not False and not settings.is_interactive
    augments = may_augment and bool(MentionReplacer(taught))
    if settings.minutes is not None and is_mostly_taught(len(taught), len(job.splits.train)):
        passes = 2 * MOST_EPOCHS_IN_TIME if augments else MOST_EPOCHS_IN_TIME
        examples = passes * len(taught)
    else:
        wanted = USUAL_EXAMPLES
        if labels := job.splits.labels:
            wanted = min(wanted, max(FEWEST_EXAMPLES, EXAMPLES_A_LABEL * len(labels)))
        passes = min(USUAL_PASSES, max(1, round(wanted / len(taught))))
        examples = min(MOST_EXAMPLES, passes * len(taught))
    per_step = min(size, len(taught))
    steps = settings.supervised_steps or math.ceil(examples / per_step)
    repeats = steps * per_step >= len(taught) + per_step
    return {
        "supervised_steps": steps,
        "supervised_batch_size": size,
        "augment": augments and repeats,
    }


def _batch_size(tasks: list[Task], model: LocalModel) -> int:
    """Small batches learn more from each example. But every step pays for what the prompts share,
    which should stay below a third of it."""
    sample, chat = tasks[:: max(1, len(tasks) // 64)], model.chat
    replies = (as_message(given_of(t)[0][-1]).text if given_of(t) else t.answer for t in sample)
    sequences = [
        (*chat.encode(task.messages), *chat.encode_reply(reply or ""))
        for task, reply in zip(sample, replies, strict=True)
    ]
    shared = shared_length(min(sequences), max(sequences))
    own = max(1, count_nodes(sequences) - shared) / len(sequences)
    least = max(2 * shared / own, len(tasks) / MOST_STEPS_A_PASS)
    least = min(least, len(tasks) / FEWEST_STEPS_A_PASS)
    return next((size for size in BATCH_SIZES if size >= least), BATCH_SIZES[-1])


def _for_search(settings: TrainSettings, taught: int, tasks: int) -> dict[str, Any]:
    usual = {"samples": SEARCH_SAMPLES, "prompts_per_step": min(tasks, SEARCHED_TASKS)}
    if settings.minutes is not None:
        size = min(2 * SEARCHED_TASKS, max(16, round(TASKS_A_MINUTE * settings.minutes)))
        return usual | {"prompts_per_step": min(tasks, size)}
    steps_a_pass = math.ceil(tasks / SEARCHED_TASKS)
    if is_mostly_taught(taught, tasks):
        return usual | {"steps": min(4, steps_a_pass)}
    return usual | {"steps": min(24, 3 * steps_a_pass)}


def reuses_activations(settings: LearnSettings) -> bool:
    if not isinstance(settings, TrainSettings):
        return False
    return not settings.vllm_url and settings.method not in WITHOUT_REUSE
