"""The levels of a graded Z: how many, what each stands for, and what is released."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.scored import ScoredRows, level_sums
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.maths.margins import Floats
from fairneck.models.rule import Pricing
from fairneck.models.scores import TARGET

# Chance makes the groups differ a little on every level. So Z gets this many levels for
# each time that the limit holds sqrt(1 / n_a + 1 / n_b), less one.
_LEVELS_PER_ROOM = 2.0
# Beside the utility of 1 for a right decision, the weight of the log-likelihood.
_LIKELIHOOD_WEIGHT = 0.5
_LLOYD_ROUNDS = 12
# A limit on a ratio is to be this many standard errors wide on every level.
_ERRORS_PER_RATIO = 4.5
# Of two levels, the smaller is never made to hold more than this.
_MOST_LEAST_SHARE = 0.4


def n_levels_for(room: float, n_classes: int) -> int:
    """Classes beyond the first few get a level each only if the rows can pay for it."""
    affordable = int(_LEVELS_PER_ROOM * room) - 1
    most = max(MOST_OUTCOMES_IN_SETS, n_classes)
    return int(np.clip(affordable, max(2, min(n_classes, MOST_OUTCOMES_IN_SETS)), most))


def least_share_for(room: float) -> float:
    """The share of the people that a level needs for its ratio to be shown.

    The ratio's standard error is sqrt((1 / share - 1) * (1 / n_a + 1 / n_b)).
    """
    return min(_MOST_LEAST_SHARE, 1 / (1 + (room / _ERRORS_PER_RATIO) ** 2))


@dataclass(frozen=True)
class Grading:
    """Each level's `centres` are the mean of the target's score on it.

    For a target that is a number, `values` turns that score into the number.
    """

    centres: Floats
    values: Floats | None

    @classmethod
    def fit(cls, scored: ScoredRows, n_levels: int, values: Floats | None) -> Self:
        """Split the widest level until there are enough, then refine as Lloyd does."""
        target = scored.sample[TARGET][:, 0]
        points = np.sqrt(target) if values is None else target @ values
        levels = np.zeros(len(target), dtype=np.intp)
        if values is None:
            decisions = target.argmax(axis=1)
            commonest = np.argsort(-np.bincount(decisions), kind="stable")[:n_levels]
            likeliest = target[:, commonest].argmax(axis=1)
            levels = np.unique(likeliest, return_inverse=True)[1]
        for new in range(levels.max() + 1, n_levels):
            spreads = [
                np.var(points[levels == at], axis=0).sum() * (levels == at).sum()
                if (levels == at).any()
                else 0
                for at in range(new)
            ]
            rows = np.flatnonzero(levels == np.argmax(spreads))
            centred = points[rows] - points[rows].mean(axis=0)
            direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
            levels[rows[centred @ direction > 0]] = new
        grading = cls(np.tile(target.mean(axis=0), (n_levels, 1)), values)
        for _ in range(_LLOYD_ROUNDS):
            grading = grading.recentred(target, levels)
            levels = grading.pricing.worth(scored.sample).argmax(axis=1)
        return grading.recentred(target, levels)

    def recentred(self, target: Floats, levels: NDArray[np.intp]) -> Self:
        """A level with no rows stays where it is."""
        sizes = np.bincount(levels, minlength=len(self.centres))[:, None]
        sums = level_sums(target, levels, len(self.centres))
        centres = np.where(sizes > 0, sums / sizes.clip(1), self.centres)
        return replace(self, centres=centres)

    @property
    def pricing(self) -> Pricing:
        """With no prices. A number's utility is its squared error, up to a constant."""
        if self.values is not None:
            means = (self.centres @ self.values)[:, 0]
            return Pricing(2 * self.values * means, -(means**2), {})
        is_right = np.eye(self.centres.shape[1])[self.centres.argmax(axis=1)]
        utility = is_right + _LIKELIHOOD_WEIGHT * np.log(self.centres.clip(1e-3))
        return Pricing(utility.T, np.zeros(len(self.centres)), {})

    def released(
        self, scored: ScoredRows, levels: NDArray[np.intp], width: int | None
    ) -> NDArray[np.float32]:
        """Each level's Z: the log-odds of its classes, or its standardised mean.

        A stated `width` cuts that short, or fills it up with indicators of the levels.
        """
        means = scored.mean_by_level(levels, len(self.centres))
        if self.values is not None:
            z = means @ self.values
        else:
            logs = np.log(means.clip(1e-6))
            z = logs[:, 1:] - logs[:, :1]
        if width is not None and width < z.shape[1]:
            centred = z - z.mean(axis=0)
            z = centred @ np.linalg.svd(centred)[2][:width].T
        elif width is not None:
            z = np.hstack([z, np.eye(len(z), width - z.shape[1])])
        return z.astype(np.float32)
