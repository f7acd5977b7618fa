"""Every fairness metric as a function of one table of counts, with intervals that resample people."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from fairneck.data.attributes import MAX_GROUPS, UNKNOWN, Groups, Variable
from fairneck.data.roles import has_fractions
from fairneck.errors import InputError

Floats = NDArray[np.float64]
CONFIDENCE = 0.95
RESAMPLES = 1000
_MOST_DRAWS = 20_000_000


@dataclass(frozen=True)
class Estimate:
    """A measured value with its 95% interval. If it is not known, all three are NaN and `undefined` says why."""

    value: float
    low: float = math.nan
    high: float = math.nan
    undefined: str = ""

    def __str__(self) -> str:
        return "undefined" if math.isnan(self.value) else f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Confusion:
    """`counts` is (groups, true classes, predicted classes)."""

    counts: NDArray[np.int64]
    groups: list[str]
    classes: list[Any]
    n_left_out: int

    @classmethod
    def of(cls, y_true: pd.Series, y_pred: pd.Series, groups: Groups) -> Self:
        if has_fractions(y_true) or has_fractions(y_pred):
            raise InputError("This metric needs classes, not scores. Apply a threshold, or use discrimination.")
        columns = [each.astype("Float64") if pd.api.types.is_bool_dtype(each) else each for each in (y_true, y_pred)]
        seen, given = (Variable.fit(each, continuous=False) for each in columns)
        if len(seen.keys) > 1 and not set(seen.keys) & set(given.keys):
            raise InputError(
                f"y_true has {seen.labels[:8]} and y_pred {given.labels[:8]}: they share no label. Use one set of "
                "labels."
            )
        extra = [at for at, key in enumerate(given.keys) if key not in seen.keys]
        classes = Variable(
            "", seen.keys + [given.keys[at] for at in extra], seen.labels + [given.labels[at] for at in extra]
        )
        if len(classes.keys) > MAX_GROUPS:
            raise InputError(f"There are {len(classes.keys):,} classes, and the limit is {MAX_GROUPS}.")
        true, predicted = map(classes.codes, columns)
        return cls.of_codes(true, predicted, groups, classes.labels)

    @classmethod
    def of_codes(cls, true: NDArray[Any], predicted: NDArray[Any], groups: Groups, classes: list[Any]) -> Self:
        known = (true != UNKNOWN) & (predicted != UNKNOWN) & (groups.codes != UNKNOWN)
        shape = (len(groups.names), len(classes), len(classes))
        flat = np.ravel_multi_index((groups.codes[known], true[known], predicted[known]), shape)
        counts = np.bincount(flat, minlength=math.prod(shape)).reshape(shape)
        return cls(counts, groups.names, classes, int((~known).sum()))

    def rates(self, name: str, counts: NDArray[Any]) -> Floats:
        """The rates that a metric compares, as (..., groups, rates). `counts` may have leading axes."""
        occurs = self.counts.sum(axis=(0, 2)) > 0
        with np.errstate(invalid="ignore"):
            if name == "accuracy":
                return np.asarray((np.trace(counts, axis1=-2, axis2=-1) / counts.sum(axis=(-2, -1)))[..., None])
            if name == "selection":
                return np.asarray(counts.sum(axis=-2) / counts.sum(axis=(-2, -1))[..., None])
            given_class = np.asarray(counts / counts.sum(axis=-1, keepdims=True))
        if name == "recall":
            return given_class.diagonal(axis1=-2, axis2=-1)
        return given_class[..., occurs, :].reshape(*counts.shape[:-2], -1)

    def why_undefined(self, name: str, classes: NDArray[Any] | None = None) -> str:
        sizes = self.counts.sum(axis=2)
        if len(self.groups) < 2:
            return f"there is only one group ({self.groups[0]})"
        empty = [self.groups[group] for group in np.flatnonzero(sizes.sum(axis=1) == 0)]
        if not empty and name in ("recall", "confusion"):
            wanted = np.flatnonzero(sizes.sum(axis=0)) if classes is None else classes
            empty = [
                f"{self.groups[at]} with target {self.classes[wanted[k]]}"
                for at, k in np.argwhere(sizes[:, wanted] == 0)
            ]
        return f"there are no rows for {'; '.join(empty[:5])}" if empty else ""

    def gap(self, name: str, classes: NDArray[Any] | None = None, resampled: Floats | None = None) -> Estimate:
        """The largest difference between two groups in any of the rates."""
        if reason := self.why_undefined(name, classes):
            return Estimate(math.nan, undefined=reason)
        chosen = slice(None) if classes is None else classes
        rates = self.rates(name, self.counts)[:, chosen]
        value = float(np.ptp(rates, axis=0).max())
        if resampled is None:
            return Estimate(value)
        low, high = limits(rates, self.rates(name, resampled)[..., chosen])
        apart = ~np.eye(len(rates), dtype=bool)
        differences = (rates[:, None] - rates)[apart]
        down, up = (
            np.hypot((rates - low)[:, None], high - rates)[apart],
            np.hypot((high - rates)[:, None], rates - low)[apart],
        )
        # The largest of many differences looks large by chance, so the low end pays for their number.
        n_differences = max(2, differences.size / (2 if len(self.classes) == 2 and name != "accuracy" else 1))
        stretch = ndtri((1 - CONFIDENCE) / n_differences) / ndtri((1 - CONFIDENCE) / 2)
        return Estimate(
            value, max(0.0, float((differences - stretch * down).max())), min(1.0, float((differences + up).max()))
        )

    def resample(self, rng: np.random.Generator) -> Floats:
        """The Bayesian bootstrap over people. Half a person more per outcome keeps small groups' intervals wide."""
        n_resamples = int(np.clip(_MOST_DRAWS // self.counts.size, 50, RESAMPLES))
        # The extra half goes to "right" and to "wrong" in each class that occurs, however many classes there are.
        n_classes = len(self.classes)
        prior = np.where(np.eye(n_classes), 0.5, 0.5 / max(1, n_classes - 1)) * (
            self.counts.sum(axis=2, keepdims=True) > 0
        )
        return rng.standard_gamma(self.counts + prior, (n_resamples, *self.counts.shape))

    def summary(
        self, rng: np.random.Generator
    ) -> tuple[dict[str, Estimate], list[dict[str, Any]], list[dict[str, Any]]]:
        """The metrics, a row per group, and a row per cell."""
        resampled, sizes = self.resample(rng), self.counts.sum(axis=2)
        occurring = np.flatnonzero(sizes.sum(axis=0))

        def estimates(name: str, pooled: bool = False) -> list[list[Estimate]]:
            counts, draws = (each.sum(axis=-3, keepdims=True) if pooled else each for each in (self.counts, resampled))
            rates = self.rates(name, counts)
            triples = np.stack([rates, *limits(rates, self.rates(name, draws))], axis=-1).tolist()
            return [[Estimate(*triple) for triple in group] for group in triples]

        accuracy, selection, recall = map(estimates, ("accuracy", "selection", "recall"))
        metrics = {
            "accuracy": estimates("accuracy", pooled=True)[0][0],
            "demographic_parity_gap": self.gap("selection", resampled=resampled),
            "equalized_odds_gap": self.gap("confusion", resampled=resampled),
            "equal_opportunity_gap": self.gap(
                "recall", occurring[-1:] if len(occurring) == 2 else occurring, resampled
            ),
            "accuracy_gap": self.gap("accuracy", resampled=resampled),
            "min_group_accuracy": _least([each[0] for each in accuracy], self.why_undefined("accuracy")),
            "min_cell_accuracy": _least(
                [each[at] for each in recall for at in occurring], self.why_undefined("recall")
            ),
        }
        labels = [str(label) for label in self.classes]
        groups = [
            {
                "group": name,
                "rows": int(sizes[at].sum()),
                "accuracy": accuracy[at][0],
                "selected": dict(zip(labels, selection[at], strict=True)),
            }
            for at, name in enumerate(self.groups)
        ]
        cells = [
            {"group": name, "target": labels[k], "rows": int(sizes[at, k]), "accuracy": recall[at][k]}
            for at, name in enumerate(self.groups)
            for k in occurring
        ]
        return metrics, groups, cells


def limits(rates: Floats, draws: Floats) -> tuple[Floats, Floats]:
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return np.minimum(low, rates), np.maximum(high, rates)


def _least(estimates: list[Estimate], undefined: str) -> Estimate:
    if undefined:
        return Estimate(math.nan, undefined=undefined)
    return Estimate(*np.min([(each.value, each.low, each.high) for each in estimates], axis=0).tolist())
