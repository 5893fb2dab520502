"""MIRAGE as a program: a chain of relations from each name in the question. The model chooses
among the relations that the graph really has, and the graph gives the answer and its evidence."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from etude.checkers.entities import NO_EVIDENCE
from etude.checkers.exact import normalise
from etude.core.attempt import Attempt
from etude.core.citations import check_citations
from etude.core.errors import InputError
from etude.core.messages import Message, with_addition
from etude.core.sampling import Completion, Request, Sampler, derive_seed
from etude.core.task import Problem
from etude.core.text import excerpt
from etude.core.thinking import without_thinking
from etude.core.waiting import together
from etude.strategies.context import StrategyContext
from etude.strategies.steps import Step, Stepper, option_in
from etude.tools.graph import Graph

HOPS, MOST_CHAINS = 4, 4
MOST_OPTIONS, MOST_REACHED = 200, 10_000
MOST_SHOWN = 100
"""Of the names in an answer, and of the facts that it cites."""
STOP, SKIP, ARROW, PATH = "STOP", "SKIP", " > ", "Path: "
# A trained model depends on these wordings.
NAMING = "Do not answer yet. Which name does this question start from?"
INSTRUCTION = (
    "Answer by following relations in a graph, one step at a time. A reverse step goes from a "
    "fact's object to its subject. STOP once the answer is reached, and SKIP a start that does not "
    "matter. Reply with the step alone."
)
CHOOSING = "Path: {}\nReached: {}\nNext step, one of: {}"
WRITING = "Answer from these facts, and cite each that you use by its number, as in [1].\n{}"


@dataclass(frozen=True)
class Chain:
    """
    Attributes:
        path: The name that it starts from, and then its relations.
        reached: Each name at its end, with the triples that lead there.
    """

    path: tuple[str, ...]
    reached: dict[str, tuple[int, ...]] = field(hash=False)

    @classmethod
    def at(cls, name: str) -> "Chain":
        return cls((name,), {name: ()})

    @property
    def triples(self) -> set[int]:
        return {number for numbers in self.reached.values() for number in numbers}

    def relations(self, graph: Graph) -> list[str]:
        """Those that lead on, which is anywhere but back to the start."""
        uses = Counter(
            relation
            for name in self.reached
            for relation, edges in graph.edges(name).items()
            if any(edge.target != self.path[0] for edge in edges)
        )
        return sorted(relation for relation, _ in uses.most_common(MOST_OPTIONS))

    def following(self, relation: str, graph: Graph) -> "Chain":
        reached: dict[str, list[int]] = {}
        for name, triples in self.reached.items():
            for edge in graph.edges(name).get(relation, ()):
                has_room = edge.target in reached or len(reached) < MOST_REACHED
                if edge.target != self.path[0] and has_room:
                    own = reached.setdefault(edge.target, [])
                    if len(own) < MOST_SHOWN:
                        own += [*triples, edge.triple]
        distinct = {name: tuple(dict.fromkeys(own)) for name, own in reached.items()}
        return Chain((*self.path, relation), distinct)


def settle(chains: Sequence[Chain]) -> tuple[list[Chain], dict[str, list[int]]]:
    """The chains that count, and their names with their triples, the best supported first. Those
    are the names that most chains reach or, where all disagree, the best supported chain's."""
    reaching = Counter(name for chain in chains for name in chain.reached)
    if (most := max(reaching.values())) == 1:
        chains = [max(chains, key=lambda chain: len(chain.triples))]
    support: dict[str, list[int]] = {}
    for chain in chains:
        for name, triples in chain.reached.items():
            if reaching[name] == most:
                support[name] = list(dict.fromkeys([*support.get(name, ()), *triples]))
    used = [chain for chain in chains if not support.keys().isdisjoint(chain.reached)]
    return used, dict(sorted(support.items(), key=lambda pair: -len(pair[1])))


class Chains:
    def __init__(self, context: StrategyContext, hops: int, write: bool = False) -> None:
        if context.toolbox is None or context.toolbox.graph is None:
            raise InputError("The strategy chains needs a --graph.")
        self._context, self.graph = context, context.toolbox.graph
        self.hops, self._writes = hops, write

    async def __call__(self, problem: Problem, sampler: Sampler) -> Attempt:
        naming = Stepper(self._context, sampler, problem.seed)
        if not (starts := self._mentions(problem)):
            mention = await naming.line(with_addition(problem.messages, NAMING))
            starts = list(filter(None, [await asyncio.to_thread(self.graph.match, mention)]))
        steppers = [Stepper(self._context, sampler, derive_seed(problem.seed, s)) for s in starts]
        ended = await together(
            self._follow(problem, start, stepper, may_skip=len(starts) > 1)
            for start, stepper in zip(starts, steppers, strict=True)
        )
        made = [each for stepper in (naming, *steppers) for each in stepper.completions]
        if not (chains := [chain for chain in ended if chain is not None]):
            return Attempt(NO_EVIDENCE, tuple(made))
        return await self._answer(problem, sampler, chains, made)

    def _mentions(self, problem: Problem) -> list[str]:
        return self.graph.names.mentions(problem.messages[-1].text)[:MOST_CHAINS]

    async def _follow(
        self, problem: Problem, start: str, stepper: Stepper, *, may_skip: bool
    ) -> Chain | None:
        """None if it is skipped, or takes a step that the graph does not have."""
        chain = Chain.at(start)
        while options := self._options(chain, may_skip=may_skip):
            choice = await stepper.choice(self._prompt(problem, chain, options), options)
            if choice is None and STOP in options:  # It may have given the answer itself.
                said = without_thinking(stepper.completions[-1].text).strip()
                choice = STOP if option_in(said, list(chain.reached)[:MOST_SHOWN]) else None
            if choice == STOP:
                break
            if choice is None or choice == SKIP:
                return None
            chain = chain.following(choice, self.graph)
        return chain if len(chain.path) > 1 else None

    def _options(self, chain: Chain, *, may_skip: bool) -> list[str]:
        if len(chain.path) > self.hops:
            return []
        ending = [STOP] if len(chain.path) > 1 else [SKIP] * may_skip
        return chain.relations(self.graph) + ending

    def _prompt(self, problem: Problem, chain: Chain, options: list[str]) -> tuple[Message, ...]:
        first, more = next(iter(chain.reached)), len(chain.reached) - 1
        reached = f"{first} and {more:,} more" if more else first
        step = CHOOSING.format(ARROW.join(chain.path), reached, ", ".join(options))
        *earlier, question = problem.messages
        text = f"{INSTRUCTION}\n\n{question.text}\n\n{self._context.inert(step)}"
        return (*earlier, question.with_text(text))

    async def _answer(
        self, problem: Problem, sampler: Sampler, chains: list[Chain], made: list[Completion]
    ) -> Attempt:
        used, support = settle(chains)
        if self._writes:  # The model may need what the other chains found, as for a comparison.
            used = chains
            cited = list(dict.fromkeys(n for c in chains for ns in c.reached.values() for n in ns))
        else:
            cited = list(dict.fromkeys(n for numbers in support.values() for n in numbers))
        cited = cited[:MOST_SHOWN]
        facts = "\n".join(map(self.graph.cited, cited))
        paths = "\n".join(PATH + ARROW.join(chain.path) for chain in used)
        if not self._writes:
            cut = [f"({MOST_SHOWN} of {len(support):,} names)"] * (len(support) > MOST_SHOWN)
            answer = f"Answer: {'; '.join(list(support)[:MOST_SHOWN])}"
            reply = "\n".join([paths, facts, *cut, answer])
            return Attempt(reply, tuple(made), notes={"citations": cited})
        asked = with_addition(problem.messages, WRITING.format(self._context.inert(facts)))
        (written,) = await sampler.sample(Request(asked, self._context.sampling, problem.seed))
        checked = check_citations(without_thinking(written.text).strip(), set(cited))
        notes = {"citations": checked.kept, "rejected_citations": checked.rejected}
        return Attempt(checked.text, (*made, written), notes=notes)

    async def teach(self, problem: Problem, replies: Sequence[Message]) -> list[Step]:
        """From paths, one to a line, as in `Ann > reverse wrote > year`."""
        lines = replies[-1].text.splitlines()
        marked = [line.removeprefix(PATH) for line in lines if line.startswith(PATH)]
        paths = [[part.strip() for part in line.split(">")] for line in marked or lines if line]
        if not paths or min(map(len, paths)) < 2:
            raise ValueError("it must be a path such as: NAME > RELATION > reverse RELATION")
        return self.steps_along(problem, paths)

    def steps_along(self, problem: Problem, paths: Sequence[Sequence[str]]) -> list[Step]:
        wanted = {self.graph.match(path[0]) or path[0]: path[1:] for path in paths}
        starts, steps = self._mentions(problem), []
        if not starts:
            starts = list(wanted)[:1]
            steps.append(Step(with_addition(problem.messages, NAMING), starts[0]))
        if unknown := [name for name in wanted if name not in starts or not self.graph.edges(name)]:
            raise ValueError(f"{excerpt(unknown[0])} is no name of the graph in its question")
        for start in starts:
            choices = [*wanted[start], STOP] if start in wanted else [SKIP]
            steps += self._steps_of(problem, start, choices, may_skip=len(starts) > 1)
        return steps

    def _steps_of(
        self, problem: Problem, start: str, choices: list[str], *, may_skip: bool
    ) -> list[Step]:
        chain, steps = Chain.at(start), []
        for given in choices:
            options = self._options(chain, may_skip=may_skip) or [STOP]
            spelled = (option for option in options if normalise(option) == normalise(given))
            if (choice := given if given in options else next(spelled, None)) is None:
                so_far, offered = ARROW.join(chain.path), ", ".join(options)
                raise ValueError(f"after {so_far} comes one of {offered}, not {excerpt(given)}")
            if len(options) > 1:
                steps.append(Step(self._prompt(problem, chain, options), choice))
            chain = chain.following(choice, self.graph)
        return steps
