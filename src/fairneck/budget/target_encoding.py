"""Turn categories into numbers by what they say of the label.

One split of such a number can part hundreds of categories, where one-hot inputs need a
split for each. A linear model can read it too.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.maths.margins import Floats

# A category counts as if it also had this many average rows.
_SMOOTHING_ROWS = 10
# Each column gets a number for each of the largest classes, up to this many.
_MOST_CLASSES = 8
_INNER_FOLDS = 5
# Among more categories than this, trees would learn from a row's own label.
_MANY_CATEGORIES = 64


@dataclass(frozen=True)
class TargetEncoding:
    """`tables` has a (codes, width) array for each column.

    The others are the fitted rows' encodings. In `cross_fitted`, no row's own label has
    a part. `for_trees` has that only for columns with many categories.
    """

    tables: list[NDArray[np.float32]]
    cross_fitted: NDArray[np.float32]
    for_trees: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        codes: NDArray[np.int32],
        class_counts: list[int],
        labels: NDArray[Any],
        n_classes: int,
        weights: Floats,
        people: NDArray[np.intp],
    ) -> Self:
        """`n_classes` is 0 for a number. `people` numbers them in random order."""
        outcomes = labels[:, None]
        if n_classes:
            largest = np.argsort(
                -np.bincount(labels, minlength=n_classes), kind="stable"
            )
            outcomes = (
                labels[:, None] == largest[: 1 if n_classes == 2 else _MOST_CLASSES]
            )
        prior = (weights @ outcomes + 0.5 * bool(n_classes)) / (weights.sum() + 1)

        def encode(sums: Floats, rows: Floats) -> NDArray[np.float32]:
            means = (sums + _SMOOTHING_ROWS * prior) / (
                rows[..., None] + _SMOOTHING_ROWS
            )
            effects = (
                _log_odds(means) - _log_odds(prior) if n_classes else means - prior
            )
            return np.asarray(effects, dtype=np.float32)

        inner_fold = people % _INNER_FOLDS
        tables = []
        cross_fitted = [np.empty((len(labels), 0), dtype=np.float32)]
        for_trees = cross_fitted.copy()
        for column, n_codes in zip(codes.T, class_counts, strict=True):
            places = inner_fold * n_codes + column
            size = _INNER_FOLDS * n_codes
            rows = np.bincount(places, weights, size).reshape(_INNER_FOLDS, n_codes)
            sums = np.stack(
                [np.bincount(places, weights * each, size) for each in outcomes.T],
                axis=-1,
            )
            sums = sums.reshape(_INNER_FOLDS, n_codes, -1)
            tables.append(encode(sums.sum(axis=0), rows.sum(axis=0)))
            others = encode(sums.sum(axis=0) - sums, rows.sum(axis=0) - rows)
            cross_fitted.append(others[inner_fold, column])
            for_trees.append(
                cross_fitted[-1] if n_codes > _MANY_CATEGORIES else tables[-1][column]
            )
        return cls(tables, np.hstack(cross_fitted), np.hstack(for_trees))


def _log_odds(probabilities: Floats) -> Floats:
    probabilities = probabilities.clip(1e-6, 1 - 1e-6)
    return np.asarray(np.log(probabilities / (1 - probabilities)))
