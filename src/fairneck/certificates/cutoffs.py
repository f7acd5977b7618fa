"""The evidence in a number that will be cut at a threshold which is chosen later."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from fairneck.certificates.findings import PREDICTIONS, Finding, largest
from fairneck.criteria import Criterion, Pairs
from fairneck.data.contrasts import Contrast
from fairneck.maths.margins import Floats, hoeffding_margin, sampling_margin
from fairneck.maths.rates import CONFIDENCE


@dataclass(frozen=True)
class CutoffEvidence:
    """Bounds on the gap in the share of people whose `values` are above any cut-off.

    The population's worst cut-off is fixed, and its gap in the sample is no more than
    the sample's worst. So all cut-offs together cost one margin.
    """

    values: Floats

    covers = PREDICTIONS
    information = math.nan

    def question(self, criterion: Criterion) -> Hashable:
        return criterion.comparison, criterion.compares_sets

    def why_undefined(self, criterion: Criterion) -> str | None:
        return why_not_for_cutoffs(criterion)

    def find(self, criterion: Criterion, contrast: Contrast, delta: float) -> Finding:
        gaps = self.gaps(contrast)
        # Each group's curve is within this of its own (Dvoretzky, Kiefer, Wolfowitz).
        error = (1 - CONFIDENCE) / (2 * contrast.sizes.size)
        reach = np.stack([hoeffding_margin(each, error) for each in contrast.sizes])
        at_least = max(0.0, largest(gaps - math.sqrt(2) * reach))
        return Finding(largest(gaps), at_least, largest(self.bounds(contrast, delta)))

    def shows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        distance: float,
        pairs: Pairs = None,
    ) -> bool:
        bounds = self.bounds(contrast, delta)
        if pairs is not None:
            # A group that leads under a cut-off trails above it.
            bounds = bounds * pairs.T
        return largest(bounds) <= distance

    def on_these_rows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        return largest(self.gaps(contrast, weights))

    def bounds(self, contrast: Contrast, delta: float) -> Floats:
        """(strata, groups, groups)."""
        margins = np.stack([sampling_margin(each, delta) for each in contrast.sizes])
        return self.gaps(contrast) + margins

    def gaps(self, contrast: Contrast, weights: Floats | None = None) -> Floats:
        """The most that one group's share under a cut-off leads another's."""
        if weights is None:
            weights = np.ones(len(self.values))
        gaps = []
        for stratum in contrast.members():
            curves = [_Curve.of(self.values[rows], weights[rows]) for rows in stratum]
            gaps.append([[own.lead_over(other) for other in curves] for own in curves])
        return np.array(gaps)


def why_not_for_cutoffs(criterion: Criterion) -> str | None:
    if criterion.compares_sets:
        return "an attacker can read more from a number than cut-offs show"
    if not criterion.comparison.is_within_total_variation:
        return "too few people are above the highest cut-offs to show a ratio"
    return None


@dataclass(frozen=True)
class _Curve:
    """One group's values in order. `shares[k]` is that of the first k."""

    values: Floats
    shares: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "_Curve":
        order = np.argsort(values)
        with np.errstate(invalid="ignore"):
            shares = np.cumsum(weights[order]) / weights.sum()
        return cls(values[order], np.concatenate([[0], shares]))

    def lead_over(self, other: "_Curve") -> float:
        """It is largest at one of this group's own values."""
        others = other.shares[other.values.searchsorted(self.values, "right")]
        return float((self.shares[1:] - others).max())
