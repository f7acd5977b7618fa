"""Finite-sample margins. docs/certificate.md has the proofs."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The share of delta spent on confining the two rates in `rate_gap_bound`.
_BOX_SHARE = 0.04
_GRID_CELLS = 96
_RESOLUTION = 1e-4


def sampling_margin(sizes: NDArray[np.int64] | Floats, delta: float) -> Floats:
    """Hoeffding's one-sided margin for the difference of two groups' means in [0, 1]: (groups, groups)."""
    with np.errstate(divide="ignore"):
        inverse = 1 / sizes
    return np.asarray(np.sqrt((inverse[:, None] + inverse) * math.log(1 / delta) / 2))


def monte_carlo_margin(variance: Floats, n_draws: int, delta: float) -> Floats:
    """The empirical Bernstein margin of Maurer and Pontil for a mean of draws in [0, 1]."""
    log_term = math.log(2 / delta)
    return np.asarray(
        np.sqrt(2 * variance * log_term / n_draws) + 7 * log_term / (3 * (n_draws - 1))
    )


def rate_gap_bound(
    hits: NDArray[np.int64], sizes: NDArray[np.int64], delta: float, floor: float = 0
) -> float:
    """An upper bound, at least `floor`, on the largest difference between groups' binomial rates.

    It inverts an exact test of each ordered pair. The test's unknown base rate is confined to a
    Clopper-Pearson box, and the box's error is added to the p-value (the method of Berger and Boos).
    """
    from scipy import special  # Slow to load.

    tail = _BOX_SHARE * delta / 4
    low = np.where(
        hits == 0, 0, special.betaincinv(np.maximum(hits, 1), sizes - hits + 1, tail)
    )
    high = np.where(
        hits == sizes,
        1,
        special.betaincinv(hits + 1, np.maximum(sizes - hits, 1), 1 - tail),
    )
    ceilings = high[:, None] - low
    np.fill_diagonal(ceilings, -1)
    bound = floor
    for flat in np.argsort(-ceilings, axis=None):
        pair = list(divmod(int(flat), len(sizes)))
        refuted = float(ceilings.flat[flat])
        if refuted <= bound:
            break
        # The bound so far usually covers this pair too, so it is tried first.
        gap = bound
        while refuted - bound > _RESOLUTION:
            if (
                _p_value(gap, hits[pair], sizes[pair], low[pair], high[pair]) + 4 * tail
                <= delta
            ):
                refuted = gap
            else:
                bound = gap
            gap = (bound + refuted) / 2
        bound = refuted
    return bound


def _p_value(
    gap: float,
    hits: NDArray[np.int64],
    sizes: NDArray[np.int64],
    low: Floats,
    high: Floats,
) -> float:
    """At least the chance of so small a difference, over all rates in the box that differ by `gap` or more."""
    if (top := min(high[1], high[0] - gap)) < low[1]:
        return 0.0
    # The chance rises with the second rate and falls with the first, so each cell's corner bounds the cell.
    edges = np.linspace(low[1], top, _GRID_CELLS + 1)
    first, first_mass = _binomial(int(sizes[0]), np.maximum(edges[:-1] + gap, low[0]))
    second, second_mass = _binomial(int(sizes[1]), edges[1:])
    most = (hits[0] * sizes[1] + (second - hits[1]) * sizes[0]) // sizes[1]
    at_most = np.pad(first_mass.cumsum(axis=1), ((0, 0), (1, 0)))
    inside = (
        second_mass * at_most[:, np.clip(most - first[0] + 1, 0, len(first))]
    ).sum(axis=1)
    return float((inside + 2 - first_mass.sum(axis=1) - second_mass.sum(axis=1)).max())


def _binomial(size: int, rates: Floats) -> tuple[NDArray[np.int64], Floats]:
    """The counts that hold nearly all the mass, and their (rates, counts) probabilities."""
    from scipy import special  # Slow to load.

    rates = rates.clip(1e-15, 1 - 1e-15)[:, None]
    reach = 5 * math.sqrt(size * float((rates * (1 - rates)).max())) + 8
    counts = np.arange(
        max(0, int(size * rates.min() - reach)),
        min(size, int(size * rates.max() + reach)) + 1,
    )
    ways = (
        special.gammaln(size + 1)
        - special.gammaln(counts + 1)
        - special.gammaln(size - counts + 1)
    )
    return counts, np.exp(
        ways + counts * np.log(rates) + (size - counts) * np.log1p(-rates)
    )
