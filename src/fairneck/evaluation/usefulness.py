"""What a downstream model gets from a representation: the target, and each other
column.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV

from fairneck.criteria import PARITY
from fairneck.data.attributes import Attribute, Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.schema import Schema
from fairneck.data.variables import UNKNOWN
from fairneck.errors import InputError
from fairneck.evaluation.attacks import STANDARD_ERRORS, Sides
from fairneck.evaluation.confusion import Confusion
from fairneck.evaluation.counting import at_any_cutoff, worst_of
from fairneck.evaluation.labels import HIGHER_IS_FAIRER
from fairneck.evaluation.learners import Matrix, fit_classifier, fit_regressor
from fairneck.maths.margins import Floats
from fairneck.maths.rates import CONFIDENCE, Estimate
from fairneck.models.features import CLIP

# Enough bootstrap draws to place the ends of a 95% interval.
_RESAMPLES = 1000
# People are resampled in up to this many random bundles, which bounds the cost.
_BUNDLES = 1000
# These bound the cost of the one regression in `survival`.
_RANDOM_FEATURES = 256
_SURVIVAL_ROWS = 15_000
# Keeps a constant column from dividing by zero.
_TINY = 1e-12


@dataclass(frozen=True)
class Performance:
    """One model's decisions on the scoring rows.

    Models that are not audited are there for comparison.
    """

    model: str
    metrics: dict[str, Estimate]
    groups: list[dict[str, Any]] = field(default_factory=list)
    cells: list[dict[str, Any]] = field(default_factory=list)
    n_left_out: int = 0
    is_audited: bool = False
    n_rows: int = 0


@dataclass(frozen=True)
class Scorer:
    """Trains and scores models of the target, all on the same rows.

    The tables list the `groups`. A gap is the worst in any of the groupings that are
    `compared`. `favourable` is the number of a class. A regressor takes any target as
    `numbers`.
    """

    target: Attribute
    y: pd.DataFrame
    groups: Groups
    compared: list[Groups]
    sides: Sides
    seed: int
    favourable: int | None = None
    numbers: Floats | None = None

    @property
    def is_continuous(self) -> bool:
        return self.numbers is not None or self.target.variables[0].is_continuous

    def standardised(self, values: Floats) -> Floats:
        """From the units of a regressor's `numbers` to those of `truth`."""
        assert self.numbers is not None
        return (values - np.nanmean(self.numbers)) / (np.nanstd(self.numbers) or 1)

    @property
    def truth(self) -> NDArray[Any]:
        """Class codes or standardised values, NaN where missing."""
        if self.numbers is not None:
            return self.standardised(self.numbers)
        if self.is_continuous:
            return self.target.features(self.y)[:, 0]
        codes = self.target.groups(self.y).codes
        return np.where(codes == UNKNOWN, np.nan, codes)

    @property
    def can_train(self) -> bool:
        return bool(np.count_nonzero(~np.isnan(self.truth[self.sides.training])) > 1)

    def labelled(self) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """The training rows that have a target, and that target."""
        truth = self.truth
        rows = self.sides.training
        rows = rows[~np.isnan(truth[rows])]
        if not self.can_train:
            raise InputError(
                "Too few rows have a target to train on. Give more labelled rows."
            )
        return rows, truth[rows] if self.is_continuous else truth[rows].astype(np.intp)

    def train(self, title: str, learner: str, inputs: Matrix) -> Performance:
        rows, truth = self.labelled()
        scored = inputs[self.sides.scoring]
        if self.is_continuous:
            if not inputs.shape[1]:
                return self.score(title, np.full(len(scored), truth.mean()))
            return self.score(
                title, fit_regressor(learner, inputs[rows], truth, self.seed)(scored)
            )
        probabilities = fit_classifier(
            learner, inputs[rows], truth, len(self.target.combinations), self.seed
        )(scored)
        return self.score(title, probabilities.argmax(axis=1), probabilities)

    def score(
        self, title: str, predicted: NDArray[Any], probabilities: Floats | None = None
    ) -> Performance:
        """`predicted` is in the units of `truth`, for the scoring rows."""
        rows = self.sides.scoring
        truth = self.truth[rows]
        compared = [each.take(rows) for each in self.compared]
        if self.is_continuous:
            gaps = [_mean_gap(predicted[:, None], each) for each in compared]
            metrics = {
                "r2": _r2(truth, predicted, np.random.default_rng(self.seed)),
                "mean_prediction_gap": worst_of(gaps),
            }
            if self.numbers is not None:
                contrast = Contrast(compared[0], marginals=compared[1:])
                parity = at_any_cutoff(predicted, PARITY, contrast)
                metrics["demographic_parity_gap"] = parity
            return Performance(
                title, metrics, n_left_out=int(np.isnan(truth).sum()), n_rows=len(truth)
            )
        true = np.nan_to_num(truth, nan=UNKNOWN).astype(np.intp)
        everyone = self._confusion(true, predicted, Groups.everyone(len(rows)))
        metrics = {"accuracy": everyone.accuracy}
        metrics |= _least_fair([self._gaps(true, predicted, each) for each in compared])
        if probabilities is not None:
            gaps = [_mean_gap(probabilities, each) for each in compared]
            metrics["discrimination"] = worst_of(gaps)
        confusion = self._confusion(true, predicted, self.groups.take(rows))
        return Performance(
            title,
            metrics,
            confusion.by_group(),
            confusion.by_cell(),
            confusion.n_left_out,
            n_rows=len(truth),
        )

    def _gaps(
        self, true: NDArray[Any], predicted: NDArray[Any], groups: Groups
    ) -> dict[str, Estimate]:
        favourable = None if self.favourable is None else np.array([self.favourable])
        # People whose class is not known get decisions too.
        decided = self._confusion(predicted, predicted, groups)
        labelled = self._confusion(true, predicted, groups)
        return decided.in_decisions(favourable) | labelled.in_errors(favourable)

    def _confusion(
        self, true: NDArray[Any], predicted: NDArray[Any], groups: Groups
    ) -> Confusion:
        return Confusion.of_codes(true, predicted, groups, self.target.variables[0])


def _least_fair(groupings: list[dict[str, Estimate]]) -> dict[str, Estimate]:
    """Each metric in the grouping where it is worst."""
    metrics = {}
    for name in dict.fromkeys(name for each in groupings for name in each):
        found = [each[name] for each in groupings if name in each]
        metrics[name] = worst_of(found, lowest=name in HIGHER_IS_FAIRER)
    return metrics


def _r2(truth: Floats, predicted: Floats, rng: np.random.Generator) -> Estimate:
    known = ~np.isnan(truth + predicted)
    if known.sum() < 2:
        return Estimate(math.nan, undefined="fewer than two scoring rows have a target")
    squares = np.square([truth - predicted, truth - truth[known].mean()])[:, known]
    bundles = np.array_split(squares, min(_BUNDLES, known.sum()), axis=1)
    sums = np.array([bundle.sum(axis=1) for bundle in bundles])
    draws = rng.standard_exponential((_RESAMPLES, len(sums))) @ sums
    value = float(1 - sums[:, 0].sum() / (sums[:, 1].sum() + _TINY))
    resampled = 1 - draws[:, 0] / (draws[:, 1] + _TINY)
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, min(value, float(low)), max(value, float(high)))


def _mean_gap(values: Floats, groups: Groups) -> Estimate:
    if not groups.names:
        return Estimate(math.nan, undefined="every group is under min_group_size")
    if len(groups.names) < 2 or groups.sizes.min() < 2:
        smallest = groups.names[groups.sizes.argmin()]
        return Estimate(
            math.nan, undefined=f"{smallest} is alone or has under two rows"
        )
    by_group = pd.DataFrame(values).groupby(groups.codes)
    # Rows with no group have a negative code.
    means = by_group.mean().loc[0:].to_numpy()
    errors = by_group.sem().loc[0:].to_numpy()
    apart = ~np.eye(len(means), dtype=bool)
    differences = (means[:, None] - means)[apart]
    reach = STANDARD_ERRORS * np.hypot(errors[:, None], errors)[apart]
    return Estimate(
        float(differences.max()),
        max(0.0, float((differences - reach).max())),
        float((differences + reach).max()),
    )


def survival(
    z: Matrix, x: Matrix, schema: Schema, sides: Sides, seed: int
) -> dict[str, float]:
    """The share of each column's variance that Z explains on the scoring rows.

    Categories count as one-hot. One ridge regression on Z and random features of it
    serves all columns at once.
    """
    if not z.shape[1] or not x.shape[1]:
        return {}
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((z.shape[1], _RANDOM_FEATURES)) / math.sqrt(z.shape[1])
    offsets = rng.standard_normal(_RANDOM_FEATURES)

    def expanded(rows: NDArray[np.intp]) -> NDArray[Any]:
        return np.hstack([z[rows], np.maximum(z[rows] @ mixing + offsets, 0)])

    training = sides.training[:_SURVIVAL_ROWS]
    scoring = sides.scoring[:_SURVIVAL_ROWS]
    known = x[training].clip(-CLIP, CLIP)
    unknown = x[scoring].clip(-CLIP, CLIP)
    ridge = RidgeCV(np.logspace(0, 5, 4)).fit(expanded(training), known)
    predicted = ridge.predict(expanded(scoring)).reshape(unknown.shape)
    errors = np.square(unknown - predicted).sum(axis=0)
    totals = np.square(unknown - known.mean(axis=0)).sum(axis=0)
    shares = {
        name: max(0.0, 1 - float(errors[span].sum() / (totals[span].sum() + _TINY)))
        for name, span in _spans(schema, x.shape[1]).items()
    }
    return dict(sorted(shares.items(), key=lambda entry: -entry[1]))


def _spans(schema: Schema, width: int) -> dict[str, slice]:
    """Where each column lies among the features: numbers first, and categories last."""
    spans = {column.name: slice(at, at + 1) for at, column in enumerate(schema.numbers)}
    start = width - sum(len(column.categories) for column in schema.categories)
    for column in schema.categories:
        stop = start + len(column.categories)
        spans[column.name] = slice(start, stop)
        start = stop
    return spans
