"""Read a table of any format, whole or in chunks."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from fairneck.errors import InputError
from fairneck.extras import require
from fairneck.io.atomic import check_local
from fairneck.io.cells import column_positions, name_key
from fairneck.io.decimals import with_points
from fairneck.io.delimited import DelimitedText, EmptyRows
from fairneck.io.parquet import PARQUET_SUFFIXES, Part, parquet_chunks, parts_of

_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_OTHER_FORMATS = {
    ".feather": "Feather",
    ".arrow": "Arrow",
    ".ipc": "Arrow",
    ".dta": "Stata",
    ".sav": "SPSS",
}
_OTHER_FORMATS |= {
    ".sas7bdat": "SAS",
    ".rds": "R",
    ".pkl": "pickle",
    ".orc": "ORC",
    ".h5": "HDF5",
    ".tar": "tar",
}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    pa.ArrowException,
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)
_WHOLE = -1
_CHUNK_BYTES = 1 << 25


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if (
        len(
            names := [
                name
                for name in archive.namelist()
                if not name.endswith("/") and "__MACOSX" not in name
            ]
        )
        != 1
    ):
        raise InputError(f"It holds {len(names)} files. Unpack it, and name one.")
    try:
        return archive.open(names[0])
    except (
        RuntimeError
    ) as error:  # It has a password, or is packed in a way that Python lacks.
        raise InputError(f"{error}. Unpack it first.") from error


_PACKED: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_PACKED |= {".zip": _unzip, ".zst": partial(pa.input_stream, compression="zstd")}


@dataclass(frozen=True)
class Dialect:
    """What a text file cannot say of itself. `names` are the columns of a file with no header.

    If `names` is empty, the file has no header and its columns are numbered from 1.
    """

    encoding: str = "utf-8"
    names: Sequence[str] | None = None
    decimal: str | None = None
    sheet: str | None = None


def read_table(
    path: Path, dialect: Dialect | None = None, empty_rows: EmptyRows = "skip"
) -> pd.DataFrame:
    """The file's rows, indexed as a spreadsheet numbers them (from 1 where there is no header row).

    `empty_rows` is for rows of text such as `,,,`. Do not skip them if rows are paired with others by position.
    """
    chunks = list(read_chunks(path, dialect, _WHOLE, empty_rows))
    return chunks[0] if len(chunks) == 1 else pd.concat(chunks)


def read_chunks(
    path: Path,
    dialect: Dialect | None = None,
    size: int | None = None,
    empty_rows: EmptyRows = "refuse",
) -> Iterator[pd.DataFrame]:
    """The rows of `read_table`, about `size` bytes at a time."""
    check_local(path)
    is_empty = True
    with explained(path):
        for chunk in filter(
            len,
            _chunks(
                path.expanduser(),
                dialect or Dialect(),
                size or _CHUNK_BYTES,
                empty_rows,
            ),
        ):
            is_empty = False
            yield chunk
    if is_empty:
        raise InputError(f"{path} has no rows.")


def part_chunks(
    part: Part, dialect: Dialect, only: Container[str] | None = None
) -> Iterator[pd.DataFrame]:
    """`read_chunks` for one part of a folder. Columns whose `name_key` is not in `only` may be left out."""
    with explained(part.path):
        yield from _named(
            parquet_chunks(part, _CHUNK_BYTES, None if dialect.names else only), dialect
        )


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading becomes an error that names the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is in another encoding, or in a format that fairneck does not read. Save it as UTF-8 CSV or as "
            "Parquet, or name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged or cannot be read: {str(error)[:200]}"
        ) from error


def select(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, whatever their letter case."""
    position = column_positions(table)
    if missing := [name for name in names if name_key(name) not in position]:
        raise InputError(
            f"There is no column {missing[0]!r}. The columns are {list(table.columns)[:60]}. "
            "If the file has no header, use --no-header or --names."
        )
    return table.iloc[
        :, list(dict.fromkeys(position[name_key(name)] for name in names))
    ]


def image_paths(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """Paths count from the table's folder, or from the current one if the first image is only there."""
    cells = select(table, [column]).iloc[:, 0].astype("string").fillna("")
    folder = (
        Path()
        if Path(cells.iloc[0]).is_file() and not (path.parent / cells.iloc[0]).exists()
        else path.parent
    )
    return cells.astype(object).map(lambda cell: cell and folder / cell)


def _chunks(
    path: Path, dialect: Dialect, size: int, empty_rows: EmptyRows
) -> Iterator[pd.DataFrame]:
    suffix = (
        path.with_suffix("") if path.suffix.lower() in _PACKED else path
    ).suffix.lower()
    if path.is_dir() or suffix in PARQUET_SUFFIXES:
        yield from _named(
            (chunk for part in parts_of(path) for chunk in parquet_chunks(part, size)),
            dialect,
        )
    elif suffix == ".npy":
        yield from _named(_array_chunks(path, size), dialect)
    elif suffix in _OTHER_FORMATS:
        raise InputError(
            f"fairneck does not read {_OTHER_FORMATS[suffix]} files. Save the table as Parquet or CSV."
        )
    elif suffix in (".jsonl", ".ndjson", ".json"):
        with _opened(path, dialect.encoding) as source:
            yield from _named(_json_chunks(source, size), dialect)
    else:
        is_sheet = suffix in _EXCEL_SUFFIXES
        with (
            _sheet_as_text(path, dialect.sheet)
            if is_sheet
            else _opened(path, dialect.encoding) as source
        ):
            text = DelimitedText(source, dialect.names, "\t" if is_sheet else ",;\t|")
            yield from with_points(
                text.tables(size, empty_rows), dialect.decimal, text.separator
            )


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    unpack = _PACKED.get(path.suffix.lower())
    with (
        path.open("rb") as file,
        io.TextIOWrapper(unpack(file) if unpack else file, encoding) as source,
    ):
        try:
            yield source
        except ValueError:
            # Damage first shows as nonsense, and its cause only in the checksum at the end.
            while unpack and source.buffer.read(_CHUNK_BYTES):
                pass
            raise


def _named(chunks: Iterator[pd.DataFrame], dialect: Dialect) -> Iterator[pd.DataFrame]:
    first_row = 1
    for table in chunks:
        if dialect.names:
            if len(dialect.names) != table.shape[1]:
                raise InputError(
                    f"It has {table.shape[1]} columns, but --names gives {len(dialect.names)}."
                )
            table.columns = list(dialect.names)
        yield table.rename(columns=str).set_axis(
            pd.RangeIndex(first_row, first_row + len(table))
        )
        first_row += len(table)


def _array_chunks(path: Path, size: int) -> Iterator[pd.DataFrame]:
    if (values := np.load(path, mmap_mode="r")).ndim not in (1, 2):
        raise InputError(
            f"It has the shape {values.shape}, and a table has rows and columns."
        )
    step = max(1, len(values) if size == _WHOLE else size // max(1, values[:1].nbytes))
    for start in range(0, len(values), step):
        # Mapped anew, so that the pages of earlier chunks are let go.
        yield pd.DataFrame(np.array(np.load(path, mmap_mode="r")[start : start + step]))


def _sheet_as_text(path: Path, sheet: str | None) -> TextIO:
    """A sheet has titles and empty rows as a text file does, so it goes through the same reader."""
    require("excel", "Reading Excel files")
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(str(error)) from error
    filled = {name: cells for name, cells in sheets.items() if cells.size}
    chosen = [
        name for name in filled if sheet is None or name_key(name) == name_key(sheet)
    ]
    if len(chosen) != 1:
        raise InputError(
            f"It has the sheets {list(filled)} with cells. Name one with --sheet."
        )
    return io.StringIO(
        filled[chosen[0]].to_csv(sep="\t", header=False, index=False), newline=None
    )


def _json_chunks(source: TextIO, size: int) -> Iterator[pd.DataFrame]:
    number = 0
    names = pd.Index([])
    while lines := source.readlines(size):
        records = []
        for line in lines:
            number += 1
            try:
                records += (
                    [dict(**json.loads(text))]
                    if (text := line.lstrip("\N{BYTE ORDER MARK}").strip())
                    else []
                )
            except (ValueError, TypeError):
                raise InputError(
                    f"Its row {number} is not a JSON object. Write JSON Lines, an object a line, not a JSON array."
                ) from None
        # As objects, a long id does not lose digits to a float when another row lacks it.
        table = pd.DataFrame(records, dtype=object)
        names = names.union(table.columns, sort=False)
        yield table.reindex(columns=names).convert_dtypes()
