"""The off-the-shelf models that audits use, as attackers and as stand-ins for a
downstream model.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from fairneck.data.sample import Rows
from fairneck.data.schema import FARTHEST, Schema
from fairneck.evaluation.kernel import KernelClassifier
from fairneck.maths.margins import Floats
from fairneck.models.features import Features
from fairneck.openmp import lightgbm_threads, load_lightgbm

Matrix = NDArray[np.float32]
# The slower a learner is, the fewer rows it gets.
_MOST_ROWS = {
    "linear": 200_000,
    "boosted trees": 100_000,
    "nearest neighbours": 15_000,
    "neural network": 30_000,
    "kernel": 5_000,
}
# A search tree prunes well only in a few dimensions. In more, comparing all pairs is
# faster.
_MOST_COLUMNS_FOR_A_TREE = 4
# Stopping early sets a tenth of the rows aside, and too few would stop it by chance.
_LEAST_ROWS_TO_STOP_A_NETWORK = 500
_LEAST_HELD_ROWS_TO_STOP_TREES = 20
# On fewer numbers than this, more threads gain little, and stall on a busy machine.
_LEAST_CELLS_FOR_THREADS = 5_000_000


def dense(frame: pd.DataFrame, rows: Rows) -> Matrix:
    """Any table as standardised numbers and one-hot categories, understood from `rows`
    alone.
    """
    return dense_with_schema(frame, rows, {})[0]


def dense_with_schema(
    frame: pd.DataFrame, rows: Rows, withheld: dict[int, str]
) -> tuple[Matrix, Schema]:
    schema = Schema.fit(frame.take(rows), withheld, {}, for_learning=False)
    gaps = [at for at, column in enumerate(schema.numbers) if column.has_gaps]
    layout = Features([], gaps, schema.class_counts, clip=FARTHEST)
    return layout.features(schema.read(frame)), schema


def fit_classifier(
    name: str, inputs: Matrix, labels: NDArray[Any], n_classes: int, seed: int
) -> Callable[[Matrix], Floats]:
    """A function from inputs to (rows, n_classes) probabilities.

    The rows must be in random order.
    """
    inputs = inputs[: _MOST_ROWS[name]]
    labels = labels[: _MOST_ROWS[name]]
    counts = np.bincount(labels, minlength=n_classes)
    model = None
    if np.count_nonzero(counts) > 1 and inputs.shape[1]:
        with warnings.catch_warnings():
            # A learner that stops short is only a weaker attacker, and is scored as
            # such.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = _fit(name, inputs, labels, seed)

    def probabilities(values: Matrix) -> Floats:
        result = np.tile(counts / max(1, len(labels)), (values.shape[0], 1))
        if model is None or not values.shape[0]:
            return result
        if name == "nearest neighbours" and values.shape[1] <= _MOST_COLUMNS_FOR_A_TREE:
            # A tree visits all neighbours that tie, so equal rows are looked up once.
            distinct, of_row = np.unique(values, axis=0, return_inverse=True)
            result[:, model.classes_] = model.predict_proba(distinct)[of_row.ravel()]
        else:
            result[:, model.classes_] = model.predict_proba(values)
        return result

    return probabilities


def _fit(name: str, inputs: Matrix, labels: NDArray[Any], seed: int) -> Any:
    if name == "linear":
        return LogisticRegression(max_iter=200).fit(inputs, labels)
    if name == "kernel":
        return KernelClassifier.fit(inputs, labels)
    if name == "nearest neighbours":
        n_neighbours = max(1, round(len(labels) ** 0.5 / 3))
        search = "auto" if inputs.shape[1] <= _MOST_COLUMNS_FOR_A_TREE else "brute"
        return KNeighborsClassifier(n_neighbours, algorithm=search).fit(inputs, labels)
    if name == "neural network":
        rarest = np.unique(labels, return_counts=True)[1].min()
        network = MLPClassifier(
            (96,),
            batch_size=min(256, len(labels)),
            learning_rate_init=3e-3,
            max_iter=60,
            early_stopping=bool(
                len(labels) >= _LEAST_ROWS_TO_STOP_A_NETWORK and rarest > 1
            ),
            n_iter_no_change=4,
            random_state=seed,
        )
        return network.fit(inputs, labels)
    return _fit_trees(inputs, labels, seed, is_regression=False)


def _fit_trees(
    inputs: Matrix, labels: NDArray[Any], seed: int, is_regression: bool
) -> Any:
    lightgbm = load_lightgbm()
    kind = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    n_columns = inputs.shape[1]
    trees = kind(
        n_estimators=400,
        num_leaves=20,
        reg_lambda=5,
        random_state=seed,
        verbosity=-1,
        force_col_wise=True,
        # Wide inputs get fewer columns per tree and coarser bins, to bound the cost.
        colsample_bytree=1 if n_columns < 20 else min(0.5, 100 / n_columns),
        max_bin=255 if n_columns < 200 else 63,
        n_jobs=lightgbm_threads(1 if inputs.size < _LEAST_CELLS_FOR_THREADS else None),
    )
    cut = len(labels) * 9 // 10
    held = cut + np.flatnonzero(np.isin(labels[cut:], labels[:cut]) | is_regression)
    if len(held) < _LEAST_HELD_ROWS_TO_STOP_TREES or len(np.unique(labels[:cut])) < 2:
        return trees.set_params(n_estimators=50).fit(inputs, labels)
    return trees.fit(
        inputs[:cut],
        labels[:cut],
        eval_X=inputs[held],
        eval_y=labels[held],
        callbacks=[lightgbm.early_stopping(12, verbose=False)],
    )


def fit_regressor(
    name: str, inputs: Matrix, values: NDArray[Any], seed: int
) -> Callable[[Matrix], Floats]:
    inputs = inputs[: _MOST_ROWS[name]]
    values = values[: _MOST_ROWS[name]]
    model = (
        RidgeCV().fit(inputs, values)
        if name == "linear"
        else _fit_trees(inputs, values, seed, is_regression=True)
    )
    return lambda rows: np.asarray(model.predict(rows), dtype=np.float64)
