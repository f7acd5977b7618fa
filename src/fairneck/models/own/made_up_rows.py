"""Rows that belong to nobody, by which a model file knows the user's estimator."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairneck.io.cells import Label, plain_label

# Two models that agree on this many rows are the same one.
N_ROWS = 32
# So many fitted rows show which values are common.
_MOST_ROWS = 2000
# A rarer label could name a person.
_LEAST_COUNT = 5


@dataclass(frozen=True)
class MadeUpColumn:
    """Quantiles or common labels of one column, shuffled apart from the other columns.

    The first cell is the typical one: the median, or the commonest label.
    """

    name: str
    dtype: str
    cells: list[Label]

    @classmethod
    def of(cls, column: pd.Series, rng: np.random.Generator) -> Self:
        known = column.iloc[:_MOST_ROWS].dropna()
        shares = rng.permutation((np.arange(N_ROWS) + 0.5) / N_ROWS)
        if column.dtype.kind in "iufmM":
            shares[0] = 0.5
            ordered = known.sort_values().array
        else:
            shares[0] = 0
            counts = known.value_counts()
            counts = counts[counts >= _LEAST_COUNT]
            ordered = counts.index.repeat(counts).array
        if len(ordered):
            picked = ordered.take((shares * len(ordered)).astype(int)).tolist()
        else:
            # Free text has no common value, and an empty column has none at all.
            picked = ["" if len(known) else None] * N_ROWS
        return cls(str(column.name), str(column.dtype), list(map(plain_label, picked)))

    def series(self) -> pd.Series:
        return pd.Series(self.cells, name=self.name).astype(self.dtype)

    def with_typical(self, column: pd.Series) -> pd.Series:
        """The column's cells, then the typical one."""
        if not isinstance(column.dtype, pd.CategoricalDtype):
            return pd.concat([column, self.series()[:1]], ignore_index=True)
        # A category such as an interval is kept as its text.
        by_cell = {plain_label(each): each for each in column.cat.categories}
        typical = by_cell.get(self.cells[0], self.cells[0])
        if typical is not None and typical not in column.cat.categories:
            column = column.cat.add_categories([typical])
        last = pd.Series([typical], dtype=column.dtype)
        return pd.concat([column, last], ignore_index=True)
