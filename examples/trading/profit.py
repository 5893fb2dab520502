"""A week's return. A reply that names no position is flat."""

import re

from etude import Outcome, Task, Verdict


def profit(reply: str, task: Task) -> Verdict:
    gain, named = task.fields["gain"], re.findall(r"\b(long|flat)\b", reply.lower())
    why = f"Oil then moved by {gain:+.1%}."
    if not named:
        return Verdict(0.0, Outcome.NO_ANSWER, reason=why)
    is_long = named[-1] == "long"
    return Verdict(
        gain * is_long, Outcome.RIGHT if is_long == (gain > 0) else Outcome.WRONG, named[-1], why
    )
