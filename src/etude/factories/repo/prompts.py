"""What a model is told of a repository's task."""

from collections.abc import Mapping

from etude.checkers.code.repo import FASTER
from etude.factories.repo.faults import Fault
from etude.factories.repo.functions import SourceFunction

SHOWN_TESTS = 3
PROPOSALS = {
    "repair": "{}\n\nRewrite this function with one subtle bug in it, and no comment on that. "
    "Reply with the whole function in a code block.",
    "acceleration": "{}\n\nRewrite this function so that it gives the same results faster. "
    "Reply with the whole function in a code block.",
}
WANTED = {
    "repair": "{} has a bug. Mend it.",
    "implementation": "{} has lost its body. Write it.",
    "acceleration": f"{{}} is slow. Make it at least {FASTER} times as fast, with equal results.",
}


def prompt_for(
    kind: str, function: SourceFunction, fault: Fault, failed: Mapping[str, str], hint: str
) -> str:
    """With the hints file and none, the task can only be solved in a workspace."""
    path, is_shown = function.file.path, hint in ("line", "function")
    subject = f"The function {function.name} in {path}"
    if not is_shown and kind != "acceleration":
        subject = f"A function in {path if hint == 'file' else 'this repository'}"
    parts = [WANTED[kind].format(subject)]
    if hint == "line" and fault.line and kind != "implementation":
        parts[0] += f" Look at its line {fault.line - function.node.lineno + 1}."
    if tests := [f"{name}: {why}"[:160] for name, why in sorted(failed.items())][:SHOWN_TESTS]:
        parts += ["\n".join([f"Failing tests ({len(failed)}):", *tests])]
    if is_shown:
        parts += [function.shown(fault.text), "Give the whole function in a code block."]
    return "\n\n".join(parts)
