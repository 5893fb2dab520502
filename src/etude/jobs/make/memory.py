"""`etude make memory`."""

from dataclasses import replace
from functools import partial
from typing import Any

from etude.config.common import DEFAULT_IMAGE_MODEL
from etude.config.make import MemorySettings
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.text import count, cut
from etude.core.times import require_time
from etude.factories.clips import caption, noted
from etude.factories.pipeline import ModelClient, Row, TaskCandidate
from etude.jobs.make.context import Candidates, MakeContext, MakeRequest
from etude.jobs.make.output import source_digest
from etude.tasks.clips import TEXT, time_column_in
from etude.tasks.images import QUESTION
from etude.tasks.loading import Reading, content_hash, load_tasks
from etude.tools.library import PASSAGE


class MemoryMaker:
    def __init__(self, request: MakeRequest[MemorySettings], progress: Progress) -> None:
        self.settings = request.settings
        wanted = replace(
            TEXT,
            prompt_template=self.settings.prompt_template,
            image_column=tuple(self.settings.image_column),
        )
        self.tasks = load_tasks(request.source, Reading(wanted), progress).tasks
        columns = {name for task in self.tasks for name in task.fields}
        column = self.settings.time_column or time_column_in(columns)
        self.times = [require_time(task, column) if column else None for task in self.tasks]
        if column is None:
            progress.warn("The rows have no time, so no question can be asked as of one.")
        is_named = self.settings.model or self.settings.base_url
        if not is_named and any(task.images for task in self.tasks):
            self.settings = self.settings.model_copy(update={"model": DEFAULT_IMAGE_MODEL})

    async def candidates(self, context: MakeContext) -> Candidates:
        context.begin(source_digest(list(map(content_hash, self.tasks)), self.times))
        client = await context.open_client(self.settings)
        return Candidates(
            [
                TaskCandidate(str(place), partial(self._clips, place, client))
                for place in range(len(self.tasks))
            ],
            context.concurrency,
            identity=lambda row: row["place"],  # What happens twice is remembered twice.
            figures=_figures,
            finish=partial(_all_clips, context.progress),
        )

    async def _clips(self, place: int, client: ModelClient) -> Row:
        text = await _text_of(self.tasks[place], client)
        clips = [await noted(self.times[place], part, client) for part in cut(text, PASSAGE)]
        unread = sum(not is_read for _, is_read in clips)
        return {"place": place, "clips": [row for row, _ in clips], "unread": unread}


async def _text_of(task: Task, client: ModelClient) -> str:
    if not task.images:
        return task.prompt
    has_text = task.prompt != QUESTION
    return "\n".join([await caption(task.images, client), *[task.prompt] * has_text])


def _all_clips(progress: Progress, kept: list[Row]) -> list[Row]:
    if unread := sum(row["unread"] for row in kept):
        progress.warn(
            f"The notes on {count(unread, 'clip')} could not be read, so only their text is kept. "
            "Try a higher --max-tokens, or another --model."
        )
    return [clip for row in kept for clip in row["clips"]]


def _figures(rows: list[Row]) -> dict[str, Any]:
    names = {name.casefold() for row in rows for name in row["names"]}
    counts = {key: sum(len(row[key]) for row in rows) for key in ("aliases", "facts")}
    return {"noted": {"names": len(names), **counts}}
