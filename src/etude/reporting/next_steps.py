"""What to do with a run, as commands."""

from dataclasses import dataclass

from etude.core.commands import for_shell
from etude.reporting.facts import Facts
from etude.store.record import RunType


@dataclass(frozen=True)
class Commands:
    """What only the packages above this one can tell of a run.

    Attributes:
        run: Its path, as the reader would type it.
        repeat: None if no command line can name what it was given.
    """

    run: str
    repeat: str | None
    resume: str


def next_steps(facts: Facts, commands: Commands) -> dict[str, str]:
    """By purpose, the most useful first."""
    record, result, run = facts.record, facts.result, commands.run
    if record.run_type is RunType.SERVED or (facts.is_probe and result is not None):
        return {}
    if result is None:
        return {"Finish it, if it has stopped": commands.resume}
    if not record.has_learned:
        return {"Compare it with another": for_shell(["etude", "compare", run, "OTHER_RUN"])}

    steps = {}
    gain = result.get("score_gain") or result.get("gain")
    if gain is not None and gain["low"] <= 0:
        if record.tasks.files and record.measure == "answers":
            steps["Look for faults in the tasks"] = ["audit", *record.tasks.files]
        if facts.is_training and gain["high"] >= 0:
            steps["Train it for longer"] = [record.made_by, "--model", run, "--minutes", "30"]
        if gain["high"] < 0:
            return {purpose: for_shell(["etude", *words]) for purpose, words in steps.items()}
    steps["Answer a file"] = ["predict", run, "NEW.csv"]
    if facts.calibration is None and record.measure == "answers":
        steps["Give each answer a confidence"] = ["calibrate", run]
    if not record.environment:
        steps["Serve it"] = ["serve", run]
    if facts.is_training:
        steps["Use it in other programs"] = ["export", run]
    return {purpose: for_shell(["etude", *words]) for purpose, words in steps.items()}
