"""Learn the target when a group has no rows in some class, but not that it has none."""

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from fairneck.data.contrasts import Contrast
from fairneck.maths.margins import Floats

# An empty cell is missing, and not bad luck, if this many rows were expected in it.
_EXPECTED_ROWS = 20
# The groups differ in other ways in the missing class too, so the known difference is
# overdrawn.
_OVERSHOOT = 1.5


def incomplete_groups(contrast: Contrast) -> NDArray[np.bool_]:
    """The groups with a missing cell, provided that some group has every class."""
    sizes = contrast.sizes
    is_complete = np.asarray(sizes.all(axis=0))
    if not is_complete.any():
        return is_complete
    shares = sizes[:, is_complete].sum(axis=1) / sizes[:, is_complete].sum()
    return np.asarray(
        ((sizes == 0) & (np.outer(shares, sizes.sum(axis=0)) >= _EXPECTED_ROWS)).any(
            axis=0
        )
    )


def fit_with_imagined_cells(
    inputs: NDArray[np.float32],
    labels: NDArray[np.int64],
    groups: NDArray[np.int64],
    incomplete: NDArray[np.bool_],
    weights: Floats,
) -> LogisticRegression:
    """Fill each missing cell with other groups' rows, moved as the groups differ.

    The model is linear and strongly penalised, since a flexible one would tell the
    imagined rows from real ones.
    """
    is_donor = (groups >= 0) & ~incomplete[groups]
    parts = [(inputs, labels, weights)]
    for group in np.flatnonzero(incomplete):
        own = groups == group
        known = np.bincount(labels[own], minlength=1).argmax()
        source, goal = (
            inputs[is_donor & (labels == known)],
            inputs[own & (labels == known)],
        )
        if min(len(source), len(goal)) < 2:
            continue
        rows = is_donor & ~np.isin(labels, labels[own])
        moved = (inputs[rows] - source.mean(axis=0)) @ _transport(
            source, goal
        ) + goal.mean(axis=0)
        imagined = inputs[rows] + _OVERSHOOT * (moved - inputs[rows])
        # The group is given the classes in the complete groups' proportions.
        parts.append(
            (
                imagined.astype(np.float32),
                labels[rows],
                weights[rows] * len(goal) / len(source),
            )
        )
    return LogisticRegression(C=0.8 / inputs.shape[1], max_iter=500).fit(
        *map(np.concatenate, zip(*parts, strict=True))
    )


def _transport(source: NDArray[np.float32], goal: NDArray[np.float32]) -> Floats:
    """The optimal linear map between two Gaussians, with shrunken covariances."""
    first, second = (np.cov(rows.T) + np.eye(rows.shape[1]) for rows in (source, goal))
    root, inverse_root = _power(first, 0.5), _power(first, -0.5)
    return inverse_root @ _power(root @ second @ root, 0.5) @ inverse_root


def _power(matrix: Floats, exponent: float) -> Floats:
    spectrum, basis = np.linalg.eigh(matrix)
    return np.asarray((basis * spectrum**exponent) @ basis.T)
