"""The model answers from the best sentences, and those nearest to its answer are quoted."""

import re
from collections.abc import Iterator
from typing import Any

QUOTES = 3
TASK = "Answer briefly, from the text above. Copy any name, number or command exactly."


def words_in(text: str) -> set[str]:
    return set(re.findall(r"[\u3040-\u9fff]|\w+", text.casefold()))


def research(question: str, search: Any, llm: Any) -> Iterator[dict[str, str]]:
    # 1. Search for the sentences that best answer the question.
    yield {"type": "progress", "message": "Searching with the question"}
    if not (sentences := search(question, sentences=True)):
        yield {"type": "report", "report": "The documents say nothing of this."}
        return

    # 2. Have the model answer from them.
    yield {"type": "progress", "message": "Reading what was found"}
    texts = [f"{sentence['title']}\n{sentence['text']}" for sentence in sentences]
    answer = llm("\n\n".join([*texts, f"Question: {question}\n{TASK}"]))

    # 3. Quote the one that has the most of what the answer adds, and then the best of the rest.
    added = words_in(answer) - words_in(question)
    source = max(sentences, key=lambda sentence: len(words_in(sentence["text"]) & added))
    quotes = [source, *(sentence for sentence in sentences if sentence != source)][:QUOTES]
    evidence = "\n".join(f"- “{quote['text']}” [{quote['id']}]" for quote in quotes)
    yield {"type": "report", "report": f"{answer}\n\n## Evidence\n\n{evidence}"}
