"""Split rows by person, so that no person is on two sides."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.persons import person_of_row
from fairneck.data.sample import Rows, Sample


@dataclass(frozen=True)
class Part:
    """Some people's rows, and one random row of each person."""

    rows: Rows
    one_each: Rows


@dataclass(frozen=True)
class People:
    """The people of a sample, numbered in random order.

    Rows with one id are one person, and so are copies of a row.
    """

    of_row: Rows
    random_row: Rows

    @classmethod
    def shuffled(
        cls, sample: Sample, rng: np.random.Generator, z: pd.DataFrame | None = None
    ) -> Self:
        person = person_of_row(sample, z)
        of_row = rng.permutation(person.max() + 1)[person]
        order = rng.permutation(len(sample))
        random_row = np.empty(person.max() + 1, dtype=np.intp)
        random_row[of_row[order]] = order
        return cls(of_row, random_row)

    def __len__(self) -> int:
        return len(self.random_row)

    @property
    def row_shares(self) -> NDArray[np.float64]:
        """The chance that each row is drawn as its person's random row."""
        return np.asarray(1 / np.bincount(self.of_row)[self.of_row])

    def part(self, people: Rows) -> Part:
        is_chosen = np.zeros(len(self), dtype=bool)
        is_chosen[people] = True
        return Part(np.flatnonzero(is_chosen[self.of_row]), self.random_row[people])

    def between(self, start: float, stop: float) -> Part:
        """The people from share `start` to share `stop` of the order."""
        return self.part(np.arange(round(start * len(self)), round(stop * len(self))))

    def are_in_last(self, shares: float | NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each person, whether they are in that share of the end of the order."""
        return np.asarray(np.arange(len(self)) >= np.round((1 - shares) * len(self)))
