"""Runs a research program inside the sandbox, on the standard library alone.

The first line that comes in has the program and the question. Each line that goes out is a request,
an event or the end, as JSON, and is answered by one line.
"""

import json
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

FILE = "program.py"


def run(program: str, question: str, send: Callable[..., Any]) -> None:
    def search(query: str, sentences: bool = False) -> Any:
        return send(kind="search", query=query, sentences=sentences)

    def llm(prompt: str, max_tokens: int | None = None, choices: Sequence[str] = ()) -> Any:
        return send(kind="llm", prompt=prompt, max_tokens=max_tokens, choices=list(choices))

    names: dict[str, Any] = {"__name__": "program"}
    exec(compile(program, FILE, "exec"), names)
    for event in names["research"](question, search, llm):
        send(kind="event", event=event)


def main() -> None:
    incoming, outgoing = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for descriptor in (0, 1):  # What the program prints or reads is no part of the talk.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)

    def send(**message: object) -> Any:
        print(json.dumps(message), file=outgoing, flush=True)
        return json.loads(incoming.readline())

    try:
        run(**json.loads(incoming.readline()), send=send)
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == FILE]
        cause = f"{type(error).__name__}: {error}"[:500]
        is_outside = isinstance(error, OSError | KeyError | ImportError)
        send(kind="error", cause=cause, line=lines[-1] if lines else 0, is_outside=is_outside)
    else:
        send(kind="end")


if __name__ == "__main__":
    main()
