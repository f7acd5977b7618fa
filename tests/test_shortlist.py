import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import fairneck as fn
from fairneck.budget.shortlist import residuals, shortlist


def test_columns_are_ranked_as_stumps_on_the_same_cuts_rank_them():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((500, 12), dtype=np.float32)
    errors = np.abs(values[:, :2]) + values[:, 2:4] + rng.normal(size=(500, 2))
    weights = rng.uniform(0.2, 3, 500)

    def error_left(column):
        side = np.searchsorted([-1, 0, 1], column)[:, None]
        stump = DecisionTreeRegressor(max_depth=1).fit(side, errors, weights)
        squares = np.square(errors - stump.predict(side)).sum(axis=1)
        return squares @ weights

    expected = np.argsort([error_left(column) for column in values.T])
    np.testing.assert_array_equal(shortlist(values, errors, weights), expected)


@pytest.mark.parametrize(
    ("n_classes", "expected"),
    [(0, [[1]]), (2, [[0.5]]), (4, [[-0.25, 0.75, -0.25, -0.25]])],
)
def test_residuals_of_a_score_that_knows_nothing(n_classes, expected):
    found = residuals(np.array([1]), np.zeros_like(expected), n_classes)
    np.testing.assert_allclose(found, expected)


def test_trees_find_a_bend_among_hundreds_of_columns():
    """No linear model sees it, and it is in a column that the shortlist renumbers."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1600, 520), dtype=np.float32)
    y = np.abs(X[:, 500]) > 0.7
    s = rng.integers(2, size=1600)
    model = fn.FairClassifier(fn.Budget(0.3), random_state=0, progress=False)
    model.fit(X[:1200], y[:1200], sensitive_features=s[:1200])
    assert model.score(X[1200:], y[1200:]) > 0.95
