"""Tell whether the order of a table's rows gives away an attribute or the target."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.variables import UNKNOWN, Codes, Variable
from fairneck.errors import InputError
from fairneck.io.cells import (
    MISSING,
    column_positions,
    distinct_labels,
    name_key,
    parse_numbers,
)

# Rows are tested this many at a time, so that memory stays flat.
_WINDOW = 1 << 16
# Groups that take turns are looked for up to this period, since each lag costs a pass.
_LONGEST_PERIOD = 64
# Sorted blocks are looked for by cutting the rows into this many equal stretches.
_STRETCHES = [2**power for power in range(1, 11)]
# The most often that a window in random order is refused.
_FALSE_ALARM = 1e-7
# The share of a group's entropy that the order must explain. It lets two equal groups
# be told apart with an accuracy of about 0.55.
_NOTABLE_SHARE = 0.01
# More than the labels, so that each combination of columns' codes is another number.
_BASE = MAX_GROUPS + 1


@dataclass
class _Sequence:
    """Each window of codes is tested as it fills, and at the end a sample of all."""

    window: Codes = field(default_factory=lambda: np.empty(0, np.int64))
    sample: Codes = field(default_factory=lambda: np.empty(0, np.int64))
    step: int = 1
    is_telling: bool = False

    def add(self, codes: Codes) -> None:
        self.window = np.concatenate([self.window, codes])
        while len(self.window) >= _WINDOW:
            self._test(self.window[:_WINDOW])
            self.window = self.window[_WINDOW:]

    def finish(self) -> None:
        is_long = len(self.sample) > 0
        self._test(self.window)
        self.is_telling |= is_long and is_patterned(self.sample)

    def _test(self, codes: Codes) -> None:
        self.is_telling |= is_patterned(codes)
        self.sample = np.concatenate([self.sample, codes[:: self.step]])
        if len(self.sample) > _WINDOW:
            self.sample = self.sample[::2]
            self.step *= 2


class OrderCheck:
    """Watches the columns of `roles` that the rows have, alone and role by role.

    What the `kept` ones tell is released anyway, so the others are tested among rows
    that agree in those. Adjacent rows of one `person` count once.
    """

    def __init__(
        self,
        roles: Sequence[Sequence[Variable]],
        kept: Sequence[str],
        person: str | None,
    ) -> None:
        self.roles = roles
        self.kept = set(map(name_key, kept))
        self.person = name_key(person) if person else None
        self.columns = {name_key(variable.name) for role in roles for variable in role}
        self.columns.add(name_key(person or ""))
        self._labels: defaultdict[str, dict[str, int]] = defaultdict(
            lambda: {MISSING: UNKNOWN}
        )
        self._sequences: defaultdict[tuple[str, int], _Sequence] = defaultdict(
            _Sequence
        )

    def watching(self, chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The same chunks, until their order is seen to be telling."""
        for chunk in chunks:
            self._add(chunk)
            self._refuse_if_telling()
            yield chunk
        for sequence in self._sequences.values():
            sequence.finish()
        self._refuse_if_telling()

    def _add(self, chunk: pd.DataFrame) -> None:
        position = column_positions(chunk)
        rows: slice | NDArray[np.bool_] = slice(None)
        if self.person in position:
            people = pd.factorize(chunk.iloc[:, position[self.person]])[0]
            # No person's code is -2, so the first row always counts.
            rows = np.diff(people, prepend=-2) != 0
        shown: list[Codes] = []
        hidden: dict[str, Codes] = {}
        for role in self.roles:
            columns = {}
            for variable in role:
                key = name_key(variable.name)
                if key in position:
                    codes = self._codes(variable, chunk.iloc[:, position[key]])[rows]
                    if key in self.kept:
                        shown.append(codes)
                    else:
                        columns[repr(variable.name)] = codes
            hidden |= columns
            if len(columns) > 1:
                hidden[" with ".join(columns)] = _joint(list(columns.values()))
        strata = _joint(shown) if shown else np.zeros(1, np.int64)
        for stratum in np.unique(strata):
            for name, codes in hidden.items():
                self._sequences[name, stratum].add(
                    codes[(strata == stratum) & (codes != UNKNOWN)]
                )

    def _codes(self, variable: Variable, column: pd.Series) -> Codes:
        """Labels are numbered as they come, as they need not be spelt as in `fit`."""
        if variable.is_continuous:
            return variable.bins_of(parse_numbers(column)[0])
        known = self._labels[variable.name]
        rows, keys, _ = distinct_labels(column)
        for key in keys:
            if len(known) <= MAX_GROUPS:
                known.setdefault(key, len(known) - 1)
        return np.array([known.get(key, MAX_GROUPS) for key in keys], np.int64)[rows]

    def _refuse_if_telling(self) -> None:
        for (name, _), sequence in self._sequences.items():
            if sequence.is_telling:
                raise InputError(
                    f"The order of the rows follows {name}, so the output's row "
                    "numbers would give it away. Add --shuffle (shuffle=True), with "
                    "--keep for the id if rows must be matched, or --keep that column."
                )


def is_patterned(codes: Codes) -> bool:
    """Whether a row's group is foretold by its place, or by a row shortly before it.

    Each view predicts the rows one after another (Krichevsky and Trofimov's estimator),
    and is compared with a random order. The ratio of the two probabilities has a mean
    of at most 1 if the order is random, so by Markov's inequality it seldom is large,
    however few the rows or rare the group.
    """
    n_rows = len(codes)
    groups, sizes = np.unique(codes, return_counts=True)
    log_factorial, _ = _log_products(max(n_rows, _WINDOW))
    for group, size in zip(groups, sizes, strict=True):
        # The logarithm of the number of orders that the group's rows can be in.
        entropy = log_factorial[n_rows] - log_factorial[[size, n_rows - size]].sum()
        costs = _costs_of_views(codes == group)
        chance = math.log(len(groups) * len(costs) / _FALSE_ALARM)
        if entropy - min(costs) > max(chance, _NOTABLE_SHARE * entropy):
            return True
    return False


def _costs_of_views(members: NDArray[np.bool_]) -> list[float]:
    """The nats to say which rows are members, if each cell of a view has its rate."""
    n_rows = len(members)
    log_factorial, log_rising = _log_products(max(n_rows, _WINDOW))

    def cost(n_members: Codes, sizes: Codes) -> NDArray[np.float64]:
        both = log_rising[n_members] + log_rising[sizes - n_members]
        return np.asarray(log_factorial[sizes] - both)

    counts = np.concatenate([[0], members.cumsum()])
    costs = []
    for n_stretches in _STRETCHES:
        ends = np.arange(n_stretches + 1) * n_rows // n_stretches
        costs.append(float(cost(np.diff(counts[ends]), np.diff(ends)).sum()))
    # Each lag has two cells: the rows that come so long after a member, and the rest.
    lags = np.arange(1, min(_LONGEST_PERIOD + 1, n_rows))
    n_after = counts[n_rows - lags]
    pairs = [np.count_nonzero(members[lag:] & members[:-lag]) for lag in lags]
    n_pairs = np.array(pairs, dtype=np.int64)
    costs.extend(cost(n_pairs, n_after) + cost(counts[-1] - n_pairs, n_rows - n_after))
    return costs


@lru_cache(maxsize=1)
def _log_products(most: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For k from 0 to `most`, the logarithms of k! and of 1/2 * 3/2 * ... (k - 1/2)."""
    factors = np.arange(1, most + 1)
    log_factorial = np.append(0, np.log(factors).cumsum())
    log_rising = np.append(0, np.log(factors - 0.5).cumsum())
    return log_factorial, log_rising


def _joint(columns: list[Codes]) -> Codes:
    codes = np.column_stack(columns)
    return np.where(
        (codes == UNKNOWN).any(axis=1),
        UNKNOWN,
        codes @ _BASE ** np.arange(len(columns)),
    )
