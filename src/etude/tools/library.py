"""The built-in `search` and `read` tools, over the user's documents."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from etude.embed.encoder import Encoder
from etude.embed.reranker import Reranker
from etude.tools.documents import pieces_of, sentences_in
from etude.tools.index import Index, fused

PASSAGE, PASSAGES_A_PART = 600, 3
"""In characters. A passage fits a small embedder's input."""
RERANKED = 20
"""The passages that a reranker reads for a query, unless more are to be shown."""
SPLIT_UP, SENTENCES_A_RESULT = 10, 2
"""For a search of sentences: the passages that they come from, and how many stand for one."""
SEARCH = "search"
"""Any tool of this name is taken for a search by its `query`, whoever made it."""
_TITLE = r"\[[^\n]+\]\n"


@dataclass(frozen=True)
class Passage:
    document: str
    part: int
    text: str
    section: str = ""
    starts_in_code: bool = False

    @property
    def title(self) -> str:
        name = self.document.replace("_", " ")
        return f"{name}: {self.section}" if self.section else name


def passages_in(result: str) -> list[str]:
    """Of a search. Where they have no titles in brackets, all its text is one."""
    return re.split(rf"\n\n(?={_TITLE})", result)


def has_title(passage: str) -> bool:
    return re.match(_TITLE, passage) is not None


def _passages_of(name: str, document: str) -> list[Passage]:
    return [
        Passage(name, place // PASSAGES_A_PART + 1, *piece)
        for place, piece in enumerate(pieces_of(document, PASSAGE))
    ]


def _as_indexed(passage: Passage) -> str:
    return f"{passage.title}: {passage.text}"


class Library:
    def __init__(
        self,
        documents: Mapping[str, str],
        encoder: Encoder | None,
        results: int,
        reranker: Reranker | None = None,
    ) -> None:
        self.passages = [
            passage for name, whole in documents.items() for passage in _passages_of(name, whole)
        ]
        self._parts: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for passage in self.passages:
            self._parts[passage.document][passage.part].append(passage.text)
        self.index = Index([_as_indexed(passage) for passage in self.passages], encoder)
        self._results, self._reranker = results, reranker
        self.find = lru_cache(4096)(self._find)

    def _find(self, query: str) -> list[Passage]:
        return self._ranked(query)[: self._results]

    def find_sentences(self, query: str) -> list[tuple[Passage, str]]:
        """The best ones, each with its passage."""
        sources: dict[str, Passage] = {}
        for passage in self._ranked(query)[: max(SPLIT_UP, self._results)]:
            for sentence in sentences_in(passage.text, starts_in_code=passage.starts_in_code):
                sources.setdefault(sentence, passage)
        if not (found := [(passage, sentence) for sentence, passage in sources.items()]):
            return []
        texts = [f"{passage.title}: {sentence}" for passage, sentence in found]
        if self._reranker is not None:
            order = self._reranker.ranked(query, texts)
        else:  # One that shares no word with the query may still be its answer.
            order = list(dict.fromkeys([*Index(texts, None).ranked(query), *range(len(texts))]))
        return [found[place] for place in order[: SENTENCES_A_RESULT * self._results]]

    def _ranked(self, query: str) -> list[Passage]:
        places = self.index.ranked(query)[: max(RERANKED, self._results)]
        found = [self.passages[place] for place in places]
        if self._reranker is not None and found:
            # The first order still counts, since a reranker may not know the language.
            second = self._reranker.ranked(query, [_as_indexed(passage) for passage in found])
            found = [found[place] for place in fused([second, range(len(found))])]
        return found

    def search(self, query: str) -> str:
        """Finds passages in the documents."""
        if not query.strip():
            raise ValueError("the query is empty")
        shown = (f"[{self._title(p.document, p.part)}]\n{p.text}" for p in self.find(query))
        return "\n\n".join(shown) or "Nothing was found."

    def read(self, document: str, part: int = 1) -> str:
        """Shows more of a document that search has named."""
        if document not in self._parts:
            close = difflib.get_close_matches(document[:200], self._parts, n=3)
            raise LookupError(
                "no such document." + (f" Similar: {'; '.join(close)}" if close else "")
            )
        if part not in (parts := self._parts[document]):
            raise LookupError(f"its parts run from 1 to {len(parts)}")
        return "\n".join([f"[{self._title(document, part)}]", *parts[part]])

    def _title(self, document: str, part: int) -> str:
        parts = len(self._parts[document])
        return f"{document}, part {part} of {parts}" if parts > 1 else document
