"""`etude make steps`."""

from functools import partial

from etude.config.common import SCREEN
from etude.config.make import StepsSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.factories.pipeline import TaskCandidate
from etude.factories.steps import steps_of
from etude.jobs.dataset import read_tasks
from etude.jobs.make.context import Candidates, MakeContext, MakeRequest
from etude.jobs.make.output import source_digest
from etude.policy.environments import open_screens
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, content_hash
from etude.tools.screen import Screen

CONCURRENCY = 8


class StepsMaker:
    def __init__(self, request: MakeRequest[StepsSettings], progress: Progress) -> None:
        self.settings = request.settings
        if not (self.settings.environment or "").startswith(SCREEN):
            raise InputError("Name the pages' folder, as in --environment screen:FOLDER.")
        self.tasks = read_tasks(request.source, Reading(Wanted(shows_tools=False)), progress)

    async def candidates(self, context: MakeContext) -> Candidates:
        settings = self.settings
        opening = open_screens(settings.environment or "", settings, settings.tool_timeout)
        screens = await context.stack.enter_async_context(opening)
        candidates = [
            TaskCandidate(task.id, partial(steps_of, task, Screen(screens, task)))
            for task in self.tasks
        ]
        rows = [(content_hash(task), dict(task.fields)) for task in self.tasks]
        context.begin(source_digest(rows, sorted(screens.tree.items())))
        return Candidates(
            candidates,
            CONCURRENCY,
            identity=lambda row: row["id"],
            finish=lambda kept: [step for row in kept for step in row["steps"]],
        )
