"""The sandbox's calls a second, and `python-tests` on HumanEval's and MBPP's own solutions."""

import argparse
import ast
import asyncio
import time
from pathlib import Path

import etude
from etude.sandbox.limits import Limits
from etude.sandbox.running import Sandbox
from etude.tasks.columns import Wanted
from etude.tasks.sources import read_tables

CALLS = 200
EXITS = ("import sys; sys.exit(0)", "import os; print('passed', flush=True); os._exit(0)")


async def calls_a_second(isolated: bool) -> float:
    sandbox, started = Sandbox(Limits(), isolated=isolated), time.perf_counter()
    await asyncio.gather(*(sandbox.run(["/usr/bin/python3", "-c", ""]) for _ in range(CALLS)))
    return CALLS / (time.perf_counter() - started)


def emptied(row: dict) -> str:
    """HumanEval's solution is a body. MBPP's is a program, whose functions lose theirs."""
    if "entry_point" in row:
        return "pass"
    tree = ast.parse(row["code"])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.body = [ast.Pass()]
    return ast.unparse(tree)


def judge(path: Path) -> None:
    rows = read_tables(path, Wanted())[0].rows
    trials = {
        "solutions": path,
        "emptied": [row | {"reply": emptied(row)} for row in rows],
        "early exits": [row | {"reply": EXITS[i % 2]} for i, row in enumerate(rows)],
    }
    for name, source in trials.items():
        verdicts = etude.grade(source, progress=False).verdicts
        print(
            f"{path.name}, {name}: {sum(v.correct for v in verdicts)} of {len(rows)} pass",
            flush=True,
        )
        for row, verdict in zip(rows, verdicts, strict=True):
            if verdict.correct != (name == "solutions"):
                print(f"  {row['task_id']}: {verdict.reason or 'it passes'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="HumanEval.jsonl.gz and mbpp.jsonl")
    arguments = parser.parse_args()
    inside, outside = (asyncio.run(calls_a_second(isolated)) for isolated in (True, False))
    print(
        f"An empty Python program: {inside:.0f} calls a second, and {outside:.0f} with no sandbox"
    )
    for path in arguments.files:
        judge(path)


if __name__ == "__main__":
    main()
