"""Read a Parquet file, or a folder of parts as Spark, Dask and Polars write them."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile, read_metadata

from fairneck.errors import InputError
from fairneck.io.cells import name_key

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_TABLE_LOGS = {
    "_delta_log": "Delta",
    "metadata/*.metadata.json": "Iceberg",
    ".hoodie": "Hudi",
}
_KEY = re.compile(r"([^/=]+)=([^/]*)/")
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True)
class Part:
    """One file. `keys` is a row of the columns that folders name, as in year=2024."""

    path: Path
    keys: pd.DataFrame
    n_rows: int


def parts_of(path: Path) -> list[Part]:
    """In the order of their names, with part.2 before part.10."""
    if not path.is_dir():
        return [Part(path, pd.DataFrame(), read_metadata(path).num_rows)]
    from pyarrow import dataset  # Only a folder needs it.

    root = path.resolve()
    found = dataset.dataset(root, format="parquet", schema=pa.schema([])).files
    found.sort(key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))
    files = [Path(name) for name in found]
    if not files:
        raise InputError("It is a folder with no Parquet parts. Name a file.")
    folders = {parent for file in files for parent in file.parents}
    for folder, (log, kind) in product(folders, _TABLE_LOGS.items()):
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is a {kind} table, whose files hold deleted rows too. "
                "Export it as Parquet."
            )
    keys = _partition_keys([file.relative_to(root) for file in files])
    return [
        Part(file, keys[at : at + 1], read_metadata(file).num_rows)
        for at, file in enumerate(files)
    ]


def _partition_keys(files: list[Path]) -> pd.DataFrame:
    pairs = [_KEY.findall(file.as_posix()) for file in files]
    records = [{unquote(name): unquote(cell) for name, cell in own} for own in pairs]
    keys = pd.DataFrame(records, dtype="string")
    for name, cells in keys.mask(keys == "__HIVE_DEFAULT_PARTITION__").items():
        # A code such as 007 stays text.
        are_integers = cells.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
        keys[name] = cells.astype("Int64") if are_integers else cells
    return keys


def parquet_chunks(
    part: Part, size: int, only: Container[str] | None = None
) -> Iterator[pd.DataFrame]:
    """About `size` bytes at a time, or all if it is -1. A named index is a column."""
    # Spark's dates are INT96, and nanoseconds reach only from 1677 to 2262.
    with ParquetFile(
        part.path,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
    ) as file:
        names = file.schema_arrow.names
        names = [name for name in names if not name.startswith(_UNNAMED_INDEXES)]
        names = [name for name in names if only is None or name_key(name) in only]
        counted = _counted_index(file.schema_arrow, part.n_rows)
        n_rows = part.n_rows if size < 0 else size // (8 * max(1, len(names)))
        for batch in file.iter_batches(max(1, n_rows), columns=names):
            table = batch.to_pandas(ignore_metadata=True, types_mapper=_nullable)
            if counted.name is not None:
                table.insert(0, counted.name, counted[: len(table)])
                counted = counted[len(table) :]
            # Polars stores the keys in the parts as well, with their true types.
            for name, cells in part.keys.drop(columns=names, errors="ignore").items():
                table[name] = cells.array.repeat(len(table))
            yield table


def _counted_index(schema: pa.Schema, n_rows: int) -> pd.RangeIndex:
    """pandas stores only the ends of such an index. Arrow copies them to any subset."""
    for stored in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(stored, dict) and stored["name"] not in (None, *schema.names):
            index = pd.RangeIndex(
                stored["start"], stored["stop"], stored["step"], name=stored["name"]
            )
            if n_rows not in (0, len(index)):
                raise InputError(
                    f"Its index {index.name!r} was lost when the rows were split or "
                    "filtered. Write the table again after reset_index(), so that the "
                    "index is a column."
                )
            return index
    return pd.RangeIndex(0)


def _nullable(kind: pa.DataType) -> object:
    """NumPy's types change with gaps: ids would lose digits, and parts disagree."""
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("u", "U").replace("i", "I"))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pd.StringDtype("pyarrow")
    if pa.types.is_decimal(kind) or pa.types.is_date(kind):
        return pd.ArrowDtype(kind)
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None
