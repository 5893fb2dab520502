"""A model writes a question for a masked passage, and must then find the answer in it again."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from sklearn.cluster import KMeans

from etude.checkers.exact import normalise
from etude.checkers.overlap import F1Checker
from etude.core.attempt import Attempt
from etude.core.sampling import derive_seed
from etude.core.task import CHECKER, GROUP, Task
from etude.embed.encoder import Vectors
from etude.factories.docs.masking import PLACEHOLDER, Mask
from etude.factories.pipeline import ModelClient, Rejected, Row, TaskCandidate, interleave
from etude.tools.library import Library, Passage

SHORTEST, ANSWER_WORDS, MOST_TOPICS, ENOUGH_DOCUMENTS, SUPPORTED = 80, 12, 50, 5, 0.5
WRITE = "{}\n\nWrite a question about one fact above, and its answer in a few of the same words."
READ = "{}\n\n{} Answer in a few words."
EXAMPLES = [
    (
        "The Ardel ferry began service in 1962. It carries 40 cars, and crosses in half an hour.",
        "How many cars does the Ardel ferry carry?",
        "40",
    ),
    (
        "Claims for travel go to the finance office. They are paid with the next salary.",
        "Where do claims for travel go?",
        "the finance office",
    ),
]
_PAIR = re.compile(r"(?is)question\W*:\W*(.+?\?).*?answer\W*:[ *]*([^\n]+)")
_NEEDS_CONTEXT = re.compile(
    r"(?i)\b(?:the|this) (?:passage|text|document|article|excerpt|author|context)\b"
    r"|\b(?:above|mentioned|he|she|his|her|this|these)\b"
)


def spread(vectors: Vectors, seed: int) -> list[int]:
    """An order that takes from each topic in turn."""
    topics = min(MOST_TOPICS, math.isqrt(len(vectors)))
    with warnings.catch_warnings(action="ignore"):  # Of fewer distinct passages than topics.
        labels = KMeans(topics, random_state=seed % 2**32, n_init=3).fit_predict(vectors)
    order = sorted(range(len(vectors)), key=partial(derive_seed, seed))
    return interleave([i for i in order if labels[i] == topic] for topic in range(topics))


def retrieval_figures(ranks: Sequence[int]) -> Mapping[str, float]:
    """From each right document's rank, or 0 if it was not found."""
    return {
        "first_hit_share": fmean(rank == 1 for rank in ranks),
        "hit_share": fmean(map(bool, ranks)),
        "mean_reciprocal_rank": fmean(1 / rank if rank else 0 for rank in ranks),
    }


@dataclass(frozen=True)
class DocsFactory:
    library: Library
    mask: Mask
    client: ModelClient
    retrieves: bool

    def candidates(self, seed: int) -> list[TaskCandidate]:
        passages, vectors = self.library.passages, self.library.index.vectors
        assert vectors is not None
        by_document = len({passage.document for passage in passages}) >= ENOUGH_DOCUMENTS
        groups = [p.document if by_document else f"{p.document} {p.part}" for p in passages]
        # By their text, so that nothing is reused that was written when less was masked.
        names = [f"passage {i} {derive_seed(p.document, p.text):x}" for i, p in enumerate(passages)]
        return [
            TaskCandidate(names[i], partial(self._verify, passages[i], groups[i]))
            for i in spread(vectors, seed)
        ]

    async def _verify(self, passage: Passage, group: str) -> Row:
        if len(text := passage.text) < SHORTEST:
            raise Rejected("too little text")
        shots = (
            t for p, q, a in EXAMPLES for t in (WRITE.format(p), f"Question: {q}\nAnswer: {a}")
        )
        if not (pair := _PAIR.search(await self.client(*shots, WRITE.format(text)))):
            raise Rejected("no question and answer")
        question, answer = " ".join(pair[1].split()), pair[2].strip(' .*"')
        if PLACEHOLDER.search(both := f"{question}\n{answer}") or self.mask(both) != both:
            raise Rejected("about personal data")
        rejected, span = partial(Rejected, question=question, answer=answer), normalise(answer)
        if len(answer.split()) > ANSWER_WORDS:
            raise rejected("the answer is long")
        if not (span and re.search(rf"(?<!\w){re.escape(span)}(?!\w)", normalise(f"| {text} |"))):
            raise rejected("the answer is not in the passage")
        if span in normalise(question):
            raise rejected("the question gives the answer away")
        if _NEEDS_CONTEXT.search(question):
            raise rejected("the question does not stand alone")
        shots = (t for p, q, a in EXAMPLES for t in (READ.format(p, q), a))
        again = Attempt(await self.client(*shots, READ.format(text, question)))
        if (await F1Checker()(Task("", (), (answer,)), again)).score < SUPPORTED:
            raise rejected("the passage does not support it")
        row: Row = {"prompt": question, "answer": answer, "passage": text}
        if self.retrieves:  # As the strategy retrieve asks.
            found = [each.document for each in self.library.find(question)]
            row["prompt"] = f"{self.library.search(question)}\n\n{question}"
            row["rank"] = found.index(passage.document) + 1 if passage.document in found else 0
        made = {"document": passage.document, "labelled_by": self.client.name}
        return row | made | {GROUP: group, CHECKER: "f1"}
