"""A network's first layer as a sparse product, which skips a table's zeros and ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.data.schema import Table
from fairneck.models.features import Features


@dataclass(frozen=True)
class SparseLayer:
    """`features.features(table) @ weight`, without the features being made.

    What a number adds to the layer is linear between its corners: its knots and the
    two points where it is clipped. So it takes two terms, the value at the corner below
    it and the slope from there, however many ramps it has. A category takes one term.

    `corners` is (numbers, corners), padded with infinity. `terms` has a row for the
    value at each corner, then a row for each slope, and then the rows of `weight`.
    """

    features: Features
    corners: NDArray[np.float32]
    terms: NDArray[np.float32]

    @classmethod
    def of(cls, features: Features, weight: NDArray[np.float32]) -> Self:
        """`weight` is (inputs, outputs), and its first rows are for the features."""
        clip = features.clip
        n_numbers = len(features.knots)
        n_corners = 2 + max(map(len, features.knots), default=0)
        corners = np.full((n_numbers, n_corners), np.inf, dtype=np.float32)
        values = np.zeros((n_numbers, n_corners, weight.shape[1]))
        slopes = np.zeros_like(values)
        source, starts, widths = features.ramps
        for number, knots in enumerate(features.knots):
            own = np.unique(np.array([-clip, *knots, clip], dtype=np.float32))
            places = own.astype(np.float64)[:, None]
            ramps = np.flatnonzero(np.equal(source, number))
            heights = ((places - starts[ramps]) / widths[ramps]).clip(0, 1)
            added = places.clip(-clip, clip) * weight[number]
            added += heights @ weight[n_numbers + ramps]
            corners[number, : len(own)] = own
            values[number, : len(own)] = added
            rises = np.diff(added, axis=0)
            slopes[number, : len(own) - 1] = rises / np.diff(places, axis=0)
        return cls(
            features, corners, np.vstack([*values, *slopes, weight], dtype=np.float32)
        )

    def __call__(self, table: Table) -> NDArray[Any]:
        """(rows, outputs). Each row's terms are summed alone, in a fixed order."""
        from scipy.sparse import csr_array  # Slow to load.

        is_missing = np.isnan(table.numbers)
        numbers = np.where(is_missing, np.float32(0), table.numbers)
        n_numbers = numbers.shape[1]
        first_weight = 2 * self.corners.size
        first_mark = first_weight + n_numbers + len(self.features.ramps[0])
        pairs = [
            *self._number_terms(numbers),
            *self._mark_terms(is_missing, table.codes, first_mark),
        ]
        places = _by_row([place for place, _ in pairs], np.int32)
        factors = _by_row([factor for _, factor in pairs], np.float32)
        row_starts = np.arange(len(table) + 1, dtype=np.int32) * places.shape[1]
        chosen = csr_array(
            (factors.ravel(), places.ravel(), row_starts),
            shape=(len(table), len(self.terms)),
        )
        sums: NDArray[Any] = chosen @ self.terms
        if len(self.corners) == n_numbers:
            return sums
        # Numbers without ramps, such as embeddings, have no zeros to skip.
        clipped = numbers.clip(-self.features.clip, self.features.clip)
        weight = self.terms[first_weight : first_weight + n_numbers]
        return np.asarray(sums + clipped.astype(np.float64) @ weight)

    def _number_terms(
        self, numbers: NDArray[np.float32]
    ) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Rows of `terms` and their factors, each as (numbers with ramps, rows)."""
        n_numbers, n_corners = self.corners.shape
        columns = np.maximum(numbers.T[:n_numbers], self.corners[:, :1], order="C")
        # Counting the corners passed has no branches, unlike a binary search.
        is_passed = self.corners[:, 1:, None] <= columns[:, None]
        n_passed = is_passed.view(np.uint8).sum(axis=1, dtype=np.uint8)
        below = n_passed + n_corners * np.arange(n_numbers, dtype=np.int32)[:, None]
        return [
            (below, np.ones_like(columns)),
            (below + self.corners.size, columns - self.corners.take(below)),
        ]

    def _mark_terms(
        self, is_missing: NDArray[np.bool_], codes: NDArray[np.int32], first: int
    ) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """The same for missing numbers and categories, whose rows begin at `first`."""
        gaps = is_missing.T[self.features.with_gaps]
        gap_places = first + np.arange(len(gaps))[:, None]
        widths = np.array(self.features.class_counts, dtype=np.int32)[:, None] - 1
        starts = first + len(gaps) + widths.cumsum(axis=0, dtype=np.int32) - widths
        columns = np.ascontiguousarray(codes.T)
        is_known = columns < widths
        return [
            (np.broadcast_to(gap_places, gaps.shape), gaps),
            (np.where(is_known, starts + columns, 0), is_known),
        ]


def _by_row(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    """From parts of (terms, rows) to one contiguous (rows, terms)."""
    shape = (parts[0].shape[1], sum(map(len, parts)))
    joined: NDArray[Any] = np.empty(shape, dtype)
    np.concatenate(parts, out=joined.T)
    return joined
