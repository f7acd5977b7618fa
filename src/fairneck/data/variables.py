"""One column of the target or of an attribute: its labels, or its bins."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.errors import InputError
from fairneck.io import cells
from fairneck.io.cells import MISSING, holds_numbers, name_key, read_numbers

# Up to this many distinct numbers are labels, as each can then be compared with the
# others.
MAX_NUMERIC_LABELS = 20
QUARTILES = (0.25, 0.5, 0.75)
UNKNOWN = -1
_UNSEEN = -2
# More would bury the claim that they are part of.
_MOST_LABELS_SHOWN = 8
# Codes are few, and each has many rows. Measurements are neither.
_MOST_CODES = 200
_LEAST_ROWS_PER_CODE = 20

Codes = NDArray[np.int64]
# "category", "number", or the points at which to cut a number.
ColumnType = str | Sequence[float]


@dataclass(frozen=True)
class Variable:
    """Either a set of labels, or a number with bins.

    A bin holds the values up to and including its edge.
    """

    name: str
    keys: list[str]
    labels: list[Any]
    edges: list[float] | None = None
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(
        cls, column: pd.Series, kind: ColumnType, bin_rows: NDArray[Any] | None
    ) -> Self:
        """Bins come from `bin_rows`. Labels come from all rows, so none is missed."""
        if isinstance(kind, str) and kind == "category":
            return cls.of_labels(column)
        values = read_numbers(column if bin_rows is None else column.take(bin_rows))
        values = values[~np.isnan(values)]
        if len(values) == 0:
            raise InputError(
                f"Column {column.name!r} has too few values to form bins. Give more "
                "rows."
            )
        edges = (
            _quartiles(values)
            if isinstance(kind, str) and kind == "number"
            else _cut_points(kind, column)
        )
        inner = [f"over {low:.10g} to {high:.10g}" for low, high in pairwise(edges)]
        names = [f"up to {edges[0]:.10g}", *inner, f"over {edges[-1]:.10g}"]
        return cls(
            name_of(column),
            names,
            names,
            edges,
            float(values.mean()),
            float(values.std() or 1),
        )

    @classmethod
    def of_labels(cls, column: pd.Series) -> Self:
        """The user's own values, as first written, in the order of `np.unique`."""
        if not pd.api.types.is_numeric_dtype(column) and holds_numbers(column):
            column = column.mask(_numeric_gaps(column))
        _, keys, written = cells.distinct_labels(column)
        labels: dict[str, Any] = {}
        for key, cell in zip(keys, written, strict=True):
            if key != MISSING:
                labels.setdefault(key, cells.plain_label(cell))
        are_numbers = all(isinstance(label, int | float) for label in labels.values())
        order = sorted(
            labels, key=lambda key: labels[key] if are_numbers else str(labels[key])
        )
        return cls(name_of(column), order, [labels[key] for key in order])

    @property
    def is_continuous(self) -> bool:
        return self.edges is not None

    @property
    def _has_numbers(self) -> bool:
        return not np.isnan(cells.parse_numbers(pd.Series(self.keys))[0]).all()

    @property
    def description(self) -> str:
        """The name, with the groups or the bins.

        Bins are always shown, since a claim holds only between them.
        """
        name = self.name or "the unnamed attribute"
        shown = "; ".join(str(label).strip() for label in self.labels)
        if self.is_continuous:
            return f"{name} (bins: {shown})"
        if len(self.keys) > _MOST_LABELS_SHOWN:
            return f"{name} ({len(self.keys)} groups)"
        return f"{name} ({shown})"

    def without(self, group_names: Collection[str]) -> "Variable":
        """Only for describing the groups that remain, whose codes are then others."""
        kept = [
            at for at in range(len(self.keys)) if self.group_name(at) not in group_names
        ]
        keys = [self.keys[at] for at in kept]
        return replace(self, keys=keys, labels=[self.labels[at] for at in kept])

    def group_name(self, code: int) -> str:
        if code == UNKNOWN:
            return f"{self.name} unknown".strip()
        label = str(self.labels[code]).strip()
        if not self.name:
            return label
        return (
            f"{self.name} {label}" if self.is_continuous else f"{self.name} = {label}"
        )

    def example(self, code: int) -> Any:
        """A value with this code."""
        if code == UNKNOWN:
            return None
        if self.edges is None:
            return self.labels[code]
        return [*self.edges, self.edges[-1] + self.scale / 2][code]

    def codes(self, column: pd.Series) -> Codes:
        """Each row's label or bin, UNKNOWN where missing."""
        if self.is_continuous:
            return self.bins_of(read_numbers(column))
        codes = cells.label_codes(column, self.keys, other=_UNSEEN, missing=UNKNOWN)
        # The labels decide what is missing, and not the rows that happen to be here.
        if (codes == _UNSEEN).any() and self._has_numbers:
            codes[(codes == _UNSEEN) & _numeric_gaps(column)] = UNKNOWN
        if (codes == _UNSEEN).any():
            row = int((codes == _UNSEEN).argmax())
            raise InputError(
                f"Column {column.name!r}, row {column.index[row]}: "
                f"{str(column.iloc[row])!r} was not seen in fit. Use one of "
                f"{self.labels[:10]}, or leave the cell empty."
            )
        return codes

    def bins_of(self, values: NDArray[np.float64]) -> Codes:
        assert self.edges is not None
        return np.where(np.isnan(values), UNKNOWN, np.searchsorted(self.edges, values))

    def features(self, column: pd.Series) -> NDArray[np.float32]:
        """What a network is told of this variable: (rows, width), NaN where missing."""
        if self.is_continuous:
            standardised = (read_numbers(column) - self.mean) / self.scale
            return standardised.astype(np.float32)[:, None]
        codes = self.codes(column)[:, None]
        return np.where(
            codes == UNKNOWN, np.nan, codes == np.arange(len(self.keys))
        ).astype(np.float32)

    def recognised_in(self, column: pd.Series) -> "Variable | None":
        """This variable with any new labels, or None if the column holds another."""
        are_named = bool(self.name and name_of(column))
        if are_named and name_key(self.name) != name_key(column.name):
            return None
        if self.is_continuous:
            is_same = holds_numbers(column) and (are_named or has_many_numbers(column))
            return self if is_same else None
        found = Variable.of_labels(column)
        codes = cells.label_codes(
            pd.Series(found.labels, dtype=object), self.keys, _UNSEEN, UNKNOWN
        )
        new = np.flatnonzero(codes == _UNSEEN)
        if len(new) == len(found.keys):
            return None
        keys = [found.keys[at] for at in new]
        labels = [found.labels[at] for at in new]
        return Variable(self.name, self.keys + keys, self.labels + labels)


def name_of(column: pd.Series) -> str:
    """Arrays number their columns, and a number is not a name."""
    return column.name if isinstance(column.name, str) else ""


def has_many_numbers(column: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(column):
        raise InputError(
            f"Column {column.name!r} holds dates. Give an age, a year or a label "
            "instead."
        )
    return (
        holds_numbers(column)
        and pd.Series(read_numbers(column)).nunique() > MAX_NUMERIC_LABELS
    )


def attribute_type(column: pd.Series, argument: str) -> str:
    """Bins would hide gaps between codes, so whole numbers are not binned unasked."""
    if not has_many_numbers(column) or cells.is_written_as_codes(column):
        return "category"
    if cells.has_fractions(column) and not _has_dotted_codes(column):
        return "number"
    name = name_of(column) or argument
    raise InputError(
        f"The attribute {name!r} holds {column.nunique():,} different numbers, which "
        f"may be codes of groups or a quantity. Say which: --type {name}=category for "
        f"groups, {name}=number for quartiles, or cut points such as {name}=25,40,65. "
        f"In Python, give the same in column_types={{{name!r}: ...}}, or pass the "
        "attribute as pd.Categorical(values) or pd.cut(values, edges)."
    )


def _has_dotted_codes(column: pd.Series) -> bool:
    """Few fractions that each recur, such as 1.1 to 9.3, may well be codes."""
    return bool(
        column.nunique() <= min(_MOST_CODES, len(column) / _LEAST_ROWS_PER_CODE)
    )


def _quartiles(values: NDArray[np.float64]) -> list[float]:
    cuts = np.unique(np.quantile(values, QUARTILES, method="lower"))
    if cuts[-1] == values.max():
        # The top bin would be empty, so the last cut moves down to the next value.
        cuts = np.unique(
            [*cuts[:-1], values[values < cuts[-1]].max(initial=values.min())]
        )
    return [float(cut) for cut in cuts]


def _cut_points(kind: ColumnType, column: pd.Series) -> list[float]:
    given = kind.split(",") if isinstance(kind, str) else kind
    try:
        points = [float(point) for point in given]
    except (TypeError, ValueError):
        points = []
    if not points or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise InputError(
            f"Column {column.name!r}: {kind!r} is not a type for a target or an "
            "attribute. Use category, number, or rising cut points such as 25,40,65."
        )
    return points


def _numeric_gaps(column: pd.Series) -> NDArray[np.bool_]:
    """Among numbers, "NA" and "-" are missing values, not labels."""
    values, unreadable = cells.parse_numbers(column)
    return np.asarray(np.isnan(values) & ~unreadable)
