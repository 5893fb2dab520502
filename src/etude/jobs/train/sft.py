"""The programs of `etude distill`."""

from collections.abc import Sequence
from statistics import mode

from etude.config.train import (
    CLOSE_THINKING,
    COCONUT,
    EDGE0,
    PANORAMA,
    PARATHINKER,
    SPECTRAL_SHIFT,
    LearnSettings,
)
from etude.core.errors import InputError
from etude.core.task import Task
from etude.jobs.train import method_lookup
from etude.jobs.train.closing import own_traces
from etude.jobs.train.coconut import coconut
from etude.jobs.train.context import Builder, TrainContext, TrainProgram
from etude.jobs.train.edge0 import edge0
from etude.jobs.train.metric import shows_working
from etude.jobs.train.panorama import panorama
from etude.jobs.train.parallelism import with_parallelism
from etude.jobs.train.parathinker import parathinker
from etude.jobs.train.programs import taught_steps
from etude.jobs.train.text import plain_text, spectral_shift
from etude.strategies.fuse import fusion_prompt
from etude.strategies.table import MAX_PATHS, is_program
from etude.tasks import masks
from etude.tasks.extras import own_tools
from etude.tasks.given import Replies, as_message, chat_of, given_of, traces_in
from etude.training.losses.supervised import CrossEntropy
from etude.training.offline_stage import Item


def choose(settings: LearnSettings) -> Builder:
    name = settings.method
    table = {
        "sft": demonstrations,
        "text": plain_text,
        CLOSE_THINKING: own_traces,
        PARATHINKER: parathinker,
        PANORAMA: panorama,
        "parallelism": with_parallelism,
        COCONUT: coconut,
        EDGE0: edge0,
        SPECTRAL_SHIFT: spectral_shift,
    }
    factory = method_lookup.find(name, table)
    return method_lookup.with_options(factory, name, settings.chosen)


async def demonstrations(context: TrainContext) -> TrainProgram:
    splits, sequence = context.job.splits, context.sequence
    if is_program(context.strategy):
        steps = [item for _, item in await taught_steps(context, splits.train)]
        return TrainProgram([context.offline_stage(steps, CrossEntropy())])
    shared = _shared_turns(splits.train)

    def item(task: Task, given: Replies) -> Item:
        """A chat's earlier replies are learned too, but not examples that open every chat, nor
        turns that are marked as context."""
        chat = (*chat_of(task, given), as_message(given[-1]))
        traces = traces_in(given)
        replies = [i for i, message in enumerate(chat[:-1]) if message.role == "assistant"]
        masked = task.fields.get(masks.FIELD, ())
        turns = [i for n, i in enumerate(replies) if i >= max(1, shared) and n not in masked]
        return (
            *(sequence(chat[:i], chat[i]) for i in turns),
            *(sequence(chat[:-1], trace) for trace in traces),
            sequence(fusion_prompt(chat[:-1], traces) if traces else chat[:-1], chat[-1]),
        )

    pairs = [(task, given) for task in splits.train for given in given_of(task)]
    _require_tools(context, pairs)
    items = context.fitting([item(task, given) for task, given in pairs], "demonstration")
    paths = mode(len(traces_in(given)) for _, given in pairs)

    def last_replies(tasks: Sequence[Task]) -> list[Item]:
        # The loss on bare answers says nothing of a model that is taught to show its working.
        if shows_working(tasks) != shows_working(splits.train):
            return []
        return context.within_limits([item(t, given)[-1] for given in given_of(t)] for t in tasks)

    return TrainProgram(
        [context.offline_stage(items, CrossEntropy())],
        strategy=f"fuse:{min(paths, MAX_PATHS)}" if paths else None,
        held_out=last_replies(splits.test),
        validating=last_replies(splits.validation),
    )


def _require_tools(context: TrainContext, pairs: Sequence[tuple[Task, Replies]]) -> None:
    offered = {tool.name for tool in context.env_factory.tools} if context.env_factory else set()
    for task, given in pairs:
        chat = (*chat_of(task, given), as_message(given[-1]))
        if not context.env_factory and any(message.calls for message in chat):
            raise InputError(
                "The demonstrations call tools. Give those with --tools, or describe them in a "
                "column named tools."
            )
        column, names = own_tools(task)
        if lacking := [name for name in names if name not in offered]:
            raise InputError(
                f"{task.origin} describes the tool {lacking[0]!r} in its column {column!r}, but "
                "--tools does not define it."
            )


def _shared_turns(tasks: Sequence[Task]) -> int:
    """How many opening messages all the chats have in common."""
    turns = zip(*(task.messages for task in tasks), strict=False)
    differing = (i for i, same in enumerate(turns) if len(set(same)) > 1)
    return next(differing, 0)
