"""The files of `jobs.py`, laid out as their users would have them."""

import gzip
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
WRITTEN_QUERIES = 50


def read(path: Path) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def save(path: Path, rows: Iterable[Row]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def tools_of(rows: list[Row]) -> list[Row]:
    """An intent is a function, and the slots that it has in these rows are its parameters."""
    slots: dict[str, set[str]] = {}
    for row in rows:
        slots.setdefault(row["intent"], set()).update(row["slots"])
    tools = []
    for intent, names in sorted(slots.items()):
        properties = {name: {"type": "string"} for name in sorted(names)}
        function = {"name": intent, "parameters": {"type": "object", "properties": properties}}
        tools.append({"type": "function", "function": function})
    return tools


def as_call(row: Row, tools: list[Row]) -> Row:
    """In the layout of OpenAI's fine-tuning files."""
    function = {"name": row["intent"], "arguments": json.dumps(row["slots"])}
    call = {"id": "call_1", "type": "function", "function": function}
    asked = {"role": "user", "content": row["text"]}
    return {"messages": [asked, {"role": "assistant", "tool_calls": [call]}], "tools": tools}


def without_query(row: Row) -> Row:
    return {"question": row["question"], "rows": row["rows"]}


def write(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        shutil.copyfile(data / "banking77" / f"{split}.csv", folder / f"banking_{split}.csv")

    train, test = read(data / "snips/train.jsonl.gz"), read(data / "snips/test.jsonl")
    save(folder / "snips300.jsonl", train[:300])
    save(folder / "snips_test.jsonl", test)
    tools = tools_of(train[:1000])
    save(folder / "calls1000.jsonl", (as_call(row, tools) for row in train[:1000]))
    save(folder / "calls_test.jsonl", (as_call(row, tools) for row in test))
    write_geoquery(data, folder)


def write_geoquery(data: Path, folder: Path) -> None:
    train, test = read(data / "geoquery/train.jsonl"), read(data / "geoquery/test.jsonl")
    results = map(without_query, train[WRITTEN_QUERIES:])
    save(folder / "geo.jsonl", [*train[:WRITTEN_QUERIES], *results])
    save(folder / "geo_test.jsonl", map(without_query, test))
    shutil.copyfile(data / "geoquery/geography.sqlite", folder / "geography.sqlite")
