"""The model answers from the passages, and the sentences nearest to its answer are quoted."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

MOST_QUOTES, SHORTEST_SENTENCE = 3, 20
STEM = 5
"""Letters, so that "resumed" finds "resume"."""
TASK = "Answer briefly, from the text above. Copy any name, number or command exactly."


def stems_in(text: str) -> set[str]:
    return {word[:STEM] for word in re.findall(r"[\u3040-\u9fff]|\w+", text.casefold())}


def sentences_in(text: str) -> list[str]:
    """Without headings. A line of code is one, and so is a row of a table or an item of a list."""
    found = []
    for place, part in enumerate(re.split(r"(?m)^```.*$", text)):
        if place % 2:
            found += [" ".join(line.split()) for line in part.splitlines()]
            continue
        for block in re.split(r"\n\s*\n|\n(?=\||[*-] )", re.sub(r"(?m)^#+ .*$", "", part)):
            line = " ".join(block.split())
            is_row = line.startswith("|")
            found += [line] if is_row else re.split(r"(?<=[a-z\d)`］]{2}[.!?]) |(?<=。)", line)
    return [each for each in found if len(each) >= SHORTEST_SENTENCE and "---" not in each]


def research(question: str, search: Any, llm: Any) -> Iterator[dict[str, str]]:
    # 1. Search with the question.
    yield {"type": "progress", "message": "Searching with the question"}
    if not (passages := search(question)):
        yield {"type": "report", "report": "The documents say nothing of this."}
        return

    # 2. Have the model answer from the passages, with the best nearest to the question.
    yield {"type": "progress", "message": "Reading what was found"}
    texts = [f"{passage['title']}\n{passage['text']}" for passage in reversed(passages)]
    answer = llm("\n\n".join([*texts, f"Question: {question}\n{TASK}"]))

    # 3. Quote the sentences that share the most rare words with the question and the answer.
    sources = {
        sentence: passage["id"]
        for passage in reversed(passages)
        for sentence in sentences_in(passage["text"])
    }
    uses = Counter(stem for sentence in sources for stem in stems_in(sentence))
    wanted = stems_in(f"{question} {answer}")

    def nearness(sentence: str) -> float:
        shared = sorted(stems_in(sentence) & wanted)
        return sum(math.log(1 + len(sources) / uses[stem]) for stem in shared)

    ranked = sorted(filter(nearness, sources), key=nearness, reverse=True)[:MOST_QUOTES]
    quotes = [each for each in ranked if nearness(each) >= nearness(ranked[0]) / 2]
    evidence = "\n".join(f"- “{quote}” [{sources[quote]}]" for quote in quotes)
    yield {"type": "report", "report": f"{answer}\n\n## Evidence\n\n{evidence or 'None.'}"}
