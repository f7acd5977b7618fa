"""The evidence in a noisy Z, and in an output of a few levels."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.certificates.cutoffs import CutoffEvidence
from fairneck.certificates.findings import DECISIONS, REPRESENTATION, Finding, largest
from fairneck.criteria import Criterion, Pairs
from fairneck.data.contrasts import Contrast
from fairneck.maths.channel import Channel
from fairneck.maths.margins import Counts, Floats, monte_carlo_margin, sampling_margin
from fairneck.maths.mixtures import held_out_gaps, separation
from fairneck.maths.rates import CONFIDENCE

# The share of the error that is spent on computing a total variation. More draws cost
# only time, so it is small.
_MONTE_CARLO_SHARE = 0.1
# The share of that for a first look with few draws, which settles a clear case.
_FIRST_LOOK_SHARE = 0.2
# Enough draws to keep the Monte Carlo margin near 0.002.
_DRAWS = 24_000
_LEAST_DRAWS = 1024
# Rows per group that an attacker learns from and is scored on, when a breach is to be
# shown.
_ATTACK_ROWS = 2000


@dataclass(frozen=True)
class _Simulation:
    """`distance` and `variance` are (strata, groups, groups)."""

    distance: Floats
    variance: Floats
    information: float
    n_draws: int

    def error(self, delta: float) -> Floats:
        return monte_carlo_margin(self.variance, self.n_draws, delta)


@dataclass(frozen=True)
class ChannelEvidence:
    """Bounds on total variation, which cover every function of sampled Z.

    `channel` is one model, in float64.
    """

    channel: Channel
    seed: int
    _done: dict[tuple[Contrast, int], _Simulation] = field(default_factory=dict)

    covers = REPRESENTATION

    @property
    def information(self) -> float:
        return float(self.channel.information_bound())

    def question(self, criterion: Criterion) -> Hashable:
        return criterion.comparison

    def why_undefined(self, criterion: Criterion) -> str | None:
        if criterion.comparison.is_within_total_variation:
            return None
        return "a noisy Z is bounded in differences only"

    def find(self, criterion: Criterion, contrast: Contrast, delta: float) -> Finding:
        found = self._simulated(contrast, _n_draws(contrast, _DRAWS))
        observed = largest(found.distance)
        bound = largest(
            found.distance
            + found.error(_MONTE_CARLO_SHARE * delta)
            + channel_margins(contrast.sizes, delta)
        )
        return Finding(
            observed, min(self._at_least(contrast), observed), bound, found.information
        )

    def shows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        distance: float,
        pairs: Pairs = None,
    ) -> bool:
        n_draws = _n_draws(contrast, _DRAWS)
        margins = channel_margins(contrast.sizes, delta)
        looks = (
            (max(_LEAST_DRAWS // 2, n_draws // 10), _FIRST_LOOK_SHARE),
            (n_draws, 1 - _FIRST_LOOK_SHARE),
        )
        for draws, share in looks:
            found = self._simulated(contrast, draws)
            error = found.error(share * _MONTE_CARLO_SHARE * delta)
            if largest(found.distance + error + margins) <= distance:
                return True
            if largest(found.distance + margins) > distance + largest(error) / 2:
                break
        return False

    def on_these_rows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        found = self._simulate(contrast, _n_draws(contrast, _DRAWS // 4), weights)
        return largest(found.distance + found.error(delta))

    def _at_least(self, contrast: Contrast) -> float:
        """Show a breach by a real attack on half of the rows.

        The observed distance would not do, as it is biased upward.
        """
        n_strata, n_groups = contrast.shape
        delta = (1 - CONFIDENCE) / (n_strata * math.comb(n_groups, 2))
        rng = self._rng()
        at_least = 0.0
        for stratum, sizes in zip(contrast.members(), contrast.sizes, strict=True):
            if sizes.min() > 1:
                known, unknown = (
                    [
                        self.channel.take(rows[half::2][:_ATTACK_ROWS])
                        for rows in stratum
                    ]
                    for half in (0, 1)
                )
                margins = sampling_margin(np.minimum(sizes // 2, _ATTACK_ROWS), delta)
                gaps = held_out_gaps(known, unknown, rng) - margins
                at_least = max(at_least, float(gaps.max()))
        return at_least

    def _rng(self) -> np.random.Generator:
        # Not the training seed alone, whose numbers the model has seen.
        return np.random.default_rng([self.seed, 0x5EED])

    def _simulated(self, contrast: Contrast, n_draws: int) -> _Simulation:
        if (contrast, n_draws) not in self._done:
            self._done[contrast, n_draws] = self._simulate(contrast, n_draws)
        return self._done[contrast, n_draws]

    def _simulate(
        self, contrast: Contrast, n_draws: int, weights: Floats | None = None
    ) -> _Simulation:
        rng = self._rng()
        strata = []
        for stratum in contrast.members():
            groups = [self.channel.take(rows) for rows in stratum]
            own_weights = (
                None if weights is None else [weights[rows] for rows in stratum]
            )
            strata.append(separation(groups, n_draws, rng, own_weights))
        information = np.average(
            [each.information for each in strata], weights=contrast.sizes.sum(axis=1)
        )
        return _Simulation(
            np.stack([each.total_variation for each in strata]),
            np.stack([each.variance for each in strata]),
            float(information),
            n_draws,
        )


def _n_draws(contrast: Contrast, in_all: int) -> int:
    """Small groups have a wide margin anyway, and gain nothing from many draws."""
    most = max(_LEAST_DRAWS, in_all // contrast.shape[1])
    return int(np.clip(4 * contrast.sizes.min(), _LEAST_DRAWS, most))


def channel_margins(sizes: Counts | Floats, delta: float) -> Floats:
    """What sampling costs a noisy Z's bound.

    From (strata, groups) to (strata, groups, groups).
    """
    return np.stack(
        [sampling_margin(each, (1 - _MONTE_CARLO_SHARE) * delta) for each in sizes]
    )


@dataclass(frozen=True)
class LevelEvidence:
    """Exact bounds for an output that is one of a few levels, with no noise.

    If the levels `are_decisions`, their `probabilities` may be given as (rows,
    classes). Otherwise they are a Z, and the bounds cover every set of them.
    """

    levels: NDArray[np.intp]
    n_levels: int
    are_decisions: bool = False
    probabilities: Floats | None = None

    @classmethod
    def of_decisions(cls, probabilities: Floats) -> Self:
        """For a classifier that takes the likeliest class."""
        levels = probabilities.argmax(axis=1)
        return cls(levels, probabilities.shape[1], True, probabilities)

    @property
    def covers(self) -> str:
        return DECISIONS if self.are_decisions else REPRESENTATION

    @property
    def information(self) -> float:
        return math.nan if self.are_decisions else _entropy(np.bincount(self.levels))

    def question(self, criterion: Criterion) -> Hashable:
        if self.are_decisions and criterion.is_about_favourable:
            return criterion
        # Of up to three levels, every set is one level or all but one.
        in_sets = criterion.is_about_sets(self.are_decisions) or self.n_levels <= 3
        return criterion.comparison, in_sets

    def why_undefined(self, criterion: Criterion) -> str | None:
        return None

    def find(self, criterion: Criterion, contrast: Contrast, delta: float) -> Finding:
        counts = contrast.count(self.levels, self.n_levels)
        hits = counts @ self._events(criterion, contrast).T
        by_group = hits.transpose(1, 0, 2).reshape(contrast.shape[1], -1)
        sizes = np.repeat(contrast.sizes.T, hits.shape[-1], axis=1)
        n_comparisons = by_group.size * (len(by_group) - 1)
        estimate = criterion.comparison.estimate(by_group, sizes, n_comparisons)
        if self._has_too_many_sets(criterion):
            bound = _total_variation_bound(counts, delta)
        else:
            strata = zip(hits, contrast.sizes, strict=True)
            bound = max(
                criterion.comparison.bound(own, own_sizes, delta)
                for own, own_sizes in strata
            )
        finding = Finding(
            self.on_these_rows(criterion, contrast, delta), estimate.low, bound
        )
        if self.probabilities is None:
            return replace(finding, information=_mutual_information(counts))
        if not criterion.comparison.is_within_total_variation:
            return finding
        bounds = [
            CutoffEvidence(scores).bounds(contrast, delta)
            for scores in self.probabilities.T
        ]
        return replace(finding, any_threshold=largest(np.concatenate(bounds)))

    def shows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        distance: float,
        pairs: Pairs = None,
    ) -> bool:
        if not contrast.sizes.all():
            return False
        counts = contrast.count(self.levels, self.n_levels)
        if self._has_too_many_sets(criterion):
            return _total_variation_bound(counts, delta) <= distance
        events = self._events(criterion, contrast)
        strata = zip(counts @ events.T, contrast.sizes, strict=True)
        return all(
            criterion.comparison.shows(hits, sizes, distance, delta, pairs)
            for hits, sizes in strata
        )

    def on_these_rows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        counts = contrast.count(self.levels, self.n_levels, weights)
        with np.errstate(invalid="ignore"):
            if self._has_too_many_sets(criterion):
                return largest(np.stack([total_variations(each) for each in counts]))
            hits = counts @ self._events(criterion, contrast).T
            rates = hits / counts.sum(axis=-1, keepdims=True)
            distances = criterion.comparison.distance(
                rates.max(axis=1), rates.min(axis=1)
            )
        # A level of Z that no row is on has no ratio, and adds nothing to any decision.
        if not self.are_decisions:
            distances = distances[hits.any(axis=1)]
        return float(distances.max(initial=0))

    def share_on(
        self, level: int | None, weights: Floats | None = None
    ) -> float | None:
        if level is None:
            return None
        return float(np.average(self.levels == level, weights=weights))

    def _has_too_many_sets(self, criterion: Criterion) -> bool:
        return criterion.has_too_many_sets(self.n_levels, self.are_decisions)

    def _events(self, criterion: Criterion, contrast: Contrast) -> Counts:
        return criterion.events(self.n_levels, self.are_decisions, contrast.favourable)


def total_variations(counts: NDArray[Any]) -> Floats:
    """From (groups, levels) to (groups, groups)."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return np.array([abs(shares - own).sum(axis=1) / 2 for own in shares])


def _total_variation_bound(counts: Counts, delta: float) -> float:
    """One margin covers all sets of levels, since the population's worst set is fixed,
    and differs in the sample by no more than the sample's worst."""
    bounds = [
        total_variations(each) + sampling_margin(each.sum(axis=1), delta)
        for each in counts
    ]
    return largest(np.stack(bounds))


def _entropy(counts: NDArray[Any]) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))


def _mutual_information(counts: Counts) -> float:
    """Between level and group, given the stratum."""
    with_level = _entropy(counts.sum(axis=1)) - _entropy(counts)
    of_cells = _entropy(counts.sum(axis=2))
    return max(0.0, with_level + of_cells - _entropy(counts.sum(axis=(1, 2))))
