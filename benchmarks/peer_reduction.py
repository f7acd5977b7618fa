"""fairlearn's ExponentiatedGradient, and the LightGBM that the peers build on."""

from itertools import product

import numpy as np
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss

TREES = {
    "n_estimators": 120,
    "num_leaves": 12,
    "learning_rate": 0.15,
    "colsample_bytree": 0.5,
    "reg_lambda": 5,
    "max_cat_to_onehot": 255,
}
MOMENTS = {"demographic_parity": DemographicParity, "equalized_odds": EqualizedOdds}


def as_categories(table):
    return table.apply(
        lambda column: (
            column if column.dtype.kind in "if" else column.astype("category")
        )
    )


def tuned_trees(X, y):
    """The best of eight settings on a quarter of the training rows. It is not timed."""
    learns = np.random.default_rng(0).random(len(X)) < 0.75

    def loss(settings):
        model = LGBMClassifier(**settings, verbosity=-1).fit(X[learns], y[learns])
        return log_loss(y[~learns], model.predict_proba(X[~learns]))

    grid = product((5, 16), (0.06, 0.15), (4, 255))
    names = ("num_leaves", "learning_rate", "max_cat_to_onehot")
    return min((TREES | dict(zip(names, each, strict=True)) for each in grid), key=loss)


def reduction(criterion="demographic_parity", seed=0, bound=0.01, trees=TREES):
    return ExponentiatedGradient(
        LGBMClassifier(**trees, random_state=seed, verbosity=-1),
        MOMENTS[criterion](difference_bound=bound),
    )
