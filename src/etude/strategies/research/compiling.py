"""From a plan in numbered sentences to a program. Its checks catch a model's slips, and keep
nobody safe: the sandbox does that."""

import ast
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from etude.checkers.code.base import code_blocks
from etude.core.errors import InputError
from etude.core.messages import Message

PLANS = ("quotes", "outline", "brief")
TRIES, MOST_STEPS = 3, 50
LEAST_SHARE, ENOUGH_WORDS = 0.8, 12
"""Of a step's words, what its comment must have: that share, or so many."""
_NUMBERED = re.compile(r"(?im)^[ \t#*-]*(?:step[ \t]*)?\(?\d{1,3}[.):]\**(?:[ \t]+|$)")
INSTRUCTION = """Turn a plan into one Python generator, `def research(question, search, llm)`.
- `search(query: str)` returns a list of passages, each a dict with "id", "document", "title" and "text".
- `llm(prompt: str)` returns a language model's reply, as a string.
- Yield {{"type": "progress", "message": ...}} as it goes, and last {{"type": "report", "report": ...}}.
- A report cites a passage by its id in brackets, as in [1].
- Put each step's number and words in a comment above its code. Use only the standard library.

An example, for another plan:
```python
{example}```

Now write the code under each step of this plan, and keep its comments:
```python
def research(question, search, llm):
{steps}
```

Reply with the code alone."""  # noqa: E501


def ready_plan(name: str) -> str:
    return (Path(__file__).parent / "plans" / f"{name}.py").read_text(encoding="utf-8")


def steps_in(plan: str) -> list[str]:
    """A step may take several lines. Whatever stands above the first is a title."""
    return [" ".join(step.split()) for step in _NUMBERED.split(plan)[1:] if step.strip()]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def fault_in(program: str, steps: Sequence[str] = ()) -> str | None:
    try:
        tree = ast.parse(program)
    except SyntaxError as error:
        return f"line {error.lineno} is not Python: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        return "it is not Python"
    own = [n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "research"]
    if len(own) != 1 or len(own[0].args.posonlyargs + own[0].args.args) != 3:
        return "it must define research(question, search, llm), once"
    if not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(own[0])):
        return "research must yield its progress and its report"
    for number, step in enumerate(steps, 1):
        comment = rf"(?im)^[ \t]*#[ \t]*(?:step[ \t]*)?{number}\b(.*(?:\n[ \t]*#.*)*)"
        wanted = _words(step)
        # A small model copies the example, whose steps have numbers too.
        shared = (len(wanted & _words(found)) for found in re.findall(comment, program))
        if not any(count >= min(LEAST_SHARE * len(wanted), ENOUGH_WORDS) for count in shared):
            return f"there is no comment with the words of step {number}"
    return None


async def compile_plan(
    steps: Sequence[str], ask: Callable[[tuple[Message, ...]], Awaitable[str]]
) -> str:
    numbered = "\n".join(f"    # {number}. {step}" for number, step in enumerate(steps, 1))
    _, mark, example = ready_plan("brief").partition("def research")
    example = mark + "(question, search, llm):\n" + example.partition("\n")[2]
    first = Message.of("user", INSTRUCTION.format(example=example, steps=numbered))
    messages: tuple[Message, ...] = (first,)
    for _ in range(TRIES):
        reply = await ask(messages)
        program = max(code_blocks(reply), key=len, default="")
        if (fault := fault_in(program, steps)) is None:
            return program + "\n"
        again = Message.of("user", f"That cannot be used: {fault}. Write all the code again.")
        messages = (first, Message.of("assistant", reply), again)
    raise InputError(
        f"In {TRIES} tries the model wrote no program for this plan. In the last, {fault}. Give a "
        f"larger --model, a program of your own, or a ready --plan: {', '.join(PLANS)}."
    )
