"""Measured rates and the gaps between them, with 95% intervals."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.maths.margins import Floats

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2


@dataclass(frozen=True)
class Estimate:
    """A measured value with its interval.

    If it is not known, or only in part, `undefined` says why.
    """

    value: float
    low: float = math.nan
    high: float = math.nan
    undefined: str = ""

    def __str__(self) -> str:
        return (
            "undefined"
            if math.isnan(self.value)
            else f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"
        )


def rate_intervals(
    hits: NDArray[Any], sizes: NDArray[Any]
) -> tuple[Floats, Floats, Floats]:
    """The rates, and the ends of their Jeffreys intervals.

    All are NaN where there are no rows.
    """
    from scipy.special import betaincinv  # Slow to load.

    hits, sizes = np.broadcast_arrays(hits, sizes)
    # A large table of counts holds few different ones, and each quantile is slow.
    base = int(sizes.max(initial=0)) + 1
    index, pairs = pd.factorize((hits * base + sizes).ravel())
    own_hits, own_sizes = np.divmod(pairs, base)
    rates = own_hits / np.where(own_sizes > 0, own_sizes, np.nan)
    low = np.minimum(
        rates, betaincinv(own_hits + 0.5, own_sizes - own_hits + 0.5, _TAIL)
    )
    high = np.maximum(
        rates, betaincinv(own_hits + 0.5, own_sizes - own_hits + 0.5, 1 - _TAIL)
    )
    index = index.reshape(hits.shape)
    return rates[index], low[index], high[index]


def largest_gap(
    hits: NDArray[Any], sizes: NDArray[Any], n_comparisons: int | None = None
) -> Estimate:
    """The largest difference between two groups in any rate.

    `hits` is (groups, rates), and `sizes` broadcasts to it.

    Each difference gets Newcombe's interval, from the two rates' own. The largest of
    many differences looks large by chance, so the low end pays for their number, or for
    `n_comparisons`. Groups without rows are passed over.
    """
    rates, low, high = rate_intervals(hits, sizes)
    compared = np.flatnonzero((~np.isnan(rates)).sum(axis=0) > 1)
    if not len(compared):
        return Estimate(math.nan, undefined="fewer than two groups have rows")
    if len(compared) < rates.shape[1]:
        rates, low, high = rates[:, compared], low[:, compared], high[:, compared]
    stretch = _stretch(rates, n_comparisons)
    return Estimate(
        float(_spread(rates, rates).max()),
        _largest_end(rates, rates - low, high - rates, -stretch),
        _largest_end(rates, high - rates, rates - low, 1),
    )


def largest_shortfall(
    hits: NDArray[Any], sizes: NDArray[Any], n_comparisons: int | None = None
) -> Estimate:
    """One less the lowest ratio of two groups in any rate. See `largest_gap`.

    Each ratio's interval is Newcombe's on the logarithms (Zou and Donner, 2008). A rate
    that is zero in every group has no ratio.
    """
    rates, low, high = rate_intervals(hits, sizes)
    is_compared = (~np.isnan(rates)).sum(axis=0) > 1
    if not is_compared.any():
        return Estimate(math.nan, undefined="fewer than two groups have rows")
    is_compared &= np.nansum(rates, axis=0) > 0
    if not is_compared.any():
        return Estimate(math.nan, undefined="nobody has the favourable outcome")
    stretch = _stretch(rates, n_comparisons)
    ratios = np.ones(3)
    for at in np.flatnonzero(is_compared):
        own = _lowest_ratio(rates[:, at], low[:, at], high[:, at], stretch)
        ratios = np.fmin(ratios, own)
    value, least, most = (1 - ratios).tolist()
    return Estimate(value, least, most)


def _stretch(rates: Floats, n_comparisons: int | None) -> float:
    """How much wider Bonferroni's correction makes an interval."""
    from scipy.special import ndtri  # Slow to load.

    n_comparisons = n_comparisons or rates.size * (len(rates) - 1)
    return float(ndtri((1 - CONFIDENCE) / max(2, n_comparisons)) / ndtri(_TAIL))


def _lowest_ratio(rates: Floats, low: Floats, high: Floats, stretch: float) -> Floats:
    """As measured, at most and at least, over all pairs of groups."""
    # A rate of zero has no logarithm, so it starts from the top of its interval.
    top = np.where(rates == 0, high, rates)
    with np.errstate(divide="ignore", invalid="ignore"):
        up = np.log(high / top)
        down = np.log(top / low)
        reach_up = np.hypot(up[:, None], down)
        reach_down = np.hypot(down[:, None], up)
        at_most = top[:, None] / top * np.exp(stretch * reach_up)
        at_least = top[:, None] / top * np.exp(-reach_down)
    np.fill_diagonal(at_most, 1)
    np.fill_diagonal(at_least, 1)
    measured = np.nanmin(rates) / np.nanmax(rates)
    return np.array([measured, np.nanmin(at_most), np.nanmin(at_least)])


def _spread(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.nanmax(first, axis=0) - np.nanmin(second, axis=0))


def _largest_end(
    rates: Floats, first_reach: Floats, second_reach: Floats, factor: float
) -> float:
    """The largest difference of rates with its margin, within 0 and 1.

    That is `rates[a] - rates[b] + factor * hypot(first_reach[a], second_reach[b])`.
    """
    # A hypotenuse lies between the sum of its sides and that over √2, which rules out
    # most columns unseen.
    slope = factor if factor > 0 else factor / math.sqrt(2)
    ceilings = _spread(rates + slope * first_reach, rates - slope * second_reach)
    largest = 0.0
    for at in np.argsort(-ceilings):
        if min(1, ceilings[at]) <= largest:
            break
        ends = (
            rates[:, at, None]
            - rates[:, at]
            + factor * np.hypot(first_reach[:, at, None], second_reach[:, at])
        )
        np.fill_diagonal(ends, 0)
        largest = max(largest, float(np.nanmax(ends)))
    return min(1.0, largest)
