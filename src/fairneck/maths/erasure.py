"""Linear concept erasure: drop some directions, and rebuild each row from the rest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.maths.margins import Floats

Matrix = NDArray[np.floating[Any]]

# A variance under this share of the largest is rounding error.
ROUNDING = 1e-9
# Sums are taken in float64, on this many rows at a time to bound the memory.
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Moments:
    """`shifts` is (groups, columns): each group's mean less the `centre`.

    `within` is the covariance of the rows about their own group's mean.
    """

    centre: Floats
    shifts: Floats
    shares: Floats
    within: Floats

    @classmethod
    def of(cls, rows: Matrix, members: Matrix) -> Self:
        """`members` is (rows, groups), with one 1 in each row."""
        members = members[:, members.any(axis=0)].astype(np.float64)
        sizes = members.sum(axis=0)
        blocks = [
            slice(start, start + _BLOCK_ROWS)
            for start in range(0, len(rows), _BLOCK_ROWS)
        ]
        means = np.sum([members[at].T @ rows[at] for at in blocks], axis=0)
        means /= sizes[:, None]
        within = np.zeros((rows.shape[1], rows.shape[1]))
        for at in blocks:
            residuals = rows[at] - members[at] @ means
            within += residuals.T @ residuals / len(rows)
        shares = sizes / len(rows)
        centre = shares @ means
        return cls(centre, means - centre, shares, within)

    @property
    def between(self) -> Floats:
        """(columns, directions): orthonormal, along which the groups' means differ."""
        scaled = self.shifts * np.sqrt(self.shares)[:, None]
        _, spreads, directions = np.linalg.svd(scaled, full_matrices=False)
        largest = max(
            spreads.max(initial=0) ** 2, self.within.diagonal().max(initial=0)
        )
        return np.asarray(directions[spreads**2 > ROUNDING * largest].T)


@dataclass(frozen=True)
class Projection:
    """From rows to uncorrelated coordinates, the widest first, and back.

    `read` is (columns, coordinates), and `write` is (coordinates, columns).
    """

    centre: Floats
    read: Floats
    write: Floats

    @classmethod
    def onto(cls, moments: Moments, basis: Floats) -> Self:
        """Read only what lies in the span of `basis`, and write by least squares."""
        from scipy.linalg import orth  # Slow to load.

        basis = orth(basis)
        variances, axes = _principal(basis.T @ moments.within @ basis, moments)
        read = basis @ axes
        return cls(moments.centre, read, (moments.within @ read / variances).T)

    def coordinates(self, rows: Matrix) -> Floats:
        return np.asarray((rows - self.centre) @ self.read)

    def __call__(self, rows: Matrix) -> NDArray[np.float32]:
        rebuilt = self.centre + self.coordinates(rows) @ self.write
        return np.asarray(rebuilt, dtype=np.float32)


def principal_axes(moments: Moments, dropped: Floats) -> tuple[Floats, Floats]:
    """The variances and axes of what is left without the `dropped` directions.

    Those are (columns, directions). The widest axis comes first.
    """
    dropped = np.linalg.qr(dropped)[0]
    keep = np.eye(len(dropped)) - dropped @ dropped.T
    return _principal(keep @ moments.within @ keep, moments)


def leace(rows: Matrix, members: Matrix) -> Projection:
    """The least change to `rows` that gives all groups one mean.

    This is LEACE (Belrose et al. 2023). An affine map evens the means only if it reads
    nothing along their differences, and the best of those rebuilds by least squares.
    """
    moments = Moments.of(rows, members)
    return Projection.onto(moments, principal_axes(moments, moments.between)[1])


def _principal(covariance: Floats, moments: Moments) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(covariance)
    is_real = variances > ROUNDING * moments.within.diagonal().max(initial=0)
    return variances[is_real][::-1], axes[:, is_real][:, ::-1]
