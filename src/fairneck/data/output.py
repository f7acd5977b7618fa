"""Write a table of results as CSV, Parquet or .npy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fairneck.atomic import replacing
from fairneck.data.files import PARQUET_SUFFIXES
from fairneck.errors import InputError

_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, ".npy")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}.")


def write_table(table: pd.DataFrame, path: Path, notice: str = "") -> None:
    """A `notice` goes into a text file beside the table, and into a Parquet file's metadata too."""
    check_suffix(path)
    suffix, beside = path.suffix.lower(), path.with_name(f"{path.name}.NOTICE.txt")
    if suffix == ".npy" and any(dtype.kind != "f" for dtype in table.dtypes):
        raise InputError(f"{path} can hold numbers only. Write CSV or Parquet instead.")
    with replacing(path) as draft:
        if suffix == ".npy":
            with draft.open("wb") as file:
                np.save(file, table.to_numpy())
        elif suffix in PARQUET_SUFFIXES:
            arrow = pa.Table.from_pandas(table, preserve_index=False)
            pyarrow.parquet.write_table(arrow.replace_schema_metadata({"fairneck": notice} if notice else None), draft)
        else:
            columns = [
                pa.array(column if column.dtype.kind in "fiub" else _as_text(column)) for _, column in table.items()
            ]
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            pyarrow.csv.write_csv(pa.table(columns, names=list(_as_text(pd.Series(table.columns)))), draft, options)
        if notice:
            beside.write_text(notice + "\n", encoding="utf-8")
    if not notice:
        beside.unlink(missing_ok=True)


def _as_text(column: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = column.astype("string[pyarrow]").fillna("")
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
