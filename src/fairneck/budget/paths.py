"""A fine path of candidate rules, laid out without the certifying rows.

A few anchors are solved for, and the candidates are the rules between them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fairneck.budget.constraints import Constraints
from fairneck.budget.planning import STILL_USEFUL, Plan
from fairneck.budget.pricing import Pricer, Solution
from fairneck.maths.margins import Floats, sampling_margin, standard_errors_charged
from fairneck.models.rule import Pricing

# How many standard errors each anchor keeps clear of the test's margin. The last ones
# are past it, since the certifying rows may well look fairer than the scored ones.
# To clear more than the first would not be safer, and can force an unsteady rule.
_CLEARANCES = (8.0, 5.0, 2.0, 0.5, -1.0, -3.0)
# Testing may begin at the fairest of those anchors, and at the two around the margin.
_STARTING_ANCHORS = (0, 3, 4)
# Beside a "lowest" criterion, the limits keep this clear while its share is settled.
_LOWEST_CLEARANCE = 2.0
# For "lowest", the shares of the unlimited rule's gap that are tried.
_LOWEST_SHARES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75)
# "lowest" closes no gap to under this many of its standard errors.
_LOWEST_CHANCE = 1.0
# A cautious anchor moves all but this share of the rows to the commonest level.
_CAUTIOUS_SHARES = (0.75, 0.5, 0.3, 0.15)
# If it leaves under this share of those, its bonus is halved, at most so many times.
_LEAST_KEPT = 0.7
_MOST_HALVINGS = 4
# Caution is needless if the limit leaves this many standard errors beyond the margin.
_SAFE_CLEARANCE = 4.0
# Neighbouring candidates differ by about this many standard errors.
_STEP = 0.1
_MOST_STEPS = 40
_STEPS_FAR_FROM_THE_LIMIT = 6
# Under this many standard errors, one signed gap is tested from both ends.
_TWO_ENDED_ROOM = 5.0
_SIGNED_ANCHORS = 7
# With over this many standard errors, the side that matters gets most of the error.
_UNEVEN_ROOM = 2.8
_MAIN_SHARE = 0.9
# A signed path goes this many standard errors either way, so each end is sure to pass.
_SIGNED_REACH = 4.5
# No rate is any multiple of a rate of zero, so a signed path stops short of that.
_MOST_REACH = 0.9


@dataclass(frozen=True)
class Path:
    """Candidate i lies at `places[i]` along the `anchors`: 1.5 is half way from the
    second to the third. Testing may begin at each of the `starts`, the main one first.

    A path that `is_signed` runs from one of two groups being ahead to the other.
    """

    anchors: list[Solution]
    places: Floats
    starts: list[int]
    is_signed: bool = False

    def __len__(self) -> int:
        return len(self.places)

    def pricing(self, candidate: int) -> Pricing:
        place = float(self.places[candidate])
        first = self.anchors[math.floor(place)]
        second = self.anchors[math.ceil(place)]
        return blend(first.pricing, second.pricing, place % 1)


def blend(first: Pricing, second: Pricing, share: float) -> Pricing:
    def between(start: Floats, end: Floats) -> Floats:
        return start + share * (end - start)

    prices = {
        name: between(own, second.prices[name]) for name, own in first.prices.items()
    }
    return Pricing(first.utility, between(first.offset, second.offset), prices)


@dataclass(frozen=True)
class PathFinder:
    """A "lowest" criterion keeps `lowest_share` of its unlimited gap."""

    plan: Plan
    pricer: Pricer
    lowest_share: float = 0.0

    @cached_property
    def unlimited(self) -> Solution:
        return self.pricer.unlimited()

    def gain(self, solution: Solution) -> float:
        return self.pricer.gain(solution.levels)

    def at_clearance(
        self, clearance: float, start: Solution, pricer: Pricer | None = None
    ) -> Solution:
        """The best rule that keeps so many standard errors clear of every margin."""
        aims = [
            self._aims(at, rates, clearance) for at, rates in enumerate(start.rates)
        ]
        return (pricer or self.pricer).solve(aims, start.multipliers)

    def with_lowest_settled(
        self, is_allowed: Callable[[Pricing], bool]
    ) -> tuple["PathFinder", list[Solution]]:
        """With the fairest share that is still useful, and the rules it tried."""
        tried = [self.unlimited]
        least_gain = STILL_USEFUL * self.gain(self.unlimited)
        for share in _LOWEST_SHARES:
            finder = replace(self, lowest_share=share)
            tried.append(finder.at_clearance(_LOWEST_CLEARANCE, tried[-1]))
            if self.gain(tried[-1]) >= least_gain and is_allowed(tried[-1].pricing):
                return finder, tried[1:]
        return replace(self, lowest_share=1), [*tried[1:], self.unlimited]

    def path(self) -> Path:
        signed = self._signed_path() if self._has_one_gap else None
        return signed or self.rising_path()

    @cached_property
    def cautious(self) -> list[Solution]:
        """The fairest rule, then ones that give ever more rows the commonest level.

        Their rates vary less, so they pass with fewer rows. A ratio varies less as its
        rates rise, so there it is the favourable level. A quota allows none of this,
        and a number still varies inside its level.
        """
        anchors = [self.at_clearance(_CLEARANCES[0], self.unlimited)]
        if not self._may_be_cautious:
            return anchors
        counts = np.bincount(anchors[0].levels, minlength=len(self.pricer.free.offset))
        level = int(counts.argmax())
        for each in self.pricer.constraints:
            if not each.criterion.comparison.is_within_total_variation:
                level = int(each.events[0].argmax())
        n_others = counts.sum() - counts[level]
        for share in _CAUTIOUS_SHARES if n_others else ():
            anchors.append(self._favouring(level, share * n_others, anchors[-1]))
        return anchors

    @property
    def _may_be_cautious(self) -> bool:
        kinds = {each.stands_for for each in self.pricer.constraints}
        return not (self.pricer.quota or "cut-offs" in kinds)

    def _favouring(self, level: int, n_others: float, start: Solution) -> Solution:
        """An even rule that leaves about `n_others` scored rows on the other levels."""
        free = self.pricer.free
        worth = start.pricing.worth(self.pricer.scored.scores)
        leads = np.sort(worth.max(axis=1) - worth[:, level])
        bonus = leads[-max(1, round(n_others))]
        # The offsets add up to zero, so that a classifier's worths still add up to one.
        favour = np.eye(len(free.offset))[level] - 1 / len(free.offset)
        # Prices then ease too, which moves further rows, so the bonus may overshoot.
        for _ in range(_MOST_HALVINGS):
            offset = start.pricing.offset + bonus * favour
            pricer = Pricer(
                self.pricer.scored,
                replace(free, offset=offset),
                self.pricer.constraints,
            )
            found = self.at_clearance(_CLEARANCES[0], start, pricer)
            if (found.levels != level).sum() >= _LEAST_KEPT * n_others:
                break
            bonus /= 2
        return found

    def _aims(self, at: int, rates: Floats, clearance: float) -> Floats:
        constraints = self.pricer.constraints[at]
        scored_errors = constraints.errors(rates, constraints.contrast.sizes)
        distance = self.plan.distances.get(constraints.criterion)
        if distance is None:
            # The gap is the largest of all, so none need close below another's noise.
            chance = scored_errors.max(axis=(0, 3), keepdims=True) * _LOWEST_CHANCE
            kept = self.lowest_share * constraints.gaps(self.unlimited.rates[at]).max()
            return np.broadcast_to(np.maximum(kept, chance), scored_errors.shape)
        errors = constraints.errors(rates, constraints.certifying_sizes)
        delta = self.plan.delta
        margins = standard_errors_charged(delta) * errors
        if constraints.stands_for == "cut-offs":
            sizes = constraints.certifying_sizes.clip(1)
            margins = np.stack([sampling_margin(each, delta) for each in sizes])
            margins = margins[..., None]
        spare = clearance * np.hypot(errors, scored_errors)
        aims = (distance - margins - spare).clip(0, 1)
        if constraints.stands_for == "sets":
            # Too many sets to price, so each level gets its share of the distance.
            aims = aims * 2 * rates.mean(axis=1)[:, None, None]
        return np.asarray(aims)

    def _room(self, solution: Solution) -> float:
        """The tightest limit, in standard errors of the certifying rows."""
        return min(
            self.plan.distances[each.criterion]
            / float(
                (each.errors(rates, each.certifying_sizes) * each.is_compared).max()
            )
            for each, rates in zip(self.pricer.constraints, solution.rates, strict=True)
            if each.criterion in self.plan.distances
        )

    @cached_property
    def _by_clearance(self) -> list[Solution]:
        """The fairest first. Each is solved from the bolder one after it."""
        anchors = [self.unlimited]
        for clearance in reversed(_CLEARANCES):
            anchors.append(self.at_clearance(clearance, anchors[-1]))
        return anchors[:0:-1]

    def rising_path(self, with_caution: bool = True) -> Path:
        """From the safest rule to ones that are past the limit."""
        anchors = self._by_clearance
        safe_room = standard_errors_charged(self.plan.delta) + _SAFE_CLEARANCE
        cautious = []
        is_tight = self._room(anchors[0]) < safe_room
        if with_caution and self._may_be_cautious and is_tight:
            cautious = self.cautious[:0:-1]
        steps = [_STEPS_FAR_FROM_THE_LIMIT] * len(cautious) + self._steps(anchors)
        steps[len(cautious)] = min(steps[len(cautious)], _STEPS_FAR_FROM_THE_LIMIT)
        firsts = np.cumsum([0, *steps])
        starts = [0, *(int(firsts[len(cautious) + at]) for at in _STARTING_ANCHORS)]
        if cautious:
            # The most cautious rules keep little, and only stand by.
            starts = [int(firsts[1]), *starts[:3]]
        return Path(cautious + anchors, _places(steps), starts)

    @property
    def _has_one_gap(self) -> bool:
        constraints = self.pricer.constraints
        return len(constraints) == 1 and constraints[0].shape == (1, 2, 2, 1)

    def _signed_path(self) -> Path | None:
        """From an over-corrected rule to the other side.

        None if rows are plenty, or prices cannot get there.
        """
        if self._room(self.unlimited) > _TWO_ENDED_ROOM:
            return None
        (constraints,) = self.pricer.constraints
        distance = self.plan.distances[constraints.criterion]
        # The middle is the boldest even rule that leaves room for both sides' margins.
        least_room = standard_errors_charged(self.plan.delta / 2)
        roomy = (each for each in self.cautious if self._room(each) >= least_room)
        middle = next(roomy, self.cautious[-1])
        pricer = self.pricer
        if not pricer.quota:
            pricer = Pricer(
                pricer.scored, replace(middle.pricing, prices={}), [constraints]
            )
        error = distance / self._room(middle)
        reach = min(max(_SIGNED_REACH * error, distance + error), _MOST_REACH)
        anchors = []
        anchor = middle
        for gap in np.linspace(-reach, reach, _SIGNED_ANCHORS):
            anchor = pricer.solve([_pinned(constraints, gap)], anchor.multipliers)
            anchors.append(anchor)
        if min(-self._lead(anchors[0]), self._lead(anchors[-1])) < reach / 2:
            return None
        return Path(anchors, _places(self._steps(anchors)), [0], is_signed=True)

    def _lead(self, solution: Solution) -> float:
        """Of the first of two groups over the second, in the one gap."""
        (constraints,) = self.pricer.constraints
        return float(constraints.gaps(solution.rates[0])[0, 0, 1, 0])

    def signed_shares(self, path: Path) -> tuple[float, float]:
        """The error's shares for "the first group is not far ahead", and the second.

        Most goes to the group that is ahead with no limit, since that test decides how
        useful the rule is. A limit with little room needs both as wide as can be.
        """
        room = self._room(path.anchors[len(path.anchors) // 2])
        main = _MAIN_SHARE if room > _UNEVEN_ROOM else 0.5
        is_first_ahead = self._lead(self.unlimited) > 0
        return (main, 1 - main) if is_first_ahead else (1 - main, main)

    def _steps(self, anchors: list[Solution]) -> list[int]:
        """How many candidates each anchor begins."""
        steps = []
        for first, second in pairwise(anchors):
            change = max(
                _change(each, *rates)
                for each, *rates in zip(
                    self.pricer.constraints, first.rates, second.rates, strict=True
                )
            )
            steps.append(min(math.ceil(change / _STEP), _MOST_STEPS))
        return steps


def _pinned(constraints: Constraints, gap: float) -> Floats:
    """The aims that hold the first of two groups just `gap` ahead of the second."""
    # If the group that leads is at 1, the other is at this.
    trailing = np.array(1 - abs(gap))
    back = constraints.criterion.comparison.distance(trailing, np.array(1.0))
    aims = np.array([[1, abs(gap)], [back, 1]])
    return (aims if gap > 0 else aims.T).reshape(constraints.shape)


def _change(constraints: Constraints, first: Floats, second: Floats) -> float:
    """The most that a gap moves between two sets of rates, in standard errors."""
    change = abs(constraints.gaps(second) - constraints.gaps(first))
    errors = constraints.errors(first, constraints.certifying_sizes)
    return float((change / errors).max())


def _places(steps: list[int]) -> Floats:
    between = [at + np.arange(count) / max(1, count) for at, count in enumerate(steps)]
    return np.concatenate([*between, [len(steps)]])
