"""Find the most useful rule whose gaps are within some aims.

Limits on differences and on ratios are both linear in the rates. So the best rule takes
the level of the highest expected utility, less a price for each cell that the row is
likely to be in. The prices are the Lagrange multipliers of the limits.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from fairneck.budget.constraints import Constraints, difference_errors
from fairneck.budget.scored import ScoredRows
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.rule import Pricing, cell_probabilities

# Keeps prices finite when a gap is mere chance that no rule on x could close.
_RIDGE = 0.005
# Small groups differ more by chance, and their prices are larger. So at a price of 1, a
# gap may stay this many of its standard errors over its aim.
_ERRORS_PER_PRICE = 0.3
# The dual is that of a softened rule. This is its temperature, as a share of the usual
# lead of a row's best level over its second.
_SOFTNESS = 0.03
# Where scores crowd together, only a sharper rule resembles the real one. So after this
# many rounds, each round divides the temperature by this.
_SOFT_ROUNDS = 3
_SHARPENING = 3
_ROUNDS = 8
_EVALUATIONS_PER_ROUND = 50
# In standard errors of the scored rows. The path between solutions is finer still.
_TOLERANCE = 0.2


@dataclass(frozen=True)
class Quota:
    """The `shares` of all people that the (events, levels) `events` must have."""

    events: Floats
    shares: Floats

    @classmethod
    def none(cls, n_levels: int) -> Self:
        return cls(np.zeros((0, n_levels)), np.zeros(0))

    def __bool__(self) -> bool:
        return len(self.shares) > 0


@dataclass(frozen=True)
class Solution:
    """A rule, with its level for each scored row and its rates for each constraint."""

    pricing: Pricing
    multipliers: Floats
    levels: NDArray[np.intp]
    rates: list[Floats]


@dataclass(frozen=True)
class _Boundaries:
    """For each pair of groups, weight * first rate - second rate is to be `allowed`.

    `allowed` is flat, and ends with the quota's shares.
    """

    weights: list[Floats]
    allowed: Floats


class Pricer:
    """Solves the convex dual, in which rates come from the scores, and corrects them by
    the true groups. `free` is the rule with no prices."""

    def __init__(
        self,
        scored: ScoredRows,
        free: Pricing,
        constraints: list[Constraints],
        quota: Quota | None = None,
    ) -> None:
        self.scored = scored
        self.free = free
        self.constraints = constraints
        self.quota = quota or Quota.none(len(free.offset))
        self._ends = np.cumsum([0, *(np.prod(each.shape) for each in constraints)])
        # A quota binds both ways, so its multipliers may be negative.
        self._is_quota = (
            np.arange(self._ends[-1] + len(self.quota.shares)) >= self._ends[-1]
        )
        ridges = [_ridge(each, scored) for each in constraints]
        self._ridge = _flat([*ridges, np.zeros(len(self.quota.shares))])
        # Levels come first in these arrays, so that reductions run along the rows.
        self._worth = np.ascontiguousarray(free.worth(scored.sample).T)
        second, best = np.sort(self._worth, axis=0)[-2:]
        self._temperature = _SOFTNESS * max(float(np.mean(best - second)), 1e-4)
        self._masses = []
        self._weights = []
        for each in constraints:
            cells = cell_probabilities(scored.sample, each.score, len(each.strata))
            cells = cells @ np.kron(each.strata, each.members)
            self._masses.append(cells.mean(axis=0).clip(1e-9)[:, None])
            self._weights.append(np.ascontiguousarray(cells.T) / self._masses[-1])

    def gain(self, levels: NDArray[np.intp]) -> float:
        return self.scored.gain(levels, self.free, bool(self.quota))

    def shares(self, levels: NDArray[np.intp]) -> Floats:
        """Of the quota's events, among all people."""
        if not self.quota:
            return self.quota.shares
        by_level = np.bincount(levels, self.scored.population, len(self.free.offset))
        return np.asarray(self.quota.events @ by_level)

    def unlimited(self) -> Solution:
        """With the quota alone."""
        aims = [np.ones(each.shape) for each in self.constraints]
        start = np.zeros(len(self._is_quota))
        if self.quota:
            return self.solve(aims, start)
        return self._solution(start, self._boundaries(aims))

    def solve(
        self, aims: list[Floats], start: Floats, n_rounds: int = _ROUNDS
    ) -> Solution:
        """Move the multipliers until the distances are just within `aims`."""
        boundaries = self._boundaries(aims)
        current = best = self._solution(start, boundaries)
        tolerance = _TOLERANCE * self._errors(current)
        least_miss = np.inf
        for attempt in range(n_rounds + 1):
            sides = self._sides(current.rates, self.shares(current.levels), boundaries)
            excess = sides - boundaries.allowed - self._ridge * current.multipliers
            binds = self._is_quota | (current.multipliers > 0)
            miss = (np.where(binds, abs(excess), excess) / tolerance).max()
            if miss < least_miss:
                least_miss = miss
                best = current
            if miss < 1 or attempt == n_rounds:
                break
            sharpness = _SHARPENING ** max(0, attempt - _SOFT_ROUNDS)
            temperature = self._temperature / sharpness
            # The dual sees the scores alone, so its aims move by what they get wrong.
            foreseen = self._softened(current.multipliers, boundaries, temperature)[1]
            corrected = replace(
                boundaries, allowed=boundaries.allowed - sides + foreseen
            )
            found = minimize(
                self._dual,
                current.multipliers,
                args=(corrected, temperature),
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(np.where(self._is_quota, -np.inf, 0), np.inf),
                options={
                    "gtol": float(tolerance.min()) / 3,
                    "ftol": 0,
                    "maxfun": _EVALUATIONS_PER_ROUND,
                },
            )
            current = self._solution(found.x, boundaries)
        return best

    def _boundaries(self, aims: list[Floats]) -> _Boundaries:
        weights = []
        allowed = []
        for each, own in zip(self.constraints, aims, strict=True):
            weight, gap = each.criterion.comparison.boundary(
                np.broadcast_to(own, each.shape)
            )
            weights.append(weight)
            allowed.append(np.where(each.is_compared, gap, 1))
        return _Boundaries(weights, _flat([*allowed, self.quota.shares]))

    def _errors(self, solution: Solution) -> Floats:
        errors = [
            difference_errors(rates, each.contrast.sizes)
            for each, rates in zip(self.constraints, solution.rates, strict=True)
        ]
        shares = self.quota.shares
        return _flat([*errors, np.sqrt(shares * (1 - shares) / len(solution.levels))])

    def _solution(self, multipliers: Floats, boundaries: _Boundaries) -> Solution:
        prices: dict[str, Floats] = {}
        for each, own, mass in zip(
            self.constraints,
            self._prices(multipliers, boundaries),
            self._masses,
            strict=True,
        ):
            by_stratum = each.members @ (own / mass).reshape(*each.contrast.shape, -1)
            by_class = np.tensordot(each.strata, by_stratum, axes=1)
            prices[each.score] = prices.get(each.score, 0) + by_class
        # Only differences between levels count. With a mean price of zero, the worths
        # of a classifier add up to what its utilities do.
        prices = {name: _centred(own) for name, own in prices.items()}
        offset = self.free.offset - _centred(self._quota_prices(multipliers))
        pricing = Pricing(self.free.utility, offset, prices)
        levels = self.scored.levels(pricing)
        rates = [each.rates(levels) for each in self.constraints]
        return Solution(pricing, multipliers, levels, rates)

    def _sides(
        self, rates: list[Floats], shares: Floats, boundaries: _Boundaries
    ) -> Floats:
        """What is to be within `boundaries.allowed`."""
        sides = [
            (weight * own[:, :, None] - own[:, None]) * each.is_compared
            for each, own, weight in zip(
                self.constraints, rates, boundaries.weights, strict=True
            )
        ]
        return _flat([*sides, shares])

    def _prices(self, multipliers: Floats, boundaries: _Boundaries) -> list[Floats]:
        """(cells, levels) for each constraint, per unit of a cell's mass."""
        prices = []
        for at, each in enumerate(self.constraints):
            pairs = multipliers[self._ends[at] : self._ends[at + 1]].reshape(each.shape)
            by_event = (pairs * boundaries.weights[at]).sum(axis=2) - pairs.sum(axis=1)
            prices.append(by_event.reshape(-1, len(each.events)) @ each.events)
        return prices

    def _quota_prices(self, multipliers: Floats) -> Floats:
        return np.asarray(multipliers[self._is_quota] @ self.quota.events)

    def _softened(
        self, multipliers: Floats, boundaries: _Boundaries, temperature: float
    ) -> tuple[float, Floats]:
        """The best soft rule's value at these prices, and its sides by the scores."""
        worth = self._worth - self._quota_prices(multipliers)[:, None]
        for prices, weights in zip(
            self._prices(multipliers, boundaries), self._weights, strict=True
        ):
            worth -= prices.T @ weights
        top = worth.max(axis=0)
        shares = np.exp(np.maximum((worth - top) / temperature, -40))
        total = shares.sum(axis=0)
        shares /= total * len(total)
        rates = [
            (weights @ shares.T).reshape(*each.contrast.shape, -1) @ each.events.T
            for each, weights in zip(self.constraints, self._weights, strict=True)
        ]
        sides = self._sides(rates, self.quota.events @ shares.sum(axis=1), boundaries)
        return float((top + temperature * np.log(total)).mean()), sides

    def _dual(
        self, multipliers: Floats, boundaries: _Boundaries, temperature: float
    ) -> tuple[float, Floats]:
        value, sides = self._softened(multipliers, boundaries, temperature)
        ridge = self._ridge * multipliers
        value += float(multipliers @ (boundaries.allowed + ridge / 2))
        return value, boundaries.allowed - sides + ridge


def _flat(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([each.ravel() for each in arrays])


def _centred(prices: Floats) -> Floats:
    return np.asarray(prices - prices.mean(axis=-1, keepdims=True))


def _ridge(constraints: Constraints, scored: ScoredRows) -> Floats:
    """How far each gap may exceed its aim, per unit of its multiplier."""
    sizes = constraints.contrast.sizes.clip(1)
    smaller = np.minimum(sizes[:, :, None], sizes[:, None])[..., None]
    errors = 0.5 / np.sqrt(smaller)
    # A price is a multiplier over its cell's share of the rows whose cell is known.
    is_known = constraints.contrast.groups.codes != UNKNOWN
    if constraints.criterion.true_classes:
        is_known &= scored.outcomes.any(axis=1)
    ridge = _ERRORS_PER_PRICE * errors * is_known.sum() / smaller
    return np.broadcast_to(ridge.clip(_RIDGE), constraints.shape)
