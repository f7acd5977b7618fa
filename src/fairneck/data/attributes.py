"""Targets and sensitive or private attributes, and the groups that they form."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.variables import UNKNOWN, Codes, Variable, name_of
from fairneck.errors import InputError
from fairneck.io.cells import name_key

# Groups are compared in pairs, so the work grows with the square of their number.
MAX_GROUPS = 200
# People who lack one of several values form a group of their own from this share of the
# smallest full group on. A smaller one would widen every margin, so its people count
# only in the groups of each column alone.
_LEAST_PARTIAL_GROUP = 0.5

Combination = tuple[int, ...]


@dataclass(frozen=True)
class Groups:
    """Which group each row is in. A group may have no rows."""

    codes: Codes
    names: list[str]

    @classmethod
    def everyone(cls, n_rows: int) -> Self:
        return cls(np.zeros(n_rows, dtype=np.int64), ["everyone"])

    @property
    def indicators(self) -> NDArray[np.float32]:
        """(rows, groups), with 1 where the row is in the group."""
        members = self.codes[:, None] == np.arange(len(self.names))
        return np.asarray(members, dtype=np.float32)

    def take(self, rows: NDArray[Any]) -> "Groups":
        return Groups(self.codes[rows], self.names)

    def without(self, names: Collection[str]) -> "Groups":
        """The rows of these groups are then in none."""
        kept = [at for at, name in enumerate(self.names) if name not in names]
        if len(kept) == len(self.names):
            return self
        # The last entry is for rows that are in no group already.
        new_codes = np.full(len(self.names) + 1, UNKNOWN)
        new_codes[kept] = np.arange(len(kept))
        return Groups(new_codes[self.codes], [self.names[at] for at in kept])

    @property
    def sizes(self) -> Codes:
        return np.bincount(self.codes[self.codes != UNKNOWN], minlength=len(self.names))

    @property
    def n_unknown(self) -> int:
        return int((self.codes == UNKNOWN).sum())


@dataclass(frozen=True)
class Attribute:
    """One or more variables. Its groups are the combinations of labels that occur."""

    variables: list[Variable]
    combinations: list[list[int]]

    @classmethod
    def of(
        cls,
        variables: list[Variable],
        frame: pd.DataFrame,
        known: Sequence[Sequence[int]] = (),
        least_partial: float = _LEAST_PARTIAL_GROUP,
    ) -> Self:
        """`known` are combinations that count as groups even if no row has them."""
        rows, found = _combine(variables, frame)
        sizes = dict(zip(found, np.bincount(rows).tolist(), strict=True))
        full = [each for each in found if UNKNOWN not in each]
        if not full:
            raise InputError(
                f"No row has a value for {list(frame.columns)}. Fill it in, or leave "
                "it out."
            )
        least = least_partial * min(sizes[each] for each in full)
        combinations = {
            each for each in found if max(each) != UNKNOWN and sizes[each] >= least
        }
        combinations |= {tuple(each) for each in known if UNKNOWN not in each}
        if len(combinations) > MAX_GROUPS:
            raise InputError(
                f"{list(frame.columns)} form {len(combinations):,} groups, and the "
                f"limit is {MAX_GROUPS}. Merge rare values, or name fewer columns."
            )
        return cls(variables, [list(each) for each in sorted(combinations)])

    def recognise(self, frame: pd.DataFrame) -> dict[int, tuple[int, Variable]]:
        """By column of `frame`: which variable it holds, and that with new labels."""
        found = {}
        for at, (_, column) in enumerate(frame.items()):
            for source, variable in enumerate(self.variables):
                is_in_place = source == at and frame.shape[1] == len(self.variables)
                may_match = is_in_place or (variable.name and name_of(column))
                if may_match and (extended := variable.recognised_in(column)):
                    found[at] = (source, extended)
                    break
        return found

    @property
    def name(self) -> str:
        return " and ".join(
            variable.name for variable in self.variables if variable.name
        )

    @property
    def description(self) -> str:
        return self.described(separately=False, without=())

    def described(self, separately: bool, without: Collection[str]) -> str:
        """The variables and their groups, but for those that are named `without`."""
        listed = " and ".join(
            each.without(without).description for each in self.variables
        )
        if len(self.variables) == 1:
            return listed
        return f"{listed}, {'each on its own' if separately else 'alone and combined'}"

    @property
    def group_names(self) -> list[str]:
        return [
            ", ".join(map(Variable.group_name, self.variables, each))
            for each in self.combinations
        ]

    def examples(self) -> list[list[Any]]:
        """A row of values for each group."""
        return [
            list(map(Variable.example, self.variables, each))
            for each in self.combinations
        ]

    def groups(self, frame: pd.DataFrame) -> Groups:
        rows, found = _combine(self.variables, self.ordered(frame))
        position = {
            tuple(combination): index
            for index, combination in enumerate(self.combinations)
        }
        return Groups(
            np.array([position.get(each, UNKNOWN) for each in found])[rows],
            self.group_names,
        )

    def by_column(self, frame: pd.DataFrame) -> list[Groups]:
        """Each variable's own groups."""
        columns = self.ordered(frame)
        groupings = []
        for at, variable in enumerate(self.variables):
            names = [variable.group_name(code) for code in range(len(variable.keys))]
            if not variable.name and len(self.variables) > 1:
                names = [f"column {at + 1} = {name}" for name in names]
            groupings.append(Groups(variable.codes(columns.iloc[:, at]), names))
        return groupings

    def features(self, frame: pd.DataFrame) -> NDArray[np.float32]:
        columns = (column for _, column in self.ordered(frame).items())
        return np.hstack(list(map(Variable.features, self.variables, columns)))

    @property
    def first_groups(self) -> NDArray[np.bool_]:
        """Which of the `features` stand for the first group of a variable."""
        marks = [
            [False] if each.is_continuous else np.arange(len(each.keys)) == 0
            for each in self.variables
        ]
        return np.concatenate(marks)

    def ordered(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame's columns in the order of the variables."""
        if frame.shape[1] != len(self.variables):
            raise InputError(
                f"The model was fitted with {len(self.variables)} column(s) for this "
                f"attribute ({self.name or 'unnamed'}), but got {frame.shape[1]}. "
                "Pass the same ones."
            )
        given = {name_key(name): name for name in frame.columns}
        wanted = [name_key(variable.name) for variable in self.variables]
        if sorted(given) != sorted(wanted):
            return frame
        return frame[[given[key] for key in wanted]]


def _combine(
    variables: list[Variable], frame: pd.DataFrame
) -> tuple[Codes, list[Combination]]:
    """Each row's index into the combinations of codes that occur, and then those."""
    codes = np.column_stack(
        [variable.codes(frame.iloc[:, at]) for at, variable in enumerate(variables)]
    )
    joint = np.zeros(len(frame), dtype=np.int64)
    for variable, column in zip(variables, codes.T, strict=True):
        joint = pd.factorize(joint * (len(variable.keys) + 1) + column - UNKNOWN)[0]
    example = np.zeros(joint.max(initial=-1) + 1, dtype=np.intp)
    example[joint] = np.arange(len(frame))
    return joint, [tuple(combination) for combination in codes[example].tolist()]
