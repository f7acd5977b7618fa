"""FairClassifier beside OxonFair and fairlearn's ExponentiatedGradient, at one limit.

fairlearn's rule is random, so it is scored by its expected decisions.
"""

import numpy as np
import pandas as pd

import fairneck as fn
from benchmarks.common import spread, table_splits, timed
from benchmarks.peer_reduction import as_categories, reduction, tuned_trees
from benchmarks.peer_thresholds import Thresholds

SEEDS = range(5)
# It takes ten times as long as the others.
SEEDS_OF_FAIRLEARN = range(2)
TABLES = ("adult", "dutch", "acs", "bank", "law school", "compas")


def scores(criterion, chance_of_one, y, s):
    chance = pd.Series(chance_of_one, y.index)
    strata = y if criterion == "equalized_odds" else 0 * y
    rates = chance.groupby([strata, s]).mean()
    return {
        "gap": rates.groupby(level=0).agg(np.ptp).max(),
        "accuracy": chance.where(y == 1, 1 - chance).mean(),
    }


def accuracy_at(gap, peer, criterion, X, y, s):
    """On the peer's own frontier, as the test rows measure it."""
    points = []
    for limit in np.linspace(0.005, 0.125, 7):
        peer.move_to(limit)
        points.append(scores(criterion, peer.predict(X, s), y, s))
    frontier = pd.DataFrame(points).sort_values("gap")
    return np.interp(gap, frontier.gap, frontier.accuracy.cummax())


def runs(name, criterion, limit, data):
    trees = None
    for seed in SEEDS:
        (X, y, s), (X_test, y_test, s_test) = table_splits(name, data, seed)
        both = as_categories(pd.concat([X, X_test]))
        coded = both[: len(X)]
        coded_test = both[len(X) :]
        trees = trees or tuned_trees(coded, y)

        model = fn.FairClassifier(fn.Budget(**{criterion: limit}), random_state=seed)
        try:
            seconds, _ = timed(model.fit, X, y, sensitive_features=s)
            ours = scores(criterion, model.predict(X_test), y_test, s_test)
            yield {"method": "fairneck", "seconds": seconds, **ours}
        except fn.BudgetError:
            ours = None
            yield {"method": "fairneck"}

        peer = Thresholds(trees, criterion, False, seed)
        seconds, _ = timed(peer.fit, coded, y, s, limit)
        found = scores(criterion, peer.predict(coded_test, s_test), y_test, s_test)
        if ours:
            found["at our gap"] = accuracy_at(
                ours["gap"], peer, criterion, coded_test, y_test, s_test
            )
        yield {"method": "OxonFair", "seconds": seconds, **found}

        if seed in SEEDS_OF_FAIRLEARN:
            # Its bound is on a group's distance from the mean. This makes it the gap's.
            bound = limit * s.value_counts(normalize=True).max()
            peer = reduction(criterion, seed, bound, trees)
            seconds, _ = timed(peer.fit, coded, y, sensitive_features=s)
            chance = peer._pmf_predict(coded_test)[:, 1]
            found = scores(criterion, chance, y_test, s_test)
            yield {"method": "fairlearn", "seconds": seconds, **found}


def compare(name, criterion, limit, data):
    table = pd.DataFrame(runs(name, criterion, limit, data))
    for method, own in table.groupby("method", sort=False):
        yield {
            "table": name,
            "method": method,
            "accuracy": spread(own.accuracy.dropna()),
            "at our gap": own.get("at our gap", own.gap * np.nan).mean(),
            "gap": own.gap.mean(),
            "over the limit": f"{(own.gap > limit).sum()} of {len(own)}",
            "refused": own.gap.isna().sum(),
            "seconds": own.seconds.median(),
        }


def parity(data):
    for name in TABLES:
        yield from compare(name, "demographic_parity", 0.05, data)


def odds(data):
    for name in ("adult", "dutch", "bank"):
        yield from compare(name, "equalized_odds", 0.1, data)


PARTS = [parity, odds]
