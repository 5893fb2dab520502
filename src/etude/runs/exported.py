"""What of a run goes with its exported model. That may be published, so it has no task, no path,
no endpoint and no code."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from etude.checkers.specs import BUILT_IN
from etude.core.task import join_kind, split_kind
from etude.core.thinking import begun_with, has_thinking
from etude.core.user_code import IN_PYTHON
from etude.runs.fingerprint import own_fingerprint
from etude.runs.inherit import forced_budget
from etude.runs.prompts import as_stored
from etude.runs.run import Run
from etude.store.exported import Exported
from etude.store.record import RunRecord, TaskFiles
from etude.tasks.given import as_message, given_of
from etude.tasks.shared_prompt import SharedPrompt

FEWEST_SHARING = 10
"""What fewer tasks of a kind begin with may be their own content, and no instruction."""
SETTINGS = (
    *("max_tokens", "chat_template_kwargs", "confidence", "list_labels", "score_truncated"),
    *("prompt_column", "prompt_template", "answer_column", "answer_separator"),
    "image_size",
)


def exported_of(run: Run, shared: SharedPrompt) -> Exported:
    record = run.record
    base = Path(record.model).name if Path(record.model).is_absolute() else record.model
    settings = {"model": base, **record.settings_among(SETTINGS)}
    if budget := forced_budget(run):
        settings["thinking_budget"] = budget
    if run.is_text:
        settings["method"] = record.method
    portable = RunRecord(
        kind="train",
        command=record.made_by,
        versions=record.versions,
        settings=settings,
        tasks=TaskFiles(),
        reading=record.reading,
        read_for=[],
        system=record.system,
        labels=record.labels,
        answer_format=record.answer_format,
        strategy=None if run.training_settings.is_interactive else record.strategy,
        checker=list(map(_portable_checker, record.checker)),
        checker_files="",
        plan={"dtype": record.plan.get("dtype")},
        measure=record.measure,
        fingerprint=own_fingerprint(run),
        reference_is_reply=record.reference_is_reply,
        shows_working=record.shows_working,
    )
    if opener := record.thinking_opener or _opener_in_replies(run):
        portable = portable.updated(thinking_opener=opener)
    sizes = Counter(task.kind for task in run.tasks("train")) if shared.start_by_kind else Counter()
    by_kind = {k: chat for k, chat in shared.start_by_kind.items() if sizes[k] >= FEWEST_SHARING}
    return Exported(record=portable, prompt=as_stored(replace(shared, start_by_kind=by_kind)))


def _opener_in_replies(run: Run) -> str | None:
    """For a run that recorded none: by what it was taught, and its first and last attempts."""
    replies = [
        as_message(given[-1]).text for task in run.tasks("train") for given in given_of(task)
    ]
    with run.folder.database() as database:
        for phase in ("train", "after"):
            for step in sorted(database.counts(phase))[:1]:
                replies += [
                    a.reply for group in database.groups(phase, step) for a in group.attempts
                ]
    found = (begun_with(reply) for reply in replies if has_thinking(reply))
    return next((marks.opener for marks in found if marks), None)


def _portable_checker(recorded: str) -> str:
    """Any that needs more than its name must be given again, as a function from Python must."""
    kind, checker = split_kind(recorded)
    name = checker.partition("@")[0]
    if (name in BUILT_IN and name not in ("judge", "reward")) or checker.startswith("regex:"):
        return recorded
    if checker.startswith(IN_PYTHON):
        return recorded
    own_name = checker.rpartition(":")[2] if ".py:" in checker else name.partition(":")[0]
    return join_kind(kind, IN_PYTHON + own_name)
