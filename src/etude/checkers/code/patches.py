"""What the checkers of made projects share. A solution is a reply, or edits in a workspace."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from etude.checkers.code.base import CodeChecker, wrong
from etude.core.attempt import EDITS, Attempt, Verdict
from etude.core.task import Task
from etude.projects.project import Change, Project, project_of

SEPARATOR = "\0"


class PatchChecker(CodeChecker):
    @abstractmethod
    def patched(self, project: Project, change: Change, blocks: Sequence[str]) -> dict[str, str]:
        """The files as a reply's code leaves them, or nothing if it fills no gap."""

    @abstractmethod
    async def weigh(
        self, project: Project, change: Change, texts: Mapping[str, str]
    ) -> Verdict: ...

    def choose(self, blocks: Sequence[str], task: Task) -> str:
        return SEPARATOR.join(blocks)

    async def judge(self, code: str, task: Task) -> Verdict:
        project, change = project_of(task)
        if not (texts := self.patched(project, change, code.split(SEPARATOR))):
            return wrong("the reply holds no valid code for what was asked")
        return await self.weigh(project, change, project.altered(change.gaps) | texts)

    async def __call__(self, task: Task, attempt: Attempt) -> Verdict:
        if not attempt.notes.get(EDITS):
            return await super().__call__(task, attempt)
        project, change = project_of(task)
        if not (edits := project.edits_in(attempt.notes)):
            return wrong("it changes no source file")
        try:
            return await self.weigh(project, change, project.altered(change.gaps) | edits)
        except OSError as error:
            return Verdict.failure(f"the code could not be run: {error}")
