"""Parquet."""

import json
from collections.abc import Mapping
from pathlib import Path

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.readers.objects import class_name, read_objects
from etude.tasks.readers.raw import check_size
from etude.tasks.table import Table


def read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(path, sum(group.total_byte_size for group in groups))
            rows = (row for batch in file.iter_batches() for row in batch.to_pylist())
            table = read_objects(rows, str(path), "row")
            table.pads_objects = True
            for column, names in _class_names(file.schema_arrow.metadata or {}).items():
                table.shown[column] = {
                    number: class_name(row.get(column), names)
                    for number, row in zip(table.numbers, table.rows, strict=True)
                }
            return table
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file. {describe(error)}") from None


def _class_names(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """By column, from the features that `datasets` saves with a file."""
    found = {}
    try:
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                found[column] = list(item["names"])
    except (LookupError, ValueError, TypeError, AttributeError):  # Another program wrote it.
        return {}
    return found
