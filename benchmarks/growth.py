"""Time and peak memory as the data grows. Each case runs in a process of its own."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import fairneck as fn
from benchmarks.common import timed


def people(n_rows, n_columns, n_categories, seed):
    rng = np.random.default_rng(seed)
    s, X = rng.random(n_rows) < 0.4, rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    X[:, :4] += s[:, None]
    y = X[:, 2:6].sum(axis=1) + rng.logistic(size=n_rows) > 1
    return (
        pd.DataFrame(X).rename(columns=str).assign(kind=(rng.zipf(1.2, n_rows) % n_categories).astype(str) + "x"),
        y,
        s,
    )


def measure(n_rows, n_columns, n_categories):
    (X, y, s), (X_new, y_new, s_new) = (people(n_rows, n_columns, n_categories, seed) for seed in (0, 1))
    fit, encoder = timed(fn.FairEncoder(fn.Budget(0.1), random_state=0, progress=False).fit, X, y, sensitive_features=s)
    transform, Z = timed(encoder.transform, X_new)
    return {
        "rows": n_rows,
        "columns": n_columns + 1,
        "categories": X.kind.nunique(),
        "fit s": fit,
        "transform s": transform,
        "certify s": timed(encoder.certify, X_new, y_new, sensitive_features=s_new)[0],
        "audit s": timed(fn.audit, Z, y_new, sensitive_features=s_new, progress=False)[0],
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def sizes(_):
    for case in ((100_000, 15, 20), (1_000_000, 15, 100_000), (10_000, 2000, 20)):
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            yield pool.submit(measure, *case).result()


PARTS = [sizes]
