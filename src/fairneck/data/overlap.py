"""Notice when rows brought for a certificate are those that the model was fitted on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.schema import Table

# Each counter sums the random signs of this many rows, so that it says next to nothing
# about any one.
_ROWS_PER_COUNTER = 16
# Honest rows must not be refused, so an overlap has to top chance by this factor, and
# by this many standard errors.
_ROOM_FOR_CHANCE = 1.5
_STANDARD_ERRORS = 4.5


def row_hashes(table: Table) -> NDArray[np.uint64]:
    """A 64-bit hash of each row's values. Saved sketches depend on it."""
    words = table.words()
    places = np.arange(1, words.shape[1] + 1, dtype=np.uint64)
    factors = _scramble(places) | np.uint64(1)
    return _scramble(np.einsum("rc,c->r", words, factors, dtype=np.uint64))


def _scramble(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(3):
        words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(32))


@dataclass(frozen=True)
class Sketch:
    """A count sketch of the fitted rows that one person alone has."""

    counters: NDArray[np.int64]
    chance_rate: float

    @classmethod
    def of(cls, table: Table, people: NDArray[np.intp]) -> Self:
        rows = pd.DataFrame(
            {"hash": row_hashes(table), "person": people}
        ).drop_duplicates()
        hashes, counts = np.unique(rows["hash"], return_counts=True)
        single = hashes[counts == 1]
        # Good-Turing: how often a new row equals, by chance, a fitted row that occurs
        # once.
        chance_rate = 2 * (counts == 2).sum() / len(rows)
        return cls(
            _count(single, max(1, len(single) // _ROWS_PER_COUNTER)), float(chance_rate)
        )

    def shared_rows(self, table: Table) -> int:
        """About how many of these rows were fitted on, or 0 if it may be chance."""
        counters = _count(np.unique(row_hashes(table)), len(self.counters))
        estimate = float(counters @ self.counters)
        by_chance = self.chance_rate * len(table)
        noise = np.sqrt(
            np.square(self.counters).mean() * np.square(counters).sum() + 2 * by_chance
        )
        if estimate > _ROOM_FOR_CHANCE * by_chance + _STANDARD_ERRORS * noise:
            return round(min(estimate, len(table)))
        return 0


def _count(hashes: NDArray[np.uint64], size: int) -> NDArray[np.int64]:
    signs = np.where(hashes >> np.uint64(63), 1, -1)
    places = (hashes >> np.uint64(16)) % np.uint64(size)
    return np.bincount(places.astype(np.intp), signs, size).astype(np.int64)
