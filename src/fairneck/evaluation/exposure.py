"""All of an audited table, in the forms that attackers read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.feature_extraction import FeatureHasher

from fairneck.data.sample import Rows
from fairneck.data.schema import Schema
from fairneck.evaluation.learners import Matrix, dense_with_schema
from fairneck.io.cells import factorize, is_written_as_codes

# How a column is written shows in its first rows.
_GLANCE_ROWS = 2000
# Chance merges fewer of a column's values than this in float32.
_MOST_MERGED = 0.01
# These bound the memory that columns of text take.
_TEXT_FEATURES = 1 << 16
_MOST_CHARACTERS = 200
# Tables of facts seldom have so many columns of numbers.
_LEAST_NUMBERS_IN_EMBEDDING = 32


@dataclass(frozen=True)
class Exposure:
    """`numbers` has the numbers and frequent categories.

    `text` is a sparse matrix for the columns that it cuts short.
    """

    numbers: Matrix
    text: Any = None
    is_embedding: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, rows: Rows) -> Self:
        """The columns are understood from `rows` alone."""
        numbers, schema = dense_with_schema(frame, rows, {})
        _rank_crushed_columns(numbers, frame, schema)
        glance = frame.iloc[:_GLANCE_ROWS]
        texts = []
        for at, (column, dtype) in enumerate(
            zip(schema.columns, frame.dtypes, strict=True)
        ):
            is_cut_short = column.rare_share or column.note == "is an identifier"
            may_be_codes = column.kind != "category" and dtype.kind not in "fiu"
            if is_cut_short or (
                may_be_codes and is_written_as_codes(glance.iloc[:, at])
            ):
                texts.append(_hashed(frame.iloc[:, at], at))
        is_embedding = len(schema.numbers) >= _LEAST_NUMBERS_IN_EMBEDDING
        return cls(numbers, sum(texts) if texts else None, is_embedding)


def _rank_crushed_columns(numbers: Matrix, frame: pd.DataFrame, schema: Schema) -> None:
    """Beside a value such as 1e12, standardising leaves 0 and 1 equal.

    Their ranks still differ.
    """
    places = [
        at
        for at, column in enumerate(schema.columns)
        if column.kind in ("number", "date")
    ]
    columns = schema.numbers
    glance = frame.iloc[:_GLANCE_ROWS]
    # A column whose values still nearly all differ has lost none.
    steps = np.diff(np.sort(numbers[:_GLANCE_ROWS, : len(places)].T, axis=1), axis=1)
    n_left = 1 + np.count_nonzero(steps, axis=1)
    for at in np.flatnonzero(n_left < (1 - _MOST_MERGED) * len(glance)):
        column = columns[at]
        given = column.values(glance.iloc[:, places[at]])
        known = ~np.isnan(given)
        n_given = len(np.unique(given[known]))
        n_standardised = len(np.unique(numbers[:_GLANCE_ROWS, at][known]))
        if n_standardised < (1 - _MOST_MERGED) * n_given:
            values = column.values(frame.iloc[:, places[at]])
            ranks = rankdata(np.nan_to_num(values, nan=column.mean))
            numbers[:, at] = (ranks - ranks.mean()) / ranks.std()


def _hashed(column: pd.Series, place: int) -> Any:
    codes, cells = factorize(column)
    hasher = FeatureHasher(_TEXT_FEATURES, input_type="string", alternate_sign=False)
    # The last text is for the code of empty cells, -1.
    texts = [*map(str, cells.tolist()), ""]
    return hasher.transform(_pieces(text, place) for text in texts)[codes]


def _pieces(cell: str, place: int) -> Iterator[str]:
    """The whole text, its words, its length and its runs of three characters."""
    yield f"{place}={cell}"
    yield f"{place}#{len(cell)}"
    padded = f"^{cell[:_MOST_CHARACTERS]}$"
    for word in cell[:_MOST_CHARACTERS].split():
        yield f"{place} {word}"
    for start in range(len(padded) - 2):
        yield f"{place}:{padded[start : start + 3]}"
