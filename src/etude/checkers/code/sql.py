"""The `sql` checker: the query must give the same rows as the reference, on SQLite."""

import json
import re
from pathlib import Path

from etude.checkers.code.base import RIGHT, CodeChecker, cell, harness, wrong
from etude.core.attempt import Verdict
from etude.core.paths import as_path
from etude.core.task import Task

MAX_DATABASE = 2**28
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)


def is_ordered(query: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    depth, text = 0, _QUOTED.sub(" ", query)
    for token in re.findall(r"(?i)[()]|\border\s+by\b", text):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        elif depth == 0:
            return True
    return False


class Sql(CodeChecker):
    name = "sql"

    def tests_of(self, task: Task) -> str | Path:
        """The database: a script that makes it, or its file."""
        if not task.answers:
            raise ValueError("it needs the reference query as its answer")
        if (name := cell(task, "database")) is None:
            if not isinstance(script := cell(task, "schema", "sql_context", "setup"), str):
                raise ValueError(
                    "it needs a SQLite file in a database column, or SQL in a schema column"
                )
            return script
        if not (path := as_path(str(name))).is_file():
            raise ValueError(f"its database {name} does not exist")
        if path.stat().st_size > MAX_DATABASE:
            raise ValueError(
                f"its database {name} is over {MAX_DATABASE // 2**20} MB, which is the limit"
            )
        return path

    async def judge(self, code: str, task: Task) -> Verdict:
        try:
            source, inside = self.tests_of(task), harness("sql")
        except ValueError as error:  # The file has gone since it was first looked at.
            return Verdict.failure(str(error))
        if isinstance(source, Path):
            inside = inside | {"data.sqlite": source}
        verdict = wrong("it gives other rows")
        for reference in task.answers:
            job = {"reference": reference, "query": code, "ordered": is_ordered(reference)}
            job["script"] = source if isinstance(source, str) else ""
            ran = await self._sandbox.run([self._program, "harness.py"], json.dumps(job), inside)
            if not (digests := ran.stdout.split()):
                return Verdict.failure(f"the reference query failed: {ran.trouble}")
            if not ran.trouble and digests[1:] == digests[:1]:
                return RIGHT
            verdict = wrong(ran.trouble) if ran.trouble else verdict
        return verdict
