"""FairClassifier beside fairlearn's ExponentiatedGradient on LightGBM, at the same measured test gap.

fairlearn's rule is random, so it is scored by its expected decisions. Ours is fitted at several limits, and its
accuracy is interpolated at fairlearn's gap.
"""

import contextlib

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from lightgbm import LGBMClassifier

import fairneck as fn
from benchmarks.common import spread, table_splits, timed

SEEDS = range(3)
LIMITS = {"demographic_parity": ("lowest", 0.03, 0.05, 0.08, 0.15), "equalized_odds": ("lowest", 0.08, 0.12, 0.2, 0.35)}
# The peer's trees get their settings from the same comparison as ours did.
TREES = {
    "n_estimators": 120,
    "num_leaves": 12,
    "learning_rate": 0.15,
    "colsample_bytree": 0.5,
    "reg_lambda": 5,
    "max_cat_to_onehot": 255,
}


def scores(field, chance_of_one, y, s):
    chance = pd.Series(chance_of_one, y.index)
    rates = chance.groupby([y if field == "equalized_odds" else 0 * y, s]).mean()
    return rates.groupby(level=0).agg(np.ptp).max(), chance.where(y == 1, 1 - chance).mean()


def compare(name, field, data):
    theirs, ours = [], []
    for seed in SEEDS:
        (X, y, s), (X_test, y_test, s_test) = table_splits(name, data, seed)
        both = pd.concat([X, X_test]).apply(
            lambda column: column if column.dtype.kind in "if" else column.astype("category")
        )
        moment = (DemographicParity if field == "demographic_parity" else EqualizedOdds)(difference_bound=0.01)
        peer = ExponentiatedGradient(LGBMClassifier(**TREES, random_state=seed, verbosity=-1), moment)
        seconds, _ = timed(peer.fit, both[: len(X)], y, sensitive_features=s)
        theirs.append((*scores(field, peer._pmf_predict(both[len(X) :])[:, 1], y_test, s_test), seconds))
        curve = []
        for limit in LIMITS[field]:
            with contextlib.suppress(fn.BudgetError):
                model = fn.FairClassifier(fn.Budget(**{field: limit}), random_state=seed)
                seconds, _ = timed(model.fit, X, y, sensitive_features=s)
                gap, accuracy = scores(field, model.predict(X_test), y_test, s_test)
                curve.append((gap, accuracy, seconds, limit != "lowest", limit != "lowest" and gap > limit))
        gaps, accuracies, times, promised, broken = np.array(sorted(curve)).T
        ours.append((np.interp(theirs[-1][0], gaps, accuracies), times.mean(), gaps[0], promised.sum(), broken.sum()))
    theirs, ours = np.array(theirs), np.array(ours)
    return {
        "table": name,
        "limit": field,
        "their gap": theirs[:, 0].mean(),
        "our least gap": ours[:, 2].mean(),
        "their accuracy": spread(theirs[:, 1]),
        "our accuracy": spread(ours[:, 0]),
        "their time / ours": theirs[:, 2].mean() / ours[:, 1].mean(),
        "test gap over limit": f"{ours[:, 4].sum():.0f} of {ours[:, 3].sum():.0f}",
    }


def against_fairlearn(data):
    return [compare(name, field, data) for name in ("adult", "bank", "law school", "diabetes") for field in LIMITS]


PARTS = [against_fairlearn]
