"""A section for each part of the question, which cites the passages that it was written from."""

import re
from collections.abc import Iterator
from typing import Any

PARTS = 3


def research(question: str, search: Any, llm: Any) -> Iterator[dict[str, str]]:
    # 1. Ask the model for three narrower questions.
    task = f"List {PARTS} short, narrower questions that this one raises, one on each line."
    reply = llm(f"{question}\n\n{task}", max_tokens=96)
    lines = [re.sub(r"^\W*\d*\W*", "", line).strip(" *") for line in reply.splitlines()]
    parts = [line for line in lines if line.endswith(("?", "？"))][:PARTS]

    # 2. Search for the question and for each narrower one, and answer each from its passages.
    sections = []
    for part in dict.fromkeys([question, *parts]):
        yield {"type": "progress", "message": f"Looking into: {part}"}
        if passages := search(part):
            texts = [f"{passage['title']}\n{passage['text']}" for passage in reversed(passages)]
            answer = llm("\n\n".join([*texts, part, "Answer briefly, from the text above."]))
            sources = "".join(f"[{passage['id']}]" for passage in passages)
            sections.append(f"## {part}\n\n{answer}\n\nWritten from {sources}.")

    # 3. Join the sections.
    report = "\n\n".join(sections) or "The documents say nothing of this."
    yield {"type": "report", "report": report}
