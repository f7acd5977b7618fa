"""Find the most useful rule whose gaps are within some aims.

Under limits on differences of rates, the best rule takes the level of the highest
expected utility, less a price for each cell that the row is likely to be in. The prices
are the Lagrange multipliers of the limits.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from fairneck.budget.scored import ScoredRows
from fairneck.criteria import Criterion
from fairneck.data.contrasts import Contrast
from fairneck.maths.margins import Floats
from fairneck.models.rule import Pricing, cell_probabilities

# Keeps prices finite when a gap is mere chance that no rule on x could close.
_RIDGE = 0.005
# The dual is that of a softened rule. This is its temperature, as a share of the usual
# lead of a row's best level over its second.
_SOFTNESS = 0.03
_ROUNDS = 8
_EVALUATIONS_PER_ROUND = 50
# In standard errors of the scored rows. The path between solutions is finer still.
_TOLERANCE = 0.2


@dataclass(frozen=True)
class Constraints:
    """One criterion's, on the scored rows. Gaps are (strata, groups, groups, events).

    `role` names the score of its groups. `strata` is (classes or 1, strata), and says
    which of that score's cells make up each of its own.
    """

    criterion: Criterion
    role: str
    strata: Floats
    contrast: Contrast
    events: Floats
    certifying_sizes: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.contrast.shape, self.contrast.shape[1], len(self.events))

    @cached_property
    def is_compared(self) -> NDArray[np.bool_]:
        """(strata, groups, groups, 1)."""
        present = self.contrast.sizes > 0
        apart = ~np.eye(present.shape[1], dtype=bool)
        return np.asarray((present[:, :, None] & present[:, None] & apart)[..., None])

    def counts(self, levels: NDArray[np.intp]) -> NDArray[Any]:
        return self.contrast.count(levels, self.events.shape[1])

    def rates(self, levels: NDArray[np.intp]) -> Floats:
        """(strata, groups, events)."""
        return np.asarray(
            self.counts(levels) @ self.events.T / self.contrast.sizes.clip(1)[..., None]
        )

    def gaps(self, rates: Floats) -> Floats:
        return np.asarray(
            (rates[..., :, None, :] - rates[..., None, :, :]) * self.is_compared
        )

    def errors(self, rates: Floats, sizes: NDArray[Any]) -> Floats:
        """The gaps' standard errors. A few rows more keep small groups' honest."""
        sizes = sizes.clip(1)[..., None]
        rates = (rates * sizes + 2) / (sizes + 4)
        variance = rates * (1 - rates) / sizes
        return np.asarray(
            np.sqrt(variance[..., :, None, :] + variance[..., None, :, :])
        )


@dataclass(frozen=True)
class Solution:
    """A rule, with its level for each scored row and its rates for each criterion."""

    pricing: Pricing
    multipliers: Floats
    levels: NDArray[np.intp]
    rates: list[Floats]


class Pricer:
    """Solves the convex dual, in which rates come from the scores, and corrects them by
    the true groups. `free` is the rule with no prices."""

    def __init__(
        self, scored: ScoredRows, free: Pricing, constraints: list[Constraints]
    ) -> None:
        self.scored = scored
        self.free = free
        self.constraints = constraints
        self._ends = np.cumsum([0, *(np.prod(each.shape) for each in constraints)])
        # Levels come first in these arrays, so that reductions run along the rows.
        self._worth = np.ascontiguousarray(free.worth(scored.sample).T)
        second, best = np.sort(self._worth, axis=0)[-2:]
        self._temperature = _SOFTNESS * max(float(np.mean(best - second)), 1e-4)
        self._masses = []
        self._weights = []
        for each in constraints:
            cells = cell_probabilities(scored.sample, each.role, len(each.strata))
            cells = cells @ np.kron(each.strata, np.eye(each.contrast.shape[1]))
            self._masses.append(cells.mean(axis=0).clip(1e-9)[:, None])
            self._weights.append(np.ascontiguousarray(cells.T) / self._masses[-1])

    def unpriced(self) -> Solution:
        return self.solution(np.zeros(self._ends[-1]))

    def solution(self, multipliers: Floats) -> Solution:
        prices: dict[str, Floats] = {}
        for each, own, mass in zip(
            self.constraints, self._prices(multipliers), self._masses, strict=True
        ):
            by_stratum = (own / mass).reshape(*each.contrast.shape, -1)
            prices[each.role] = prices.get(each.role, 0) + np.tensordot(
                each.strata, by_stratum, axes=1
            )
        pricing = Pricing(self.free.utility, self.free.offset, prices)
        levels = self.scored.levels(pricing)
        return Solution(
            pricing,
            multipliers,
            levels,
            [each.rates(levels) for each in self.constraints],
        )

    def solve(self, aims: list[Floats], start: Floats) -> Solution:
        """Move the multipliers until the gaps are just within `aims`."""
        current = best = self.solution(start)
        is_compared = self._flat(
            [np.broadcast_to(each.is_compared, each.shape) for each in self.constraints]
        )
        allowed = np.where(is_compared, self._flat(aims), 1)
        errors = [
            each.errors(rates, each.contrast.sizes)
            for each, rates in zip(self.constraints, current.rates, strict=True)
        ]
        tolerance = _TOLERANCE * self._flat(errors)
        least_miss = np.inf
        for attempt in range(_ROUNDS + 1):
            gaps = self._gaps(current.rates)
            excess = gaps - allowed - _RIDGE * current.multipliers
            miss = (
                np.where(current.multipliers > 0, abs(excess), excess) / tolerance
            ).max()
            if miss < least_miss:
                least_miss = miss
                best = current
            if miss < 1 or attempt == _ROUNDS:
                break
            # Where scores crowd together, only a sharper rule resembles the real one.
            temperature = self._temperature / 3 ** max(0, attempt - 3)
            correction = gaps - self._softened(current.multipliers, temperature)[1]
            found = minimize(
                self._dual,
                current.multipliers,
                args=(allowed - correction, temperature),
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(0, np.inf),
                options={
                    "gtol": float(tolerance.min()) / 3,
                    "ftol": 0,
                    "maxfun": _EVALUATIONS_PER_ROUND,
                },
            )
            current = self.solution(found.x)
        return best

    def _flat(self, arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([each.ravel() for each in arrays])

    def _gaps(self, rates: list[Floats]) -> Floats:
        return self._flat(
            [each.gaps(own) for each, own in zip(self.constraints, rates, strict=True)]
        )

    def _prices(self, multipliers: Floats) -> list[Floats]:
        """(cells, levels) for each criterion, per unit of a cell's mass."""
        prices = []
        for at, each in enumerate(self.constraints):
            pairs = multipliers[self._ends[at] : self._ends[at + 1]].reshape(each.shape)
            own = (pairs.sum(axis=2) - pairs.sum(axis=1)).reshape(
                -1, len(each.events)
            ) @ each.events
            prices.append(own - own.mean(axis=1, keepdims=True))
        return prices

    def _softened(
        self, multipliers: Floats, temperature: float
    ) -> tuple[float, Floats]:
        """The best soft rule's value at these prices, and its gaps by the scores."""
        worth = self._worth.copy()
        for prices, weights in zip(
            self._prices(multipliers), self._weights, strict=True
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
        return float((top + temperature * np.log(total)).mean()), self._gaps(rates)

    def _dual(
        self, multipliers: Floats, allowed: Floats, temperature: float
    ) -> tuple[float, Floats]:
        value, gaps = self._softened(multipliers, temperature)
        value += float(multipliers @ (allowed + _RIDGE * multipliers / 2))
        return value, allowed - gaps + _RIDGE * multipliers
