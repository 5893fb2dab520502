"""Chunks as tasks for `etude distill`, and a model's replies as actions again."""

import json
import re
from typing import Any

import numpy as np
import torch

from etude.core.errors import InputError
from etude.lab.action_tokens.demonstrations import Demonstrations
from etude.lab.action_tokens.space import as_actions
from etude.lab.action_tokens.tokeniser import Tokeniser
from etude.lab.result import Report
from etude.lab.tables import find_column, texts
from etude.tasks.table import Table


def write_tasks(
    shown: Demonstrations, tokeniser: Tokeniser, files: dict[str, set[Any]], report: Report
) -> None:
    """One for each chunk that does not overlap the last. The schema allows only valid codes."""
    table, sizes = shown.table, tokeniser.settings
    told = find_column(table, "task", "instruction", "language_instruction", "task_index")
    tasks = texts(table, told) if told else [""] * len(table.rows)
    names, starts, counts = np.unique(shown.episodes, return_index=True, return_counts=True)
    began = dict(zip(names, starts, strict=True))
    spans = zip(starts, starts + counts, strict=True)
    kept = np.concatenate([np.arange(start, end, sizes["chunk"]) for start, end in spans])
    rows, codes = [], tokeniser.encode(shown.features[shown.chunks[kept]])
    for index, found in zip(kept, codes, strict=True):
        first, episode = int(shown.chunks[index, 0]), str(shown.episodes[index])
        where = f"Step {index - began[episode]}"
        if shown.states is not None:
            where = "State: " + " ".join(f"{value:.2f}" for value in shown.states[first])
        prompt = f"{tasks[first]}\n{where}".strip()
        rows.append({"prompt": prompt, "answer": {"codes": found.tolist()}, "episode": episode})
    for name, episodes in files.items():
        report.write_rows(name, [row for row in rows if row["episode"] in episodes])
    code = {"type": "integer", "minimum": 0, "maximum": sizes["codes"] - 1}
    slots = sizes["slots"]
    listed = {"type": "array", "items": code, "minItems": slots, "maxItems": slots}
    schema = {"type": "object", "properties": {"codes": listed}, "required": ["codes"]}
    with report.file("schema.json") as path:
        path.write_text(json.dumps(schema | {"additionalProperties": False}), encoding="utf-8")
    report.note(
        f"{len(rows):,} tasks for etude distill are in {' and '.join(files)}, with schema.json."
    )


def decode(table: Table, name: str, tokeniser: Tokeniser, report: Report) -> None:
    sizes, codes = tokeniser.settings, []
    for number, text in zip(table.numbers, texts(table, name), strict=True):
        codes.append([float(word) for word in re.findall(r"-?\d+(?:\.\d+)?", text)])
        are_known = all(code in range(sizes["codes"]) for code in codes[-1])
        if len(codes[-1]) != sizes["slots"] or not are_known:
            wanted = f"{sizes['slots']} codes from 0 to {sizes['codes'] - 1}"
            raise InputError(f"{table.origin(number)}: {name} must hold {wanted}.")

    features = tokeniser.decode(torch.tensor(codes).long()).flatten(0, 1)
    rows = [
        {"row": index // sizes["chunk"] + 1, "step": index % sizes["chunk"], "action": action}
        for index, action in enumerate(as_actions(features, sizes["layout"]).tolist())
    ]
    report.write_rows("actions.jsonl", rows)
    report.note(f"{len(codes):,} chunks were decoded into {report.result.out / 'actions.jsonl'}.")
