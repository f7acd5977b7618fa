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

CLIP = 5.0
_MOST_RAMPED_COLUMNS = 32
_RAMPS_IN_ALL = 512
_FEW_VALUES = 256
_ROWS_PER_RAMP = 30
_CACHED_ROWS = 1024
_KNOT_ROWS = 50_000


@dataclass(frozen=True)
class Features:
    """Numbers as ramps between knots, marks for missing numbers, and one-hot categories.

    A ramp rises from 0 to 1 between two neighbouring knots. It lets a small network place sharp thresholds,
    as trees do. Tables of many numbers, such as embeddings, are only standardised.
    """

    knots: list[list[float]]
    with_gaps: list[int]
    class_counts: list[int]
    clip: float = CLIP

    @classmethod
    def fit(cls, schema: Schema, table: Table) -> Self:
        columns = table.numbers[:: 1 + len(table) // _KNOT_ROWS].T
        ramped = columns if len(columns) <= _MOST_RAMPED_COLUMNS else columns[:0]
        knots = [
            _knots(values, min(64, _RAMPS_IN_ALL // len(columns))) for values in ramped
        ]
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
        source, ramp_starts, ramp_widths = self.ramps
        # Rare and unseen categories have no feature of their own, so they cannot hit an untrained weight.
        counts = np.array(self.class_counts, dtype=np.intp) - 1
        starts = np.cumsum(
            [0, table.numbers.shape[1], len(source), len(self.with_gaps), *counts]
        )
        dense = np.zeros((len(table), starts[-1]), dtype=np.float32)
        for first in range(0, len(table), _CACHED_ROWS):
            part, out = (
                table.take(slice(first, first + _CACHED_ROWS)),
                dense[first : first + _CACHED_ROWS],
            )
            is_missing = np.isnan(part.numbers)
            numbers = np.where(is_missing, np.float32(0), part.numbers)
            numbers.clip(-self.clip, self.clip, out=out[:, : starts[1]])
            ramps = numbers.take(source, axis=1)
            ramps -= ramp_starts
            ramps /= ramp_widths
            ramps.clip(0, 1, out=out[:, starts[1] : starts[2]])
            out[:, starts[2] : starts[3]] = is_missing[:, self.with_gaps]
            places = (
                part.codes + starts[3:-1] + starts[-1] * np.arange(len(out))[:, None]
            )
            out.ravel()[places[part.codes < counts]] = 1
        return dense

    def export_features(self, graph: "Graph", table: "GraphTable") -> list[str]:
        """`features` in an ONNX graph, as float32 parts."""
        parts = []
        if table.numbers is not None:
            numbers = graph.filled(table.numbers, 0)
            parts.append(
                graph("Clip", numbers, np.float32(-self.clip), np.float32(self.clip))
            )
            source, starts, widths = self.ramps
            if source:
                ramps = graph(
                    "Div", graph("Sub", graph.columns(numbers, source), starts), widths
                )
                parts.append(graph("Clip", ramps, np.float32(0), np.float32(1)))
            if self.with_gaps:
                parts.append(
                    graph.cast(
                        graph("IsNaN", graph.columns(table.numbers, self.with_gaps)),
                        np.float32,
                    )
                )
        return parts + [
            graph.one_hot(codes, count - 1)
            for codes, count in zip(table.codes, self.class_counts, strict=True)
        ]


def _knots(values: NDArray[np.float32], ramps: int) -> list[float]:
    """Quantiles, with each value's count capped so that a spike (mostly zeros) leaves knots for the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= 2:
        return []
    weight = np.minimum(counts, np.sort(counts)[-2]).cumsum()
    # Values that recur, such as tax bands, may each mean something; a smooth measurement needs few knots.
    is_recurring = len(distinct) <= min(_FEW_VALUES, weight[-1] / 10)
    ramps = min(ramps if is_recurring else 8, max(1, int(weight[-1]) // _ROWS_PER_RAMP))
    chosen = np.searchsorted(weight, np.linspace(0, weight[-1], ramps + 1))
    return [float(knot) for knot in np.unique(distinct[chosen])]
