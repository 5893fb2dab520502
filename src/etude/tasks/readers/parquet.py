"""Parquet."""

from pathlib import Path

from etude.core.errors import InputError
from etude.core.text import describe
from etude.tasks.columns import Wanted
from etude.tasks.readers.objects import read_objects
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
            return read_objects(rows, str(path), "row")
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file. {describe(error)}") from None
