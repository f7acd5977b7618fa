"""What can be limited.

Each criterion says whom it compares, in what, in which units and in which words.

To add one, define it here and list it in `CRITERIA`. Then give it a keyword of `Budget`
and an option in the command line, under the same name.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from fairneck.errors import InputError
from fairneck.maths.margins import (
    Counts,
    Floats,
    rate_gap_bound,
    rate_ratio_bound,
    rates_are_within,
    ratios_are_within,
)
from fairneck.maths.rates import Estimate, largest_gap, largest_shortfall

# Which group's excess over which is tested, as (groups, groups). None is all of them.
Pairs = NDArray[np.bool_] | None

# Every set of this many outcomes can be tried: there are 127 of them.
MOST_OUTCOMES_IN_SETS = 8


class Comparison(Hashable, Protocol):
    """How far apart two groups' rates are, from 0 (equal) to 1 (wholly apart)."""

    # Whether the total variation between the groups bounds the distance.
    is_within_total_variation: bool

    def unit(self, higher: Floats) -> Floats:
        """The difference of two rates that is a distance of 1."""

    def distance(self, higher: Floats, lower: Floats) -> Floats:
        """Between two rates."""

    def boundary(self, distance: Any) -> tuple[Any, Any]:
        """(weight, gap): rates are within it if weight * higher - lower <= gap."""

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

    def unit(self, higher: Floats) -> Floats:
        return np.ones_like(higher)

    def distance(self, higher: Floats, lower: Floats) -> Floats:
        return higher - lower

    def boundary(self, distance: Any) -> tuple[Any, Any]:
        return 1 + 0 * distance, distance

    def shows(
        self, hits: Counts, sizes: Counts, distance: float, delta: float, pairs: Pairs
    ) -> bool:
        return rates_are_within(hits, sizes, distance, delta, pairs)

    def bound(self, hits: Counts, sizes: Counts, delta: float) -> float:
        return rate_gap_bound(hits, sizes, delta)

    def estimate(self, hits: Counts, sizes: Counts, n_comparisons: int) -> Estimate:
        return largest_gap(hits, sizes, n_comparisons)


@dataclass(frozen=True)
class Ratio:
    """The share of the higher rate by which the lower one falls short of it."""

    is_within_total_variation = False

    def unit(self, higher: Floats) -> Floats:
        return higher

    def distance(self, higher: Floats, lower: Floats) -> Floats:
        return 1 - lower / higher

    def boundary(self, distance: Any) -> tuple[Any, Any]:
        return 1 - distance, 0 * distance

    def shows(
        self, hits: Counts, sizes: Counts, distance: float, delta: float, pairs: Pairs
    ) -> bool:
        return ratios_are_within(hits, sizes, 1 - distance, delta, pairs)

    def bound(self, hits: Counts, sizes: Counts, delta: float) -> float:
        return 1 - rate_ratio_bound(hits, sizes, delta)

    def estimate(self, hits: Counts, sizes: Counts, n_comparisons: int) -> Estimate:
        return largest_shortfall(hits, sizes, n_comparisons)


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
    true_classes : {"each", "favourable"}, optional
        The true classes within which the groups are compared. By default, all people
        are compared.
    is_about_favourable : bool
        Whether a classifier's only event is its favourable decision.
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
    true_classes: Literal["each", "favourable"] | None = None
    is_about_favourable: bool = False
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
    def is_bounded_above(self) -> bool:
        """A gap is, and a ratio is bounded below."""
        return self.apart > self.equal

    @property
    def within(self) -> str:
        """The words before a bound."""
        return "at most" if self.is_bounded_above else "at least"

    def strata(self, n_classes: int, favourable: int | None) -> list[int]:
        """The `true_classes`, by number."""
        if self.true_classes == "favourable":
            return [] if favourable is None else [favourable]
        return list(range(n_classes))

    def events(
        self, n_levels: int, are_decisions: bool, favourable: int | None
    ) -> Counts:
        """The sets of levels whose rates are compared, as (events, levels)."""
        alone = np.eye(n_levels, dtype=np.int64)
        if are_decisions and self.is_about_favourable:
            assert favourable is not None
            return alone[[favourable]]
        if not self.comparison.is_within_total_variation:
            # A set's ratio lies between the ratios of its levels.
            return alone
        return events(n_levels, self.is_about_sets(are_decisions))

    def is_about_sets(self, are_decisions: bool) -> bool:
        """A model that is trained on a Z may pick any set of its levels."""
        return self.compares_sets or not are_decisions

    def has_too_many_sets(self, n_levels: int, are_decisions: bool) -> bool:
        """If so, the total variation stands for the sets, which cannot all be tried."""
        return (
            n_levels > MOST_OUTCOMES_IN_SETS
            and self.is_about_sets(are_decisions)
            and self.comparison.is_within_total_variation
        )

    @property
    def needs(self) -> str:
        parts = ["a target"] if self.true_classes else []
        if self.is_about_favourable:
            parts.append("a favourable class")
        return " and ".join([*parts, f"a {self.role} attribute"])

    @property
    def how_to_give(self) -> str:
        arguments = {"y": "--target"} if self.true_classes else {}
        if self.is_about_favourable:
            arguments["pos_label="] = "--pos-label"
        arguments[f"{self.role}_features="] = f"--{self.role}"
        return f"Pass {' and '.join(arguments)} ({', '.join(arguments.values())})"

    def check_limit(self, limit: Any) -> float:
        if not (isinstance(limit, Real) and 0 < self.distance(float(limit)) <= 1):
            low, high = sorted((self.equal, self.apart))
            raise InputError(
                f"The limit on {self.name} must be a fraction above {low:g} and below "
                f"{high:g}, such as {self.figure(0.1):g}, not {limit!r}."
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
ODDS = Criterion(
    "equalized_odds", "equalized odds gap", "I(Z;S|Y)", true_classes="each"
)
OPPORTUNITY = Criterion(
    "equal_opportunity",
    "equal opportunity gap",
    "I(Z;S|Y=favourable)",
    true_classes="favourable",
    is_about_favourable=True,
)
IMPACT = Criterion(
    "impact_ratio",
    "impact ratio",
    "I(Z;S)",
    is_about_favourable=True,
    comparison=Ratio(),
    equal=1.0,
    apart=0.0,
)
ATTACK = Criterion(
    "attacker_accuracy",
    "attacker's balanced accuracy",
    "I(Z;P)",
    role="private",
    compares_sets=True,
    equal=0.5,
)

CRITERIA = {
    criterion.name: criterion
    for criterion in (PARITY, ODDS, ATTACK, IMPACT, OPPORTUNITY)
}


def criterion_named(name: str) -> Criterion:
    if name not in CRITERIA:
        raise InputError(f"A limit is one of {list(CRITERIA)}, not {name!r}.")
    return CRITERIA[name]
