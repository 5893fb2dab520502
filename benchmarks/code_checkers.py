"""The sandbox's calls a second, `python-tests` on HumanEval's and MBPP's own solutions, and the
speed of `sql` and its search for coincidences on a file with `question`, `query` and `rows`."""

import argparse
import ast
import asyncio
import json
import time
from itertools import permutations
from pathlib import Path

import psutil

import etude
from etude.checkers.specs import Conditions, build_checker, parse_specs
from etude.core.attempt import Attempt, Group
from etude.core.messages import Message
from etude.core.task import Task
from etude.evaluation.coincidences import doubts_about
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


def processor_seconds() -> float:
    """Of this process and of its living workers."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in [own, *own.children(recursive=True)])


async def judge_queries(path: Path, database: Path) -> None:
    rows = read_tables(path, Wanted())[0].rows
    tasks = [
        Task(str(i), (Message.of("user", row["question"]),), (json.dumps(row["rows"]),), row)
        for i, row in enumerate(rows)
    ]
    queries = [row["query"] for row in rows]
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    trials = {
        "references": queries,
        "other rows' queries": queries[1:] + queries[:1],
        "endless queries": [endless] * 10,
    }
    async with build_checker(parse_specs("sql"), Conditions(database=str(database))) as checker:
        for name, replies in trials.items():
            started, used = time.perf_counter(), processor_seconds()
            # The comment keeps any result from coming out of the cache.
            pairs = zip(tasks, replies, strict=False)
            checks = [checker(task, Attempt(f"{reply} -- {task.id}")) for task, reply in pairs]
            right = sum(verdict.correct for verdict in await asyncio.gather(*checks))
            wall = 1000 * (time.perf_counter() - started) / len(checks)
            processor = 1000 * (processor_seconds() - used) / len(checks)
            print(
                f"{name}: {right} of {len(checks)} pass, in {wall:.2f} ms each and "
                f"{processor:.2f} ms of processor time"
            )

        groups = []
        for task, other in permutations({task.fields["query"]: task for task in tasks}.values(), 2):
            if task.answers == other.answers:
                pair = Task(f"{task.id} {other.id}", task.messages, task.answers, task.fields)
                attempt = Attempt(other.fields["query"])
                groups.append(Group(pair, (attempt,), (await checker(pair, attempt),)))
        print(
            "Other rows' queries with the same result:",
            (await doubts_about(groups, checker)).warning,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="HumanEval.jsonl.gz and mbpp.jsonl")
    parser.add_argument("--sql", nargs=2, type=Path, metavar=("TASKS", "DATABASE"))
    arguments = parser.parse_args()
    if arguments.sql:
        asyncio.run(judge_queries(*arguments.sql))
        return
    inside, outside = (asyncio.run(calls_a_second(isolated)) for isolated in (True, False))
    print(
        f"An empty Python program: {inside:.0f} calls a second, and {outside:.0f} with no sandbox"
    )
    for path in arguments.files:
        judge(path)


if __name__ == "__main__":
    main()
