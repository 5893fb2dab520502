"""What strategies are built with."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from etude.checkers.ballot import CheckerBallot
from etude.core.attempt import Ballot, Check, Strategy
from etude.core.constraint import Constraint
from etude.core.env import EnvFactory
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Sampling
from etude.core.task import Problem, Task
from etude.tools.toolbox import Toolbox

TURNS, TOKENS_A_HEADING, TEMPLATE_TOKENS = 5, 14, 48


@dataclass(frozen=True)
class StrategyContext:
    """The sampling settings, tools and helpers that every strategy is built with.

    Attributes:
        turns: The most replies in an episode.
        context: The most tokens of a prompt and its reply, if that is known.
        count: The tokens of a text, exactly for a local model and else by a rule of thumb.
        inert: A text from outside, changed so that it can neither end a turn nor begin one.
        scorer: Judges a reply to a task that has no reference and no fields.
        encode: The ids with which a local model would begin a reply with a text.
        agent: Makes the strategy that runs the user's own agent.
        recall: Gives a problem with past cases in its prompt, and notes on those.
        stops_at_run_on: Whether nothing reads a reply to a task beyond where it runs on.
        constraint_for: What a reply that answers a problem is held to, if anything.
        plain_vote: Whether a vote samples its first attempt too and compares queries as text, and
            a judge only writes its rulings.
        attached: The method whose learned parts the model has beside its weights, if any.
        thinks: Whether the model may think before it answers, as any at an endpoint may.
        can_constrain: Whether the model can be held to any grammar, and may be.
        constraint_for_turn: What holds the calls of an agent's turn to these tools, if anything.
        single: The strategy of one attempt, where another makes several. Empty for the usual one.
    """

    sampling: Sampling
    env_factory: EnvFactory | None = None
    turns: int = TURNS
    context: int | None = None
    count: Callable[[str], int] = len
    inert: Callable[[str], str] = str
    ballot: Ballot = field(default_factory=CheckerBallot)
    scorer: Check | None = None
    encode: Callable[[str], tuple[int, ...]] | None = None
    agent: Callable[["StrategyContext"], Strategy] | None = None
    recall: (
        Callable[[Problem, "StrategyContext"], Awaitable[tuple[Problem, dict[str, float]]]] | None
    ) = None
    stops_at_run_on: Callable[[Task], bool] = lambda task: False
    constraint_for: Callable[[Problem], Constraint | None] = lambda problem: None
    plain_vote: bool = False
    attached: str = ""
    thinks: bool = False
    can_constrain: Callable[[], bool] = lambda: False
    constraint_for_turn: Callable[[tuple[ToolSpec, ...]], Constraint | None] = lambda tools: None
    single: str = ""

    @property
    def toolbox(self) -> Toolbox | None:
        return self.env_factory if isinstance(self.env_factory, Toolbox) else None

    @property
    def kind(self) -> str:
        """Of what there is to act with: `tools`, `environment`, `agent` or nothing."""
        if self.env_factory is None:
            return "agent" if self.agent else ""
        return "tools" if self.env_factory.tools else "environment"

    @property
    def varied(self) -> "StrategyContext":
        """For several attempts, which would all be the same if they were greedy."""
        return self.at(self.sampling.temperature or 1.0)

    def at(self, temperature: float) -> "StrategyContext":
        return replace(self, sampling=replace(self.sampling, temperature=temperature))

    def voters(self, temperature: float) -> tuple["StrategyContext", "StrategyContext"]:
        """For a vote's first attempt, which is the reply that `once` would give, and for the
        others. Their `temperature` is the usual one if it is 0."""
        others = self.at(temperature) if temperature else self.varied
        return others if self.plain_vote else self, others

    def _room(self, context: int, texts: Sequence[str], headings: int) -> int:
        used = TEMPLATE_TOKENS + sum(map(self.count, texts)) + TOKENS_A_HEADING * headings
        return context - used - self.sampling.max_tokens

    def has_room(self, texts: Sequence[str]) -> bool:
        """For these in a prompt, and a reply."""
        return self.context is None or self._room(self.context, texts, len(texts)) >= 0

    def with_findings(
        self, messages: Sequence[Message], findings: Sequence[str]
    ) -> tuple[Message, ...]:
        """They come before the question. The last ones are left out if the context is full."""
        *earlier, question = messages
        kept = [self.inert(finding) for finding in findings]
        while len(kept) > 1 and not self.has_room([*(m.text for m in messages), *kept]):
            kept.pop()
        return (*earlier, question.with_text("\n\n".join([*kept, question.text])))

    def fitting(self, texts: Sequence[str], messages: Sequence[Message], more: str) -> list[str]:
        """The texts, with room beside them for the messages, `more` and a reply. Each loses its
        start, since its answer is at its end."""
        if self.context is None:
            return list(texts)
        fixed, kept = [*(message.text for message in messages), more], []
        room = max(0, self._room(self.context, fixed, len(fixed) + len(texts))) // len(texts)
        for text in texts:
            while (size := self.count(text)) > room and text:
                text = text[len(text) - len(text) * room // (size + 1) :]
            kept.append(text)
        return kept
