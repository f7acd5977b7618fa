"""What a rule's levels stand for: decisions, grades of a Z, or ranges of a number."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from fairneck.budget import calibrating
from fairneck.budget.constraints import constraints_of
from fairneck.budget.levels import Grading, least_share_for, n_levels_for
from fairneck.budget.paths import PathFinder
from fairneck.budget.planning import LOWEST_DISTANCE, Plan
from fairneck.budget.pricing import Pricer, Quota
from fairneck.budget.scored import ScoredRows
from fairneck.certificates.cutoffs import CutoffEvidence
from fairneck.certificates.evidence import LevelEvidence
from fairneck.certificates.findings import PREDICTIONS, Evidence
from fairneck.criteria import Criterion
from fairneck.data.problem import Problem
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.calibration import Calibration
from fairneck.models.protocol import Model
from fairneck.models.regression import Regression
from fairneck.models.rule import GradedEncoder, Pricing, Rule
from fairneck.models.scores import TARGET, Scorer, Scores

# Prices move rows between levels, so the levels' centres follow this many times.
_RECENTRINGS = 2
# They follow a rule that is about as near to the margin as the chosen one will be.
_RECENTRING_CLEARANCE = 0.5
# Inside a range, prices cannot hold the gap. So a range has about as many of the people
# as the limit allows a gap, for which there are from 16 to 32.
_RANGES = (16, 32)
# No range is over this many times as wide as even ones would be.
_MOST_WIDTH = 1.5
# The worth of a score that is one range higher. Prices are then as a classifier's are.
_STEP_IN_WORTH = 0.02


class ScoredModel(Model, Protocol):
    def evidence_from(self, scores: Scores) -> Evidence:
        """As `evidence`, for rows that are scored already."""


class Output(Protocol):
    """The part of the search that differs between the kinds of model."""

    @property
    def free(self) -> Pricing:
        """The levels' worths with no prices."""

    @property
    def quota(self) -> Quota | None: ...

    def evidence(self, pricing: Pricing, scores: Scores) -> Evidence:
        """What a candidate's model would show, without building it."""

    def model(self, pricing: Pricing) -> ScoredModel: ...


def output_for(
    plan: Plan, problem: Problem, scorer: Scorer, scored: ScoredRows, width: int | None
) -> Output:
    if plan.decides:
        return Decisions.of(plan, scorer, scored)
    if plan.purpose.output == PREDICTIONS:
        return Ranges.of(plan, problem, scorer, scored)
    return Grades.of(plan, problem, scorer, scored, width)


def finder_for(
    output: Output, plan: Plan, problem: Problem, scored: ScoredRows
) -> PathFinder:
    constraints = constraints_of(plan, problem, scored, len(output.free.offset))
    return PathFinder(plan, Pricer(scored, output.free, constraints, output.quota))


@dataclass(frozen=True)
class Decisions:
    plan: Plan
    scorer: Scorer
    scored: ScoredRows
    free: Pricing
    quota: Quota | None

    @classmethod
    def of(cls, plan: Plan, scorer: Scorer, scored: ScoredRows) -> Self:
        weights = plan.class_weights
        # Scaled so that worths, and so prices, are as large as with no weights.
        weights /= scored.mean_outcome @ weights or 1
        free = Pricing(np.diag(weights), np.zeros(len(weights)), {})
        rate = plan.purpose.selection_rate
        favourable = plan.cohort.roles.favourable
        if rate is None or favourable is None:
            return cls(plan, scorer, scored, free, None)
        event = np.eye(len(weights))[favourable]
        threshold = _threshold(
            free.lead(scored.scores, favourable), scored.population, rate
        )
        free = Pricing(free.utility, -threshold * (event - event.mean()), {})
        return cls(plan, scorer, scored, free, Quota(event[None], np.array([rate])))

    def evidence(self, pricing: Pricing, scores: Scores) -> LevelEvidence:
        levels = pricing.worth(scores).argmax(axis=1)
        return LevelEvidence(levels, len(pricing.offset), are_decisions=True)

    def model(self, pricing: Pricing) -> Rule:
        fit: Callable[[ScoredRows, Pricing, bool], Calibration]
        if any(each.role == "private" for each in self.plan.budget.criteria):
            # Finer probabilities would give the attribute away.
            fit = calibrating.by_decision
        elif len(pricing.offset) == 2:
            fit = calibrating.curve
        else:
            fit = calibrating.tempering
        calibration = fit(self.scored, pricing, self.plan.purpose.is_moved)
        return Rule(self.scorer, pricing, calibration, self.free)


def _threshold(leads: Floats, shares: Floats, rate: float) -> float:
    """Half way between two leads, with as near to `rate` above it as ties allow."""
    distinct, index = np.unique(leads, return_inverse=True)
    if len(distinct) == 1:
        return 0.0
    above = 1 - np.bincount(index, shares).cumsum()[:-1]
    at = abs(above - rate).argmin()
    return float(distinct[at : at + 2].mean())


@dataclass(frozen=True)
class Grades:
    scorer: Scorer
    scored: ScoredRows
    grading: Grading
    quota: Quota | None
    width: int | None

    @classmethod
    def of(
        cls,
        plan: Plan,
        problem: Problem,
        scorer: Scorer,
        scored: ScoredRows,
        width: int | None,
    ) -> Self:
        values = _standardised_values(problem, scorer)
        n_classes = scorer.scores[0].width if values is None else 2
        tested = plan.limits or plan.budget.criteria
        room = min(_room(plan, problem, each) for each in tested)
        n_levels = n_levels_for(room, n_classes)
        # A ratio is tested on each level, so each needs its share of the people.
        least_shares = [
            least_share_for(_room(plan, problem, each))
            for each in plan.budget.criteria
            if not each.comparison.is_within_total_variation
        ]
        least_share = max(least_shares, default=0)
        if least_share:
            n_levels = min(n_levels, max(2, int(1 / least_share)))
        grading = Grading.fit(scored, n_levels, values)
        quota = _at_least(least_share, grading, scored) if least_share else None
        for _ in range(_RECENTRINGS):
            finder = finder_for(
                cls(scorer, scored, grading, quota, width), plan, problem, scored
            )
            if finder.pricer.constraints:
                rule = finder.at_clearance(_RECENTRING_CLEARANCE, finder.unlimited)
                grading = grading.recentred(scored.scores[TARGET][:, 0], rule.levels)
        return cls(scorer, scored, grading, quota, width)

    @property
    def free(self) -> Pricing:
        return self.grading.pricing

    def evidence(self, pricing: Pricing, scores: Scores) -> LevelEvidence:
        return LevelEvidence(pricing.worth(scores).argmax(axis=1), len(pricing.offset))

    def model(self, pricing: Pricing) -> GradedEncoder:
        levels = self.scored.levels(pricing)
        values = self.grading.released(self.scored, levels, self.width)
        return GradedEncoder(self.scorer, pricing, values)


def _at_least(share: float, grading: Grading, scored: ScoredRows) -> Quota:
    """The levels keep what they have beyond `share`, in proportion."""
    n_levels = len(grading.centres)
    shares = np.bincount(scored.levels(grading.pricing), scored.population, n_levels)
    spare = (shares - share).clip(1e-9)
    return Quota(np.eye(n_levels), share + (1 - n_levels * share) * spare / spare.sum())


def _room(plan: Plan, problem: Problem, criterion: Criterion) -> float:
    """The limit over sqrt(1 / n_a + 1 / n_b), for the two smallest cells of a view."""
    variances = []
    for view in range(len(plan.cohort.contrasts[criterion].views)):
        sizes = plan.sizes(criterion, problem.shares, view).clip(1e-3)
        variances.append((1 / np.sort(sizes)[:, :2]).sum(axis=1).max())
    return plan.distances.get(criterion, LOWEST_DISTANCE) / math.sqrt(max(variances))


@dataclass(frozen=True)
class Ranges:
    """`edges` and `slopes` are those of `Regression`."""

    scorer: Scorer
    free: Pricing
    edges: Floats
    slopes: Floats

    quota = None

    @classmethod
    def of(
        cls, plan: Plan, problem: Problem, scorer: Scorer, scored: ScoredRows
    ) -> Self:
        values, mean, scale = _number_of(problem, scorer)
        numbers = (scored.sample[TARGET][:, 0] @ values)[:, 0]
        tightest = min(plan.distances.values(), default=LOWEST_DISTANCE)
        centres = _centres(numbers, int(np.clip(1 / tightest, *_RANGES)))
        # Answers stay among the classes' values, or near those that were ever given.
        ends = values if len(values) > 1 else scored.scores[TARGET]
        edges = [
            min(ends.min(), centres[0]),
            *(centres[1:] + centres[:-1]) / 2,
            max(ends.max(), centres[-1]),
        ]
        # Each edge that a row is put above earns its slope times the row's distance
        # from it. Any slopes give the rule of least squared error, as each edge is a
        # decision of its own. These make all edges' prices of one size.
        slopes = _STEP_IN_WORTH / np.diff(centres)
        utility = values * np.cumsum([0, *slopes])
        offset = -np.cumsum([0, *slopes * edges[1:-1]])
        return cls(
            scorer,
            Pricing(utility, offset, {}),
            mean + scale * np.array(edges),
            np.pad(slopes, 1, mode="edge") / scale,
        )

    def evidence(self, pricing: Pricing, scores: Scores) -> CutoffEvidence:
        return self.model(pricing).evidence_from(scores)

    def model(self, pricing: Pricing) -> Regression:
        return Regression(self.scorer, pricing, self.edges, self.slopes, self.free)


def _centres(numbers: Floats, n_ranges: int) -> Floats:
    """Quantiles, and more between any two that are far apart."""
    # The first and last ranges have prices on one side only, so they are narrow.
    middles = (1 - np.cos(np.pi * (np.arange(n_ranges) + 0.5) / n_ranges)) / 2
    quantiles = np.unique(np.quantile(numbers, middles).round(6))
    if len(quantiles) == 1:
        return np.asarray(quantiles + np.array([-1e-3, 1e-3]))
    widest = np.ptp(quantiles) / n_ranges * _MOST_WIDTH
    steps = [
        np.linspace(low, high, math.ceil((high - low) / widest), endpoint=False)
        for low, high in pairwise(quantiles)
    ]
    return np.concatenate([*steps, quantiles[-1:]])


def _number_of(problem: Problem, scorer: Scorer) -> tuple[Floats, float, float]:
    """What turns the target's score into a standardised number, its mean and scale."""
    roles = problem.cohort.roles
    assert roles.target is not None
    variable = roles.target.variables[0]
    values = _standardised_values(problem, scorer)
    if values is not None:
        return values, variable.mean, variable.scale
    numbers = roles.class_values()
    scale = float(np.ptp(numbers)) / 2
    return (numbers[:, None] - numbers.mean()) / scale, float(numbers.mean()), scale


def _standardised_values(problem: Problem, scorer: Scorer) -> Floats | None:
    """For a target that is a number, what turns its score into that number."""
    target = problem.cohort.roles.target
    if target is None or not target.variables[0].is_continuous:
        return None
    if scorer.scores[0].is_continuous:
        return np.ones((1, 1))
    rows = problem.seen.rows
    bins = target.groups(problem.cohort.sample.y).take(rows)
    numbers = np.nan_to_num(target.features(problem.cohort.sample.y)[rows, 0])
    sums = np.bincount(bins.codes - UNKNOWN, numbers, len(bins.names) + 1)[1:]
    return np.asarray(sums / bins.sizes.clip(1), dtype=np.float64)[:, None]
