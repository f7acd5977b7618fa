"""Groups of rows that are to be compared with each other."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.criteria import Criterion
from fairneck.data.attributes import Attribute, Groups
from fairneck.data.sample import Rows
from fairneck.data.variables import UNKNOWN, Codes

_MOST_CELLS_NAMED = 5


@dataclass(frozen=True, eq=False)
class Contrast:
    """The `groups` are compared within each of the `strata`, if there are any.

    `marginals` are further groupings of the same rows, which a claim must cover too.
    If they `are_separate`, each is another column, as `groups` is. `description` says
    in words who is compared, and `favourable` is the number of the favourable decision.

    `small_groups` are left out of the claim. `uncut` are the groupings that hold them.
    """

    groups: Groups
    strata: Groups | None = None
    marginals: list[Groups] = field(default_factory=list)
    description: str = ""
    favourable: int | None = None
    are_separate: bool = False
    small_groups: Collection[str] = ()
    uncut: list[Groups] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        attribute: Attribute,
        frame: pd.DataFrame,
        separately: bool,
        small_groups: Collection[str],
        favourable: int | None,
    ) -> "Contrast":
        are_separate = separately and len(attribute.variables) > 1
        groupings = groupings_of(attribute, frame, separately)
        groups, *marginals = (each.without(small_groups) for each in groupings)
        if not are_separate:
            # Unless it has people who are in no combined group, a column's groups are
            # unions of the combined ones, and a bound on those covers it.
            is_left_out = groups.codes == UNKNOWN
            marginals = [
                each
                for each in marginals
                if len(each.names) > 1 and (each.codes[is_left_out] != UNKNOWN).any()
            ]
        uncut = [each for each in groupings if set(each.names) & set(small_groups)]
        description = attribute.described(are_separate, small_groups)
        if uncut:
            description += " (small groups left out)"
        return cls(
            groups,
            marginals=marginals,
            description=description,
            favourable=favourable,
            are_separate=are_separate,
            small_groups=small_groups,
            uncut=uncut,
        )

    def within(
        self, criterion: Criterion, target: Attribute | None, y: pd.DataFrame
    ) -> "Contrast":
        """The same groups, compared within the criterion's true classes, if any."""
        if criterion.true_classes is None or target is None:
            return self
        classes = target.groups(y)
        chosen = criterion.strata(len(classes.names), self.favourable)
        # The last entry is for rows whose class is unknown.
        stratum_of = np.full(len(classes.names) + 1, UNKNOWN)
        stratum_of[chosen] = np.arange(len(chosen))
        strata = Groups(stratum_of[classes.codes], [classes.names[at] for at in chosen])
        variable = target.variables[0]
        if len(chosen) < len(classes.names):
            among = " and ".join(strata.names)
        elif variable.is_continuous:
            among = f"each bin of {variable.description}"
        else:
            among = "each true class"
        return replace(
            self, strata=strata, description=f"{self.description} within {among}"
        )

    def take(self, rows: NDArray[Any]) -> "Contrast":
        return replace(
            self,
            groups=self.groups.take(rows),
            strata=None if self.strata is None else self.strata.take(rows),
            marginals=[each.take(rows) for each in self.marginals],
            uncut=[each.take(rows) for each in self.uncut],
        )

    @cached_property
    def views(self) -> list["Contrast"]:
        """One contrast for each grouping.

        The largest gap in any of them is the gap of this one.
        """
        return [self, *map(self._view_of, self.marginals)]

    def scored_groups(self, role: str) -> dict[str, Groups]:
        """The groupings that need a score of their own, by that score's name."""
        columns = self.marginals if self.are_separate else []
        further = {f"{role} {at}": each for at, each in enumerate(columns, start=2)}
        return {role: self.groups} | further

    def with_each_small_group(self) -> Iterator[tuple[str, int, "Contrast"]]:
        """Its name, its rows, and its view with that one group let back in."""
        for grouping in self.uncut:
            for name, size in zip(grouping.names, grouping.sizes.tolist(), strict=True):
                if name in self.small_groups:
                    others = set(self.small_groups) - {name}
                    yield name, size, self._view_of(grouping.without(others))

    def _view_of(self, groups: Groups) -> "Contrast":
        return Contrast(groups, self.strata, favourable=self.favourable)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of strata and of groups."""
        n_strata = 1 if self.strata is None else len(self.strata.names)
        return n_strata, len(self.groups.names)

    @cached_property
    def cells(self) -> Groups:
        """Each pair of stratum and group as a group of its own, stratum by stratum."""
        if self.strata is None:
            return self.groups
        known = (self.groups.codes != UNKNOWN) & (self.strata.codes != UNKNOWN)
        codes = self.strata.codes * self.shape[1] + self.groups.codes
        names = [
            f"{group} with {stratum}"
            for stratum in self.strata.names
            for group in self.groups.names
        ]
        return Groups(np.where(known, codes, UNKNOWN), names)

    @cached_property
    def sizes(self) -> Codes:
        """(strata, groups)."""
        return self.cells.sizes.reshape(self.shape)

    @property
    def n_left_out(self) -> int:
        """The rows that no view compares."""
        are_unknown = [view.cells.codes == UNKNOWN for view in self.views]
        return int(np.all(are_unknown, axis=0).sum())

    def members(self) -> list[list[Rows]]:
        """The rows of each group in each stratum."""
        cells = self.cells
        known = np.argsort(cells.codes, kind="stable")[cells.n_unknown :]
        rows = np.split(known, cells.sizes.cumsum()[:-1])
        n_groups = self.shape[1]
        return [rows[at : at + n_groups] for at in range(0, len(rows), n_groups)]

    def count(
        self,
        outcomes: NDArray[Any],
        n_outcomes: int,
        weights: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """How many rows have each outcome, as (strata, groups, outcomes)."""
        places = (self.cells.codes - UNKNOWN) * n_outcomes + outcomes
        counts = np.bincount(
            places, weights, minlength=(len(self.cells.names) + 1) * n_outcomes
        )
        return counts[n_outcomes:].reshape(*self.shape, n_outcomes)

    def why_undefined(self) -> str | None:
        for view in self.views:
            if not view.groups.names:
                return "every group is under min_group_size"
            if len(view.groups.names) == 1:
                return f"there is only one group ({view.groups.names[0]})"
        empty = [
            view.cells.names[at]
            for view in self.views
            for at in np.flatnonzero(view.cells.sizes == 0)
        ]
        if not empty:
            return None
        n_more = len(empty) - _MOST_CELLS_NAMED
        more = f" and {n_more} more" if n_more > 0 else ""
        return f"there are no rows for {'; '.join(empty[:_MOST_CELLS_NAMED])}{more}"


Contrasts = dict[Criterion, Contrast]


def groupings_of(
    attribute: Attribute, frame: pd.DataFrame, separately: bool
) -> list[Groups]:
    """The columns' combinations, unless they count `separately`, then each column."""
    if len(attribute.variables) == 1:
        return [attribute.groups(frame)]
    by_column = attribute.by_column(frame)
    return by_column if separately else [attribute.groups(frame), *by_column]


def take_contrasts(contrasts: Contrasts, rows: Rows) -> Contrasts:
    """Limits that share a contrast still do afterwards, so it is measured once."""
    taken = {contrast: contrast.take(rows) for contrast in set(contrasts.values())}
    return {name: taken[contrast] for name, contrast in contrasts.items()}
