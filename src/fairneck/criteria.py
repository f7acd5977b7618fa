"""What can be limited.

Each criterion says whom it compares, in what, in which units and in which words.

To add one, define it here and list it in `CRITERIA`. Then give it a keyword of `Budget`
and an option in the command line, under the same name.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from fairneck.errors import InputError
from fairneck.maths.margins import Counts, Floats, rate_gap_bound, rates_are_within
from fairneck.maths.rates import Estimate, largest_gap

# Which group's excess over which is tested, as (groups, groups). None is all of them.
Pairs = NDArray[np.bool_] | None

# Every set of this many outcomes can be tried: there are 127 of them.
MOST_OUTCOMES_IN_SETS = 8


class Comparison(Hashable, Protocol):
    """How far apart two groups' rates are, from 0 (equal) to 1 (wholly apart)."""

    # Whether the total variation between the groups bounds the distance.
    is_within_total_variation: bool

    def distance(self, higher: Floats, lower: Floats) -> Floats:
        """Between two rates."""

    def shows(
        self, hits: Counts, sizes: Counts, distance: float, delta: float, pairs: Pairs
    ) -> bool:
        """Test (groups, events) of hits. If a true distance is larger, this is true
        with probability at most `delta`."""

    def bound(self, hits: Counts, sizes: Counts, delta: float) -> float:
        """The least distance that `shows` allows."""

    def estimate(self, hits: Counts, sizes: Counts, n_comparisons: int) -> Estimate:
        """The largest distance in any column of (groups, rates), with its interval."""


@dataclass(frozen=True)
class Difference:
    """The higher rate less the lower."""

    is_within_total_variation = True

    def distance(self, higher: Floats, lower: Floats) -> Floats:
        return higher - lower

    def shows(
        self, hits: Counts, sizes: Counts, distance: float, delta: float, pairs: Pairs
    ) -> bool:
        return rates_are_within(hits, sizes, distance, delta, pairs)

    def bound(self, hits: Counts, sizes: Counts, delta: float) -> float:
        return rate_gap_bound(hits, sizes, delta)

    def estimate(self, hits: Counts, sizes: Counts, n_comparisons: int) -> Estimate:
        return largest_gap(hits, sizes, n_comparisons)


@dataclass(frozen=True)
class Criterion:
    """One thing that a limit can be set on.

    Attributes
    ----------
    name : str
        Its name in `Budget`, `Certificate` and `limits=`.
    title : str
        Its name in a sentence.
    information : str
        The mutual information that is zero when it is.
    role : {"sensitive", "private"}
        The attribute whose groups it compares. The sensitive one stands in for a
        private one that is not given.
    true_classes : callable, optional
        From the number of classes to those within which the groups are compared. By
        default, all people are.
    compares_sets : bool
        Whether the events are all sets of a classifier's decisions, or each decision
        alone.
    comparison : Comparison
        How two rates are compared.
    equal, apart : float
        The figure that it reports for equal groups, and for groups that are wholly
        apart.
    """

    name: str
    title: str
    information: str
    role: Literal["sensitive", "private"] = "sensitive"
    true_classes: Callable[[int], Sequence[int]] | None = None
    compares_sets: bool = False
    comparison: Comparison = Difference()
    equal: float = 0.0
    apart: float = 1.0

    def figure(self, distance: float) -> float:
        """A distance in this criterion's units."""
        return self.equal + distance * (self.apart - self.equal)

    def distance(self, figure: float) -> float:
        return (figure - self.equal) / (self.apart - self.equal)

    @property
    def within(self) -> str:
        """The words before a bound."""
        return "at most" if self.apart > self.equal else "at least"

    @property
    def needs(self) -> str:
        if self.true_classes:
            return f"a target and a {self.role} attribute"
        return f"a {self.role} attribute"

    @property
    def how_to_give(self) -> str:
        if self.true_classes:
            return f"Pass y and {self.role}_features= (--target, --{self.role})"
        return f"Pass {self.role}_features= (--{self.role})"

    def check_limit(self, limit: Any) -> float:
        if not (isinstance(limit, Real) and 0 < self.distance(float(limit)) <= 1):
            low, high = sorted((self.equal, self.apart))
            raise InputError(
                f"The limit on {self.name} must be a fraction above {low:g} and below "
                f"{high:g}, "
                f"such as {self.figure(0.1):g}, not {limit!r}."
            )
        return float(limit)


def events(n_outcomes: int, in_sets: bool) -> Counts:
    """The sets of outcomes whose rates are compared, as (events, outcomes).

    With too many outcomes for all their sets, these are the outcomes alone.
    """
    if n_outcomes > MOST_OUTCOMES_IN_SETS or (n_outcomes > 2 and not in_sets):
        return np.eye(n_outcomes, dtype=np.int64)
    # The first outcome is in no set, since a set and its complement differ by as much.
    sets = np.arange(2, max(3, 2**n_outcomes), 2)
    return (sets[:, None] >> np.arange(n_outcomes)) & 1


PARITY = Criterion("demographic_parity", "demographic parity gap", "I(Z;S)")
ODDS = Criterion("equalized_odds", "equalized odds gap", "I(Z;S|Y)", true_classes=range)
ATTACK = Criterion(
    "attacker_accuracy",
    "attacker's balanced accuracy",
    "I(Z;P)",
    role="private",
    compares_sets=True,
    equal=0.5,
)

CRITERIA = {criterion.name: criterion for criterion in (PARITY, ODDS, ATTACK)}


def criterion_named(name: str) -> Criterion:
    if name not in CRITERIA:
        raise InputError(f"A limit is one of {list(CRITERIA)}, not {name!r}.")
    return CRITERIA[name]
