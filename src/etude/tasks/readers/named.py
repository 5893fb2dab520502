"""Tasks by name: `hf:NAME[:CONFIG][@SPLIT]` and `gym:NAME[:KEY=VALUE,...]`."""

import json
from typing import Any

from etude.core.errors import InputError
from etude.core.extras import require
from etude.core.text import describe
from etude.tasks.readers.objects import read_objects
from etude.tasks.table import MAX_ROWS, Table

GYM_DEFAULTS = {"size": 1000, "seed": 0}
GYM_SYSTEM = "End your reply with: Answer: <your answer>"


def read_hub(name: str, usual_split: str) -> Table:
    datasets = require("datasets", "hub")
    address, _, split = name.removeprefix("hf:").partition("@")
    path, _, config = address.partition(":")
    try:
        loaded = datasets.load_dataset(path, config or None, split=split or None)
    except Exception as error:  # The hub client, the builders and pyarrow each have their own.
        raise InputError(f"Cannot load the data set {address}. {describe(error)}") from error
    if split:
        return read_objects(loaded, name, "row")
    if len(loaded) > 1 and usual_split not in loaded:
        raise InputError(f"Name one split of {name}, as in {name}@{next(iter(loaded))}.")
    split = usual_split if usual_split in loaded else next(iter(loaded))
    table = read_objects(loaded[split], f"{name}@{split}", "row")
    table.notes.append(f"{name}: the split {split!r} is read. {name}@SPLIT names another.")
    return table


def read_gym(name: str) -> Table:
    """Each row says how to generate its entry again, which the gym's own scoring needs."""
    gym = require("reasoning_gym", "gym")
    generator, _, options = name.removeprefix("gym:").partition(":")
    pairs = (option.partition("=") for option in options.split(",") if option)
    config = GYM_DEFAULTS | {key.strip(): _value(text) for key, _, text in pairs}
    if not (isinstance(config["size"], int) and 0 < config["size"] <= MAX_ROWS):
        raise InputError(f"{name}: size must be from 1 to {MAX_ROWS:,}.")
    try:
        entries = list(gym.create_dataset(generator, **config))
    except Exception as error:  # Generators validate with assertions.
        raise InputError(f"Cannot generate {name}. {describe(error)}") from error
    rows = [
        {
            "system": GYM_SYSTEM,
            "prompt": entry["question"],
            "answer": entry["answer"],
            "kind": generator,
            "gym": json.dumps([generator, config, index]),
        }
        for index, entry in enumerate(entries)
    ]
    return read_objects(rows, name, "entry")


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text.strip()
