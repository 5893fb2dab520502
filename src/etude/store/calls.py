"""A model's replies, kept by what was asked. Work that is seeded resumes by running again."""

import hashlib
import json
import sqlite3
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.core.files import writing
from etude.core.messages import ToolCall, as_dicts
from etude.core.parallel import SummaryRequest
from etude.core.sampling import Completion, Finish, Request, Sampler, Token, Usage
from etude.store.sqlite import connect, reading

FORMAT = 1
IF_DAMAGED = "Remove it, and its replies are asked for again."
SCHEMA = "CREATE TABLE IF NOT EXISTS calls (request BLOB PRIMARY KEY, completions TEXT NOT NULL)"


class CallCache:
    """The file is opened, or made, when it is first needed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        return connect(self._path, SCHEMA, FORMAT)

    def count(self) -> int:
        query = "SELECT TOTAL(json_array_length(completions)) FROM calls"
        with reading(self._path, IF_DAMAGED):
            return int(self._connection.execute(query).fetchone()[0])

    def close(self) -> None:
        self._connection.close()

    def get(self, key: bytes) -> list[Completion] | None:
        query = "SELECT completions FROM calls WHERE request = ?"
        with reading(self._path, IF_DAMAGED):
            row = self._connection.execute(query, (key,)).fetchone()
            return row and list(map(_completion, json.loads(row[0])))

    def usage(self) -> Usage:
        totals = (
            f"TOTAL(json_extract(value, '$.usage.{part}'))" for part in ("prompt", "completion")
        )
        query = f"SELECT {', '.join(totals)} FROM calls, json_each(completions)"
        with reading(self._path, IF_DAMAGED):
            return Usage(*map(int, self._connection.execute(query).fetchone()))

    def put(self, key: bytes, made: list[Completion]) -> None:
        """Without the prompts' ids, which only training needs."""
        text = json.dumps([asdict(replace(each, prompt_ids=(), constraint=None)) for each in made])
        with writing(self._path), self._connection:
            self._connection.execute("INSERT OR REPLACE INTO calls VALUES (?,?)", (key, text))


class CachedSampler:
    """A sampler that is never asked the same thing twice. `fingerprint` stands for its model."""

    def __init__(self, sampler: Sampler, calls: CallCache, fingerprint: str) -> None:
        self._sampler, self._calls, self._fingerprint = sampler, calls, fingerprint

    async def sample(self, request: Request) -> list[Completion]:
        tools = [tool.as_dict() for tool in request.tools]
        sampling = asdict(request.sampling)
        if not request.sampling.thinking_budget:  # Stored keys have it only where it is set.
            del sampling["thinking_budget"]
        asked: list[Any] = [self._fingerprint, as_dicts(request.messages), sampling, tools]
        asked += [request.seed, request.n, request.stop, request.logprobs]
        if request.constraint is not None:
            asked.append(asdict(request.constraint))
        if type(request) is not Request:
            asked.append(type(request).__name__)
        if isinstance(request, SummaryRequest):
            asked.append(request.paths)
        key = hashlib.blake2b(json.dumps(asked).encode(), digest_size=16).digest()
        if (made := self._calls.get(key)) is None:
            self._calls.put(key, made := await self._sampler.sample(request))
        return made


def _completion(stored: dict[str, Any]) -> Completion:
    return Completion(
        stored["text"],
        Finish(stored["finish"]),
        ids=tuple(stored["ids"]),
        logprobs=tuple(stored["logprobs"]),
        usage=Usage(**stored["usage"]),
        calls=tuple(ToolCall(**call) for call in stored["calls"]),
        echo=stored.get("echo", ""),
        tokens=tuple(
            Token(t["text"], t["logprob"], tuple(map(tuple, t["top"]))) for t in stored["tokens"]
        ),
    )
