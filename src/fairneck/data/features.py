"""A table as the dense input of a network."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairneck.data.schema import Schema, Table

CLIP = 5.0
_MOST_RAMPED_COLUMNS = 32
_RAMPS_IN_ALL = 512
_FEW_VALUES = 256
_ROWS_PER_RAMP = 30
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
        knots = [_knots(values, min(64, _RAMPS_IN_ALL // len(columns))) for values in ramped]
        with_gaps = [at for at, column in enumerate(schema.numbers) if column.has_gaps]
        return cls(knots, with_gaps, schema.class_counts)

    def ramps(self) -> tuple[list[int], NDArray[np.float32], NDArray[np.float32]]:
        """Each ramp's number column, start and width."""
        source = [at for at, knots in enumerate(self.knots) for _ in knots[1:]]
        starts = [knot for knots in self.knots for knot in knots[:-1]]
        widths = [step for knots in self.knots for step in np.diff(knots)]
        return source, np.array(starts, dtype=np.float32), np.array(widths, dtype=np.float32)

    def __call__(self, table: Table) -> NDArray[np.float32]:
        numbers = np.where(np.isnan(table.numbers), np.float32(0), table.numbers)
        source, ramp_starts, ramp_widths = self.ramps()
        # Rare and unseen categories have no feature of their own, so they cannot hit an untrained weight.
        widths = [numbers.shape[1], len(source), len(self.with_gaps), *(n - 1 for n in self.class_counts)]
        starts = np.cumsum([0, *widths])
        dense = np.zeros((len(table), starts[-1]), dtype=np.float32)
        dense[:, : starts[1]] = numbers.clip(-self.clip, self.clip)
        ramps = numbers[:, source]
        ramps -= ramp_starts
        ramps /= ramp_widths
        dense[:, starts[1] : starts[2]] = ramps.clip(0, 1, out=ramps)
        dense[:, starts[2] : starts[3]] = np.isnan(table.numbers[:, self.with_gaps])
        for codes, start, width in zip(table.codes.T, starts[3:-1], widths[3:], strict=True):
            rows = np.flatnonzero(codes < width)
            dense[rows, start + codes[rows]] = 1
        return dense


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
