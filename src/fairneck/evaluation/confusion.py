"""Every fairness metric as a function of one table of counts."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.criteria import IMPACT
from fairneck.data.attributes import MAX_GROUPS, Groups
from fairneck.data.variables import UNKNOWN, Variable
from fairneck.errors import InputError
from fairneck.evaluation.counting import in_units
from fairneck.evaluation.decisions import number_of
from fairneck.io.cells import has_fractions
from fairneck.maths.rates import Estimate, largest_gap, rate_intervals

Counts = NDArray[np.int64]

OPPORTUNITY = "equal_opportunity_gap"


@dataclass(frozen=True)
class Confusion:
    """`counts` is (groups, true classes, predicted classes)."""

    counts: Counts
    groups: list[str]
    classes: Variable
    n_left_out: int

    @classmethod
    def of(cls, y_true: pd.Series, y_pred: pd.Series, groups: Groups) -> Self:
        if has_fractions(y_true) or has_fractions(y_pred):
            raise InputError(
                "This metric needs classes, not scores. Apply a threshold, or use "
                "discrimination."
            )
        seen = Variable.of_labels(y_true.rename(None))
        given = Variable.of_labels(y_pred)
        classes = seen.recognised_in(y_pred)
        if classes is None and len(seen.keys) > 1:
            raise InputError(
                f"y_true has {seen.labels[:8]} and y_pred {given.labels[:8]}: they "
                "share no label. Use one set of labels."
            )
        classes = classes or Variable(
            "", seen.keys + given.keys, seen.labels + given.labels
        )
        if len(classes.keys) > MAX_GROUPS:
            raise InputError(
                f"There are {len(classes.keys):,} classes, and the limit is "
                f"{MAX_GROUPS}."
            )
        return cls.of_codes(
            classes.codes(y_true), classes.codes(y_pred), groups, classes
        )

    @classmethod
    def of_codes(
        cls,
        true: NDArray[Any],
        predicted: NDArray[Any],
        groups: Groups,
        classes: Variable,
    ) -> Self:
        known = (true != UNKNOWN) & (predicted != UNKNOWN) & (groups.codes != UNKNOWN)
        n_classes = len(classes.keys)
        shape = (len(groups.names), n_classes, n_classes)
        flat = (groups.codes * n_classes + true) * n_classes + predicted
        counts = np.bincount(flat[known], minlength=math.prod(shape)).reshape(shape)
        return cls(counts, groups.names, classes, int((~known).sum()))

    @property
    def occurring(self) -> NDArray[np.intp]:
        """The true classes that some row has."""
        return np.flatnonzero(self.counts.sum(axis=(0, 2)))

    def class_of(self, pos_label: Any) -> NDArray[np.intp]:
        """The favourable class, as a list of one."""
        code = number_of(pos_label, self.classes)
        if code is None:
            raise InputError(
                f"pos_label must be one of the classes {self.classes.labels[:10]}, "
                f"not {pos_label!r}."
            )
        return np.array([code])

    def hits(
        self, name: str, classes: NDArray[Any] | None = None
    ) -> tuple[Counts, Counts]:
        """The hits and the rows behind the rates that a metric compares, as (groups,
        rates).
        """
        classes = self.occurring if classes is None else classes
        sizes = self.counts.sum(axis=2)
        right = self.counts.diagonal(axis1=1, axis2=2)
        if name == "accuracy":
            return right.sum(axis=1, keepdims=True), sizes.sum(axis=1, keepdims=True)
        if name == "recall":
            return right[:, classes], sizes[:, classes]
        if name == "selection":
            return self.counts.sum(axis=1), sizes.sum(axis=1, keepdims=True)
        width = len(classes) * self.counts.shape[2]
        hits = self.counts[:, classes].reshape(len(sizes), width)
        return hits, np.repeat(sizes[:, classes], self.counts.shape[2], axis=1)

    def why_undefined(self, name: str, classes: NDArray[Any] | None = None) -> str:
        sizes = self.counts.sum(axis=2)
        if not self.groups:
            return "every group is under min_group_size"
        if len(self.groups) < 2:
            return f"there is only one group ({self.groups[0]})"
        empty = [self.groups[group] for group in np.flatnonzero(sizes.sum(axis=1) == 0)]
        if not empty and name in ("recall", "confusion"):
            wanted = self.occurring if classes is None else classes
            empty = [
                f"{self.groups[group]} with target {self.classes.labels[wanted[at]]}"
                for group, at in np.argwhere(sizes[:, wanted] == 0)[:5]
            ]
        return f"there are no rows for {'; '.join(empty[:5])}" if empty else ""

    def gap(self, name: str, classes: NDArray[Any] | None = None) -> Estimate:
        """The largest difference between two groups in any of the rates."""
        if reason := self.why_undefined(name, classes):
            return Estimate(math.nan, undefined=reason)
        hits, sizes = self.hits(name, classes)
        # Of two classes, one's rate mirrors the other's.
        is_mirrored = len(self.classes.keys) == 2 and name in ("selection", "confusion")
        return largest_gap(
            hits, sizes, hits.size * (len(hits) - 1) // (2 if is_mirrored else 1)
        )

    def impact_ratio(self, favourable: NDArray[Any]) -> Estimate:
        """The lowest group's rate of the favourable decision, over the highest's."""
        if reason := self.why_undefined("selection"):
            return Estimate(math.nan, undefined=reason)
        hits, sizes = self.hits("selection")
        n_pairs = len(hits) * (len(hits) - 1)
        return in_units(
            IMPACT, IMPACT.comparison.estimate(hits[:, favourable], sizes, n_pairs)
        )

    def least(self, name: str) -> Estimate:
        """The lowest of the rates."""
        rates, low, high = rate_intervals(*self.hits(name))
        if rates.size == 0 or np.isnan(rates).any():
            return Estimate(math.nan, undefined=self.why_undefined(name))
        return Estimate(float(rates.min()), float(low.min()), float(high.min()))

    @property
    def accuracy(self) -> Estimate:
        right, sizes = self.hits("accuracy")
        return rate_estimates(right.sum(keepdims=True), sizes.sum(keepdims=True))[0][0]

    def in_decisions(self, favourable: NDArray[Any] | None) -> dict[str, Estimate]:
        """The metrics that need no true classes."""
        metrics = {"demographic_parity_gap": self.gap("selection")}
        if favourable is not None:
            metrics["impact_ratio"] = self.impact_ratio(favourable)
        return metrics

    def in_errors(self, favourable: NDArray[Any] | None) -> dict[str, Estimate]:
        """With no `favourable` class, equal opportunity is that of the worst class, and
        each class has its own figure too.
        """
        return {
            "equalized_odds_gap": self.gap("confusion"),
            OPPORTUNITY: self.gap("recall", favourable),
            **(self.opportunity_by_class() if favourable is None else {}),
            "accuracy_gap": self.gap("accuracy"),
            "min_group_accuracy": self.least("accuracy"),
            "min_cell_accuracy": self.least("recall"),
        }

    def opportunity_by_class(self) -> dict[str, Estimate]:
        right, sizes = self.hits("recall")
        figures = {}
        for at, code in enumerate(self.occurring):
            name = f"{OPPORTUNITY}[{str(self.classes.labels[code]).strip()}]"
            if len(sizes) > 1 and sizes[:, at].all():
                figures[name] = largest_gap(right[:, [at]], sizes[:, [at]])
            else:
                figures[name] = Estimate(
                    math.nan, undefined="a group has no rows of this class, or is alone"
                )
        return figures

    def by_group(self) -> list[dict[str, Any]]:
        labels = [str(label) for label in self.classes.labels]
        right, sizes = self.hits("accuracy")
        accuracy = rate_estimates(right, sizes)
        selected = rate_estimates(*self.hits("selection"))
        return [
            {
                "group": name,
                "rows": int(sizes[at, 0]),
                "accuracy": accuracy[at][0],
                "selected": dict(zip(labels, selected[at], strict=True)),
            }
            for at, name in enumerate(self.groups)
        ]

    def by_cell(self) -> list[dict[str, Any]]:
        labels = [str(self.classes.labels[code]) for code in self.occurring]
        right, sizes = self.hits("recall")
        recall = rate_estimates(right, sizes)
        return [
            {
                "group": name,
                "target": label,
                "rows": int(sizes[group, at]),
                "accuracy": recall[group][at],
            }
            for group, name in enumerate(self.groups)
            for at, label in enumerate(labels)
        ]


def rate_estimates(hits: Counts, sizes: Counts) -> list[list[Estimate]]:
    triples = np.stack(rate_intervals(hits, sizes), axis=-1).tolist()
    return [[Estimate(*triple) for triple in group] for group in triples]
