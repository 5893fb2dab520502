"""The model only chooses sentences and sums them up, so every citation is of a true quotation."""

import re
from collections.abc import Iterator
from typing import Any

MOST_PASSAGES, SHORTEST_SENTENCE = 6, 20


def sentences_in(text: str) -> list[str]:
    """Without headings, and with each row of a table or item of a list as one."""
    blocks = re.split(r"\n\s*\n|\n(?=[|*#-])", text)
    lines = [" ".join(block.split()) for block in blocks if not block.startswith(("#", "```"))]
    found = [each for line in lines for each in re.split(r"(?<=[a-z)`]{2}[.!?]) |(?<=。)", line)]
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

    # 3. From each passage, have the model choose the sentence that bears most on the question.
    quotes = {}
    for passage in list(passages.values())[:MOST_PASSAGES]:
        if sentences := sentences_in(passage["text"]):
            yield {"type": "progress", "message": f"Reading {passage['document']}"}
            task = f"Copy the sentence that best answers this: {question}"
            if quote := llm(f"{passage['text']}\n\n{task}", choices=sentences):
                quotes[quote] = passage["id"]
    if not quotes:
        yield {"type": "report", "report": "The documents say nothing of this."}
        return

    # 4. Have the model answer from those sentences, and list them with their citations.
    yield {"type": "progress", "message": "Writing the answer"}
    answer = llm("\n\n".join([*quotes, question, "Answer briefly, from the text above."]))
    evidence = "\n".join(f"- “{quote}” [{number}]" for quote, number in quotes.items())
    yield {"type": "report", "report": f"{answer}\n\n## Evidence\n\n{evidence}"}
