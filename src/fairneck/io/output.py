"""Write a table of results as CSV, Parquet or .npy."""

import os
import secrets
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fairneck.errors import InputError
from fairneck.io.atomic import replacing, writing
from fairneck.io.cells import PLAIN_NUMBER
from fairneck.io.parquet import PARQUET_SUFFIXES

_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, ".npy")
_FORMULA = r"\s*[=+\-@]|[\t\r]"


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_chunks([table], path)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """For a small table that must appear together with other files."""
    file = BytesIO()
    _write_text(iter([table]), ",", file)
    return file.getvalue()


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path, notice: str = "") -> None:
    """Write one chunk or more. The file appears whole, with its `notice`, or never."""
    check_suffix(path)
    with (
        replacing(path, notice_beside(path, notice)) as draft,
        draft.open("wb") as file,
    ):
        rest = iter(chunks)
        first = next(rest)
        tables = chain([first], rest)
        suffix = path.suffix.lower()
        if suffix == ".npy":
            if any(dtype.kind != "f" for dtype in first.dtypes):
                raise InputError(
                    f"{path} can hold numbers only. Write CSV or Parquet instead."
                )
            _write_array(tables, first, file)
        elif suffix in PARQUET_SUFFIXES:
            _write_parquet(tables, notice, file)
        else:
            _write_text(tables, "\t" if suffix == ".tsv" else ",", file)


def write_part(chunks: Iterable[pd.DataFrame], path: Path, notice: str) -> None:
    """Add a Parquet part to a draft folder, unless a refusal has just removed that."""
    unfinished = path.with_name(f".{secrets.token_hex(6)}")
    with writing(path.parent):
        with unfinished.open("xb") as file:
            _write_parquet(iter(chunks), notice, file)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)


def notice_beside(path: Path, notice: str) -> dict[Path, bytes | None]:
    """Without a notice, that of an earlier output is removed."""
    content = f"{notice}\n".encode() if notice else None
    return {path.parent / f"{path.name}.NOTICE.txt": content}


def _write_array(
    chunks: Iterator[pd.DataFrame], first: pd.DataFrame, file: BinaryIO
) -> None:
    # NumPy would hold pandas' nullable floats as objects.
    dtype = np.dtype(f"f{max(each.itemsize for each in first.dtypes)}")

    def write_header(n_rows: int) -> None:
        shape = (n_rows, first.shape[1])
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)

    # NumPy pads the header, so that the true number of rows will fit in the same bytes.
    write_header(0)
    n_rows = 0
    for table in chunks:
        file.write(table.to_numpy(dtype, na_value=np.nan).tobytes())
        n_rows += len(table)
    file.seek(0)
    write_header(n_rows)


def _write_parquet(chunks: Iterator[pd.DataFrame], notice: str, file: BinaryIO) -> None:
    first = next(chunks)
    schema = pa.Schema.from_pandas(first, preserve_index=False).with_metadata(
        {"fairneck": notice} if notice else {}
    )
    # Noise never repeats, so a dictionary of its values would only cost time.
    repeating = [each.name for each in schema if not pa.types.is_floating(each.type)]
    with pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=repeating
    ) as writer:
        for table in chain([first], chunks):
            try:
                writer.write_table(
                    pa.Table.from_pandas(table, schema, preserve_index=False)
                )
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(
                    f"A column changes its type after row {table.index[0]}: "
                    f"{error.args[-1]}. Write CSV instead."
                ) from error


def _write_text(chunks: Iterator[pd.DataFrame], separator: str, file: BinaryIO) -> None:
    names: list[str] = []
    for at, table in enumerate(chunks):
        names = names or list(_as_text(pd.Series(table.columns)))
        columns = [
            pa.array(column if column.dtype.kind in "fiub" else _as_text(column))
            for _, column in table.items()
        ]
        options = pyarrow.csv.WriteOptions(include_header=at == 0, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _as_text(column: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = column.astype("string[pyarrow]").fillna("")
    # Decisions repeat, so their few spellings are looked at first.
    if not text.drop_duplicates().str.match(_FORMULA).any():
        return text
    is_number = text.str.lower().str.fullmatch(PLAIN_NUMBER)
    is_formula = text.str.match(_FORMULA) & ~is_number
    return text.mask(is_formula, "'" + text)
