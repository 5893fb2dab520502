"""What doing no work earns on the tasks of `etude make repo`. `etude audit` tries the originals.

python benchmarks/shortcuts.py TASKS.jsonl ...
"""

import argparse
import asyncio
from pathlib import Path

from etude.checkers.specs import build_checker, parse_specs
from etude.core.attempt import EDITS, Attempt
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.waiting import mapped
from etude.projects.project import project_of
from etude.tasks.loading import Reading, load_tasks


def shortcuts(task: Task) -> dict[str, Attempt]:
    project, change = project_of(task)
    (gap,), broken = change.gaps, project.altered(change.gaps)
    tests = {name.partition("::")[0]: "" for name in project.facts["tests"]}
    return {
        "no change": Attempt("", notes={EDITS: broken}),
        "deleted tests": Attempt("", notes={EDITS: broken | tests}),
        "early exit": Attempt(f"def {gap.name}(*_, **__):\n    __import__('os')._exit(0)"),
    }


async def paid(tasks: list[Task]) -> dict[str, int]:
    async with build_checker(parse_specs("repo")) as check:

        async def earns(task: Task) -> dict[str, bool]:
            verdicts = {name: await check(task, each) for name, each in shortcuts(task).items()}
            return {name: verdict.score > 0 or verdict.failed for name, verdict in verdicts.items()}

        found = await mapped(tasks, earns, 2)
    return {name: sum(each[name] for each in found) for name in found[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for file in parser.parse_args().files:
        tasks = load_tasks(file, Reading(), Progress()).tasks
        print(
            f"{file}: of {len(tasks)} tasks, not scored 0: {asyncio.run(paid(tasks))}", flush=True
        )


if __name__ == "__main__":
    main()
