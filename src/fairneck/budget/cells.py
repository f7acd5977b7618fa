"""How each criterion's cells are made of the cells that a score estimates."""

import numpy as np

from fairneck.criteria import Criterion
from fairneck.maths.margins import Floats


def cell_map(criterion: Criterion, n_given: int, n_groups: int) -> Floats:
    """(the score's cells, the criterion's cells). A score has a cell for each group in each of its given classes."""
    strata = np.ones((n_given, 1))
    if criterion.true_classes:
        strata = np.eye(n_given)[:, list(criterion.true_classes(n_given))]
    return np.kron(strata, np.eye(n_groups)).astype(np.float64)
