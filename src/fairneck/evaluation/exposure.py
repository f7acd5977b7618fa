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

_GLANCE_ROWS = 2000
# Chance merges fewer of a column's values than this in float32.
_MOST_MERGED = 0.01
_TEXT_FEATURES = 1 << 16
_MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Exposure:
    """`numbers` has the numbers and frequent categories. `text` is a sparse matrix for the columns that it cuts short."""

    numbers: Matrix
    text: Any = None

    @classmethod
    def of(cls, frame: pd.DataFrame, rows: Rows) -> Self:
        """The columns are understood from `rows` alone."""
        numbers, schema = dense_with_schema(frame, rows, None)
        _rank_crushed_columns(numbers, frame, schema)
        texts = [
            _hashed(frame.iloc[:, at], at)
            for at, column in enumerate(schema.columns)
            if column.rare_share
            or column.note == "is an identifier"
            or (
                column.kind != "category"
                and is_written_as_codes(frame.iloc[:_GLANCE_ROWS, at])
            )
        ]
        return cls(numbers, sum(texts) if texts else None)


def _rank_crushed_columns(numbers: Matrix, frame: pd.DataFrame, schema: Schema) -> None:
    """Beside a value such as 1e12, standardising leaves 0 and 1 equal. Their ranks still differ."""
    places = [
        at
        for at, column in enumerate(schema.columns)
        if column.kind in ("number", "date")
    ]
    for at, (place, column) in enumerate(zip(places, schema.numbers, strict=True)):
        glance = column.values(frame.iloc[:_GLANCE_ROWS, place])
        known = ~np.isnan(glance)
        if len(np.unique(numbers[:_GLANCE_ROWS, at][known])) < (1 - _MOST_MERGED) * len(
            np.unique(glance[known])
        ):
            ranks = rankdata(
                np.nan_to_num(column.values(frame.iloc[:, place]), nan=column.mean)
            )
            numbers[:, at] = (ranks - ranks.mean()) / ranks.std()


def _hashed(column: pd.Series, place: int) -> Any:
    codes, cells = factorize(column)
    hasher = FeatureHasher(_TEXT_FEATURES, input_type="string", alternate_sign=False)
    return hasher.transform(
        _pieces(str(cell), place) for cell in [*cells.tolist(), ""]
    )[codes]


def _pieces(cell: str, place: int) -> Iterator[str]:
    """The whole text, its words, its length and its runs of three characters."""
    yield f"{place}={cell}"
    yield f"{place}#{len(cell)}"
    padded = f"^{cell[:_MOST_CHARACTERS]}$"
    for word in cell[:_MOST_CHARACTERS].split():
        yield f"{place} {word}"
    for start in range(len(padded) - 2):
        yield f"{place}:{padded[start : start + 3]}"
