"""Fairness metrics for any number of groups and classes. They import without PyTorch.

A gap is the largest difference between two groups, over all classes. Several attribute columns mean their
intersection, and a continuous attribute is cut at its quartiles. A gap over an empty group or cell is NaN,
with a warning that names it. Rows with a missing value are left out, with a warning that counts them.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fairneck.data.attributes import UNKNOWN, Attribute, Groups
from fairneck.data.cells import label_key, read_numbers
from fairneck.data.sample import Sample, align
from fairneck.data.splits import People
from fairneck.errors import FairneckWarning, InputError
from fairneck.evaluation.confusion import Confusion, Estimate

_PLAINLY_POSITIVE = {"1", "true", "yes", "y"}


def accuracy(y_true: Any, y_pred: Any, *, sensitive_features: Any = None) -> float:
    """The share of right decisions (eq. 5.5), over all groups."""
    counts = _confusion(y_true, y_pred, None).counts[0]
    return float(counts.trace() / counts.sum())


def accuracy_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    """Eq. 5.10."""
    return _value(_confusion(y_true, y_pred, sensitive_features).gap("accuracy"))


def min_group_accuracy(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    confusion = _confusion(y_true, y_pred, sensitive_features)
    least = float(confusion.rates("accuracy", confusion.counts).min())
    return _value(Estimate(least, undefined=confusion.why_undefined("accuracy") if math.isnan(least) else ""))


def demographic_parity_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    """The gap in the rate of a decision (eq. 5.7). `y_true` only lines the rows up, and may be None."""
    if y_true is not None:
        _, y_pred, sensitive_features = align(y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features)
    return _value(_confusion(y_pred, y_pred, sensitive_features).gap("selection"))


def equalized_odds_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any) -> float:
    """The gap in the rate of a decision among people of one true class (eq. 5.8)."""
    return _value(_confusion(y_true, y_pred, sensitive_features).gap("confusion"))


def equal_opportunity_gap(y_true: Any, y_pred: Any, *, sensitive_features: Any, pos_label: Any = None) -> float:
    """The gap in the recall of `pos_label`. Left unset, it is 1, True or "yes" of two classes, or any of more."""
    confusion = _confusion(y_true, y_pred, sensitive_features)
    keys = [label_key(label) for label in confusion.classes]
    if pos_label is None and len(keys) > 2:
        return _value(confusion.gap("recall", np.flatnonzero(confusion.counts.sum(axis=(0, 2)))))
    wanted = (
        _PLAINLY_POSITIVE
        if pos_label is None
        else {label_key(pos_label), label_key(int(pos_label) if isinstance(pos_label, bool) else pos_label)}
    )
    positive = np.flatnonzero([key in wanted for key in keys])
    if len(positive) != 1:
        raise InputError(f"Say which of the classes {confusion.classes} is the favourable one, with pos_label=.")
    return _value(confusion.gap("recall", positive))


def discrimination(y_true: Any, y_score: Any, *, sensitive_features: Any) -> float:
    """VFIB's measure: the gap in mean predicted probability. `y_score` has a column, or one per class."""
    first = {} if y_true is None else {"y_true": y_true}
    *_, scores, sensitive = align(**first, y_score=y_score, sensitive_features=sensitive_features)
    groups, values = (_groups(sensitive), np.column_stack([read_numbers(column) for _, column in scores.items()]))
    known = (groups.codes != UNKNOWN) & ~np.isnan(values).any(axis=1)
    _report_left_out(int((~known).sum()), len(known))
    means = pd.DataFrame(values[known]).groupby(groups.codes[known]).mean()
    if len(means) < max(2, len(groups.names)):
        return _value(Estimate(math.nan, undefined=f"only {len(means)} of the groups {groups.names} have scores"))
    return float(np.ptp(means.to_numpy(), axis=0).max())


def cai(y_true: Any, y_pred: Any, y_baseline: Any, *, sensitive_features: Any, weight: float = 0.5) -> float:
    """Conjunctive Accuracy Improvement over a baseline (eq. 5.23), as a fraction. `weight` is its lambda."""
    if not 0 <= weight <= 1:
        raise InputError(f"weight must be between 0 and 1, not {weight!r}.")
    gaps = [accuracy_gap(y_true, each, sensitive_features=sensitive_features) for each in (y_baseline, y_pred)]
    return weight * (gaps[0] - gaps[1]) + (1 - weight) * (accuracy(y_true, y_pred) - accuracy(y_true, y_baseline))


def summary(
    y_true: Any, y_pred: Any, *, sensitive_features: Any, ids: Any = None, random_state: int = 0
) -> pd.DataFrame:
    """Every metric with a 95% interval from 1,000 resamples of the people. With ids, one random row each counts."""
    rng = np.random.default_rng(random_state)
    true, predicted, sensitive, people = align(
        y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features, ids=ids
    )
    if people is not None:
        rows = People.shuffled(Sample(true, ids=people), rng).random_row
        true, predicted, sensitive = (each.take(rows) for each in (true, predicted, sensitive))
    metrics = _confusion(true, predicted, sensitive).summary(rng)[0]
    return pd.DataFrame(metrics.values(), index=list(metrics))


def make_scorer(metric: Callable[..., float]) -> Any:
    """A scikit-learn scorer that is routed `sensitive_features`. Gaps are negated, so that more is better.

    It needs `sklearn.set_config(enable_metadata_routing=True)`.
    """
    from sklearn.metrics import make_scorer as scorer_of

    method = "predict_proba" if metric is discrimination else "predict"
    scorer = scorer_of(metric, response_method=method, greater_is_better=metric in (accuracy, min_group_accuracy))
    return scorer.set_score_request(sensitive_features=True)


def _groups(sensitive: pd.DataFrame) -> Groups:
    return Attribute.fit(sensitive).groups(sensitive)


def _confusion(y_true: Any, y_pred: Any, sensitive_features: Any) -> Confusion:
    true, predicted, sensitive = align(y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features)
    if true.shape[1] != 1 or predicted.shape[1] != 1:
        raise InputError("y_true and y_pred must each be one column of classes, as from predict.")
    groups = Groups(np.zeros(len(true), dtype=np.int64), ["everyone"]) if sensitive is None else _groups(sensitive)
    confusion = Confusion.of(true.iloc[:, 0], predicted.iloc[:, 0], groups)
    _report_left_out(confusion.n_left_out, len(true))
    return confusion


def _report_left_out(count: int, total: int) -> None:
    if count == total:
        raise InputError("No row has all of the target, the prediction and the attribute.")
    if count:
        warnings.warn(f"{count:,} of {total:,} rows lack a value, and were left out.", FairneckWarning, stacklevel=4)


def _value(estimate: Estimate) -> float:
    if estimate.undefined:
        warnings.warn(f"The metric is undefined: {estimate.undefined}.", FairneckWarning, stacklevel=3)
    return estimate.value
