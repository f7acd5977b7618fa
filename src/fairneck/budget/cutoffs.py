"""When a classifier may read S and one rate is limited, cut each group's scores.

A row's score here is the lead in worth of the class whose rate that is.

The share of a group above the k-th highest of n scores is Beta(k, n + 1 - k), whatever
the scores are. So the ranks can be chosen beforehand, and there is no test to fail.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairneck.criteria import Comparison
from fairneck.data.contrasts import Contrast
from fairneck.maths.margins import (
    Counts,
    Floats,
    chance_of_wider_gap,
    hopeless_standard_errors,
)

# Ties are allowed for among scores in this range, where cuts fall.
_MIDDLE = (-0.7, 0.7)
# Ties that blur a rank by more than this many standard errors cost more than a test.
_MOST_BLUR = 0.25


@dataclass(frozen=True)
class Cutter:
    """A cut cannot part equal scores, so in each group it may fall anywhere in a
    window of ranks. `sizes` are the groups' certifying rows."""

    sizes: Counts
    windows: Counts

    @classmethod
    def of(cls, scores: Floats, contrast: Contrast, sizes: Counts) -> Self | None:
        """From the scores of fitted rows. None if too many of them are tied."""
        tied = np.zeros(len(sizes))
        for group, rows in enumerate(contrast.members()[0]):
            own = scores[rows]
            middle = own[(own > _MIDDLE[0]) & (own < _MIDDLE[1])]
            counts = np.unique(middle, return_counts=True)[1]
            tied[group] = (counts.max(initial=1) - 1) / len(rows) * sizes[group]
        windows = 2 + np.ceil(tied + 2 * np.sqrt(tied)).astype(np.int64)
        is_sharp = windows - 2 <= _MOST_BLUR * np.sqrt(sizes) / 2 + 2
        return cls(sizes, windows) if (is_sharp & (windows < sizes)).all() else None

    def ranks(self, rates: Floats) -> Counts:
        """Where each window begins, for the groups to be picked at these rates."""
        first = np.round(rates * (self.sizes + 1) - self.windows / 2).astype(np.int64)
        return np.asarray(first.clip(1, self.sizes - self.windows))

    def shows(
        self, ranks: Counts, comparison: Comparison, distance: float, delta: float
    ) -> bool:
        weight, gap = comparison.boundary(distance)
        rates = ranks / self.sizes
        variance = rates * (1 - rates) / self.sizes
        errors = np.sqrt(weight**2 * variance[:, None] + variance)
        np.fill_diagonal(errors, 0)
        margins = hopeless_standard_errors(delta) * errors
        likely = weight * rates[:, None] - rates + margins
        # Most ranks are far from passing, and this spares them the integral.
        if (likely > gap).any():
            return False
        highest = ranks + self.windows
        chance = chance_of_wider_gap(
            ranks, highest, self.sizes, gap / weight, 1 / weight
        )
        return chance <= delta

    def cuts(self, scores: Floats, contrast: Contrast, ranks: Counts) -> Floats | None:
        """Each group's cut, between two scores in its window. None if all tie."""
        cuts = np.empty(len(ranks))
        for group, rows in enumerate(contrast.members()[0]):
            falling = -np.sort(-scores[rows])
            window = falling[ranks[group] - 1 : ranks[group] + self.windows[group]]
            at = int(np.argmax(-np.diff(window)))
            if window[at] - window[at + 1] < 1e-9:
                return None
            cuts[group] = (window[at] + window[at + 1]) / 2
        return cuts
