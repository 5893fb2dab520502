"""Which of the measured tasks are not independent, and so are resampled together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from etude.core.attempt import Group
from etude.core.task import Task
from etude.store.record import RunRecord
from etude.tasks.splitting import cluster_ids


@dataclass(frozen=True)
class Grouping:
    """What a run knows of all its tasks, and the measured ones alone cannot show.

    Attributes:
        time_column: With it, one prompt at two times is two tasks.
        is_templated: Near copies are what the tasks are about, so they count as unrelated. If
            None, the measured tasks decide.
    """

    time_column: str | None = None
    is_templated: bool | None = None

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        return cls(record.time_column, record.is_templated)

    def of_tasks(self, tasks: Sequence[Task]) -> list[int]:
        """A number for each, which related tasks share."""
        return cluster_ids(tasks, self.time_column, is_templated=self.is_templated)

    def of_groups(self, groups: Sequence[Group]) -> list[int]:
        """An environment's tasks often share a prompt and differ in their rows, so only their
        columns can relate them."""

        def as_posed(group: Group) -> Task:
            is_played = any(a.episode and a.episode.reward is not None for a in group.attempts)
            return replace(group.task, messages=()) if is_played else group.task

        return self.of_tasks(list(map(as_posed, groups)))


USUAL = Grouping()
