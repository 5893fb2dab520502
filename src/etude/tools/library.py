"""The built-in `search` and `read` tools, over the user's documents."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from etude.core.text import cut
from etude.embed.encoder import Encoder
from etude.tools.index import Index

PASSAGE, PASSAGES_A_PART = 600, 3
"""In characters. A passage fits a small embedder's input."""
SEARCH = "search"
"""Any tool of this name is taken for a search by its `query`, whoever made it."""
_TITLE = r"\[[^\n]+\]\n"


@dataclass(frozen=True)
class Passage:
    document: str
    part: int
    text: str


def passages_in(result: str) -> list[str]:
    """Of a search. Where they have no titles in brackets, all its text is one."""
    return re.split(rf"\n\n(?={_TITLE})", result)


def has_title(passage: str) -> bool:
    return re.match(_TITLE, passage) is not None


class Library:
    def __init__(self, documents: Mapping[str, str], encoder: Encoder | None, results: int) -> None:
        self.passages = [
            Passage(name, place // PASSAGES_A_PART + 1, text)
            for name, whole in documents.items()
            for place, text in enumerate(cut(whole, PASSAGE))
        ]
        self._parts: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for passage in self.passages:
            self._parts[passage.document][passage.part].append(passage.text)
        texts = [f"{p.document.replace('_', ' ')}: {p.text}" for p in self.passages]
        self.index, self._results = Index(texts, encoder), results
        self.find = lru_cache(4096)(self._find)

    def _find(self, query: str) -> list[Passage]:
        return [self.passages[place] for place in self.index.ranked(query)[: self._results]]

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
