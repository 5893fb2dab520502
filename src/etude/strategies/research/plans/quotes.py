"""The model answers from the passages, and the sentences nearest to its answer are quoted."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

MOST_QUOTES, SHORTEST_SENTENCE = 4, 20
STEM = 5
"""Letters, so that "resumed" finds "resume"."""


def stems_in(text: str) -> set[str]:
    return {word[:STEM] for word in re.findall(r"[\u3040-\u9fff]|\w+", text.casefold())}


def sentences_in(text: str) -> list[str]:
    """Without headings, and with each row of a table or item of a list as one."""
    blocks = re.split(r"\n\s*\n|\n(?=[|*#-])", text)
    lines = [" ".join(block.split()) for block in blocks if not block.startswith(("#", "```"))]
    found = [
        each for line in lines for each in re.split(r"(?<=[a-z\d)`］]{2}[.!?]) |(?<=。)", line)
    ]
    return [each for each in found if len(each) >= SHORTEST_SENTENCE and "---" not in each]


def research(question: str, search: Any, llm: Any) -> Iterator[dict[str, str]]:
    # 1. Search with the question.
    yield {"type": "progress", "message": "Searching with the question"}
    passages = {passage["id"]: passage for passage in search(question)}

    # 2. Have the model draft an answer from what was found, and search with that too.
    texts = [passage["text"] for passage in passages.values()]
    draft = llm("\n\n".join([*texts, question, "Answer in one sentence."]), max_tokens=48)
    yield {"type": "progress", "message": f"Searching for {draft}"}
    passages |= {passage["id"]: passage for passage in search(f"{question} {draft}")}

    if not passages:
        yield {"type": "report", "report": "The documents say nothing of this."}
        return

    # 3. Have the model answer from all the passages.
    yield {"type": "progress", "message": f"Reading {len(passages)} passages"}
    texts = [passage["text"] for passage in passages.values()]
    answer = llm("\n\n".join([*texts, question, "Answer briefly, from the text above."]))

    # 4. Quote the sentences that share the most rare words with the question and the answer.
    sources = {each: n for n, passage in passages.items() for each in sentences_in(passage["text"])}
    uses = Counter(stem for sentence in sources for stem in stems_in(sentence))
    wanted = stems_in(f"{question} {answer}")

    def nearness(sentence: str) -> float:
        return sum(math.log(1 + len(sources) / uses[stem]) for stem in stems_in(sentence) & wanted)

    ranked = sorted(filter(nearness, sources), key=nearness, reverse=True)[:MOST_QUOTES]
    quotes = [each for each in ranked if nearness(each) >= nearness(ranked[0]) / 2]
    evidence = "\n".join(f"- “{quote}” [{sources[quote]}]" for quote in quotes)
    yield {"type": "report", "report": f"{answer}\n\n## Evidence\n\n{evidence or 'None.'}"}
