"""Parts tasks into those to train on, to validate on and to hold out. See docs/splitting.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.core.task import GROUP, Task
from etude.core.text import count
from etude.core.times import require_time
from etude.tasks import splitting
from etude.tasks.given import given_of
from etude.tasks.splitting import Clusters, content_key

RELATED = "a prompt, conversation, group or near copy"


@dataclass(frozen=True)
class Past:
    """What earlier runs have settled about the split."""

    seen: Sequence[Task] = ()
    """Trained on, or used to choose a step. These are never held out."""
    taught: Sequence[Task] = ()
    """Trained on. These are validation tasks only if there are no others."""
    reserved: Sequence[Task] = ()
    """Held out. These are never trained on."""
    validation: Sequence[Task] = ()
    test: Sequence[Task] = ()
    """The split to keep, if the tasks are those of an earlier run."""


@dataclass(frozen=True)
class Size:
    """How many rows to set apart. Whole clusters and moments may come to more, up to `most`."""

    wanted: int
    most: int
    is_given: bool = False

    @classmethod
    def of(cls, given: int | None, usual: int, most: int) -> "Size":
        return cls(usual, max(usual, most)) if given is None else cls(given, given, True)


def relation_facts(
    clusters: Clusters, test: Sequence[Task], learned: Sequence[Task]
) -> dict[str, Any]:
    """`near_copies` has the ids of the test tasks that are related to what was learned from."""
    copies = clusters.near_copies(test, learned)
    return {"near_copies": [task.id for task in copies], "is_templated": clusters.is_templated}


class Partition:
    """All tasks begin in `train`. Call `hold_out` and then `validate_on`. A row that ends in no
    part is counted in a note."""

    def __init__(
        self,
        tasks: Sequence[Task],
        given_test: Sequence[Task] | None,
        past: Past,
        *,
        seed: int,
        time_column: str | None,
        progress: Progress,
        spares_solutions: bool = True,
    ) -> None:
        """With `spares_solutions`, written solutions that few rows have are kept for training."""
        self.train = list(tasks)
        self.validation: list[Task] = []
        self.test: list[Task] = []
        self._tasks, self._given_test, self._past = tasks, given_test, past
        self._seed, self._time_column, self._progress = seed, time_column, progress
        earlier = (past.seen, past.taught, past.reserved, past.validation, past.test)
        self._clusters = Clusters(
            tasks, given_test or (), *earlier, time_column=time_column, by_prompt_alone=True
        )
        self._quoted = self._clusters.quoted()
        solved = list(filter(given_of, tasks))
        self._scarce = solved if spares_solutions and len(solved) < len(tasks) / 2 else []

    def hold_out(self, given: int | None, *, most: int | None = None) -> None:
        """`given` is the user's number of tasks, and `most` lowers the usual one."""
        if self._given_test is not None:
            self._hold_out_file(self._given_test, most if given is None else given)
        elif self._time_column:
            self._hold_out_latest(self._holdout_size(self._tasks, given, most))
        else:
            self._hold_out_clusters(given, most)
        self._spare_reserved()
        if not self.train:
            raise InputError(f"No task is left to train on: {self._why_none_is_left()}")

    def validate_on(self, size: Size) -> None:
        """Takes none if the usual number would leave nothing to train on."""
        if not size.wanted:
            return
        untaught = self._clusters.unrelated(self.train, self._past.taught) or self.train
        earlier = self.train
        if self._time_column:
            latest = self._latest(self.train, size)
            chosen = self._clusters.unrelated(latest, self._past.taught) or latest
            earlier = self._before(self.train, latest)
        elif kept := self._kept_validation():
            chosen = self._draw(kept, size) if size.is_given else kept
            kinds = {task.kind for task in kept}
            if not size.is_given and (novel := [t for t in untaught if t.kind not in kinds]):
                usual = Size.of(None, splitting.default_validation(novel), size.most)
                chosen = [*chosen, *self._draw_unsolved(novel, usual)]
        else:
            chosen = self._draw_unsolved(self._unquoted(untaught), size)
        if train := self._clusters.unrelated(earlier, chosen):
            self.validation = chosen
            self._keep(train, self._too_close_to("a validation task"))
        elif size.is_given:
            raise InputError("No task is left to train on. Lower --validation.")

    def facts(self) -> dict[str, Any]:
        """For the run's record, from which its scores are made."""
        learned = [*self.train, *self.validation, *self._past.seen]
        return relation_facts(self._clusters, self.test, learned)

    def _hold_out_file(self, test: Sequence[Task], size: int | None) -> None:
        unseen = splitting.not_trained_on(test, self._past.seen, self._time_column)
        if seen := len(test) - len(unseen):
            self._progress.note(f"Left out {count(seen, 'test task')} that --model was trained on.")
        if self._time_column:
            self.test = sorted(unseen, key=self._time)[:size]
        elif size is None:
            self.test = unseen
        else:
            self.test = splitting.sample_by_content(unseen, size, self._seed)
        if self.test and len(self.test) < len(unseen):
            self._progress.note(f"Using {len(self.test):,} of the {len(unseen):,} test tasks.")

        if self._time_column:
            train, why = self._before(self.train, test), "no earlier than a test task"
        else:
            train = splitting.without_overlap(splitting.other_conversations(self.train, test), test)
            why = "of a prompt, conversation or group in --test"
        if left_out := len(self.train) - len(train):
            self._progress.note(f"Left out {count(left_out, 'training task')} {why}.")
        self.train = train

    def _hold_out_latest(self, size: Size) -> None:
        latest = self._latest(self._tasks, size)
        self.test = self._clusters.unrelated(latest, self._past.seen)
        if self.test:
            train = self._clusters.unrelated(self._before(self.train, latest), self.test)
            self._keep(train, self._too_close_to("a held-out task"))

    def _hold_out_clusters(self, given: int | None, most: int | None) -> None:
        unseen = self._clusters.unrelated(self._tasks, self._past.seen)
        if kept := self._own_rows(self._past.test):
            wanted = min(len(kept), most or len(kept)) if given is None else given
            self.test = self._draw(kept, Size(wanted, wanted, is_given=True))
            kinds, fresh = {t.kind for t in kept}, self._apart(unseen, self._past.reserved)
            if given is None and (novel := [task for task in fresh if task.kind not in kinds]):
                self.test += self._draw_unsolved(novel, self._holdout_size(novel, None, most))
        else:
            size = self._holdout_size(unseen, given, most)
            self.test = self._draw_unsolved(self._unquoted(unseen), size)
        self._keep(self._apart(self.train, self.test), self._too_close_to("a held-out task"))
        if self.test and self._clusters.is_templated:
            self._progress.note(
                "The prompts are near copies of a few texts, too few to part them by. The score "
                "says nothing about other texts; a --test of those would."
            )

    def _spare_reserved(self) -> None:
        reserved = splitting.without_overlap(self._past.reserved, self._given_test or ())
        train = self._apart(self.train, reserved)
        if left_out := len(self.train) - len(train):
            self._progress.note(
                f"Left out {count(left_out, 'task')} sharing {RELATED} with one that an earlier "
                "run held out."
            )
        self.train = train

    def _apart(self, tasks: Sequence[Task], held_out: Sequence[Task]) -> list[Task]:
        """Without those related to `held_out`. A near copy that the starting model has learned
        stays, since to leave it out now would hide nothing from it."""
        related = self._clusters.related(tasks, held_out)
        new = splitting.not_trained_on(related, self._past.seen, self._time_column)
        dropped = set(map(id, new))
        if not self._time_column:
            dropped.update(map(id, splitting.overlap(related, held_out)))
        return [task for task in tasks if id(task) not in dropped]

    def _unquoted(self, pool: list[Task]) -> list[Task]:
        """Without tasks whose answer other rows show, unless few would then be left to draw."""
        rest = self._clusters.unrelated(pool, self._quoted)
        return rest if len(rest) > len(pool) / 2 else pool

    def _own_rows(self, kept: Sequence[Task]) -> list[Task]:
        """An earlier run's tasks as they are given now, if all of them are."""
        prompts = set(map(content_key, kept))
        own = [task for task in self._tasks if prompts and content_key(task) in prompts]
        return own if set(map(content_key, own)) == prompts else list(kept)

    def _kept_validation(self) -> list[Task]:
        held_out = [*self.test, *(self._given_test or ())]
        return splitting.without_overlap(self._own_rows(self._past.validation), held_out)

    def _holdout_size(self, pool: Sequence[Task], given: int | None, most: int | None) -> Size:
        most = min(most or splitting.DEFAULT_HOLDOUT, splitting.DEFAULT_HOLDOUT)
        return Size.of(given, min(splitting.default_holdout(pool), most), most)

    def _draw_unsolved(self, pool: Sequence[Task], size: Size) -> list[Task]:
        """Tasks with a scarce solution are drawn only as far as the others fall short."""
        unsolved = self._clusters.unrelated(pool, self._scarce)
        if len(unsolved) >= size.wanted or not self._scarce:
            return self._draw(unsolved, size)
        lacking = Size(size.wanted - len(unsolved), size.most - len(unsolved), size.is_given)
        return unsolved + self._draw(self._clusters.related(pool, self._scarce), lacking)

    def _draw(self, pool: Sequence[Task], size: Size) -> list[Task]:
        """Whole clusters, as long as they fit. If they fall well short of the usual number, or at
        all of a given one, the smallest other is added, or as much of it as `size` allows."""
        if not size.wanted:
            return []
        drawn: list[Task] = []
        too_large = []
        for cluster in self._clusters.in_seeded_order(pool, self._seed):
            if len(drawn) + len(cluster) <= size.wanted:
                drawn += cluster
            else:
                too_large.append(cluster)
        enough = size.wanted if size.is_given else size.wanted / 2
        if len(drawn) < enough and (len(too_large) > 1 or not drawn):
            drawn += self._sample(min(too_large, key=len, default=[]), size.most - len(drawn))
        chosen = set(map(id, drawn))
        return [task for task in pool if id(task) in chosen]

    def _sample(self, tasks: Sequence[Task], size: int) -> list[Task]:
        return sorted(tasks, key=lambda t: (derive_seed(self._seed, content_key(t)), t.id))[:size]

    def _latest(self, tasks: Sequence[Task], size: Size) -> list[Task]:
        """Whole moments in time order, sparing the first. Of a crowded one, only a sample."""
        moments = [list(rows) for _, rows in groupby(sorted(tasks, key=self._time), self._time)]
        latest: list[Task] = []
        while len(latest) < size.wanted and (len(moments) > 1 or (moments and not latest)):
            room = max(size.most, splitting.DEFAULT_HOLDOUT)
            moment = moments.pop()
            latest[:0] = moment if len(moment) <= room else self._sample(moment, room - len(latest))
        return latest

    def _before(self, tasks: Sequence[Task], later: Sequence[Task]) -> list[Task]:
        first = min(map(self._time, later), default=datetime.max)
        return [task for task in tasks if self._time(task) < first]

    def _time(self, task: Task) -> datetime:
        return require_time(task, str(self._time_column))

    def _too_close_to(self, what: str) -> str:
        return f"sharing {'a time, ' if self._time_column else ''}{RELATED} with {what}"

    def _keep(self, train: list[Task], why: str) -> None:
        """Narrows the training tasks, and counts those that went to no other part."""
        placed = {id(task) for part in (train, self.validation, self.test) for task in part}
        if left_out := sum(id(task) not in placed for task in self.train):
            self._progress.note(f"Left out {count(left_out, 'task')} {why}.")
        self.train = train

    def _why_none_is_left(self) -> str:
        tasks, skip = self._tasks, "or --holdout 0 to skip the evaluation."
        if self._given_test is not None:
            relation = "is no earlier than" if self._time_column else "repeats or goes with"
            return f"each {relation} a test task. Give other tasks, or another --test."
        if self._time_column and self.test and not self._before(tasks, self.test):
            return f"none is earlier than the held-out tasks. Give tasks of more dates, {skip}"
        is_one_cluster = len(tasks) > 1 and len(set(map(self._clusters.number, tasks))) == 1
        if self.test and (is_one_cluster or len(self.test) < len(tasks)):
            return (
                f"all {len(tasks):,} share {RELATED} with a held-out task. Give unrelated tasks, "
                f"a finer {GROUP} column, a --test, {skip}"
            )
        return (
            f"all {len(tasks):,} are held out, here or by an earlier run. Give more tasks, or "
            "lower --holdout (0 skips the evaluation)."
        )
