"""A budget's candidate classifiers: the most accurate rule on the scores, under ever tighter gaps.

Under limits on differences of rates, the best rule takes the class with the highest P(y | x) less a price
for each cell that the row is likely to be in. The prices are the Lagrange multipliers of the limits.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from threadpoolctl import threadpool_limits

from fairneck.budget.boosting import fit_scorer
from fairneck.budget.cells import cell_map
from fairneck.budget.missing_cells import incomplete_groups
from fairneck.budget.planning import Plan
from fairneck.budget.search import Candidate
from fairneck.criteria import ATTACK, ODDS, Criterion, events
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.problem import Problem
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.rule import Rule, cell_probabilities
from fairneck.models.scores import TARGET
from fairneck.options import Options

# For a number, standard errors kept clear beyond the test's margin. For "lowest", shares of the free gap.
_CLEARANCES = (100.0, 3.0, 2.2, 1.6, 1.1, 0.6)
_LOWEST_SHARES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75)
_MOST_ROWS = 100_000
# Keeps prices finite when a gap is mere chance that no rule on x could close.
_RIDGE = 0.005
_FIRST_TEMPERATURE = 0.02
_ROUNDS = 9


@dataclass(frozen=True)
class _Limit:
    """One field's constraints. Arrays over pairs of groups are (strata, groups, groups, events)."""

    contrast: Contrast
    events: Floats
    certifying_sizes: Floats

    @property
    def pairs_shape(self) -> tuple[int, ...]:
        return (*self.contrast.shape, self.contrast.shape[1], len(self.events))

    def rates(self, adjusted: Floats) -> Floats:
        hits = (
            self.contrast.count(adjusted.argmax(axis=0), len(adjusted)) @ self.events.T
        )
        return np.asarray(hits / self.contrast.sizes.clip(1)[..., None])

    def gaps(self, rates: Floats) -> Floats:
        present = self.contrast.sizes > 0
        return np.asarray(
            (rates[:, :, None] - rates[:, None])
            * (present[:, :, None] & present[:, None])[..., None]
        )

    def standard_errors(self, rates: Floats, sizes: Floats) -> Floats:
        sizes = sizes.clip(1)[..., None]
        rates = (rates * sizes + 2) / (sizes + 4)
        variance = rates * (1 - rates) / sizes
        return np.asarray(np.sqrt(variance[:, :, None] + variance[:, None]))


class _Pricer:
    """Solves the convex dual, in which rates come from the scores, and corrects them by the true groups."""

    def __init__(self, target: Floats, cells: Floats, limits: list[_Limit]) -> None:
        """`target` is (rows, classes), and `cells` is (rows, cells)."""
        self.limits, self.mass = limits, cells.mean(axis=0)[:, None].clip(1e-9)
        self.target, self.weights = (
            np.ascontiguousarray(target.T),
            np.ascontiguousarray(cells.T) / self.mass,
        )
        self.sections = np.cumsum([np.prod(limit.pairs_shape) for limit in limits])
        self.multipliers = np.zeros(self.sections[-1])

    def prices(self, multipliers: Floats) -> Floats:
        """(cells, classes), per unit of `weights`."""
        parts = []
        for limit, flat in zip(
            self.limits, np.split(multipliers, self.sections[:-1]), strict=True
        ):
            pairs = flat.reshape(limit.pairs_shape)
            parts.append(
                (pairs.sum(axis=2) - pairs.sum(axis=1)).reshape(-1, len(limit.events))
                @ limit.events
            )
        prices = np.vstack(parts)
        return np.asarray(prices - prices.mean(axis=1, keepdims=True))

    def adjusted(self, multipliers: Floats) -> Floats:
        return np.asarray(self.target - self.prices(multipliers).T @ self.weights)

    def true_rates(self) -> list[Floats]:
        adjusted = self.adjusted(self.multipliers)
        return [limit.rates(adjusted) for limit in self.limits]

    def flat_gaps(self, rates: list[Floats]) -> Floats:
        return np.concatenate(
            [
                limit.gaps(each).ravel()
                for limit, each in zip(self.limits, rates, strict=True)
            ]
        )

    def smooth(self, multipliers: Floats, temperature: float) -> tuple[float, Floats]:
        """The value of the best softened rule at these prices, and its gaps as the scores foresee them."""
        adjusted = self.adjusted(multipliers)
        top = adjusted.max(axis=0)
        soft = np.exp(np.maximum((adjusted - top) / temperature, -40))
        total = soft.sum(axis=0)
        by_cell = self.weights @ (soft / total).T / len(total)
        parts = np.split(
            by_cell,
            np.cumsum([np.prod(limit.contrast.shape) for limit in self.limits])[:-1],
        )
        rates = [
            part.reshape(*each.contrast.shape, -1) @ each.events.T
            for each, part in zip(self.limits, parts, strict=True)
        ]
        return float((top + temperature * np.log(total)).mean()), self.flat_gaps(rates)

    def dual(
        self, multipliers: Floats, allowed: Floats, temperature: float
    ) -> tuple[float, Floats]:
        value, gaps = self.smooth(multipliers, temperature)
        return value + float(
            multipliers @ (allowed + _RIDGE * multipliers / 2)
        ), allowed - gaps + _RIDGE * multipliers

    def solve(self, aims: Floats, tolerance: Floats) -> None:
        """Move the multipliers until the true gaps are within `aims`, and no lower than they need be."""
        best = (np.inf, self.multipliers)
        for attempt in range(_ROUNDS):
            gaps = self.flat_gaps(self.true_rates())
            excess = gaps - aims - _RIDGE * self.multipliers
            miss = float(
                (np.where(self.multipliers > 0, abs(excess), excess) / tolerance).max()
            )
            best = min(best, (miss, self.multipliers), key=lambda entry: entry[0])
            if miss < 1:
                break
            # Scores that crowd together need a sharper rule before the softened one resembles it.
            temperature = _FIRST_TEMPERATURE / 3 ** max(0, attempt - 2)
            correction = gaps - self.smooth(self.multipliers, temperature)[1]
            self.multipliers = minimize(
                *(self.dual, self.multipliers, (aims - correction, temperature)),
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(0, np.inf),
                options={"gtol": float(tolerance.min()) / 4, "ftol": 0, "maxfun": 80},
            ).x
        self.multipliers = best[1]


def rule_ladder(plan: Plan, problem: Problem, options: Options) -> list[Candidate]:
    fields, cohort = plan.budget.criteria, problem.cohort
    assert cohort.roles.target is not None
    scorer, folds = fit_scorer(problem, fields, options.seed, options.progress)
    scores = scorer(problem.table.take(problem.seen.rows), folds)
    # These scores come from boosters that never saw the row, so the seen rows all serve as validation rows.
    rows = problem.seen.one_each[:_MOST_ROWS]
    scores = {
        name: values[np.searchsorted(problem.seen.rows, rows)]
        for name, values in scores.items()
    }
    target, labels = (
        scores[TARGET][:, 0],
        cohort.roles.target.groups(cohort.sample.y).take(rows),
    )
    weights = cohort.sample.row_weights[rows]
    share = len(problem.certifying.one_each) / len(cohort.people)
    limits = [
        _Limit(
            _comparable(cohort.contrasts[field].take(rows)),
            events(target.shape[1], field.compares_sets).astype(float),
            plan.expected_sizes(field, share, rows),
        )
        for field in fields
    ]
    if len(scores) == 1:
        usefulness = _informedness(target.argmax(axis=1), labels.codes, weights)
        return [
            Candidate(
                Rule(scorer, {}),
                usefulness,
                {ODDS: np.zeros(1)},
                {},
            )
        ]
    roles = [cohort.roles.role_for(field) or "" for field in fields]
    maps = [
        cell_map(field, *scores[role].shape[1:])
        for field, role in zip(fields, roles, strict=True)
    ]
    cells = [
        cell_probabilities(scores, role) @ each
        for role, each in zip(roles, maps, strict=True)
    ]
    pricer = _Pricer(target, np.hstack(cells), limits)
    free_rates = pricer.true_rates()

    def candidate() -> Candidate:
        decisions = pricer.adjusted(pricer.multipliers).argmax(axis=0)
        gaps = [
            limit.gaps(rates).max(axis=-1)
            for limit, rates in zip(limits, pricer.true_rates(), strict=True)
        ]
        by_decision = (
            _class_shares(decisions, labels.codes, target.shape[1])
            if ATTACK in fields
            else None
        )
        parts = np.split(
            pricer.prices(pricer.multipliers) / pricer.mass,
            np.cumsum([each.shape[1] for each in maps])[:-1],
        )
        prices: dict[str, Floats] = {}
        for role, each, part in zip(roles, maps, parts, strict=True):
            prices[role] = prices.get(role, 0) + each @ part
        rule = Rule(scorer, prices, by_decision)
        return Candidate(
            rule,
            _informedness(decisions, labels.codes, weights),
            dict(zip(fields, gaps, strict=True)),
            {},
        )

    def aim(
        field: Criterion, limit: _Limit, rates: Floats, free: Floats, rung: int
    ) -> Floats:
        if field not in plan.limits:
            chance = limit.standard_errors(rates, limit.contrast.sizes.astype(float))
            # The gap is the largest over the classes, so closing one below another's noise buys nothing.
            chance = np.broadcast_to(
                chance.max(axis=(0, 3), keepdims=True), chance.shape
            )
            return np.asarray(
                np.maximum(_LOWEST_SHARES[rung] * limit.gaps(free).max(), chance)
            )
        clearance = _CLEARANCES[
            rung if len(plan.limits) == len(fields) else min(rung, 2)
        ]
        errors = limit.standard_errors(rates, limit.certifying_sizes)
        return (
            field.distance(plan.limits[field])
            - (plan.standard_errors + clearance) * errors
        ).clip(0)

    ladder = [candidate()]
    # The products are thin, and handing them to threads costs more than they take.
    with threadpool_limits(1, "blas"):
        for rung in reversed(range(len(_CLEARANCES))):
            state = list(
                zip(fields, limits, pricer.true_rates(), free_rates, strict=True)
            )
            aims = [aim(*each, rung).ravel() for each in state]
            noise = [
                each.standard_errors(rates, each.contrast.sizes.astype(float)).ravel()
                for _, each, rates, _ in state
            ]
            pricer.solve(np.concatenate(aims), 0.15 * np.concatenate(noise))
            ladder.append(candidate())
    return ladder[::-1]


def _comparable(contrast: Contrast) -> Contrast:
    """Without groups that lack a class: matching the half that is seen would only harm the half that is not."""
    codes = np.where(
        incomplete_groups(contrast)[contrast.groups.codes],
        UNKNOWN,
        contrast.groups.codes,
    )
    return Contrast(Groups(codes, contrast.groups.names), contrast.strata)


def _class_shares(
    decisions: NDArray[np.intp], labels: NDArray[np.int64], n_classes: int
) -> Floats:
    """The share of each true class among the rows given each decision, with the decision itself kept on top."""
    known = labels != UNKNOWN
    counts = np.ones((n_classes, n_classes))
    np.add.at(counts, (decisions[known], labels[known]), 1)
    np.fill_diagonal(counts, counts.max(axis=1) + 1)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _informedness(
    decisions: NDArray[np.intp], labels: NDArray[np.int64], weights: Floats
) -> float:
    """Balanced accuracy above chance. It is zero for a rule that gives everyone the same decision."""
    totals, right = (
        np.bincount(labels + 1, each)[1:]
        for each in (weights, weights * (decisions == labels))
    )
    recalls = right[totals > 0] / totals[totals > 0]
    return float(recalls.mean() - 1 / len(recalls)) if len(recalls) else 0.0
