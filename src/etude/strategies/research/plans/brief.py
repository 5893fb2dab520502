"""The model writes the whole report, and its citations."""

from collections.abc import Iterator
from typing import Any


def research(question: str, search: Any, llm: Any) -> Iterator[dict[str, str]]:
    # 1. Ask the model for three search phrases.
    reply = llm(f"{question}\n\nWrite three short search phrases for this, one on each line.")
    phrases = [line.strip() for line in reply.splitlines() if line.strip()]

    # 2. Search for each phrase.
    passages = {}
    for phrase in phrases[:3] or [question]:
        yield {"type": "progress", "message": f"Searching for {phrase}"}
        for passage in search(phrase):
            passages[passage["id"]] = f"[{passage['id']}] {passage['text']}"

    # 3. Have the model write a report from the passages, with citations.
    yield {"type": "progress", "message": "Writing the report"}
    task = "Write a short report from the passages. Cite each by its number, as in [1]."
    yield {"type": "report", "report": llm("\n\n".join([*passages.values(), question, task]))}
