"""Finite-sample margins and tests. docs/certificate.md has the proofs."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

# The share of delta that is spent on confining two rates to a box. A wider box costs
# more in variance than it saves in error.
_BOX_SHARE = 0.04
# Cells this fine add about a twentieth of a standard error to the margin.
_GRID_CELLS = 96
# Any grid bounds the p-value from above, and this one settles clear cases quickly.
_COARSE_CELLS = 8
_RESOLUTION = 1e-4
# With more rows than this in each group, studentising gains under a twentieth.
_FEW_ROWS = 3000
# With the box, the exact test charges this many times the normal quantile.
_EXACT_OVER_NORMAL = 1.08
# With under this share of the normal margin, an exact test would nearly always fail.
_HOPELESS_SHARE = 0.9


def normal_quantile(delta: float) -> float:
    return -NormalDist().inv_cdf(delta)


def standard_errors_charged(delta: float) -> float:
    """About how many of them `rates_are_within` asks for. It serves to plan only."""
    return _EXACT_OVER_NORMAL * normal_quantile(delta)


def hopeless_standard_errors(delta: float) -> float:
    """With no more room than this, a test may be failed unseen, which is safe."""
    return _HOPELESS_SHARE * normal_quantile(delta)


def hoeffding_margin(sizes: NDArray[Any], delta: float) -> Floats:
    """One-sided, as (groups, groups). It also bounds how far a sample's total
    variation exceeds its own mean, by McDiarmid's inequality."""
    return np.asarray(np.sqrt(inverse_sums(sizes) * math.log(1 / delta) / 2))


def sampling_margin(sizes: NDArray[Any], delta: float) -> Floats:
    """The one-sided margin for the difference of two groups' means of values in
    [0, 1], as (groups, groups).

    It is the expected shortfall of a normal law with the largest variance that such
    means can have, plus a row of each group. For small groups Hoeffding's is less.
    """
    sums = inverse_sums(sizes)
    shortfall = NormalDist().pdf(normal_quantile(delta)) / delta
    normal = sums + shortfall * np.sqrt(sums) / 2
    return np.asarray(np.minimum(normal, hoeffding_margin(sizes, delta)))


def inverse_sums(sizes: NDArray[Any]) -> Floats:
    """1 / n_a + 1 / n_b, as (groups, groups)."""
    with np.errstate(divide="ignore"):
        inverse = 1 / sizes
    return np.asarray(inverse[:, None] + inverse)


def monte_carlo_margin(variance: Floats, n_draws: int, delta: float) -> Floats:
    """Maurer and Pontil's empirical Bernstein margin for a mean of draws in [0, 1]."""
    log_term = math.log(2 / delta)
    spread = np.sqrt(2 * variance * log_term / n_draws)
    return np.asarray(spread + 7 * log_term / (3 * (n_draws - 1)))


def rates_are_within(
    hits: Counts,
    sizes: Counts,
    gap: float,
    delta: float,
    pairs: NDArray[np.bool_] | None = None,
) -> bool:
    """Test that no group's rate of any event exceeds another's by more than `gap`.

    `hits` is (groups, events). If some rate does, this is true with probability at most
    `delta`. `pairs` (groups, groups) says which group's excess over which is tested.

    Each difference gets an exact test. Its unknown base rate is confined to a
    Clopper-Pearson box, whose error is added to the p-value (Berger and Boos, 1994).
    """
    # The choice of test must not depend on the hits.
    if hits.shape == (2, 1) and sizes.min() < _FEW_ROWS:
        orders = [[0, 1], [1, 0]]
        return all(
            _studentised_test(hits[order, 0], sizes[order], gap, delta)
            for order in orders
            if pairs is None or pairs[order[0], order[1]]
        )
    return _differences_are_within(hits, sizes, gap, delta, pairs)


def ratios_are_within(
    hits: Counts,
    sizes: Counts,
    ratio: float,
    delta: float,
    pairs: NDArray[np.bool_] | None = None,
) -> bool:
    """Test that no group's rate of any event is under `ratio` times another's.

    The arguments and the guarantee are those of `rates_are_within`.
    """
    low, high = _box(hits, sizes[:, None], delta)
    tested = ~np.eye(len(sizes), dtype=bool) if pairs is None else pairs
    # Where the box holds no rates that break the limit, the p-value is zero.
    is_open = tested[..., None] & (ratio * high[:, None] >= low)
    rates = hits / sizes[:, None]
    closest_first = np.argsort((rates - ratio * rates[:, None])[is_open])
    return all(
        _studentised_test(hits[pair, event], sizes[pair], 0, delta, 1 / ratio)
        for *pair, event in np.argwhere(is_open)[closest_first]
    )


def rate_ratio_bound(hits: Counts, sizes: Counts, delta: float) -> float:
    """A lower bound on the lowest ratio of two groups' rates of any event.

    Outcomes are ranked by their own ratio. That order does not depend on the ratio
    under test, so a pass at one ratio is a pass at every lower one.
    """
    level = (1 - _BOX_SHARE) * delta
    low, high = _box(hits, sizes[:, None], delta)
    by_box = low / high[:, None]
    by_box[np.eye(len(sizes), dtype=bool)] = np.inf
    bound = 1.0
    for at in np.argsort(by_box, axis=None):
        *pair, event = np.unravel_index(at, by_box.shape)
        shown = float(by_box.flat[at])
        if shown >= bound or shown == 0:
            return min(shown, bound)
        first, second = hits[pair, event]
        seconds = np.arange(int(sizes[pair][1]) + 1)
        # The half rows rank the outcomes in which the second group has no hit.
        most = ((2 * first + 1) * (2 * seconds + 1) // (2 * second + 1) - 1) // 2
        box = (low[pair, event], high[pair, event])
        tried = failed = bound
        while failed - shown > _RESOLUTION:
            if _is_rare(level, _Null(0, 1 / tried, *box), most, sizes[pair]):
                shown = tried
            else:
                failed = tried
            tried = (shown + failed) / 2
        bound = shown
    return bound


def _studentised_test(
    hits: Counts, sizes: Counts, gap: float, delta: float, factor: float = 1.0
) -> bool:
    """Whether the first rate is shown to be at most `factor` * the second + `gap`.

    With few rows the box is wide, and a plain difference would be charged the largest
    variance in it. So outcomes are ranked in standard errors instead.
    """
    rates = hits / sizes
    room = factor * rates[1] + gap - rates[0]
    # Multiplying a rate multiplies its variance, as dividing its rows would.
    scaled_sizes = sizes / np.array([1, factor**2])
    if _is_hopeless(room, _variance(rates, scaled_sizes), delta):
        return False
    second = np.arange(sizes[1] + 1)
    # The rates that each count of the second group suggests, were the limit just met.
    base = (second + 1) / (sizes[1] + 2) * (1 - gap) / factor
    suggested = np.column_stack([factor * base + gap, base])
    errors = np.sqrt(_variance(suggested, scaled_sizes))
    at_the_limit = factor * second / sizes[1] + gap
    most = sizes[0] * (at_the_limit - room * errors / errors[hits[1]])
    # Counting more outcomes as extreme is safe, and makes the chance monotone.
    most = np.maximum.accumulate(np.floor(most + 1e-6).astype(np.int64))
    null = _Null(gap, factor, *_box(hits, sizes, delta))
    return _is_rare((1 - _BOX_SHARE) * delta, null, most, sizes)


def _differences_are_within(
    hits: Counts,
    sizes: Counts,
    gap: float,
    delta: float,
    pairs: NDArray[np.bool_] | None = None,
) -> bool:
    """Outcomes are ranked by their difference, which lets clear cases pass early."""
    level = (1 - _BOX_SHARE) * delta
    rates = hits / sizes[:, None]
    room = gap - (rates[:, None] - rates)
    tested = ~np.eye(len(sizes), dtype=bool) if pairs is None else pairs
    # The closed margin bounds the same p-value for all rates, and settles most cases.
    is_open = tested[..., None] & (room < sampling_margin(sizes, level)[..., None])
    first, second, event = np.nonzero(is_open)
    if not len(event):
        return True

    # From here on, arrays are (open differences, the two groups).
    groups = np.column_stack([first, second])
    own_hits = hits[groups, event[:, None]]
    own_sizes = sizes[groups]
    room = room[is_open]
    if _is_hopeless(room, _variance(own_hits / own_sizes, own_sizes), delta):
        return False

    low, high = _box(own_hits, own_sizes, delta)
    variance = _variance(np.clip(0.5, low, high), own_sizes)
    bernstein = np.exp(
        -(room**2) / (2 * variance + 2 * room / own_sizes.min(axis=1) / 3)
    )
    closest_first = np.argsort(-bernstein)
    for at in closest_first[bernstein[closest_first] > level]:
        n_first, n_second = own_sizes[at]
        more = np.arange(n_second + 1) - own_hits[at, 1]
        most = own_hits[at, 0] + more * n_first // n_second
        if not _is_rare(level, _Null(gap, 1, low[at], high[at]), most, own_sizes[at]):
            return False
    return True


def _is_hopeless(room: Floats, variance: Floats, delta: float) -> bool:
    return bool(np.any(room <= hopeless_standard_errors(delta) * np.sqrt(variance)))


def _box(hits: Counts, sizes: Counts, delta: float) -> tuple[Floats, Floats]:
    """Clopper-Pearson intervals for two rates."""
    from scipy.special import betaincinv

    tail = _BOX_SHARE * delta / 4
    misses = sizes - hits
    low = betaincinv(hits.clip(1), misses + 1, tail) * (hits > 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses.clip(1), 1 - tail), 1)
    return low, high


def rate_gap_bound(hits: Counts, sizes: Counts, delta: float) -> float:
    """The least gap that the test of differences shows for (groups, events) `hits`."""
    rates = hits / sizes[:, None]
    failed = float(np.ptp(rates, axis=0).max())
    margins = sampling_margin(sizes, (1 - _BOX_SHARE) * delta)
    shown = min(1.0, failed + float(margins[~np.eye(len(sizes), dtype=bool)].max()))
    while shown - failed > _RESOLUTION:
        middle = (failed + shown) / 2
        if _differences_are_within(hits, sizes, middle, delta):
            shown = middle
        else:
            failed = middle
    return shown


def _variance(rates: Floats, sizes: NDArray[Any]) -> Floats:
    return np.asarray((rates * (1 - rates) / sizes).sum(axis=-1))


class _Null(NamedTuple):
    """All rates in the box from `low` to `high` that break a limit.

    Their first is `factor` * the second + `gap`, or more.
    """

    gap: float
    factor: float
    low: Floats
    high: Floats


def _is_rare(level: float, null: _Null, most: Counts, sizes: Counts) -> bool:
    grids = (_COARSE_CELLS, _GRID_CELLS)
    return any(_p_value(null, most, sizes, n_cells) <= level for n_cells in grids)


def _p_value(null: _Null, most: Counts, sizes: Counts, n_cells: int) -> float:
    """At least the chance of an outcome as extreme, at any rates of the `null`.

    For each count of the second group, the first's is extreme up to `most`, which
    rises.
    """
    gap, factor, low, high = null
    top = min(high[1], (high[0] - gap) / factor)
    if top < low[1]:
        return 0.0
    # The chance rises with the second rate and falls with the first, so each cell's
    # corner bounds the cell.
    edges = np.linspace(low[1], top, n_cells + 1)
    first_rates = np.maximum(factor * edges[:-1] + gap, low[0])
    first, first_mass = _binomial(int(sizes[0]), first_rates)
    second, second_mass = _binomial(int(sizes[1]), edges[1:])
    at_most = np.pad(first_mass.cumsum(axis=1), ((0, 0), (1, 0)))
    places = np.clip(most[second] - first[0] + 1, 0, len(first))
    inside = (second_mass * at_most[:, places]).sum(axis=1)
    # The mass outside the listed counts is charged in full.
    return float((inside + 2 - first_mass.sum(axis=1) - second_mass.sum(axis=1)).max())


def _binomial(size: int, rates: Floats) -> tuple[Counts, Floats]:
    """The counts that hold nearly all the mass, and their (rates, counts) chances."""
    from scipy.special import gammaln

    rates = rates.clip(1e-15, 1 - 1e-15)[:, None]
    reach = 5 * math.sqrt(size * float((rates * (1 - rates)).max())) + 8
    least = max(0, int(size * rates.min() - reach))
    counts = np.arange(least, min(size, int(size * rates.max() + reach)) + 1)
    ways = gammaln(size + 1) - gammaln(counts + 1) - gammaln(size - counts + 1)
    return counts, np.exp(
        ways + counts * np.log(rates) + (size - counts) * np.log1p(-rates)
    )


def chance_of_wider_gap(
    lowest: Counts, highest: Counts, sizes: Counts, gap: float, factor: float = 1.0
) -> float:
    """At least the chance that a group's rate exceeds `factor` * another's + `gap`.

    Each lies between the `lowest`-th and the `highest`-th of its group's uniform draws.
    """
    from scipy.special import betaincc, betaincinv, ndtr

    # The k-th of n uniform draws is Beta(k, n + 1 - k).
    shares = np.concatenate([[0], ndtr(np.linspace(-5, 5, 500)), [1]])
    floors = betaincinv(lowest[:, None], (sizes + 1 - lowest)[:, None], shares[:-1])
    total = 0.0
    for group, own in enumerate(floors):
        others = np.arange(len(sizes)) != group
        # Each slice of the lower rate's law is charged as its lowest point is.
        above = betaincc(
            highest[others, None],
            (sizes + 1 - highest)[others, None],
            (factor * own + gap).clip(max=1),
        )
        total += float((above @ np.diff(shares)).sum())
    return total
