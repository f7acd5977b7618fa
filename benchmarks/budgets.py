"""What a limit on parity costs, with default settings, from small tables to large."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fairneck as fn
from benchmarks.common import spread, table_splits

KINDS = {
    "classifier": (fn.FairClassifier, False),
    "classifier reading S": (fn.FairClassifier, True),
    "encoder": (fn.FairEncoder, False),
}


def run(kind, name, n_rows, limit, data, seed):
    train, (X_test, y_test, s_test) = table_splits(name, data, seed)
    rows = np.random.default_rng(seed).permutation(len(train[0]))[:n_rows]
    X, y, s = (each.iloc[rows] for each in train)
    estimator, reads_sensitive = KINDS[kind]
    model = estimator(
        fn.Budget(limit), reads_sensitive=reads_sensitive, random_state=seed
    )
    try:
        model.fit(X, y, sensitive_features=s)
    except fn.BudgetError:
        return dict.fromkeys(("accuracy", "AUC", "gap"), np.nan)
    if kind == "encoder":
        head = LogisticRegression().fit(model.transform(X), y)
        chance = head.predict_proba(model.transform(X_test))[:, 1]
    else:
        chance = model.predict_proba(X_test, sensitive_features=s_test)[:, 1]
    decisions = pd.Series(chance > 0.5, y_test.index)
    return {
        "accuracy": (decisions == y_test).mean(),
        "AUC": roc_auc_score(y_test, chance),
        "gap": np.ptp(decisions.groupby(s_test).mean()),
    }


def summary(kind, name, n_rows, limit, data, n_seeds):
    runs = pd.DataFrame(
        run(kind, name, n_rows, limit, data, seed) for seed in range(n_seeds)
    )
    return {
        "table": name,
        "rows": n_rows or "all",
        "limit": limit,
        "model": kind,
        "accuracy": spread(runs.accuracy.dropna()),
        "AUC": runs.AUC.mean(),
        "gap": runs.gap.mean(),
        "over the limit": (runs.gap > limit).sum(),
        "refused": f"{runs.gap.isna().sum()} of {n_seeds}",
    }


def large(data):
    for name, limit in (
        ("adult", 0.05),
        ("adult", 0.1),
        ("dutch", 0.05),
        ("acs", 0.05),
    ):
        yield summary("encoder", name, None, limit, data, 5)
    for kind in ("classifier", "classifier reading S"):
        yield summary(kind, "acs by race", None, 0.05, data, 5)
    yield summary("classifier", "diabetes", None, 0.05, data, 5)


def small(data):
    cases = (("adult", 2000, 0.05), ("adult", 5000, 0.05), ("dutch", 3000, 0.1))
    for name, n_rows, limit in cases:
        for kind in KINDS:
            yield summary(kind, name, n_rows, limit, data, 10)


PARTS = [large, small]
