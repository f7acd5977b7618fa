"""The columns that matter most to a model's decisions."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairneck.data.sample import Sample
from fairneck.maths.margins import Floats
from fairneck.models.explaining.explainer import BASE, Explainer, why_unexplained
from fairneck.models.fitted import Fitted
from fairneck.models.readers import TableReader
from fairneck.models.rule import Rule

# So many people place each share to about a point.
MOST_EXPLAINED = 1000
# Each shuffled column costs a prediction for every person.
_MOST_SHUFFLED = 200


@dataclass(frozen=True)
class Importance:
    """Each column's share of the mean size of `explain`'s contributions, largest first.

    `shares` are for the decision, and `in_adjustment` for the part that meets the
    limits. If there are none, `undefined` says why. A regressor's sizes are instead how
    far its predictions move when the column `is_shuffled`.
    """

    shares: dict[str, float] = field(default_factory=dict)
    in_adjustment: dict[str, float] = field(default_factory=dict)
    n_people: int = 0
    undefined: str = ""
    is_shuffled: bool = False


def importance_of(fitted: Fitted, sample: Sample) -> Importance:
    if fitted.regresses:
        return _by_shuffling(fitted, sample)
    if reason := why_unexplained(fitted):
        return Importance(undefined=reason)
    explainer = Explainer(fitted)
    table = fitted.read(sample)
    shares = _shares(explainer.frame(sample, table).drop(columns=BASE))
    in_adjustment = {}
    if isinstance(fitted.model, Rule):
        adjustment = explainer.frame(sample, table, "fairness")
        in_adjustment = _shares(adjustment.drop(columns=BASE))
    return Importance(shares, in_adjustment, len(sample))


def _by_shuffling(fitted: Fitted, sample: Sample) -> Importance:
    if not isinstance(fitted.reader, TableReader) or sample.X.shape[1] > _MOST_SHUFFLED:
        return Importance(
            undefined="A regressor's are measured only for tables of up to "
            f"{_MOST_SHUFFLED} columns."
        )
    order = np.random.default_rng(fitted.seed).permutation(len(sample))
    unlimited = fitted.without_limits()
    assert unlimited is not None

    def answers(rows: Sample) -> Floats:
        """The predictions, and the adjustment in them."""
        table = fitted.read(rows)
        own = fitted.apply(rows, table)
        return np.hstack([own, own - unlimited.apply(rows, table)])

    before = answers(sample)
    changes = {}
    for at, name in enumerate(sample.X.columns):
        X = sample.X.copy()
        X.isetitem(at, X.iloc[order, at].array)
        changes[str(name)] = answers(replace(sample, X=X)) - before
    if fitted.model.reads_sensitive and fitted.roles.sensitive:
        assert sample.sensitive is not None
        shuffled = replace(sample, sensitive=sample.sensitive.take(order))
        name = fitted.roles.sensitive.name or "sensitive_features"
        changes[name] = answers(shuffled) - before
    shares, in_adjustment = (
        _shares(pd.DataFrame({name: each[:, at] for name, each in changes.items()}))
        for at in range(2)
    )
    return Importance(shares, in_adjustment, len(sample), is_shuffled=True)


def _shares(contributions: pd.DataFrame) -> dict[str, float]:
    sizes = contributions.abs().mean()
    sizes = sizes[sizes > 0].sort_values(ascending=False, kind="stable")
    return {str(name): float(size) for name, size in (sizes / sizes.sum()).items()}
