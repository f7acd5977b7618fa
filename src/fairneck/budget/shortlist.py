"""Choose the columns of a wide table that trees may split on.

Binning thousands of columns would take longer than the rest of a fit, and a tree that
draws its columns from all of them would seldom meet a useful one. The linear model
still reads every column.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairneck.maths.margins import Floats
from fairneck.models.scores import probabilities

# Each tree draws a quarter of these.
_N_COLUMNS = 256
# Numbers are standardised, so these cuts find a step, a bend or a gap in a column.
_CUTS = (-1.0, 0.0, 1.0)


def residuals(labels: NDArray[Any], scores: Floats, n_classes: int) -> Floats:
    """What the (rows, outputs) `scores` leave unexplained. 0 classes is a number."""
    if n_classes == 0:
        return np.asarray(labels[:, None] - scores)
    errors = (labels[:, None] == np.arange(n_classes)) - probabilities(scores)
    # Two classes share the second one's output.
    return np.asarray(errors[:, -scores.shape[1] :])


def shortlist(
    values: NDArray[np.float32], errors: Floats, weights: Floats
) -> NDArray[np.intp]:
    """The columns whose best cut removes the most squared error from `errors`."""
    shares = weights / weights.sum()
    weighted = shares[:, None] * (errors - shares @ errors)
    summed = np.column_stack([shares, weighted]).T.astype(np.float32)
    gains = np.zeros(values.shape[1])
    for cut in _CUTS:
        below = summed @ (values <= cut).astype(np.float32)
        # A side counts as at least one row, so that an empty one gains nothing.
        balance = (below[0] * (1 - below[0])).clip(1 / len(values))
        gains = np.maximum(gains, np.square(below[1:]).sum(axis=0) / balance)
    return np.argsort(-gains, kind="stable")[:_N_COLUMNS]
