"""FairClassifier beside fairlearn's ExponentiatedGradient on LightGBM, at the same measured test gap.

fairlearn's rule is random, so it is scored by its expected decisions. Ours is fitted at several limits, and its
accuracy is interpolated at fairlearn's gap.
"""

import contextlib

import numpy as np
import pandas as pd

import fairneck as fn
from benchmarks.common import spread, table_splits, timed
from benchmarks.peer_reduction import as_categories, reduction

SEEDS = range(3)
LIMITS = {
    "demographic_parity": ("lowest", 0.03, 0.05, 0.08, 0.15),
    "equalized_odds": ("lowest", 0.08, 0.12, 0.2, 0.35),
}


def scores(field, chance_of_one, y, s):
    chance = pd.Series(chance_of_one, y.index)
    rates = chance.groupby([y if field == "equalized_odds" else 0 * y, s]).mean()
    return rates.groupby(level=0).agg(np.ptp).max(), chance.where(
        y == 1, 1 - chance
    ).mean()


def compare(name, field, data):
    theirs, ours = [], []
    for seed in SEEDS:
        (X, y, s), (X_test, y_test, s_test) = table_splits(name, data, seed)
        both, peer = as_categories(pd.concat([X, X_test])), reduction(field, seed)
        seconds, _ = timed(peer.fit, both[: len(X)], y, sensitive_features=s)
        theirs.append(
            (
                *scores(field, peer._pmf_predict(both[len(X) :])[:, 1], y_test, s_test),
                seconds,
            )
        )
        curve = []
        for limit in LIMITS[field]:
            with contextlib.suppress(fn.BudgetError):
                model = fn.FairClassifier(
                    fn.Budget(**{field: limit}), random_state=seed
                )
                seconds, _ = timed(model.fit, X, y, sensitive_features=s)
                gap, accuracy = scores(field, model.predict(X_test), y_test, s_test)
                curve.append(
                    (
                        gap,
                        accuracy,
                        seconds,
                        limit != "lowest",
                        limit != "lowest" and gap > limit,
                    )
                )
        gaps, accuracies, times, promised, broken = np.array(sorted(curve)).T
        ours.append(
            (
                np.interp(theirs[-1][0], gaps, accuracies),
                times.mean(),
                gaps[0],
                promised.sum(),
                broken.sum(),
            )
        )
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
    return [
        compare(name, field, data)
        for name in ("adult", "bank", "law school", "diabetes")
        for field in LIMITS
    ]


def unseen_table(data):
    """No setting was chosen on COMPAS."""
    return [compare("compas", field, data) for field in LIMITS]


PARTS = [against_fairlearn, unseen_table]
