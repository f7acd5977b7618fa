"""A table as the dense input of a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.data.schema import Schema, Table

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

# In standard deviations. An outlier must not swamp the other inputs.
CLIP = 5.0
# A table with more numbers than this is taken for an embedding, and gets no ramps.
_MOST_RAMPED_COLUMNS = 32
# These two bound the width of the first layer, and so the time to train it.
_RAMPS_IN_ALL = 512
_MOST_RAMPS_PER_COLUMN = 64
# A smooth measurement needs few knots.
_SMOOTH_RAMPS = 8
# Values recur if there are no more than these, with this many rows each on average.
_FEW_VALUES = 256
_ROWS_PER_RECURRING_VALUE = 10
# A ramp with fewer rows would learn their noise.
_ROWS_PER_RAMP = 30
# Features are made this many rows at a time, so that they stay in the cache.
_CACHED_ROWS = 1024
# More rows would hardly move the quantiles.
_KNOT_ROWS = 50_000


@dataclass(frozen=True)
class Features:
    """Numbers as ramps between knots, marks for gaps, and one-hot categories.

    A ramp rises from 0 to 1 between two neighbouring knots. It lets a small network
    place sharp thresholds, as trees do. Tables of many numbers, such as embeddings, are
    only standardised.
    """

    knots: list[list[float]]
    with_gaps: list[int]
    class_counts: list[int]
    clip: float = CLIP

    @classmethod
    def fit(cls, schema: Schema, table: Table) -> Self:
        columns = table.numbers[:: 1 + len(table) // _KNOT_ROWS].T
        knots = []
        if 0 < len(columns) <= _MOST_RAMPED_COLUMNS:
            n_ramps = min(_MOST_RAMPS_PER_COLUMN, _RAMPS_IN_ALL // len(columns))
            knots = [_knots(values, n_ramps) for values in columns]
        with_gaps = [at for at, column in enumerate(schema.numbers) if column.has_gaps]
        return cls(knots, with_gaps, schema.class_counts)

    @cached_property
    def ramps(self) -> tuple[list[int], NDArray[np.float32], NDArray[np.float32]]:
        """Each ramp's number column, start and width."""
        source = [at for at, knots in enumerate(self.knots) for _ in knots[1:]]
        starts = [knot for knots in self.knots for knot in knots[:-1]]
        widths = [step for knots in self.knots for step in np.diff(knots)]
        return (
            source,
            np.array(starts, dtype=np.float32),
            np.array(widths, dtype=np.float32),
        )

    def features(self, table: Table) -> NDArray[np.float32]:
        """(rows, features), for training. Inference uses `SparseLayer`."""
        source, ramp_starts, ramp_widths = self.ramps
        # Rare and unseen categories have no feature, so they meet no untrained weight.
        widths = np.array(self.class_counts, dtype=np.intp) - 1
        first_ramp = table.numbers.shape[1]
        first_gap = first_ramp + len(source)
        first_category = first_gap + len(self.with_gaps)
        category_starts = first_category + widths.cumsum() - widths
        dense = np.zeros((len(table), first_category + widths.sum()), dtype=np.float32)
        for first in range(0, len(table), _CACHED_ROWS):
            rows = slice(first, first + _CACHED_ROWS)
            out = dense[rows]
            is_missing = np.isnan(table.numbers[rows])
            numbers = np.where(is_missing, np.float32(0), table.numbers[rows])
            numbers.clip(-self.clip, self.clip, out=out[:, :first_ramp])
            ramps = numbers.take(source, axis=1)
            ramps -= ramp_starts
            ramps /= ramp_widths
            ramps.clip(0, 1, out=out[:, first_ramp:first_gap])
            out[:, first_gap:first_category] = is_missing[:, self.with_gaps]
            codes = table.codes[rows]
            row_starts = out.shape[1] * np.arange(len(out))[:, None]
            out.ravel()[(row_starts + category_starts + codes)[codes < widths]] = 1
        return dense

    def export_features(self, graph: "Graph", table: "GraphTable") -> list[str]:
        """`features` in an ONNX graph, as float32 parts."""
        parts = []
        if table.numbers is not None:
            numbers = graph.filled(table.numbers, 0)
            clip = np.float32(self.clip)
            parts.append(graph("Clip", numbers, -clip, clip))
            source, starts, widths = self.ramps
            if source:
                offsets = graph("Sub", graph.columns(numbers, source), starts)
                ramps = graph("Div", offsets, widths)
                parts.append(graph("Clip", ramps, np.float32(0), np.float32(1)))
            if self.with_gaps:
                gaps = graph("IsNaN", graph.columns(table.numbers, self.with_gaps))
                parts.append(graph.cast(gaps, np.float32))
        for codes, count in zip(table.codes, self.class_counts, strict=True):
            parts.append(graph.one_hot(codes, count - 1))
        return parts


def _knots(values: NDArray[np.float32], n_ramps: int) -> list[float]:
    """Quantiles. Counts are capped, so a spike of zeros leaves knots for the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= 2:
        return []
    cumulative = np.minimum(counts, np.sort(counts)[-2]).cumsum()
    n_rows = int(cumulative[-1])
    # Values that recur, such as tax bands, may each mean something.
    if len(distinct) > min(_FEW_VALUES, n_rows / _ROWS_PER_RECURRING_VALUE):
        n_ramps = _SMOOTH_RAMPS
    n_ramps = min(n_ramps, max(1, n_rows // _ROWS_PER_RAMP))
    chosen = np.searchsorted(cumulative, np.linspace(0, n_rows, n_ramps + 1))
    return [float(knot) for knot in np.unique(distinct[chosen])]
