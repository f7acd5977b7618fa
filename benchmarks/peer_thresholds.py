"""OxonFair on LightGBM, with the groups inferred or read."""

import numpy as np
import oxonfair
from lightgbm import LGBMClassifier
from oxonfair import group_metrics

MEASURES = {
    "demographic_parity": group_metrics.pos_pred_rate.max_diff,
    "equalized_odds": group_metrics.equalized_odds_max,
}


class Thresholds:
    """Its models learn from 70% of the rows, and the rest set its thresholds."""

    def __init__(self, trees, criterion, reads_sensitive, seed):
        self.trees = trees | {"random_state": seed, "verbosity": -1}
        self.measure = MEASURES[criterion]
        self.reads_sensitive = reads_sensitive
        self.seed = seed

    def fit(self, X, y, s, limit):
        learns = np.random.default_rng(self.seed).random(len(X)) < 0.7
        model = LGBMClassifier(**self.trees).fit(X[learns], y[learns])
        groups = False
        if not self.reads_sensitive:
            groups = LGBMClassifier(**self.trees).fit(X[learns], s[learns])
        rest = oxonfair.DataDict(
            y[~learns].to_numpy(), X[~learns], s[~learns].to_numpy()
        )
        self.predictor = oxonfair.FairPredictor(model, rest, inferred_groups=groups)
        self.move_to(limit, recompute=True)

    def move_to(self, limit, recompute=False):
        self.predictor.fit(
            group_metrics.accuracy, self.measure, limit, recompute=recompute
        )

    def predict(self, X, s):
        rows = oxonfair.DataDict(np.zeros(len(X)), X, s.to_numpy())
        return np.asarray(self.predictor.predict(rows))
