"""The worst function of an output that has few values.

No attacker is needed: the values are counted.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.certificates.evidence import total_variations
from fairneck.criteria import MOST_OUTCOMES_IN_SETS, Comparison, events
from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.contrasts import Contrast
from fairneck.data.sample import Rows
from fairneck.io.cells import distinct_labels
from fairneck.maths.margins import hoeffding_margin, sampling_margin
from fairneck.maths.rates import CONFIDENCE, Estimate


@dataclass(frozen=True)
class Outcomes:
    """Each row's value, as a code.

    An empty cell is a value too, since a gap could hide in who has none.
    """

    codes: NDArray[np.intp]
    names: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, most: int = MAX_GROUPS) -> Self | None:
        """None if the rows take more than `most` values."""
        codes = np.zeros(len(frame), dtype=np.intp)
        for _, column in frame.items():
            if column.dtype.kind in "fiu" and column.iloc[: 10 * most].nunique() > most:
                return None
            cell, keys, _ = distinct_labels(column)
            label = pd.factorize(np.array(keys, dtype=object), sort=True)[0][cell]
            codes, distinct = pd.factorize(codes * len(keys) + label, sort=True)
            if len(distinct) > most:
                return None
        examples = frame.take(np.unique(codes, return_index=True)[1]).astype(object)
        examples[examples.isna()] = ""
        return cls(
            codes,
            [
                ", ".join(map(str, row)).strip() or "no value"
                for row in examples.to_numpy()
            ],
        )

    def worst_gap(
        self,
        contrast: Contrast,
        rows: Rows,
        comparison: Comparison,
        in_sets: bool = True,
    ) -> Estimate:
        """The largest distance between groups in the rate of any set of values, or of
        any one value.
        """
        contrast = contrast.take(rows)
        n_values = len(self.names)
        strata = [
            stratum
            for view in contrast.views
            for stratum in view.count(self.codes[rows], n_values)
        ]
        tries_all_sets = in_sets and n_values <= MOST_OUTCOMES_IN_SETS
        sets = events(max(2, n_values), tries_all_sets)[:, :n_values]
        n_comparisons = sum(len(each) * (len(each) - 1) for each in strata) * len(sets)
        gaps = [
            comparison.estimate(
                each @ sets.T, each.sum(axis=1, keepdims=True), n_comparisons
            )
            for each in strata
        ]
        if in_sets and not tries_all_sets:
            gaps += [_total_variation(each, n_comparisons) for each in strata]
        return replace(worst_of(gaps), undefined=contrast.why_undefined() or "")


def worst_of(estimates: list[Estimate]) -> Estimate:
    undefined = next((each.undefined for each in estimates if each.undefined), "")
    known = [
        (each.value, each.low, each.high)
        for each in estimates
        if not math.isnan(each.value)
    ]
    value, low, high = np.max(known, axis=0).tolist() if known else [math.nan] * 3
    return Estimate(value, low, high, undefined)


def _total_variation(counts: NDArray[np.int64], n_comparisons: int) -> Estimate:
    """The worst set's gap, for counts of (groups, values).

    On a sample it is too high by at most `bias` on average.
    """
    counts = counts[counts.any(axis=1)]
    if len(counts) < 2:
        return Estimate(math.nan)
    sizes = counts.sum(axis=1)
    distances = total_variations(counts)
    bias = np.sqrt(counts.shape[1] * (1 / sizes[:, None] + 1 / sizes)) / 2
    low = distances - bias - hoeffding_margin(sizes, (1 - CONFIDENCE) / n_comparisons)
    high = distances + sampling_margin(sizes, (1 - CONFIDENCE) / 2)
    np.fill_diagonal(high, 0)
    return Estimate(
        float(distances.max()), max(0.0, float(low.max())), min(1.0, float(high.max()))
    )
