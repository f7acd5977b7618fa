"""Read a table of any format, whole or in chunks."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from fairneck.errors import InputError
from fairneck.extras import require
from fairneck.io.atomic import check_local
from fairneck.io.cells import column_positions, header_advice, name_key
from fairneck.io.decimals import with_points
from fairneck.io.delimited import DelimitedText, EmptyRows, check_names
from fairneck.io.parquet import PARQUET_SUFFIXES, Part, parquet_chunks, parts_of

_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Other binary formats are refused as text that cannot be decoded.
_OTHER_FORMATS = {".feather": "Feather", ".dta": "Stata"}
_UNPACKING_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_PARSING_ERRORS = (ValueError, LookupError, pa.ArrowException, csv.Error)
_WHOLE = -1
# Each chunk has a cost per column, which a wide table must spread over enough rows.
_CHUNK_BYTES = 1 << 25
# Text with no more columns than this takes smaller chunks, which are quicker to copy.
_NARROW = 64


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search("/$|__MACOSX", name)]
    if len(names) != 1:
        raise InputError(f"It holds {len(names)} files. Unpack it, and name one.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # It has a password, or a packing that Python lacks.
        raise InputError(f"{error}. Unpack it first.") from error


_PACKED: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzip,
    ".zst": partial(pa.input_stream, compression="zstd"),
}


@dataclass(frozen=True)
class Dialect:
    """What a file cannot say about itself, for `transform_file` and `predict_file`.

    Parameters
    ----------
    encoding : str, default "utf-8"
        Of a text file, such as "cp1252".
    names : sequence of str, optional
        The columns of a file with no header. If empty, they are numbered from 1.
    decimal : {".", ","}, optional
        The decimal mark, for columns whose own cells do not show it.
    sheet : str, optional
        The sheet to read, in a workbook that has several.
    """

    encoding: str = "utf-8"
    names: Sequence[str] | None = None
    decimal: str | None = None
    sheet: str | None = None


def read_table(
    path: Path, dialect: Dialect | None = None, empty_rows: EmptyRows = "skip"
) -> pd.DataFrame:
    """The file's rows, numbered as in a spreadsheet.

    `empty_rows` are those such as `,,,`. Keep them if rows are paired by position.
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
    size = size or _CHUNK_BYTES
    with explained(path):
        chunks = _chunks(path.expanduser(), dialect or Dialect(), size, empty_rows)
        for chunk in filter(len, chunks):
            is_empty = False
            yield chunk
    if is_empty:
        raise InputError(f"{path} has no rows.")


def part_chunks(
    part: Part, dialect: Dialect, only: Container[str] | None = None
) -> Iterator[pd.DataFrame]:
    """`read_chunks` for one part. It may skip columns whose keys are not in `only`."""
    with explained(part.path):
        chunks = parquet_chunks(part, _CHUNK_BYTES, None if dialect.names else only)
        yield from _named(chunks, dialect)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading becomes an error that names the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is in another encoding, is damaged, or is in a format that "
            "fairneck does not read. Save it as UTF-8 CSV or as Parquet, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, *_PARSING_ERRORS, *_UNPACKING_ERRORS) as error:
        cause = str(error)[:200]
        raise InputError(f"{path} is damaged or cannot be read: {cause}") from error


def select(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, whatever their letter case."""
    position = column_positions(table)
    if missing := [name for name in names if name_key(name) not in position]:
        raise InputError(f"There is no column {missing[0]!r}. {header_advice(table)}")
    return table.iloc[:, [position[key] for key in dict.fromkeys(map(name_key, names))]]


def image_paths(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """From the table's folder, or the current one if the first image is only there."""
    cells = select(table, [column]).iloc[:, 0].astype("string").fillna("")
    folder = path.parent
    if Path(cells.iloc[0]).is_file() and not (folder / cells.iloc[0]).exists():
        folder = Path()
    return cells.astype(object).map(lambda cell: cell and folder / cell)


def _chunks(
    path: Path, dialect: Dialect, size: int, empty_rows: EmptyRows
) -> Iterator[pd.DataFrame]:
    unpacked = path.with_suffix("") if path.suffix.lower() in _PACKED else path
    suffix = unpacked.suffix.lower()
    if path.is_dir() or suffix in PARQUET_SUFFIXES:
        parts = (parquet_chunks(part, size) for part in parts_of(path))
        yield from _named(chain.from_iterable(parts), dialect)
    elif suffix == ".npy":
        yield from _named(_array_chunks(path, size), dialect)
    elif suffix in _OTHER_FORMATS:
        kind = _OTHER_FORMATS[suffix]
        raise InputError(f"fairneck does not read {kind}. Save it as Parquet or CSV.")
    elif suffix in _JSON_SUFFIXES:
        with _opened(path, dialect.encoding) as source:
            yield from _named(_json_chunks(source, size), dialect)
    elif suffix in _EXCEL_SUFFIXES:
        text = DelimitedText(_sheet_as_text(path, dialect.sheet), dialect.names, "\t")
        yield from with_points(text.tables(size, empty_rows), dialect.decimal, "\t")
    else:
        with _opened(path, dialect.encoding) as source:
            text = DelimitedText(source, dialect.names, ",;\t|")
            if size != _WHOLE and text.width <= _NARROW:
                size = math.ceil(size / 4)
            tables = text.tables(size, empty_rows)
            yield from with_points(tables, dialect.decimal, text.separator)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    unpack = _PACKED.get(path.suffix.lower())
    # Spreadsheets begin their UTF-8 with a byte order mark.
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with (
        path.open("rb") as file,
        io.TextIOWrapper(unpack(file) if unpack else file, codec) as source,
    ):
        yield source


def _named(chunks: Iterator[pd.DataFrame], dialect: Dialect) -> Iterator[pd.DataFrame]:
    first_row = 1
    for table in chunks:
        check_names(dialect.names, table.shape[1])
        table.columns = [str(name) for name in dialect.names or table.columns]
        table.index = pd.RangeIndex(first_row, first_row + len(table))
        first_row += len(table)
        yield table


def _array_chunks(path: Path, size: int) -> Iterator[pd.DataFrame]:
    values = np.load(path, mmap_mode="r")
    if values.ndim not in (1, 2):
        raise InputError(f"Its shape is {values.shape}. A table has rows and columns.")
    step = max(1, len(values) if size == _WHOLE else size // max(1, values[:1].nbytes))
    for start in range(0, len(values), step):
        # Mapped anew, so that the pages of earlier chunks are let go.
        yield pd.DataFrame(np.array(np.load(path, mmap_mode="r")[start : start + step]))


def _sheet_as_text(path: Path, sheet: str | None) -> TextIO:
    """A sheet has titles and empty rows as a text file does, so it is read as one."""
    require("excel", "Reading Excel files")
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(str(error)) from error
    filled = [name for name, cells in sheets.items() if cells.size]
    chosen = [name for name in filled if name_key(name) == name_key(sheet or name)]
    if len(chosen) != 1:
        raise InputError(f"Its sheets with cells are {filled}. Name one with --sheet.")
    text = sheets[chosen[0]].to_csv(sep="\t", header=False, index=False)
    return io.StringIO(text, newline=None)


def _json_chunks(source: TextIO, size: int) -> Iterator[pd.DataFrame]:
    number = 0
    names = pd.Index([])
    while lines := source.readlines(size):
        records = []
        for line in lines:
            number += 1
            try:
                if line.strip():
                    records.append(dict(**json.loads(line)))
            except (ValueError, TypeError):
                raise InputError(
                    f"Its row {number} is not a JSON object. Write JSON Lines, an "
                    "object a line, not a JSON array."
                ) from None
        # As objects, long ids keep their digits when another row lacks one.
        table = pd.DataFrame(records, dtype=object)
        names = names.union(table.columns, sort=False)
        yield table.reindex(columns=names).convert_dtypes()
