"""How many rows a budget keeps for its certificate, and from which groups."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fairneck.budget.missing_cells import class_shares
from fairneck.budget.purpose import Purpose
from fairneck.certificates.cutoffs import why_not_for_cutoffs
from fairneck.certificates.evidence import channel_margins
from fairneck.certificates.findings import DECISIONS, PREDICTIONS, Evidence
from fairneck.criteria import CRITERIA, Criterion, Pairs
from fairneck.data.contrasts import Contrast, Contrasts
from fairneck.data.problem import MOST_CERTIFYING, Cohort, Shares
from fairneck.errors import InputError
from fairneck.maths.margins import Floats, standard_errors_charged
from fairneck.objectives.budget import Budget

# Below this share, the margin costs more accuracy than the rows would teach.
_USUAL_SHARE = 0.25
# With no number promised, the certificate need only be informative.
_LOWEST_SHARE = 0.15
# More certifying rows than this take under 0.003 off a margin.
_PLENTY_OF_ROWS = 100_000
# Rows are added until the limit is this many margins wide. Each level of a Z costs
# rows, and a release has the most.
_ROOM_FOR_CHANCE = 0.7
_ROOM_FOR_LEVELS = 4.0
_ROOM_FOR_RELEASE = 8.0
# By chance alone, two groups differ by up to this many margins at their worst cut-off.
_ROOM_FOR_CUTOFFS = 1.5
# A graded Z gives up levels before it takes more than this share for them.
_MOST_SHARE_FOR_LEVELS = 0.4
# Beyond two groups no path runs both ways, so a group's own rows must aim the rule too.
_MOST_SHARE_OF_MANY = 0.65
_SHARES_TRIED = 40
# With "lowest", an output is as fine as a limit of this much would leave room for.
LOWEST_DISTANCE = 0.1
# "lowest" takes the fairest candidate with this share of the best one's usefulness.
STILL_USEFUL = 0.5


@dataclass(frozen=True)
class Plan:
    """The margins that a budget will pay, foreseen without the certifying outputs."""

    budget: Budget
    cohort: Cohort
    purpose: Purpose

    @classmethod
    def of(cls, budget: Budget, cohort: Cohort, purpose: Purpose) -> Self:
        plan = cls(budget, cohort, purpose)
        if purpose.output == PREDICTIONS:
            if cohort.roles.target is None:
                raise InputError(
                    "FairRegressor requires y to be passed, but the target y is None."
                )
            # A target that is no number is refused before any training.
            cohort.roles.target_numbers(cohort.sample.y)
        for criterion in budget.criteria:
            plan._check(criterion)
        return plan

    def _check(self, criterion: Criterion) -> None:
        contrast = self.cohort.contrasts.get(criterion)
        subject = f"A limit on {criterion.name}"
        if self.purpose.output == PREDICTIONS and (
            reason := why_not_for_cutoffs(criterion)
        ):
            raise InputError(
                f"{subject} is not for a regressor, as {reason}. Limit "
                "demographic_parity, or use FairClassifier."
            )
        needs_favourable = self.decides and criterion.is_about_favourable
        if contrast is None or (needs_favourable and contrast.favourable is None):
            raise InputError(
                f"{subject} needs {criterion.needs}. {criterion.how_to_give}."
            )
        if any(view.shape[1] < 2 for view in contrast.views):
            raise InputError(
                f"{subject} needs two groups, but {contrast.why_undefined()}."
            )
        if self.is_release and not criterion.comparison.is_within_total_variation:
            raise InputError(
                f"{subject} needs a target, since a release is bounded in differences "
                "only. Pass y (--target), or limit demographic_parity."
            )

    @property
    def decides(self) -> bool:
        return self.purpose.output == DECISIONS

    @property
    def class_weights(self) -> Floats:
        shares = class_shares(self.cohort, self.budget.criteria)
        return self.purpose.class_weights(self.cohort, shares)

    @property
    def limits(self) -> dict[Criterion, float]:
        return {CRITERIA[name]: limit for name, limit in self.budget.limits.items()}

    @property
    def distances(self) -> dict[Criterion, float]:
        return {
            criterion: criterion.distance(limit)
            for criterion, limit in self.limits.items()
        }

    @property
    def delta(self) -> float:
        return 1 - self.budget.confidence

    @property
    def is_release(self) -> bool:
        """With no one target, Z is to keep X, as a codebook or a Gaussian channel."""
        return self.cohort.roles.target is None

    def is_met_by(self, figures: dict[str, float]) -> bool:
        return all(
            criterion.distance(figures[criterion.name]) <= distance
            for criterion, distance in self.distances.items()
        )

    def is_shown_by(
        self,
        evidence: Evidence,
        contrasts: Contrasts,
        error: float,
        pairs: Pairs = None,
    ) -> bool:
        """Each test gets the whole `error`, since all of them must pass."""
        return all(
            evidence.shows(criterion, view, error, distance, pairs)
            for criterion, distance in self.distances.items()
            for view in contrasts[criterion].views
        )

    def certifying_shares(self, learns_target: bool = True) -> Shares:
        """They depend on the groups' sizes and the pilot rows alone.

        Where the target's score is given, the other rows have little to teach.
        """
        usual = _USUAL_SHARE if self.limits else _LOWEST_SHARE
        if self.limits and not learns_target:
            usual = MOST_CERTIFYING
        least = min(usual, _PLENTY_OF_ROWS / len(self.cohort.people))
        if not self.limits:
            return [least]
        # The largest of many chance differences is larger than one.
        n_cells = max(
            sum(view.size for view in self._people[criterion])
            for criterion in self.limits
        )
        room = 1 + _ROOM_FOR_CHANCE * math.log2(n_cells)
        if self.is_release:
            room = _ROOM_FOR_RELEASE
        elif self.purpose.output == PREDICTIONS:
            room += _ROOM_FOR_CUTOFFS
        # Once the groups that set the margin give all they may, more rows buy nothing.
        most_room = self.room(self.spread_over_groups(MOST_CERTIFYING))
        is_graded = not (self.decides or self.is_release)
        for total in np.geomspace(least, MOST_CERTIFYING, _SHARES_TRIED):
            shares = self.spread_over_groups(float(total))
            wants_levels = is_graded and total < _MOST_SHARE_FOR_LEVELS
            wanted = max(room, _ROOM_FOR_LEVELS) if wants_levels else room
            if self.room(shares) >= min(wanted, most_room):
                break
        return shares

    def spread_over_groups(self, total: float) -> Shares:
        """A small group sets the margin, so more of it certifies.

        Given S the rows are still independent. But the groups of P, and those of one
        column of S, would no longer be mixed as they are in the population.
        """
        has_images = self.cohort.sample.images is not None
        is_only_s = self._has_one_attribute and self.cohort.roles.sensitive
        if self.is_release or has_images or not is_only_s:
            return [total]
        contrast = next(iter(self.cohort.contrasts.values()))
        sizes = contrast.groups.take(self.cohort.people.random_row).sizes.clip(1)
        # Between equal numbers, which suit the test, and equal shares, for training.
        leaning = sizes**-0.5
        scales = np.geomspace(1, 1 / leaning.min(), 400)[:, None] * total
        most = self.cohort.most_certifying
        if len(sizes) > 2:
            most = min(most, _MOST_SHARE_OF_MANY)
        options = np.minimum(scales * leaning, most)
        shares = options[abs(options @ sizes - total * sizes.sum()).argmin()]
        return [*shares.tolist(), float(shares.min())]

    def room(self, shares: Shares) -> float:
        """The tightest limit, in margins."""
        return min(
            distance / self.widest_margin(criterion, shares)
            for criterion, distance in self.distances.items()
        )

    def sizes(self, criterion: Criterion, shares: Shares, view: int = 0) -> Floats:
        """The certifying rows that are expected, as (strata, groups)."""
        known_groups = shares if len(shares) == 1 else shares[:-1]
        return np.asarray(self._people[criterion][view] * known_groups)

    def widest_margin(self, criterion: Criterion, shares: Shares) -> float:
        views = range(len(self._people[criterion]))
        return max(float(self.margins(criterion, shares, at).max()) for at in views)

    def least_margin(self, criterion: Criterion) -> float:
        """The widest margin if as many people certify as may."""
        return self.widest_margin(criterion, self.spread_over_groups(MOST_CERTIFYING))

    def margins(self, criterion: Criterion, shares: Shares, view: int = 0) -> Floats:
        """(strata, groups, groups), before any score is known."""
        sizes = self.sizes(criterion, shares, view).clip(1e-3)
        if self.is_release:
            margins = channel_margins(sizes, self.delta)
        else:
            variance = self._variances[criterion] / sizes
            margins = standard_errors_charged(self.delta) * np.sqrt(
                variance[:, :, None] + variance[:, None]
            )
        margins[:, np.eye(margins.shape[1], dtype=bool)] = 0
        return margins

    @cached_property
    def _people(self) -> dict[Criterion, list[Floats]]:
        return {
            criterion: list(map(self._count, self.cohort.contrasts[criterion].views))
            for criterion in self.budget.criteria
        }

    def _count(self, view: Contrast) -> Floats:
        """Its people, judged from the pilot rows, as (strata, groups).

        One attribute's groups are counted on everyone, since its proof takes them as
        given. With two attributes, the test of one could not take the other as given.
        """
        pilot = view.take(self.cohort.pilot)
        n_known = max(1, pilot.groups.sizes.sum())
        pooled = pilot.sizes.sum(axis=1, keepdims=True) / n_known
        # Each group's mix of classes, with one more person who is like everyone.
        mix = (pilot.sizes + pooled) / (pilot.groups.sizes + 1)
        if self._has_one_attribute:
            everyone = view.groups.take(self.cohort.people.random_row)
            return np.asarray(mix * everyone.sizes)
        scale = len(self.cohort.people) / len(self.cohort.pilot)
        return np.asarray(mix * scale * pilot.groups.sizes.clip(0.5))

    @property
    def _has_one_attribute(self) -> bool:
        roles = self.cohort.roles
        has_views = any(each.marginals for each in self.cohort.contrasts.values())
        return not (has_views or (roles.sensitive and roles.private))

    @cached_property
    def _variances(self) -> dict[Criterion, float]:
        """Of one row's part in each criterion's distance."""
        variances = {}
        for criterion in self.budget.criteria:
            rates = self._likely_rates(criterion)
            in_units = rates * (1 - rates) / criterion.comparison.unit(rates) ** 2
            variances[criterion] = float(in_units.max())
        return variances

    def _likely_rates(self, criterion: Criterion) -> Floats:
        """Of the events that are compared. Decisions are about as common as classes."""
        target = self.cohort.roles.target
        has_classes = target and not target.variables[0].is_continuous
        if criterion.true_classes or self.purpose.output == PREDICTIONS:
            return np.array([0.5])
        if self.purpose.selection_rate:
            return np.array([self.purpose.selection_rate])
        if not has_classes or (criterion.is_about_favourable and not self.decides):
            return np.array([0.5])
        rates = self.cohort.class_shares * self.class_weights
        rates /= rates.sum()
        if criterion.is_about_favourable:
            return np.atleast_1d(rates[self.cohort.roles.favourable])
        return rates
