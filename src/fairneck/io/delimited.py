"""Read delimited text as users save it. Cells stay text until their column is understood."""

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

EmptyRows = Literal["skip", "keep", "refuse"]
_GLANCE_LINES = 60
_BOM = "\N{BYTE ORDER MARK}"
_NUMBERS = re.compile(r"[-+.\deE\s]+")


class DelimitedText:
    """Its separator and header are found in the first lines. Errors leave it to the caller to name the file."""

    def __init__(
        self, source: TextIO, names: Sequence[str] | None, separators: str
    ) -> None:
        self.source = source
        lines = [line.removeprefix(_BOM) for line in islice(source, _GLANCE_LINES)]
        if "\0" in "".join(lines):
            raise UnicodeError
        self.separator, self.width = _find_separator(lines, separators)
        if self.width > MAX_COLUMNS:
            raise InputError(
                f"It has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        if names and len(names) != self.width:
            raise InputError(
                f"It has {self.width} columns, but --names gives {len(names)}."
            )
        self.n_rows, self.header = self._find_header(lines, names)
        self.names = list(names or self.header or map(str, range(1, self.width + 1)))
        self.start = "".join(lines[self.n_rows :])

    def tables(self, size: int, empty_rows: EmptyRows) -> Iterator[pd.DataFrame]:
        """Tables of about `size` characters each, or one table if it is -1."""
        kept = {at for at, name in enumerate(self.names) if name}
        for block in self._blocks(size):
            table = self._parse(block).apply(lambda column: column.str.strip())
            empty = _rows_like(table, [""] * self.width)
            if len(empty) and empty_rows == "refuse":
                raise InputError(
                    f"Every cell is empty in row {empty[0]}. Remove it, or write ? in one if it is real."
                )
            if len(empty) and empty_rows == "skip" and self.width > 1:
                table = table.drop(empty)
            # A separator at the end of each line adds a column with no name and no cells.
            kept |= {
                at
                for at in range(self.width)
                if at not in kept and (table.iloc[:, at] != "").any()
            }
            table = self._without_repeated_header(table).iloc[:, sorted(kept)]
            table.columns = [
                self.names[at] or f"column {at + 1}" for at in sorted(kept)
            ]
            column_positions(table)
            yield table

    def _find_header(
        self, lines: list[str], names: Sequence[str] | None
    ) -> tuple[int, list[str]]:
        """How many lines precede the data, and the header if there is one."""
        n_title_lines = 0
        records = _records(lines, self.separator)
        has_one_column = not any(any(cells[1:]) for _, cells in records)
        for end, cells in records:
            filled = sum(map(bool, cells))
            is_title = (
                filled <= min(2, self.width / 2)
                and not cells[-1]
                and not has_one_column
            )
            if len(cells) == self.width and names is not None:
                is_header = list(map(name_key, cells)) == list(map(name_key, names))
                return (end, cells) if is_header else (n_title_lines, [])
            if len(cells) == self.width and not is_title:
                if n_title_lines and _NUMBERS.fullmatch("".join(cells)):
                    raise self._ragged(n_title_lines, 1)
                return end, cells
            if filled > max(2, self.width / 2):
                raise self._ragged(end, len(cells))
            n_title_lines = end
        raise InputError(
            f"It is empty, or has no header in its first {_GLANCE_LINES} lines. Put the header first."
        )

    def _blocks(self, size: int) -> Iterator[str]:
        """Whole lines, without the empty rows that spreadsheets leave at the end of a file."""
        padding = self.separator + " \t\n"
        while any(
            lines := [self.start, self.source.read(size), self.source.readline()]
        ):
            self.start = ""
            for line in self.source:
                lines.append(line)
                if line.strip(padding):
                    break
            block = "".join([*lines, "\n"]).replace(_BOM, "")
            if end := len(block.rstrip(padding)):
                yield block[: block.index("\n", end) + 1]

    def _parse(self, block: str) -> pd.DataFrame:
        """Arrow reads a block that is in order. Python's slower reader tidies any other, or names its fault."""
        # Arrow takes a quote after a space for text, and would then split inside it.
        if '"' not in block or f'{self.separator} "' not in block:
            with suppress(pa.ArrowInvalid):
                table = self._read(block)
                if self._accounts_for(table, block.count("\n")):
                    self.n_rows += len(table)
                    return table.set_axis(
                        pd.RangeIndex(self.n_rows - len(table), self.n_rows) + 1
                    )
        tidy = io.StringIO()
        writer = csv.writer(tidy, delimiter=self.separator)
        rows = []
        for cells in self._checked_records(block):
            writer.writerow(cells)
            rows.append(self.n_rows)
        return self._read(tidy.getvalue()).set_axis(pd.Index(rows, dtype="int64"))

    def _read(self, text: str) -> pd.DataFrame:
        names = [str(at) for at in range(self.width)]
        table = pyarrow.csv.read_csv(
            # A last row is added and dropped. If a quote is still open, the row that holds it goes instead.
            pa.py_buffer((text + self.separator.join(names)).encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
        return table[:-1].to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))

    def _accounts_for(self, table: pd.DataFrame, n_lines: int) -> bool:
        """Whether each line is a row, or a part of a cell that cannot be taken for rows."""
        if len(table) == n_lines:
            return True
        cells = [
            (int(at), cell)
            for at, column in table.items()
            for cell in column[column.str.contains("\n", regex=False)]
        ]
        n_breaks = sum(cell.count("\n") for _, cell in cells)
        return len(table) + n_breaks == n_lines and not any(
            starmap(self._holds_rows, cells)
        )

    def _checked_records(self, block: str) -> Iterator[list[str]]:
        """A quoted cell that the block's end cuts is read to its own end."""
        lines = io.StringIO(block).readlines()
        reader = csv.reader(
            chain(lines, self.source), delimiter=self.separator, skipinitialspace=True
        )
        while (start := reader.line_num) < len(lines):
            self.n_rows += 1
            try:
                cells = next(reader)
                if reader.line_num > start + 1 and any(
                    starmap(self._holds_rows, enumerate(cells))
                ):
                    raise csv.Error("the lines of one cell read as rows")
            except csv.Error as error:
                raise InputError(
                    f"A stray quote in row {self.n_rows} may join it to the rows below: {error}. Close the quote or "
                    "remove it. If the cell is right as it is, save the table as Parquet."
                ) from error
            if len(cells) != self.width and "".join(cells).strip():
                raise self._ragged(self.n_rows, len(cells))
            # In a file of one column, a blank line is an empty cell.
            if len(cells) == self.width or self.width == 1:
                yield cells or [""]

    def _holds_rows(self, at: int, cell: str) -> bool:
        """Whether the cell's first line would complete its row, and a later one would begin another."""
        first, *rest = [line.count(self.separator) for line in cell.split("\n")]
        return at + first == self.width - 1 and max(rest, default=-1) >= at

    def _without_repeated_header(self, table: pd.DataFrame) -> pd.DataFrame:
        """A row like the header is dropped only where it cannot be data: it has a word in a column of numbers."""
        rows = _rows_like(table, self.header) if self.header else []
        words = [
            at
            for at, name in enumerate(self.header)
            if name and not _NUMBERS.fullmatch(name)
        ]
        # pandas gives a lone column with no name the header 0.
        if not len(rows) or self.header == ["0"]:
            return table
        others = table.drop(rows)
        if not any(holds_numbers(others.iloc[:, at]) for at in words):
            raise InputError(
                f"The header is repeated in row {rows[0]}. Remove it, or rename a column if it is data."
            )
        return others

    def _ragged(self, row: int, found: int) -> InputError:
        return InputError(
            f"Its row {row} has {found} cell(s), but the other rows have {self.width}. Remove the row if it is "
            "a note, put quotes around cells that hold the separator, or remove a stray quote."
        )


def _rows_like(table: pd.DataFrame, cells: list[str]) -> pd.Index:
    candidates = table[(table.iloc[:, 0] == cells[0]).to_numpy(bool)]
    return candidates.index[(candidates == cells).all(axis=1).to_numpy(bool)]


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record that is not empty, with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [
        (reader.line_num, [cell.strip() for cell in cells])
        for cells in reader
        if "".join(cells).strip()
    ]


def _find_separator(lines: list[str], separators: str) -> tuple[str, int]:
    """The separator that cuts the most lines into the same number of cells, and that number."""
    best = (0, 1, separators[0])
    for separator in separators:
        widths = Counter(len(cells) for _, cells in _records(lines, separator))
        width, count = max(
            widths.items(), key=lambda entry: entry[::-1], default=(1, 0)
        )
        if width > 1 and count >= widths.total() / 2:
            best = max(best, (count, width, separator))
    rows = [cells for _, cells in _records(lines, " ")]
    # Labels hold spaces too, so a space must cut every line alike, into numbers or more than two words.
    if (
        best[1] == 1
        and len(set(map(len, rows))) == 1
        and (len(rows[0]) > 2 or _NUMBERS.fullmatch("".join(rows[-1])))
    ):
        return " ", len(rows[0])
    return best[2], best[1]
