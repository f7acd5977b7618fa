"""The seen people as a budget's search knows them: by scores that never saw them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.missing_cells import as_in_the_world
from fairneck.criteria import Criterion
from fairneck.data.problem import Problem
from fairneck.data.sample import Rows
from fairneck.maths.margins import Floats
from fairneck.models.rule import Pricing
from fairneck.models.scores import TARGET, Scorer, Scores

# These measure a gap to about 0.003.
_MOST_ROWS = 100_000
# Prices are solved on so many rows, and then corrected on all.
SAMPLE_ROWS = 4096
# A rule's link to the target must be this many standard errors, or it may be luck.
_LEAST_SIGNAL = 2.5
# A level's scores count as this many rows beside its labels.
_PRIOR_ROWS = 20


@dataclass(frozen=True)
class ScoredRows:
    """One row of each person. The target's score estimates the `outcomes`.

    `weights` are zero where that is not known. `population` is each row's share of all
    people, and `sample` has the scores of a few rows, drawn by it.
    """

    rows: Rows
    scores: Scores
    outcomes: Floats
    weights: Floats
    sample: Scores
    population: Floats

    @classmethod
    def of(
        cls,
        problem: Problem,
        scorer: Scorer,
        folds: NDArray[np.intp],
        criteria: list[Criterion],
    ) -> Self:
        cohort = problem.cohort
        target = cohort.roles.target
        assert target is not None
        rows = problem.seen.one_each
        rows = rows[:: 1 + (len(rows) - 1) // _MOST_ROWS]
        scores = scorer(
            problem.table.take(rows), folds[np.searchsorted(problem.seen.rows, rows)]
        )
        classes = target.groups(cohort.sample.y).codes[rows]
        outcomes = classes[:, None] == np.arange(len(target.combinations))
        if scorer.scores[0].is_continuous:
            outcomes = np.nan_to_num(target.features(cohort.sample.y)[rows])
        outcomes = outcomes.astype(np.float64)
        population = problem.population_weights(rows)
        weights = cohort.sample.row_weights[rows] * population * (classes >= 0)
        weights = as_in_the_world(cohort, criteria, rows, weights)
        marks = (np.arange(SAMPLE_ROWS) + 0.5) * len(rows) / SAMPLE_ROWS
        drawn = np.searchsorted(population.cumsum(), marks).clip(max=len(rows) - 1)
        sample = {name: values[drawn] for name, values in scores.items()}
        weights /= max(weights.sum(), 1e-12)
        return cls(rows, scores, outcomes, weights, sample, population / len(rows))

    @cached_property
    def mean_outcome(self) -> Floats:
        return np.asarray(self.weights @ self.outcomes)

    def levels(self, pricing: Pricing) -> NDArray[np.intp]:
        return np.asarray(pricing.worth(self.scores).argmax(axis=1))

    def expected_utility(self, pricing: Pricing, free: Pricing) -> float:
        """As the scores foresee it, which is steadier than what the labels show."""
        levels = pricing.worth(self.sample).argmax(axis=1)
        return float(free.worth(self.sample)[np.arange(len(levels)), levels].mean())

    def gain(self, levels: NDArray[np.intp], free: Pricing, has_quota: bool) -> float:
        """The utility over that of one level for all; zero if it may be luck.

        Under a quota, it is over that of dealing out the same levels by lot.
        """
        centred = self.outcomes - self.mean_outcome
        utility = free.utility.T[levels]
        links = (centred * (utility - self.weights @ utility)).sum(axis=1)
        link = self.weights @ links
        if link <= _LEAST_SIGNAL * np.sqrt(self.weights**2 @ (links - link) ** 2):
            return 0.0
        if has_quota:
            return float(link)
        earned = (self.outcomes * utility).sum(axis=1) + free.offset[levels]
        one_for_all = (self.mean_outcome @ free.utility + free.offset).max()
        return max(0.0, float(self.weights @ earned - one_for_all))

    def mean_by_level(self, levels: NDArray[np.intp], n_levels: int) -> Floats:
        """(levels, outcomes)."""
        weights = self.weights * len(self.weights)
        totals = np.bincount(levels, weights, n_levels)[:, None]
        foreseen = (
            level_sums(self.scores[TARGET][:, 0], levels, n_levels) + self.mean_outcome
        )
        foreseen /= np.bincount(levels, minlength=n_levels)[:, None] + 1
        sums = level_sums(self.outcomes * weights[:, None], levels, n_levels)
        return np.asarray((sums + _PRIOR_ROWS * foreseen) / (totals + _PRIOR_ROWS))


def level_sums(values: Floats, levels: NDArray[np.intp], n_levels: int) -> Floats:
    """From (rows, columns) to (levels, columns)."""
    return np.column_stack(
        [np.bincount(levels, column, n_levels) for column in values.T]
    ).astype(np.float64)
