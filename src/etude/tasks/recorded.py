"""How a run read its files, so that it can read them again, and be asked as it was trained."""

from collections.abc import Sequence
from dataclasses import replace

from etude.core.calls import is_call_task
from etude.core.task import Task
from etude.store.record import RunRecord, StoredReading
from etude.tasks.loading import Reading


def describe(reading: Reading, tasks: Sequence[Task]) -> StoredReading:
    wanted = reading.wanted
    layouts = {task.layout for task in tasks if task.layout}
    prompts = {layout.prompt for layout in layouts}
    joined = [{*layout.context, *layout.options} for layout in layouts]
    images = {layout.images for layout in layouts} or {()}
    are_in_columns = len(images) == 1 and (any(images) or not any(t.images for t in tasks))
    return StoredReading(
        version=wanted.version,
        bare_prompts=wanted.bare_prompts,
        usual_prompt=wanted.usual_prompt,
        usual_answer=wanted.usual_answer,
        trained_with=None if wanted.trained_with is None else list(wanted.trained_with),
        prompt=prompts.pop() if len(prompts) == 1 else None,
        joined=sorted(set.intersection(*joined)) if joined else [],
        images=list(images.pop()) if are_in_columns else None,
        has_calls=any(map(is_call_task, tasks)),
    )


def as_before(reading: Reading, record: RunRecord) -> Reading:
    """For the run's own files, which must give the very tasks that they gave then."""
    recorded = record.reading
    trained_with = recorded.trained_with
    wanted = replace(
        reading.wanted,
        version=recorded.version,
        bare_prompts=recorded.bare_prompts,
        usual_prompt=recorded.usual_prompt,
        usual_answer=recorded.usual_answer,
        trained_with=None if trained_with is None else tuple(trained_with),
        usual_images=_images_of(recorded),
    )
    return replace(reading, wanted=wanted)


def _images_of(recorded: StoredReading) -> tuple[str, ...] | None:
    return None if recorded.images is None else tuple(recorded.images)


def for_test(reading: Reading, recorded: StoredReading) -> Reading:
    """A test file shows images if the training file does."""
    wanted = replace(reading.wanted, usual_images=_images_of(recorded))
    return replace(reading, wanted=wanted, usual_split="test")


def with_answers_of(reading: Reading, record: RunRecord) -> Reading:
    """A file that has the run's answer columns takes its answers from those."""
    usual = record.answer_column or record.reading.usual_answer
    return replace(reading, wanted=replace(reading.wanted, usual_answer=usual))


def as_trained(reading: Reading, record: RunRecord) -> Reading:
    """For any file that the run's model is to answer: its prompts are built as the run's were."""
    recorded = record.reading
    wanted = replace(with_answers_of(reading, record).wanted, bare_prompts=recorded.bare_prompts)
    wanted = replace(wanted, usual_images=_images_of(recorded))
    if record.method == "panorama":  # It answers with masks, so they are compared.
        wanted = replace(wanted, keeps_masks=True)
    if record.tools:  # Its tools really run.
        wanted = replace(wanted, shows_tools=False)
    if recorded.prompt and record.method != "text":
        wanted = replace(wanted, usual_prompt=recorded.prompt, trained_with=tuple(recorded.joined))
    return replace(reading, wanted=wanted)
