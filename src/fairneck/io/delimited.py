"""Read delimited text as users save it. Cells stay text until they are understood."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, starmap
from typing import Literal, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fairneck.errors import InputError
from fairneck.io.cells import MAX_COLUMNS, column_positions, holds_numbers, name_key
from fairneck.io.text import stripped

EmptyRows = Literal["skip", "keep", "refuse"]
# Enough to get past a title, and to see which separator is regular.
_GLANCE_LINES = 60
# Arrow's blocks must hold the longest row.
_ARROW_BLOCK_BYTES = 1 << 22
# Files that were joined end to end have one before each header.
_BOM = "\N{BYTE ORDER MARK}"
_NUMBERS = re.compile(r"[-+.\deE\s]+")


class DelimitedText:
    """The first lines show its separator and header. The caller names it in errors."""

    def __init__(
        self, source: TextIO, names: Sequence[str] | None, separators: str
    ) -> None:
        self.source = source
        lines = list(islice(source, _GLANCE_LINES))
        if "\0" in "".join(lines):
            raise InputError(
                "It holds NUL characters, so it is damaged or in another encoding. "
                "Save it as UTF-8 CSV, or name its encoding, such as --encoding utf-16."
            )
        self.separator, self.width = _find_separator(lines, separators)
        if self.width > MAX_COLUMNS:
            raise InputError(
                f"It has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        check_names(names, self.width)
        self.n_rows, self.header = self._find_header(lines, names)
        self.names = list(names or self.header or map(str, range(1, self.width + 1)))
        self.start = "".join(lines[self.n_rows :])

    def tables(self, size: int, empty_rows: EmptyRows) -> Iterator[pd.DataFrame]:
        """Tables of about `size` characters each, or one table if it is -1."""
        kept = {at for at, name in enumerate(self.names) if name}
        for block in self._blocks(size):
            table = self._parse(block)
            empty = _rows_like(table, [""] * self.width)
            if empty and empty_rows == "refuse":
                raise InputError(
                    f"Every cell is empty in row {empty[0]}. Remove it, or write ? in "
                    "one if it is real."
                )
            if empty and empty_rows == "skip" and self.width > 1:
                table = table.drop(empty)
            # A separator at the end of each line adds a column with no name or cells.
            unnamed = set(range(self.width)) - kept
            kept |= {at for at in unnamed if (table.iloc[:, at] != "").any()}
            table = self._without_repeated_header(table).iloc[:, sorted(kept)]
            table.columns = [
                self.names[at] or f"column {at + 1}" for at in sorted(kept)
            ]
            column_positions(table)  # It refuses a name that is repeated.
            yield table

    def _find_header(
        self, lines: list[str], names: Sequence[str] | None
    ) -> tuple[int, list[str]]:
        """How many lines precede the data, and the header if there is one."""
        n_title_lines = 0
        records = _records(lines, self.separator)
        has_many_columns = any(any(cells[1:]) for _, cells in records)
        for end, cells in records:
            n_filled = sum(map(bool, cells))
            is_sparse = n_filled <= min(2, self.width / 2) and not cells[-1]
            if len(cells) == self.width and names is not None:
                is_header = list(map(name_key, cells)) == list(map(name_key, names))
                return (end, cells) if is_header else (n_title_lines, [])
            # A spreadsheet pads a title to the table's width with empty cells.
            if len(cells) == self.width and not (is_sparse and has_many_columns):
                if n_title_lines and _NUMBERS.fullmatch("".join(cells)):
                    raise self._ragged(n_title_lines, 1)
                return end, cells
            if n_filled > max(2, self.width / 2):
                raise self._ragged(end, len(cells))
            n_title_lines = end
        raise InputError(
            f"It is empty, or has no header in its first {_GLANCE_LINES} lines. Put "
            "the header first."
        )

    def _blocks(self, size: int) -> Iterator[str]:
        """Whole lines, without the empty rows that spreadsheets leave at the end."""
        padding = self.separator + " \t\n"
        lines = [self.start, self.source.read(size), self.source.readline()]
        while any(lines):
            # Only the file's last block may end in an empty row.
            for line in self.source:
                lines.append(line)
                if line.strip(padding):
                    break
            block = "".join([*lines, "\n"]).replace(_BOM, "")
            if end := len(block.rstrip(padding)):
                yield block[: block.index("\n", end) + 1]
            lines = [self.source.read(size), self.source.readline()]

    def _parse(self, block: str) -> pd.DataFrame:
        """Arrow reads a tidy block. Python tidies any other, or names its fault."""
        # Arrow takes a quote after a space for text, and would then split inside it.
        if '"' not in block or f'{self.separator} "' not in block:
            with suppress(pa.ArrowInvalid):
                table = self._read(block)
                if self._accounts_for(table, block.count("\n")):
                    table.index += self.n_rows + 1
                    self.n_rows += len(table)
                    return table.apply(stripped)
        tidy = io.StringIO()
        writer = csv.writer(tidy, delimiter=self.separator)
        rows = []
        for cells in self._checked_records(block):
            writer.writerow(cells)
            rows.append(self.n_rows)
        table = self._read(tidy.getvalue()).set_axis(pd.Index(rows, dtype="int64"))
        return table.apply(stripped)

    def _read(self, text: str) -> pd.DataFrame:
        names = [str(at) for at in range(self.width)]
        types = dict.fromkeys(names, pa.large_string())
        table = pyarrow.csv.read_csv(
            # A last row is added and dropped. If a quote is still open, the row that
            # holds it goes instead.
            pa.py_buffer((text + self.separator.join(names)).encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_ARROW_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
        )
        return table[:-1].to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))

    def _accounts_for(self, table: pd.DataFrame, n_lines: int) -> bool:
        """Whether each line is a row, or part of a cell that cannot pass for rows."""
        if len(table) == n_lines:
            return True
        for at, (_, column) in enumerate(table.items()):
            for cell in column[column.str.contains("\n", regex=False)]:
                if self._holds_rows(at, cell):
                    return False
                n_lines -= cell.count("\n")
        return len(table) == n_lines

    def _checked_records(self, block: str) -> Iterator[list[str]]:
        """A quoted cell that the block's end cuts is read to its own end."""
        lines = io.StringIO(block).readlines()
        reader = csv.reader(
            chain(lines, self.source), delimiter=self.separator, skipinitialspace=True
        )
        while reader.line_num < len(lines):
            first_line = reader.line_num + 1
            self.n_rows += 1
            try:
                cells = next(reader)
                spans_lines = reader.line_num > first_line
                if spans_lines and any(starmap(self._holds_rows, enumerate(cells))):
                    raise csv.Error("the lines of one cell read as rows")
            except csv.Error as error:
                raise InputError(
                    f"A stray quote in row {self.n_rows} may join it to the rows "
                    f"below: {error}. Close the quote or remove it. If the cell is "
                    "right as it is, save the table as Parquet."
                ) from error
            if len(cells) != self.width and "".join(cells).strip():
                raise self._ragged(self.n_rows, len(cells))
            # In a file of one column, a blank line is an empty cell.
            if len(cells) == self.width or self.width == 1:
                yield cells or [""]

    def _holds_rows(self, at: int, cell: str) -> bool:
        """Whether its first line would end its row, and a later one begin another."""
        first, *rest = [line.count(self.separator) for line in cell.split("\n")]
        return at + first == self.width - 1 and max(rest, default=-1) >= at

    def _without_repeated_header(self, table: pd.DataFrame) -> pd.DataFrame:
        """A row like the header goes only if it has a word in a column of numbers."""
        # pandas gives a lone column with no name the header 0.
        rows = [] if self.header in ([], ["0"]) else _rows_like(table, self.header)
        if not rows:
            return table
        others = table.drop(rows)
        for at, name in enumerate(self.header):
            is_word = name and not _NUMBERS.fullmatch(name)
            if is_word and holds_numbers(others.iloc[:, at]):
                return others
        raise InputError(
            f"The header is repeated in row {rows[0]}. Remove it, or rename a column "
            "if it is data."
        )

    def _ragged(self, row: int, found: int) -> InputError:
        return InputError(
            f"Its row {row} has {found} cell(s), but the other rows have {self.width}. "
            "Remove the row if it is a note, put quotes around cells that hold the "
            "separator, or remove a stray quote."
        )


def check_names(names: Sequence[str] | None, width: int) -> None:
    if names and len(names) != width:
        raise InputError(f"It has {width} columns, but --names gives {len(names)}.")


def _rows_like(table: pd.DataFrame, cells: list[str]) -> list[int]:
    starts_alike = (table.iloc[:, 0] == cells[0]).to_numpy(bool)
    if not starts_alike.any():
        return []
    is_alike = (table[starts_alike] == cells).all(axis=1)
    return list(is_alike.index[is_alike.to_numpy(bool)])


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record that is not empty, with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = [(reader.line_num, list(map(str.strip, cells))) for cells in reader]
    return [(end, cells) for end, cells in records if any(cells)]


def _find_separator(lines: list[str], separators: str) -> tuple[str, int]:
    """The one that cuts most lines into the same number of cells, and that number."""
    candidates = []
    for separator in separators:
        widths = Counter(len(cells) for _, cells in _records(lines, separator))
        count, width = max(zip(widths.values(), widths, strict=True), default=(0, 1))
        if width > 1 and count >= widths.total() / 2:
            candidates.append((count, width, separator))
    if candidates:
        _, width, separator = max(candidates)
        return separator, width
    # Labels hold spaces too, so a space must cut every line alike, into numbers or
    # more than two words.
    rows = [cells for _, cells in _records(lines, " ")]
    is_regular = len(set(map(len, rows))) == 1
    if is_regular and (len(rows[0]) > 2 or _NUMBERS.fullmatch("".join(rows[-1]))):
        return " ", len(rows[0])
    return separators[0], 1
