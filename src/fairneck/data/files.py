"""Read tables as users save them. Text cells stay text until their column is understood."""

import csv
import io
import json
import lzma
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fairneck.data.cells import name_key
from fairneck.data.schema import MAX_COLUMNS, column_positions
from fairneck.errors import InputError
from fairneck.extras import require

PARQUET_SUFFIXES = (".parquet", ".pq")
_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_SEPARATORS = ",;\t| "
_GLANCE_LINES = 60
_COMMA_NUMBER = r"[+-]?(?:\d+|[1-9]\d{0,2}(?:[. \x{a0}\x{202f}]\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?"
_POINT_NUMBER = r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, \x{a0}\x{202f}]\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Dialect:
    """What a text file cannot say of itself. `names` are the columns of a file with no header.

    If `names` is empty, the file has no header and its columns are numbered from 1.
    """

    encoding: str = "utf-8"
    names: Sequence[str] | None = None
    decimal: str | None = None
    sheet: str | None = None


def read_table(path: Path, dialect: Dialect | None = None) -> pd.DataFrame:
    """The file's rows, indexed as a spreadsheet numbers them (from 1 where there is no header row)."""
    try:
        table = _read(path, dialect or Dialect())
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {(dialect or Dialect()).encoding} text. Save it as UTF-8 CSV or as Parquet, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except InputError:
        raise
    except (OSError, EOFError, ValueError, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {str(error)[:200]}") from error
    if len(table) == 0:
        raise InputError(f"{path} has no rows.")
    return table


def select(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, whatever their letter case."""
    position = column_positions(table)
    if missing := [name for name in names if name_key(name) not in position]:
        raise InputError(
            f"There is no column {missing[0]!r}. The columns are {list(table.columns)[:60]}. "
            "If the file has no header, use --no-header or --names."
        )
    return table.iloc[:, list(dict.fromkeys(position[name_key(name)] for name in names))]


def _read(path: Path, dialect: Dialect) -> pd.DataFrame:
    suffix = (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()
    if suffix in _EXCEL_SUFFIXES:
        return _from_text(_sheet_as_text(path, dialect.sheet), path, dialect, "\t")
    if suffix in PARQUET_SUFFIXES:
        table = pd.read_parquet(path)
        table = table.reset_index(drop=table.index.names == [None])
    elif suffix == ".npy":
        if (values := np.load(path, mmap_mode="r")).ndim not in (1, 2):
            raise InputError(f"{path} has the shape {values.shape}, and a table has rows and columns.")
        table = pd.DataFrame(np.array(values))
    else:
        # pandas unpacks by the suffix, and reads a zip only if it holds one file.
        with pd.io.common.get_handle(path, "rb", compression="infer", is_text=False) as handles:
            text = handles.handle.read().decode(dialect.encoding).removeprefix("\N{BYTE ORDER MARK}")
        if suffix not in (".jsonl", ".ndjson"):
            return _from_text(text, path, dialect)
        table = _from_json_lines(text, path)
    if dialect.names:
        if len(dialect.names) != table.shape[1]:
            raise InputError(f"{path} has {table.shape[1]} columns, but --names gives {len(dialect.names)}.")
        table.columns = list(dialect.names)
    return table.rename(columns=str).set_axis(pd.RangeIndex(1, len(table) + 1))


def _sheet_as_text(path: Path, sheet: str | None) -> str:
    """A sheet has titles and empty rows as a text file does, so it goes through the same reader."""
    require("excel", "Reading Excel files")
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(str(error)) from error
    filled = {name: cells for name, cells in sheets.items() if cells.size}
    chosen = [name for name in filled if sheet is None or name_key(name) == name_key(sheet)]
    if len(chosen) != 1:
        raise InputError(f"{path} has the sheets {list(filled)} with cells. Name one with --sheet.")
    return str(filled[chosen[0]].to_csv(sep="\t", header=False, index=False))


def _from_json_lines(text: str, path: Path) -> pd.DataFrame:
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records += [dict(**json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise InputError(f"{path}, row {number} is not a JSON object. Each line must hold one.") from None
    # As objects, a long id does not lose digits to a float when another row lacks it.
    return pd.DataFrame(records, dtype=object).convert_dtypes()


def _from_text(text: str, path: Path, dialect: Dialect, separators: str = _SEPARATORS) -> pd.DataFrame:
    source = io.StringIO(text[:20_000_000], newline="")
    lines = list(islice(source, _GLANCE_LINES))
    if "\0" in "".join(lines):
        raise UnicodeError
    separator, width = _find_separator(lines, separators, path)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    n_skipped, header = _find_header(lines, separator, width, path, dialect.names)
    body = text[sum(map(len, lines[:n_skipped])) :]
    table = _parse(body, separator, width, n_skipped, path)
    empty = table == ""
    # A separator at the end of each line adds a column with no name and no cells.
    kept = [at for at, name in enumerate(header) if name or not empty.iloc[:, at].all()]
    table = table.iloc[~empty.all(axis=1).to_numpy(bool), kept]
    table.columns = [header[at] or f"column {at + 1}" for at in kept]
    column_positions(table)
    repeated_header = table.iloc[:, 0] == table.columns[0]
    table = table.drop([row for row, cells in table[repeated_header].iterrows() if all(cells == table.columns)])
    return _with_decimal_points(table, dialect.decimal, separator, path)


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record that is not empty, with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]


def _find_separator(lines: list[str], separators: str, path: Path) -> tuple[str, int]:
    """The separator that cuts the most lines into the same number of cells, and that number."""
    best = (0.0, 1, separators[0])
    for separator in separators:
        widths = Counter(len(cells) for _, cells in _records(lines, separator))
        if not widths and separator == separators[0]:
            raise InputError(f"{path} is empty.")
        width, count = max(widths.items(), key=lambda entry: entry[::-1], default=(1, 0))
        if width > 1 and count >= widths.total() / 2 and (separator != " " or best[1] == 1):
            best = max(best, (count, width, separator))
    return best[2], best[1]


def _find_header(
    lines: list[str], separator: str, width: int, path: Path, names: Sequence[str] | None
) -> tuple[int, list[str]]:
    """How many lines precede the data, and the column names."""
    if names is not None and not names:
        names = [str(at + 1) for at in range(width)]
    elif names is not None and len(names) != width:
        raise InputError(f"{path} has {width} columns, but --names gives {len(names)}.")
    title_lines = 0
    for end, cells in _records(lines, separator):
        filled = sum(map(bool, cells))
        if len(cells) == width and (filled > 2 or filled > width / 2):
            if names is None:
                return end, cells
            is_header = list(map(name_key, cells)) == list(map(name_key, names))
            return end if is_header else title_lines, list(names)
        if filled > max(2, width / 2):
            raise _ragged(path, end, len(cells), width)
        title_lines = end
    raise InputError(f"{path} has no header in its first {_GLANCE_LINES} lines. Remove the lines above it.")


def _parse(body: str, separator: str, width: int, n_skipped: int, path: Path) -> pd.DataFrame:
    names = [str(at) for at in range(width)]
    blank: list[int] = []
    ragged: list[InputError] = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(_SEPARATORS):
            ragged.append(_ragged(path, n_skipped + row.number, row.actual_columns, width))
            return "error"
        blank.append(row.number)
        return "skip"

    if not body.strip():
        raise InputError(f"{path} has no rows.")
    if f'{separator} "' in body:
        # Arrow takes a quote after a space for text, and would then split inside it.
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=separator).writerows(
            csv.reader(io.StringIO(body, newline=""), delimiter=separator, skipinitialspace=True)
        )
        body = tidy.getvalue()
    try:
        arrow = pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            # Only the single-threaded reader knows the number of a bad row.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise (ragged[0] if ragged else error) from None
    table = arrow.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")).apply(lambda c: c.str.strip())
    table.index = pd.RangeIndex(1, len(table) + len(blank) + 1).difference(blank) + n_skipped
    # A quote left open swallows the rows after it into one cell.
    whole_row = rf"\n(?:[^\n{separator}]*[{separator}]){{{min(width - 1, 500)}}}"
    for _, column in table.items() if '"' in body and width > 2 else ():
        if (swallowed := column.str.contains(whole_row)).any() and (body.count('"') % 2 or width > 5):
            raise InputError(
                f"{path}, row {swallowed.idxmax()} has a quote that is not closed. Close it, or remove it."
            )
    return table


def _ragged(path: Path, row: int, found: int, width: int) -> InputError:
    return InputError(
        f"{path}, row {row} has {found} cell(s), but the other rows have {width}. Remove the row if it is "
        "a note, or put quotes around cells that hold the separator."
    )


def _with_decimal_points(table: pd.DataFrame, decimal: str | None, separator: str, path: Path) -> pd.DataFrame:
    """Rewrite 1.234,5 as 1234.5 in files that use decimal commas."""
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    comma_columns, evidence, doubtful = [], set(), None
    for name, column in table.items():
        text = pd.Series(column.unique())
        text = text[text.str.contains(r"\d")]
        comma, point = text.str.fullmatch(_COMMA_NUMBER), text.str.fullmatch(_POINT_NUMBER)
        marked = text.str.contains("[.,]")
        if not marked.any() or (comma | point).mean() < 0.9:
            continue
        if (point & ~comma).any():
            evidence.add(".")
            continue
        comma_columns.append(name)
        if (comma & ~point).any():
            evidence.add(",")
        elif (comma & marked).any():
            doubtful = f"column {name!r}: {text[comma & marked].iloc[0]!r}"
    if decimal is None and doubtful and len(evidence) != 1 and (evidence or separator == ";"):
        raise InputError(
            f"{path}, {doubtful} may hold a decimal mark or a thousands separator. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    if decimal == "," or (decimal is None and "," in evidence):
        for name in comma_columns:
            rewritten = table[name].str.replace(r"[^\d,eE+-]", "", regex=True).str.replace(",", ".")
            table[name] = table[name].mask(table[name].str.fullmatch(_COMMA_NUMBER), rewritten)
    return table
