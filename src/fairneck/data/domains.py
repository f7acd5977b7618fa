"""A column of X as a release writes it: its type, and the values that it may take."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.pieces import LEAST_PEOPLE, Pieces, Positions
from fairneck.data.schema import Column
from fairneck.io import cells
from fairneck.io.dates import read_dates
from fairneck.maths.margins import Floats

_MILLISECONDS_A_DAY = 86_400_000
# A number with more decimals than this is a measurement, and is not rounded.
_MOST_DECIMALS = 6


@dataclass(frozen=True)
class Labels:
    """The categories that enough people have, each in its commonest spelling.

    `order` lists their positions as a pandas category had them, if it was one.
    """

    name: str
    dtype: str
    pieces: Pieces
    labels: list[cells.Label]
    order: list[int]
    is_ordered: bool

    @classmethod
    def fit(cls, column: pd.Series) -> tuple[Self, Positions] | None:
        """With each row's bin, or -1. None if every category is rare."""
        rows, keys, written = cells.distinct_labels(column)
        spellings = pd.DataFrame(
            {"key": keys, "count": np.bincount(rows, minlength=len(keys))}
        )
        by_key = spellings.groupby("key")["count"]
        counts = by_key.sum().sort_values(ascending=False, kind="stable")
        counts = counts[counts >= LEAST_PEOPLE]
        if counts.empty:
            return None
        chosen = [written[at] for at in by_key.idxmax()[counts.index]]
        order = []
        is_ordered = False
        if isinstance(column.dtype, pd.CategoricalDtype):
            ranks = column.cat.categories.get_indexer(pd.Index(chosen, dtype=object))
            order = [int(at) for at in np.argsort(ranks) if ranks[at] >= 0]
            is_ordered = bool(column.cat.ordered)
        pieces = Pieces.of_labels(counts.to_numpy())
        labels = [cells.plain_label(each) for each in chosen]
        found = counts.index.get_indexer(keys)[rows]
        dtype = _dtype_name(column)
        domain = cls(str(column.name), dtype, pieces, labels, order, is_ordered)
        return domain, np.where(found < 0, -1, pieces.bins[found])

    def written(self, values: Floats) -> pd.Series:
        labels = pd.Series(self.labels, dtype=object)
        if self.dtype == "category":
            kinds = [self.labels[at] for at in self.order]
            labels = labels.astype(pd.CategoricalDtype(kinds, self.is_ordered))
        else:
            labels = labels.astype(self.dtype)
        return labels.take(values.astype(np.intp)).reset_index(drop=True)


@dataclass(frozen=True)
class Grid:
    """Numbers that are `origin` plus a multiple of `step`, all over 10 ** `decimals`.

    A step of zero is no grid.
    """

    decimals: int
    origin: int
    step: int

    @classmethod
    def of(cls, known: Floats, is_float32: bool) -> Self:
        precision = np.float32 if is_float32 else np.float64
        for decimals in range(_MOST_DECIMALS + 1):
            whole = np.round(known * 10**decimals)
            if abs(whole).max() >= cells.EXACT_WHOLE:
                break
            if ((whole / 10**decimals).astype(precision) == known).all():
                step = int(np.gcd.reduce((whole - whole[0]).astype(np.int64))) or 1
                return cls(decimals, int(whole[0]) % step, step)
        return cls(0, 0, 0)

    @property
    def is_whole(self) -> bool:
        return self.step > 0 and self.decimals == 0

    def snapped(self, values: Floats) -> Floats:
        if not self.step:
            return values
        steps = np.round((values * 10**self.decimals - self.origin) / self.step)
        return np.asarray((self.origin + steps * self.step) / 10**self.decimals)


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, or of dates or durations in milliseconds.

    Numbers that came as text go out as numbers. Dates that came as text go out in
    their `date_format`, and Python's own dates have the `dtype` "date".
    """

    name: str
    dtype: str
    pieces: Pieces
    grid: Grid
    date_format: str = ""

    @classmethod
    def fit(cls, column: pd.Series, reading: Column) -> tuple[Self, Positions] | None:
        """With each row's bin, or -1. None if too few people have a value."""
        is_date = reading.kind == "date" or column.dtype.kind == "M"
        if is_date:
            values = np.round(read_dates(column, reading.note)[0] * _MILLISECONDS_A_DAY)
        elif column.dtype.kind == "m":
            values = np.round(cells.read_numbers(column) * _MILLISECONDS_A_DAY)
        else:
            values = cells.read_numbers(column)
        pieces = Pieces.of_numbers(values)
        if pieces is None:
            return None
        dtype = _dtype_name(column)
        grid = Grid.of(values[~np.isnan(values)], "float32" in dtype.lower())
        date_format = ""
        if is_date and pd.api.types.infer_dtype(column) == "date":
            dtype = "date"
        elif is_date and column.dtype.kind != "M":
            date_format = _date_format(reading.note, grid)
        elif not is_date and (column.dtype.kind not in "fium" or dtype == "object"):
            whole = "Int64" if pieces.has_gaps else "int64"
            dtype = whole if grid.is_whole else "float64"
        numbers = cls(str(column.name), dtype, pieces, grid, date_format)
        return numbers, pieces.bins_of(values)

    def written(self, values: Floats) -> pd.Series:
        column = pd.Series(self.grid.snapped(values))
        if self.dtype == "date":
            return pd.to_datetime(column, unit="ms").dt.date
        if self.date_format:
            dates = pd.to_datetime(column, unit="ms")
            return dates.dt.strftime(self.date_format).astype(self.dtype)
        dtype = pd.api.types.pandas_dtype(self.dtype)
        if dtype.kind == "M":
            has_zone = pd.Series([], dtype=dtype).dt.tz is not None
            column = pd.to_datetime(column, unit="ms", utc=has_zone)
        elif dtype.kind == "m":
            column = pd.to_timedelta(column, unit="ms")
        return column.astype(dtype)


Domain = Labels | Numbers


def domain_of(column: pd.Series, reading: Column) -> tuple[Domain, Positions] | None:
    """From one row of each person. Each row's bin comes with it, or -1 for none.

    None for a column that is never released: an attribute, the target, an id, a copy
    of any of these, or a column whose every value is rare.
    """
    if reading.kind == "ignored":
        if reading.note != "is constant":
            return None
        if column.dtype.kind in "fiumM" and column.notna().any():
            return Numbers.fit(column, Column(reading.name, "number"))
        return Labels.fit(column)
    if reading.kind == "category" or column.dtype.kind == "b":
        return Labels.fit(column)
    # Digits such as "02139" would not survive as a number.
    is_code = reading.kind == "number" and cells.is_written_as_codes(column)
    if is_code and not cells.has_fractions(column) and (labels := Labels.fit(column)):
        return labels
    return Numbers.fit(column, reading)


def _dtype_name(column: pd.Series) -> str:
    """The column's type as the model file holds it, or the nearest that has a name."""
    name = str(column.dtype)
    try:
        pd.api.types.pandas_dtype(name)
    except (TypeError, NotImplementedError):
        return "datetime64[ms, UTC]" if column.dtype.kind == "M" else "object"
    return name


def _date_format(read_as: str, grid: Grid) -> str:
    if read_as != "ISO8601":
        return read_as
    has_times = grid.step % _MILLISECONDS_A_DAY or grid.origin % _MILLISECONDS_A_DAY
    return "%Y-%m-%d %H:%M:%S" if has_times else "%Y-%m-%d"


def as_array(table: pd.DataFrame, names: list[str]) -> NDArray[Any]:
    """An array knows its columns by position, so those left out stay, as NaN."""
    gaps = {name: np.float32("nan") for name in names if name not in table}
    return np.asarray(table.assign(**gaps)[names].to_numpy())
