"""A network's first layer as table look-ups, which skip the zeros and ones that fill a table's features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from fairneck.data.features import Features
from fairneck.data.schema import Table

# The look-ups are built from a square of about this side.
_MOST_FEATURES = 2048


@dataclass(frozen=True)
class Lookup:
    """What each column adds to the layer is piecewise linear in a number, and constant in a category.

    `effects` has a row for each corner of each number, then one for its gap, and a row for each category.
    `places` and `widths` give each row's value and its distance to the next. `corners` is (numbers, most, 1).
    """

    corners: NDArray[np.float32]
    starts: NDArray[np.int32]
    places: NDArray[np.float32]
    widths: NDArray[np.float32]
    effects: Tensor
    base: Tensor

    @classmethod
    def of(cls, features: Features, weight: Tensor, bias: Tensor) -> Self | None:
        """`weight` is (outputs, features). None where a dense product is as fast, as it is for embeddings."""
        n_columns, width = (
            len(features.knots) + len(features.class_counts),
            weight.shape[1],
        )
        # Where numbers are too many for ramps, `features` lists none of them.
        n_listed = (
            len(features.knots) + len(features.ramps[0]) + len(features.with_gaps)
        )
        if (
            n_listed + sum(count - 1 for count in features.class_counts) != width
            or not 4 * n_columns < width <= _MOST_FEATURES
        ):
            return None
        corners = [
            np.unique(
                np.array([-features.clip, *knots, features.clip], dtype=np.float32)
            )
            for knots in features.knots
        ]
        values: list[NDArray[np.float32]] = [
            np.append(each, np.float32(np.nan)) for each in corners
        ]
        values += [
            np.arange(count, dtype=np.float32) for count in features.class_counts
        ]
        starts = np.cumsum([0, *map(len, values)], dtype=np.int32)
        # The last row is zero throughout, and the others differ from it in one column.
        cells = np.zeros((starts[-1] + 1, len(values)), dtype=np.float32)
        for column, each in enumerate(values):
            cells[starts[column] : starts[column + 1], column] = each
        dense = features(
            Table(cells[:, : len(corners)], cells[:, len(corners) :].astype(np.int32))
        )
        layer = torch.from_numpy(dense).double() @ weight.double().T
        padded = np.full(
            (len(corners), max(map(len, corners), default=1), 1),
            np.inf,
            dtype=np.float32,
        )
        for column, each in enumerate(corners):
            padded[column, : len(each), 0] = each
        places = np.concatenate(values)
        effects = (layer[:-1] - layer[-1]).float()
        return cls(
            padded,
            starts,
            places,
            np.diff(places, append=np.float32(np.nan)),
            effects,
            layer[-1] + bias,
        )

    def __call__(self, table: Table) -> Tensor:
        """(rows, outputs) in float64. Each row is summed alone, so its result does not depend on its batch."""
        n_numbers = len(self.corners)
        numbers = np.maximum(table.numbers.T, self.corners[:, :1, 0], order="C")
        # Counting the corners passed has no branches, so it beats a binary search. A gap passes none.
        passed = (
            (self.corners <= numbers[:, None]).view(np.uint8).sum(1, dtype=np.uint8)
        )
        below = (
            np.where(
                passed,
                self.starts[:n_numbers, None] + passed,
                self.starts[1 : n_numbers + 1, None],
            )
            - 1
        )
        # At a gap and past the last corner this is NaN, which `fmax` turns into zero.
        above = np.fmax(
            (numbers - self.places.take(below)) / self.widths.take(below), 0
        )
        rows = np.hstack(
            [below.T, (below + (above > 0)).T, table.codes + self.starts[n_numbers:-1]],
            dtype=np.int32,
        )
        shares = np.hstack(
            [1 - above.T, above.T, np.ones(table.codes.shape, dtype=np.float32)]
        )
        sums = embedding_bag(
            torch.from_numpy(rows),
            self.effects,
            mode="sum",
            per_sample_weights=torch.from_numpy(shares),
        )
        return sums.double().add_(self.base)
