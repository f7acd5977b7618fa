"""Fairness metrics for any number of groups and classes. They import without PyTorch.

A gap is the largest difference between two groups, over all classes. Several attribute columns mean their
intersection. An attribute of measurements is cut at its quartiles; pass many whole numbers as a categorical, or cut
them with `pd.cut`. A gap over an empty group or cell is NaN,
with a warning that names it. Rows with a missing value are left out, with a warning that counts them.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fairneck.data.attributes import Groups
from fairneck.data.roles import Roles
from fairneck.data.sample import Sample, align
from fairneck.data.splits import People
from fairneck.data.variables import UNKNOWN
from fairneck.errors import FairneckWarning, InputError
from fairneck.evaluation.confusion import OPPORTUNITY, Confusion
from fairneck.io.cells import read_numbers
from fairneck.maths.rates import Estimate

# As in scikit-learn, the second of these pairs of classes is the positive one. No other class is guessed to be.
_PLAIN_CLASSES = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"))


def accuracy(y_true: Any, y_pred: Any, *, sensitive_features: Any = None) -> float:
    """The share of right decisions (eq. 5.5), over all groups."""
    counts = _confusion(y_true, y_pred, None).counts[0]
    return float(counts.trace() / counts.sum())


def accuracy_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    """Eq. 5.10."""
    return _value(_confusion(y_true, y_pred, sensitive_features).gap("accuracy"))


def min_group_accuracy(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    return _value(_confusion(y_true, y_pred, sensitive_features).least("accuracy"))


def demographic_parity_gap(
    y_true: Any, y_pred: Any, *, sensitive_features: Any
) -> float:
    """The gap in the rate of a decision (eq. 5.7). `y_true` only lines the rows up, and may be None."""
    if y_true is not None:
        _, y_pred, sensitive_features = align(
            y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features
        )
    return _value(_confusion(y_pred, y_pred, sensitive_features).gap("selection"))


def equalized_odds_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    """The gap in the rate of a decision among people of one true class (eq. 5.8)."""
    return _value(_confusion(y_true, y_pred, sensitive_features).gap("confusion"))


def equal_opportunity_gap(
    y_true: Any, y_pred: Any, *, sensitive_features: Any, pos_label: Any = None
) -> float:
    """The gap in the recall of `pos_label`. Left unset, it is 1 beside 0, True or "yes", or the worst of three or more."""
    confusion = _confusion(y_true, y_pred, sensitive_features)
    if pos_label is None and len(confusion.classes.keys) > 2:
        return _value(confusion.gap("recall"))
    if pos_label is None and (pos_label := _plainly_positive(confusion)) is None:
        raise InputError(
            f"Say which of the classes {confusion.classes.labels} is the favourable one, with pos_label=."
        )
    return _value(confusion.gap("recall", confusion.class_of(pos_label)))


def discrimination(y_true: Any, y_score: Any, *, sensitive_features: Any) -> float:
    """VFIB's measure: the gap in mean predicted probability. `y_score` has a column, or one per class."""
    first = {} if y_true is None else {"y_true": y_true}
    *_, scores, sensitive = align(
        **first, y_score=y_score, sensitive_features=sensitive_features
    )
    groups, values = (
        _groups(sensitive),
        np.column_stack([read_numbers(column) for _, column in scores.items()]),
    )
    known = (groups.codes != UNKNOWN) & ~np.isnan(values).any(axis=1)
    _report_left_out(int((~known).sum()), len(known))
    means = pd.DataFrame(values[known]).groupby(groups.codes[known]).mean()
    if len(means) < max(2, len(groups.names)):
        return _value(
            Estimate(
                math.nan,
                undefined=f"only {len(means)} of the groups {groups.names} have scores",
            )
        )
    return float(np.ptp(means.to_numpy(), axis=0).max())


def cai(
    y_true: Any,
    y_pred: Any,
    y_baseline: Any,
    *,
    sensitive_features: Any,
    weight: float = 0.5,
) -> float:
    """Conjunctive Accuracy Improvement over a baseline (eq. 5.23), as a fraction. `weight` is its lambda."""
    if not 0 <= weight <= 1:
        raise InputError(f"weight must be between 0 and 1, not {weight!r}.")
    gaps = [
        accuracy_gap(y_true, each, sensitive_features=sensitive_features)
        for each in (y_baseline, y_pred)
    ]
    return weight * (gaps[0] - gaps[1]) + (1 - weight) * (
        accuracy(y_true, y_pred) - accuracy(y_true, y_baseline)
    )


def summary(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    pos_label: Any = None,
    ids: Any = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Every metric with a 95% interval. With ids, one random row of each person counts.

    Without `pos_label`, equal opportunity is given for each class too. Its main row is then as in
    `equal_opportunity_gap`, or for the worst class.
    """
    true, predicted, sensitive, people = align(
        y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features, ids=ids
    )
    if people is not None:
        rows = People.shuffled(
            Sample(true, ids=people), np.random.default_rng(random_state)
        ).random_row
        true, predicted, sensitive = (
            each.take(rows) for each in (true, predicted, sensitive)
        )
    confusion = _confusion(true, predicted, sensitive)
    metrics = confusion.metrics(pos_label)
    if pos_label is None and (positive := _plainly_positive(confusion)):
        metrics[OPPORTUNITY] = confusion.gap("recall", confusion.class_of(positive))
    return pd.DataFrame(metrics.values(), index=list(metrics))


def make_scorer(metric: Callable[..., float]) -> Any:
    """A scikit-learn scorer that is routed `sensitive_features`. Gaps are negated, so that more is better.

    It needs `sklearn.set_config(enable_metadata_routing=True)`.
    """
    from sklearn.metrics import make_scorer as scorer_of

    method = "predict_proba" if metric is discrimination else "predict"
    scorer = scorer_of(
        metric,
        response_method=method,
        greater_is_better=metric in (accuracy, min_group_accuracy),
    )
    return scorer.set_score_request(sensitive_features=True)


def _plainly_positive(confusion: Confusion) -> str | None:
    keys = set(confusion.classes.keys)
    return next(
        (pair[1] for pair in _PLAIN_CLASSES if pair[1] in keys and keys <= set(pair)),
        None,
    )


def _groups(sensitive: pd.DataFrame) -> Groups:
    attribute = Roles.fit(Sample(sensitive, sensitive=sensitive)).sensitive
    assert attribute is not None
    return attribute.groups(sensitive)


def _confusion(y_true: Any, y_pred: Any, sensitive_features: Any) -> Confusion:
    true, predicted, sensitive = align(
        y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features
    )
    if true.shape[1] != 1 or predicted.shape[1] != 1:
        raise InputError(
            "y_true and y_pred must each be one column of classes, as from predict."
        )
    groups = (
        Groups(np.zeros(len(true), dtype=np.int64), ["everyone"])
        if sensitive is None
        else _groups(sensitive)
    )
    confusion = Confusion.of(true.iloc[:, 0], predicted.iloc[:, 0], groups)
    _report_left_out(confusion.n_left_out, len(true))
    return confusion


def _report_left_out(count: int, total: int) -> None:
    if count == total:
        raise InputError(
            "No row has all of the target, the prediction and the attribute."
        )
    if count:
        warnings.warn(
            f"{count:,} of {total:,} rows lack a value, and were left out.",
            FairneckWarning,
            stacklevel=4,
        )


def _value(estimate: Estimate) -> float:
    if estimate.undefined:
        warnings.warn(
            f"The metric is undefined: {estimate.undefined}.",
            FairneckWarning,
            stacklevel=3,
        )
    return estimate.value
