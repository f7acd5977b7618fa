"""How each column of X is understood, and X as arrays of numbers and category codes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.routing import linear_hash, steps
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.io import cells
from fairneck.io.cells import MAX_COLUMNS, column_positions
from fairneck.io.dates import holds_dates, read_dates

# A network has an input for each category. A budget's scores have one for each column.
MAX_CATEGORIES = 100
MAX_SCORED_CATEGORIES = 2000
# Standardised values are cut off here, far past anything seen in fit, so that float32
# cannot overflow.
FARTHEST = 1e6
# In standard deviations. A column that float32 would blur more, such as times of one
# day, is not rounded.
_HARMLESS_ROUNDING = 0.01
# Rare categories are pooled: they teach little, and the model file would list them. One
# needs a row in every so many, up to a count that is enough in any table.
_ROWS_PER_OCCURRENCE = 200
_ENOUGH_OCCURRENCES = 5
# Text is an identifier if it has more distinct values than this, and than this share
# of the rows.
_FEW_LABELS = 20
_DISTINCT_SHARE = 0.8
# Serial numbers show only in so many rows. They lie this close on average, or this
# share of them rise from one row to the next.
_LEAST_SERIAL_ROWS = 30
_WIDEST_SERIAL_STEP = 4
_RISING_SHARE = 0.95
# Cells that hold lists are looked for in so many first rows.
_GLANCE_CELLS = 100


@dataclass(frozen=True)
class Column:
    """How one column is read.

    `kind` is "number", "date", "category" or "ignored"; `note` is a date's format or
    why it is ignored.

    `reach` is the largest standardised size seen in fit, and `rare_share` the share of
    pooled categories. `spellings` gives the code of each category as it was written,
    for exported models. A number that `is_rounded` is read as float32, so that it is
    the same from a float32 array and from its text.
    """

    name: str
    kind: str
    note: str = ""
    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    categories: list[str] = field(default_factory=list)
    reach: float = 0.0
    rare_share: float = 0.0
    spellings: dict[str, int] = field(default_factory=dict)
    is_rounded: bool = False

    @property
    def is_notable(self) -> bool:
        """Whether it is ignored for a reason that the user may not expect."""
        return self.note.startswith("copies") or self.note == "is an identifier"

    def values(self, column: pd.Series) -> NDArray[np.float64]:
        if self.kind == "date":
            return read_dates(column, self.note)[0]
        return cells.read_numbers(column)


@dataclass(frozen=True)
class Table:
    """Standardised numbers (NaN if missing) and category codes, as (rows, columns).

    Rows that are images have their `identity`, since embeddings differ in the last bits
    between machines. For a model that reads S, `sensitive` holds its features. For the
    user's own model, `own_scores` holds its answers.
    """

    numbers: NDArray[np.float32]
    codes: NDArray[np.int32]
    identity: NDArray[np.uint32] | None = None
    sensitive: NDArray[np.float32] | None = None
    own_scores: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[Any] | slice) -> "Table":
        identity = None if self.identity is None else self.identity[rows]
        sensitive = None if self.sensitive is None else self.sensitive[rows]
        scores = None if self.own_scores is None else self.own_scores[rows]
        return Table(self.numbers[rows], self.codes[rows], identity, sensitive, scores)

    def routes(self) -> NDArray[np.int64]:
        """The hash that picks each row's fold."""
        if self.identity is not None:
            return self.identity[:, -1].astype(np.int64)
        return linear_hash(np.hstack([steps(self.numbers), self.codes]))

    def words(self) -> NDArray[np.uint32]:
        """Each row's values as bits that are equal whenever the values are."""
        if self.identity is not None:
            return self.identity
        return np.hstack([float_words(self.numbers), self.codes.view(np.uint32)])


def float_words(numbers: NDArray[np.float32]) -> NDArray[np.uint32]:
    # Adding zero turns -0.0 into 0.0, and NaN has many bit patterns.
    canonical = np.where(np.isnan(numbers), np.float32(np.inf), numbers + np.float32(0))
    return canonical.view(np.uint32)


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    has_names: bool

    @classmethod
    def fit(
        cls,
        X: pd.DataFrame,
        withheld: Mapping[int, str],
        types: Mapping[Any, Any],
        for_learning: bool = True,
        most_categories: int = MAX_CATEGORIES,
    ) -> Self:
        """`withheld` maps positions of columns that must not be features to why.

        An audit is not `for_learning`: serial numbers may leak, so they stay, and a
        constant table is no error.
        """
        if not 0 < X.shape[1] <= MAX_COLUMNS:
            raise InputError(
                f"X has {X.shape[1]:,} feature(s) (shape={X.shape}) while a minimum of "
                f"1 is required, and the limit is {MAX_COLUMNS:,}."
            )
        keys = list(column_positions(X))
        stated = {cells.name_key(name): kind for name, kind in types.items()}
        if unknown := sorted(set(stated) - set(keys)):
            raise InputError(
                f"A type is given for {unknown}, but X has no such column. "
                "Check the spelling."
            )
        columns = [
            Column(str(name), "ignored", withheld[at])
            if at in withheld
            else _understand(
                column, stated.get(keys[at]), for_learning, most_categories
            )
            for at, (name, column) in enumerate(X.items())
        ]
        if for_learning and all(column.kind == "ignored" for column in columns):
            reasons = "; ".join(
                f"{column.name!r} {column.note}" for column in columns[:5]
            )
            raise InputError(
                f"No column of X can be learned from: {reasons}. Give other columns."
            )
        return cls(columns, any(isinstance(name, str) for name in X.columns))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @property
    def numbers(self) -> list[Column]:
        return [column for column in self.columns if column.kind in ("number", "date")]

    @property
    def categories(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "category"]

    @property
    def class_counts(self) -> list[int]:
        """Codes per category column. The last is for every rare or unseen value."""
        return [len(column.categories) + 1 for column in self.categories]

    @classmethod
    def unscaled(cls, width: int) -> Self:
        """For embeddings that are still being learned, and have no statistics."""
        return cls([Column(str(at), "number") for at in range(width)], has_names=False)

    def table(self, sample: Sample) -> Table:
        return replace(
            self.read(sample.X),
            identity=None if sample.images is None else sample.images.identity,
        )

    def read(self, X: pd.DataFrame) -> Table:
        position = self._locate(X)
        numbers = self._read_numbers(
            X.take([position[column.name] for column in self.numbers], axis=1)
        )
        categories = self.categories
        written = X.take([position[column.name] for column in categories], axis=1)
        codes = np.empty((len(categories), len(X)), dtype=np.int32)
        for at, (_, labels) in enumerate(written.items()):
            known = categories[at].categories
            codes[at] = cells.label_codes(labels, known, len(known), len(known))
        return Table(numbers, np.ascontiguousarray(codes.T))

    def drift(self, table: Table) -> dict[str, dict[str, int]]:
        """How many values of each column are unlike those in fit. Images have none."""
        if table.identity is not None:
            return {}
        found: dict[str, dict[str, int]] = {}
        numbers = self.numbers
        limits = np.array([2 * each.reach for each in numbers], dtype=np.float32)
        # Few cells are odd, so finding them is quicker than a sum over each column.
        odd = np.flatnonzero(~(np.abs(table.numbers) <= limits))
        odd_columns = odd % len(numbers)
        is_gap = np.isnan(table.numbers.flat[odd])
        n_far = np.bincount(odd_columns[~is_gap], minlength=len(numbers))
        n_gaps = np.bincount(odd_columns[is_gap], minlength=len(numbers))
        for at in np.flatnonzero(n_far + n_gaps):
            name = numbers[at].name
            if n_far[at]:
                found[name] = {"far out of range": int(n_far[at])}
            if n_gaps[at] and not numbers[at].has_gaps:
                found.setdefault(name, {})["missing"] = int(n_gaps[at])
        for column, codes in zip(self.categories, table.codes.T, strict=True):
            count = int(np.count_nonzero(codes == len(column.categories)))
            usual = column.rare_share * len(table)
            # Twice the usual count, and four standard deviations, may still be chance.
            if count > 2 * usual + 4 * usual**0.5:
                found[column.name] = {"unseen": count}
        return found

    def date_formats(self, X: pd.DataFrame) -> dict[str, str]:
        """How `read` takes each column of dates that has any."""
        dates = [column for column in self.columns if column.kind == "date"]
        position = self._locate(X) if dates else {}
        readings = {
            column.name: read_dates(X.iloc[:, position[column.name]], column.note)
            for column in dates
        }
        return {
            name: spelling
            for name, (days, spelling) in readings.items()
            if not np.isnan(days).all()
        }

    def _read_numbers(self, X: pd.DataFrame) -> NDArray[np.float32]:
        columns = self.numbers
        has_dates = any(column.kind == "date" for column in columns)
        if has_dates or any(dtype.kind not in "fiu" for dtype in X.dtypes):
            values = np.empty(X.shape, order="F")
            unread = np.arange(len(columns))
        else:
            # One block copy serves embeddings, which have thousands of columns.
            values = X.to_numpy(np.float64, na_value=np.nan, copy=True)
            # Reading such a column alone names its bad cell.
            unread = np.flatnonzero(np.isinf(values).any(axis=0))
        for at in unread:
            values[:, at] = columns[at].values(X.iloc[:, at])
        is_rounded = np.array([column.is_rounded for column in columns], dtype=bool)
        np.copyto(values, _as_float32(values), where=is_rounded)
        values -= [column.mean for column in columns]
        values /= [column.scale for column in columns]
        values.clip(-FARTHEST, FARTHEST, out=values)
        return np.ascontiguousarray(values, dtype=np.float32)

    def _locate(self, X: pd.DataFrame) -> dict[str, int]:
        """Where in X each column is, by its name in fit."""
        if self.has_names and any(isinstance(name, str) for name in X.columns):
            found = column_positions(X)
            used = {
                column.name: cells.name_key(column.name)
                for column in self.columns
                if column.kind != "ignored"
            }
            if missing := [name for name, key in used.items() if key not in found]:
                advice = "Add them, empty if unknown."
                if len(missing) == len(used):
                    advice = cells.header_advice(X)
                raise InputError(
                    f"The model needs the column(s) {missing[:10]}. {advice}"
                )
            return {name: found[key] for name, key in used.items()}
        if X.shape[1] != len(self.columns):
            raise InputError(
                f"X has {X.shape[1]} features, but fairneck is expecting "
                f"{len(self.columns)} features as input. Pass the columns that fit was "
                "given."
            )
        # A frame with numbered columns can be reordered like any other.
        numbered = {str(name): at for at, name in enumerate(X.columns)}
        in_order = {column.name: at for at, column in enumerate(self.columns)}
        return numbered if numbered.keys() == in_order.keys() else in_order


def _understand(
    column: pd.Series, stated: str | None, for_learning: bool, most_categories: int
) -> Column:
    name = str(column.name)
    if column.dtype.kind == "O":
        # This refuses cells that hold lists.
        cells.factorize(column.iloc[:_GLANCE_CELLS])
    is_format = "%" in str(stated)
    if not is_format and str(stated) not in ("None", "number", "category", "date"):
        raise InputError(
            f"Column {name!r}: {stated!r} is not a type. Use number, category, date or "
            "a format like %d/%m/%Y."
        )
    kind = stated or _kind_of(column)
    if kind == "category":
        return _understand_categories(column, most_categories, stated is None)
    if kind == "number":
        values = cells.read_numbers(column)
        spelling = ""
    else:
        values, spelling = read_dates(column, kind if is_format else "")
        kind = "date"
    known = values[~np.isnan(values)]
    has_gaps = len(known) < len(values)
    if len(known) == 0 or (known.min() == known.max() and not has_gaps):
        return Column(name, "ignored", "is constant")
    if for_learning and stated is None and kind == "number" and is_serial_number(known):
        return Column(name, "ignored", "is an identifier")
    mean = float(known.mean())
    scale = float(known.std() or 1)
    reach = float(np.ceil(abs(known - mean).max() / scale))
    rounding = abs(_as_float32(known) - known).max()
    is_rounded = bool(rounding <= _HARMLESS_ROUNDING * scale)
    return Column(
        name, kind, spelling, mean, scale, has_gaps, reach=reach, is_rounded=is_rounded
    )


def _kind_of(column: pd.Series) -> str:
    if holds_dates(column):
        return "date"
    return "number" if cells.holds_numbers(column) else "category"


def _as_float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def is_serial_number(values: NDArray[np.float64]) -> bool:
    """Whole numbers that never repeat, and that count up or fill their range."""
    start = values[:_LEAST_SERIAL_ROWS]
    if len(start) < _LEAST_SERIAL_ROWS or (start % 1).any():
        return False
    if (values % 1).any() or not pd.Index(values).is_unique:
        return False
    is_dense = np.ptp(values) < _WIDEST_SERIAL_STEP * len(values)
    return bool(is_dense or (np.diff(values) > 0).mean() > _RISING_SHARE)


def _understand_categories(
    column: pd.Series, most_categories: int, may_identify: bool
) -> Column:
    name = str(column.name)
    rows, keys, written = cells.distinct_labels(column)
    counts = pd.Series(np.bincount(rows, minlength=len(keys))).groupby(keys).sum()
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    if len(counts) < 2:
        return Column(name, "ignored", "is constant")
    least_count = np.clip(len(column) // _ROWS_PER_OCCURRENCE, 1, _ENOUGH_OCCURRENCES)
    kept = counts[counts >= least_count].index[:most_categories]
    hardly_repeats = len(counts) > max(_FEW_LABELS, _DISTINCT_SHARE * len(column))
    if len(kept) == 0 or (may_identify and hardly_repeats):
        return Column(name, "ignored", "is an identifier")
    code_of = {key: code for code, key in enumerate(sorted(kept))}
    spellings = {
        str(cell): code_of[key]
        for key, cell in zip(keys, written, strict=True)
        if key in code_of and key
    }
    rare_share = float(1 - counts[kept].sum() / len(column))
    return Column(
        name,
        "category",
        categories=list(code_of),
        rare_share=rare_share,
        spellings=spellings,
    )
