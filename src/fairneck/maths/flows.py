"""Small nonlinear moves that even out what a Gaussian kernel can tell of the groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairneck.maths.erasure import Matrix
from fairneck.maths.margins import Floats

# A centre is the mean of this many nearby rows, so that a model holds no one's row.
ROWS_PER_CENTRE = 10
# Centres and gradients settle on this many rows. The groups' means need all there are.
_ENOUGH_ROWS = 8000
# Larger steps stamped their sampling error on new rows, and smaller ones did less.
_DAMPING = 50
# Nearby centres make the kernel matrix singular without it.
_JITTER = 1e-3
# A contrast between groups with less variance than this is rounding error.
_LEAST_VARIANCE = 1e-6
# Stop when the groups differ by less than this share of what chance would give.
_SETTLED = 0.5
# As a share of the points' spread. A smaller move is not worth its time in transform.
_LEAST_MOVE = 0.005
# In many dimensions narrow bumps reach almost no row, which these few rows show.
_GLANCE_ROWS = 500
_LEAST_REACH = 0.05
_STEP_SIZES = (1, 0.5, 0.25, 0.125)


@dataclass(frozen=True)
class Bumps:
    """The features exp(-|stretch * point - centre|²), one for each centre."""

    stretch: Floats
    centres: Floats

    @classmethod
    def among(
        cls, points: Matrix, stretch: Floats, count: int, rng: np.random.Generator
    ) -> Self:
        pool = points[rng.permutation(len(points))[:_ENOUGH_ROWS]] * stretch
        distances = squared_distances(pool[:count], pool)
        nearest = np.argpartition(distances, ROWS_PER_CENTRE - 1, axis=1)
        return cls(stretch, pool[nearest[:, :ROWS_PER_CENTRE]].mean(axis=1))

    def __call__(self, points: Matrix) -> Matrix:
        stretched = points * self.stretch.astype(points.dtype)
        distances = squared_distances(stretched, self.centres.astype(points.dtype))
        return np.asarray(np.exp(-distances))

    @property
    def kernel(self) -> Floats:
        """Between the centres."""
        kernel = np.exp(-squared_distances(self.centres, self.centres))
        return np.asarray(kernel + _JITTER * np.eye(len(kernel)))


@dataclass(frozen=True)
class Flow:
    """One step: each group goes down the slope of its own sum of bumps.

    `heights` is (groups, bumps). `shifts` is (groups, coordinates), and evens the means
    again.
    """

    bumps: Bumps
    heights: Floats
    shifts: Floats

    @classmethod
    def fit(
        cls, points: Matrix, membership: Matrix, bumps: Bumps
    ) -> tuple[Self, Matrix] | None:
        """The step and the moved points, or None if no step is worth taking.

        It is a damped Gauss-Newton step on the differences between the groups' mean
        features: the least movement that would close them, to first order. The points
        must be in random order.
        """
        from scipy.linalg import eigh  # Slow to load.

        if np.median(bumps(points[-_GLANCE_ROWS:]).max(axis=1)) < _LEAST_REACH:
            return None
        contrasts, variances, axes = _contrasts(membership)
        features = bumps(points)
        # In this basis both the cost of moving and the kernel's norm are diagonal.
        slopes, basis = eigh(_slopes(points, features, bumps), bumps.kernel)
        gains = 1 / (slopes.clip(0) + _DAMPING / (len(points) * variances[:, None]))
        gaps = _gaps(contrasts, features) @ basis
        spreads = (features[:_ENOUGH_ROWS] @ basis).var(axis=0)
        before = np.sum(gains * gaps**2)
        if before <= _SETTLED * np.sum(gains * spreads) / len(points):
            return None
        # Each group's value of each contrast.
        values = (axes - membership.mean(axis=0) @ axes) / np.sqrt(variances)
        heights = values @ (gains * gaps) @ basis.T
        step = _uphill(points, features, bumps, membership, heights)
        if np.square(step).sum() < _LEAST_MOVE**2 * np.square(points).sum():
            return None
        for size in _STEP_SIZES:
            moved = points - size * step
            shifts = values @ _gaps(contrasts, moved)
            moved -= membership @ shifts.astype(moved.dtype)
            if np.sum(gains * (_gaps(contrasts, bumps(moved)) @ basis) ** 2) < before:
                return cls(bumps, size * heights, shifts), moved
        return None

    def __call__(self, points: Matrix, membership: Matrix) -> Matrix:
        step = _uphill(points, self.bumps(points), self.bumps, membership, self.heights)
        return np.asarray(points - step - membership @ self.shifts)


def squared_distances(first: Matrix, second: Matrix) -> Matrix:
    """(rows of first, rows of second)."""
    distances = first @ (-2 * second.T)
    distances += np.square(first).sum(axis=1)[:, None]
    distances += np.square(second).sum(axis=1)
    return np.asarray(distances)


def _contrasts(membership: Matrix) -> tuple[Matrix, Floats, Floats]:
    """Uncorrelated unit combinations of the groups, with their variances and axes."""
    centred = membership - membership.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    axes = axes[:, variances > _LEAST_VARIANCE]
    variances = variances[variances > _LEAST_VARIANCE]
    contrasts = centred @ axes / np.sqrt(variances)
    return contrasts.astype(membership.dtype), variances, axes


def _gaps(contrasts: Matrix, values: Matrix) -> Floats:
    """(contrasts, columns): each column's covariance with each contrast."""
    return np.asarray(contrasts.T @ values, dtype=np.float64) / len(values)


def _slopes(points: Matrix, features: Matrix, bumps: Bumps) -> Floats:
    """The mean inner product of each two bumps' gradients, 2 bump (centre - point)."""
    stretched = points[:_ENOUGH_ROWS] * bumps.stretch
    features = features[:_ENOUGH_ROWS].astype(np.float64)
    crossed = (features * (stretched @ bumps.centres.T)).T @ features
    weighted = features * np.linalg.norm(stretched, axis=1, keepdims=True)
    products = (features.T @ features) * (bumps.centres @ bumps.centres.T)
    products += weighted.T @ weighted - crossed - crossed.T
    return np.asarray(4 * products / len(features))


def _uphill(
    points: Matrix, features: Matrix, bumps: Bumps, membership: Matrix, heights: Floats
) -> Matrix:
    """The gradient of each row's own sum of bumps, taken where they are round."""
    pulls = 2 * features * (membership @ heights.astype(points.dtype))
    towards = (bumps.centres / bumps.stretch).astype(points.dtype)
    return np.asarray(pulls @ towards - pulls.sum(axis=1, keepdims=True) * points)
