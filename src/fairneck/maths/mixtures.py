"""How far apart the groups' laws of Z are.

Each law is the mixture of its rows' Gaussians.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from fairneck.cores import in_threads
from fairneck.maths.channel import Channel

Array = NDArray[Any]

# One block of the (points, rows) kernel at a time: it stays in cache, and memory stays
# flat.
_BLOCK_VALUES = 1 << 16
_BLOCK_ROWS = 2048
# Below this, float64 holds every density: none overflows, and one that underflows is
# nothing beside that of the row which made the point.
_LARGEST_LOG_VOLUME = 300
_POINTS_PER_TASK = 2048
_BLAS = ThreadpoolController().select(user_api="blas")


@dataclass(frozen=True)
class Separation:
    """Monte Carlo estimates.

    The total variation and its draws' variance are (..., groups, groups).
    """

    total_variation: Array
    variance: Array
    information: Array


def log_density(channel: Channel, points: Array, weights: Array | None = None) -> Array:
    """The mixture's log density at (..., points, latent).

    It is up to a constant that all mixtures share.
    """
    precision = np.exp(-channel.log_variance)
    pull = channel.mean * precision
    offset = (pull * channel.mean + channel.log_variance).sum(axis=-1, keepdims=True)
    if weights is not None:
        offset = offset - 2 * np.log((weights / weights.mean()).clip(1e-30))[:, None]
    # A Gaussian's log density is a product of its parameters with the point's
    # statistics. Base 2 is the faster exp.
    parameters = np.concatenate(
        [-precision / 2, pull, -offset / 2], axis=-1
    ) / math.log(2)
    parameters = np.ascontiguousarray(parameters.swapaxes(-1, -2))
    statistics = np.concatenate(
        [points**2, points, np.ones_like(points[..., :1])], axis=-1
    )

    volume = abs(channel.log_variance).sum(axis=-1).max() + points.shape[-1]
    is_in_range = points.dtype == np.float64 and volume < _LARGEST_LOG_VOLUME
    tasks = np.array_split(
        statistics, -(-points.shape[-2] // _POINTS_PER_TASK), axis=-2
    )
    # The products are thin, so the threads are better spent on blocks.
    with _BLAS.limit(limits=1):
        sums = in_threads(lambda task: _log2_sums(task, parameters, is_in_range), tasks)
    return np.asarray(
        np.concatenate(sums, axis=-1) * math.log(2) - math.log(len(channel))
    )


def _log2_sums(statistics: Array, parameters: Array, is_in_range: bool) -> Array:
    n_rows = parameters.shape[-1]
    n_models = math.prod(parameters.shape[:-2])
    step = max(8, _BLOCK_VALUES // (n_models * min(n_rows, _BLOCK_ROWS)))
    total = np.full(statistics.shape[:-1], -np.inf, dtype=statistics.dtype)
    for first_row in range(0, n_rows, _BLOCK_ROWS):
        block = np.ascontiguousarray(
            parameters[..., first_row : first_row + _BLOCK_ROWS]
        )
        ones = np.ones(block.shape[-1], dtype=block.dtype)
        sums = np.empty_like(total)
        tops = np.zeros_like(total)
        for start in range(0, statistics.shape[-2], step):
            points = slice(start, start + step)
            kernel = statistics[..., points, :] @ block
            if not is_in_range:
                tops[..., points] = kernel.max(axis=-1)
                kernel -= tops[..., points, None]
                # Results that underflow are slow, and add nothing.
                kernel.clip(-100, None, out=kernel)
            sums[..., points] = np.exp2(kernel, out=kernel) @ ones
        with np.errstate(divide="ignore"):
            total = np.logaddexp2(total, np.log2(sums) + tops)
    return total


def separation(
    groups: list[Channel],
    n_draws: int,
    rng: np.random.Generator,
    weights: list[Array] | None = None,
) -> Separation:
    """Draw `n_draws` values of Z from each group, and compare the densities there.

    TV(p, q) is the mean of tanh(|log p - log q| / 2) under (p + q) / 2. Each group's
    draws are paired with the other's, so that a pair of groups has `n_draws`
    independent values in [0, 1].
    """
    from scipy.special import logsumexp  # Slow to load.

    weighted = [
        (group, None if weights is None else weights[at])
        for at, group in enumerate(groups)
    ]
    points = np.concatenate(
        [_draw(group, n_draws, rng, own) for group, own in weighted], axis=-2
    )
    densities = np.stack(
        [log_density(group, points, own) for group, own in weighted], axis=-2
    )
    # (..., mixture, source of the draw, draws)
    densities = densities.reshape(*densities.shape[:-1], len(groups), n_draws)
    own_density = np.einsum("...ggd->...gd", densities)
    one_sided = np.tanh(abs(densities - own_density[..., None, :, :]) / 2)
    paired = (one_sided + one_sided.swapaxes(-2, -3)) / 2

    sizes = np.array([len(group) for group in groups])
    shares = sizes / sizes.sum()
    pooled = logsumexp(densities + np.log(shares)[:, None, None], axis=-3)
    information = (own_density - pooled).mean(axis=-1) @ shares
    return Separation(
        paired.mean(axis=-1), paired.var(axis=-1, ddof=1), np.maximum(information, 0)
    )


def held_out_gaps(
    known: list[Channel], unknown: list[Channel], rng: np.random.Generator
) -> Array:
    """The gaps that an attacker gets on one draw for each `unknown` row.

    The attacker has the `known` rows' mixtures.
    """
    wins = np.empty((len(known), len(known)))
    for own, rows in enumerate(unknown):
        points = rows.sample(rng.standard_normal(rows.mean.shape))
        densities = np.stack([log_density(group, points) for group in known])
        wins[own] = (densities[own] > densities).mean(axis=-1)
    return wins + wins.T - 1


def _draw(
    group: Channel, n_draws: int, rng: np.random.Generator, weights: Array | None
) -> Array:
    shares = None if weights is None else (weights + 1e-300) / (weights + 1e-300).sum()
    rows = rng.choice(len(group), n_draws, p=shares)
    noise = rng.standard_normal((n_draws, group.mean.shape[-1]), dtype=group.mean.dtype)
    return group.take(rows).sample(noise)
