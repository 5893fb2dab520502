"""A search's record as its readers see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.text import count
from etude.experience.searching.findings import (
    Effect,
    effects,
    measured,
    on_one_floor,
    verified_gain,
)
from etude.experience.searching.graph import Graph, Slots
from etude.experience.searching.proposing import is_workers_result
from etude.experience.searching.space import in_words
from etude.stats.intervals import Interval
from etude.stats.wording import gain_in_words, score_in_words
from etude.store.contribution import Changes, Finding, Node, Setup, Trial
from etude.store.search_folder import FINAL
from etude.store.search_record import SearchRecord

SHORT_ID = 8


@dataclass(frozen=True)
class Entry:
    """A contribution to a search.

    Attributes:
        id: Its commit.
        parents: Those that it builds on, or verifies.
        kind: `result`, `insight`, `hypothesis`, `verification`, `endorsement` or `report`.
        account: Who added it. For a worker, `etude`.
        description: In words.
        settings: Those that differ from the search's defaults.
        metric: The mean score on the validation tasks.
        verdict: Of a verification: `confirmed`, `partial` or `failed`.
        evidence: The weights of what others have built on it, and of their verdicts.
        attention: Agora's score, if it can be built on.
        status: Of a worker's trial: `finished`, `stopped` for being weak, or `failed`.
        error: The type of the error that it failed with.
        run: Its run, within the folder of the worker that made it.
        seed: Its seed.
        seconds: How long it took.
    """

    id: str
    parents: list[str]
    kind: str
    account: str
    description: str
    settings: Changes
    metric: float | None
    verdict: str | None
    evidence: int
    attention: float | None
    status: str | None = None
    error: str = ""
    run: str | None = None
    seed: int | None = None
    seconds: float | None = None

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_ID]

    @property
    def outcome(self) -> str:
        if self.status == "failed":
            return f"failed: {self.error}"
        if self.kind == "verification":
            return f"verification: {self.verdict}"
        if self.kind == "result" and self.status:
            return "stopped early" if self.status == "stopped" else self.status
        return self.kind


class Overview:
    def __init__(self, setup: Node, nodes: Sequence[Node], *, is_concluding: bool) -> None:
        """`is_concluding` says that the last run has been claimed."""
        self._is_concluding = is_concluding
        assert setup.content.setup is not None
        self.root: Node = setup
        self.setup: Setup = setup.content.setup
        published = [node for node in nodes if node.content.kind not in ("setup", "claim")]
        self.graph = Graph(on_one_floor(published))
        self.measured = measured(self.graph.nodes.values(), len(self.setup.clusters))

    @classmethod
    def of(cls, record: SearchRecord, setup: Node) -> "Overview":
        return cls(setup, record.nodes(), is_concluding=FINAL in record.claims())

    @property
    def of_defaults(self) -> list[tuple[Node, Trial]]:
        """Several workers that begin at once try them on several seeds."""
        return [
            (node, trial)
            for node, trial in self.measured
            if not node.content.settings and trial.status == "finished"
        ]

    @property
    def default_metric(self) -> float | None:
        scores = [fmean(trial.scores) for _, trial in self.of_defaults]
        return fmean(scores) if scores else None

    @property
    def is_graded(self) -> bool:
        return any(trial.is_graded for _, trial in self.measured)

    @property
    def trials(self) -> list[Node]:
        """The workers' own, with any verification."""
        nodes = self.graph.nodes.values()
        return [node for node in nodes if node.content.trial and node.content.kind != "report"]

    @property
    def report(self) -> Node | None:
        """With which the site that began the search has ended it."""
        return self._last_of_owner("report")

    @property
    def verification(self) -> Node | None:
        return self._last_of_owner("verification")

    def _last_of_owner(self, kind: str) -> Node | None:
        for node in reversed(self.graph.nodes.values()):
            trial = node.content.trial
            if node.content.kind == kind and trial and trial.site == self.setup.site:
                return node
        return None

    @property
    def gain(self) -> Interval | None:
        """Of the winner's second run over the defaults."""
        verified = self.verification
        if verified is None or verified.content.trial is None:
            return None
        return self.verify(verified.parents, verified.content.trial)[0]

    def verify(self, parents: Sequence[str], again: Trial) -> tuple[Interval | None, Finding]:
        """`again` has repeated the first of the `parents` on another seed."""
        first = [trial.scores for node, trial in self.measured if node.id in parents[:1]]
        defaults = [trial.scores for _, trial in self.of_defaults]
        if len(again.scores) != len(self.setup.clusters) or not defaults:
            return None, "failed"
        return verified_gain([*first, again.scores], defaults, self.setup.clusters)

    @property
    def verdict(self) -> str:
        trials = count(len(self.trials), "trial")
        if (verified := self.verification) is None:
            if self._is_concluding:
                return f"Nothing beat the defaults in {trials}, so the last run keeps them."
            best = self.best()
            if best is None or best.content.metric is None:
                return "Not finished. No trial has a result yet."
            leader, score = in_words(best.content.settings), self.in_words(best.content.metric)
            return f"Not finished. After {trials}, the best is {leader}, at {score}: not verified."
        winner = in_words(verified.content.settings)
        gain = gain_in_words(self.gain, is_graded=self.is_graded)
        gain = gain if self.is_graded else gain.replace(" (", " points (")
        if verified.content.verdict == "confirmed":
            return f"On another seed too, {winner} beats the defaults: {gain}."
        if verified.content.verdict == "partial":
            return f"On another seed, the lead of {winner} is within noise: {gain}."
        how = f"lost its lead on another seed: {gain}" if gain else "failed in a later run"
        return f"The best trial, {winner}, {how}. So the last run keeps the defaults."

    def in_words(self, metric: float) -> str:
        return score_in_words(metric, is_graded=self.is_graded)

    def best(self, allows: Callable[[Changes], bool] = lambda changes: True) -> Node | None:
        """Of the workers' trials that nobody has refuted."""
        slots = self.graph.slots(lambda n: is_workers_result(n) and allows(n.content.settings))
        return self.graph.nodes.get(slots.exploit or "")

    def slots(self) -> Slots:
        return self.graph.slots()

    def effects(self) -> list[Effect]:
        return effects(self.trials, self.setup.clusters)

    def entries(self) -> list[Entry]:
        return [self.entry(node) for node in self.graph.nodes.values()]

    def entry(self, node: Node) -> Entry:
        content = node.content
        facts = {}
        if content.trial is not None:
            facts = content.trial.model_dump(include={"status", "error", "run", "seed", "seconds"})
        return Entry(
            id=node.id,
            parents=list(node.parents),
            kind=content.kind,
            account=content.account,
            description=content.description,
            settings=content.settings,
            metric=content.metric,
            verdict=content.verdict,
            evidence=self.graph.evidence(node),
            attention=self.graph.attention.get(node.id),
            **facts,
        )
