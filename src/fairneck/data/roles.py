"""The target and the attributes of a sample, and the comparisons of groups that they call for."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.attributes import UNKNOWN, Attribute, Codes, Groups, Variable, is_continuous
from fairneck.data.cells import holds_numbers, read_numbers
from fairneck.data.sample import Rows, Sample
from fairneck.errors import InputError

PARITY, ODDS, ATTACK = FIELDS = ("demographic_parity", "equalized_odds", "attacker_accuracy")


@dataclass(frozen=True)
class Contrast:
    """Groups to be compared with each other, within each stratum if there are strata."""

    groups: Groups
    strata: Groups | None = None

    def take(self, rows: NDArray[Any]) -> "Contrast":
        return Contrast(self.groups.take(rows), None if self.strata is None else self.strata.take(rows))

    @property
    def shape(self) -> tuple[int, int]:
        return 1 if self.strata is None else len(self.strata.names), len(self.groups.names)

    @property
    def cells(self) -> Groups:
        """Each pair of stratum and group as a group of its own, stratum by stratum."""
        if self.strata is None:
            return self.groups
        known = (self.groups.codes != UNKNOWN) & (self.strata.codes != UNKNOWN)
        return Groups(
            np.where(known, self.strata.codes * self.shape[1] + self.groups.codes, UNKNOWN),
            [f"{group} with {stratum}" for stratum in self.strata.names for group in self.groups.names],
        )

    @property
    def sizes(self) -> Codes:
        return self.cells.sizes.reshape(self.shape)

    def members(self) -> list[list[Rows]]:
        """The rows of each group in each stratum."""
        cells = self.cells
        rows = np.split(np.argsort(cells.codes, kind="stable")[cells.n_unknown :], cells.sizes.cumsum()[:-1])
        return [rows[start : start + self.shape[1]] for start in range(0, len(rows), self.shape[1])]

    def why_undefined(self) -> str | None:
        cells = self.cells
        if self.shape[1] < 2:
            return f"there is only one group ({self.groups.names[0]})"
        empty = [name for name, size in zip(cells.names, cells.sizes, strict=True) if size == 0]
        more = f" and {len(empty) - 5} more" if len(empty) > 5 else ""
        return f"there are no rows for {'; '.join(empty[:5])}{more}" if empty else None


@dataclass(frozen=True)
class Roles:
    target: Attribute | None
    sensitive: Attribute | None
    private: Attribute | None

    @classmethod
    def fit(cls, sample: Sample, bin_rows: Rows | None = None, needs_classes: bool = False) -> Self:
        frames = (sample.sensitive, sample.private)
        return cls(
            None if sample.y is None else _fit_target(sample.y, bin_rows, needs_classes),
            *(None if frame is None else Attribute.fit(frame, bin_rows) for frame in frames),
        )

    def recalling(self, known: "Roles", sample: Sample) -> "Roles":
        """These roles, with the bins and groups that a fitted model has for the same columns."""
        return Roles(
            self.target and self.target.recalling(known.target, sample.y),
            self.sensitive and self.sensitive.recalling(known.sensitive or known.private, sample.sensitive),
            self.private and self.private.recalling(known.private or known.sensitive, sample.private),
        )

    @property
    def variables(self) -> list[Variable]:
        return [each for role in (self.target, self.sensitive, self.private) if role for each in role.variables]

    def contrasts(self, sample: Sample) -> dict[str, Contrast]:
        """What each field compares. With no private attribute, the attacker is after the sensitive one."""
        contrasts = {}
        if self.sensitive:
            contrasts[PARITY] = contrasts[ATTACK] = Contrast(self.sensitive.groups(sample.sensitive))
            if self.target:
                contrasts[ODDS] = Contrast(contrasts[PARITY].groups, self.target.groups(sample.y))
        if self.private:
            contrasts[ATTACK] = Contrast(self.private.groups(sample.private))
        return {field: contrasts[field] for field in FIELDS if field in contrasts}


def take_contrasts(contrasts: dict[str, Contrast], rows: Rows) -> dict[str, Contrast]:
    """Fields that share one contrast still share it afterwards, so that it is measured once."""
    taken = {id(contrast): contrast.take(rows) for contrast in contrasts.values()}
    return {field: taken[id(contrast)] for field, contrast in contrasts.items()}


def _fit_target(y: pd.DataFrame, bin_rows: Rows | None, needs_classes: bool) -> Attribute:
    column = y.iloc[:, 0]
    if needs_classes and has_fractions(column):
        raise InputError(
            f"Unknown label type: the target {column.name!r} is continuous, and a classifier needs classes. "
            "Cut it into classes, or use FairEncoder."
        )
    continuous = not needs_classes and (has_fractions(column) or is_continuous(column))
    return Attribute.of([Variable.fit(column, bin_rows, continuous)], y)


def has_fractions(column: pd.Series) -> bool:
    return holds_numbers(column) and bool((read_numbers(column) % 1 > 0).any())
