"""How many rows a budget keeps for its certificate, and what to advise when they cannot show it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from fairneck.certificates.certificate import round_up
from fairneck.certificates.evidence import MONTE_CARLO_SHARE
from fairneck.criteria import CRITERIA, ODDS, Criterion
from fairneck.data.contrasts import Contrast
from fairneck.data.problem import MOST_CERTIFYING, Cohort
from fairneck.data.sample import Rows
from fairneck.errors import BudgetError, InputError
from fairneck.maths.margins import Floats, sampling_margin
from fairneck.objectives.budget import Budget

_LEAST_CERTIFYING = 0.15
_ROOMY_CERTIFYING = 0.3
_PLENTY_OF_ROWS = 50_000


@dataclass(frozen=True)
class Plan:
    """Margins that a budget will have to pay, foreseen from group sizes and the pilot rows."""

    budget: Budget
    cohort: Cohort
    for_decisions: bool

    @classmethod
    def of(cls, budget: Budget, cohort: Cohort, for_decisions: bool) -> Self:
        for field in budget.criteria:
            if field not in cohort.contrasts:
                raise InputError(
                    f"A limit on {field.name} needs {field.needs}. {field.how_to_give}."
                )
            if cohort.contrasts[field].shape[1] < 2:
                raise InputError(
                    f"A limit on {field.name} needs two groups, but {cohort.contrasts[field].why_undefined()}."
                )
        plan = cls(budget, cohort, for_decisions)
        for field, limit in plan.limits.items():
            # A classifier's margin shrinks with its rates, which are not known yet, so it gets more of a chance.
            if field.distance(limit) < (0.6 if for_decisions else 1.1) * plan.widest(
                field, MOST_CERTIFYING
            ):
                raise plan.too_few_rows(field)
        return plan

    @property
    def limits(self) -> dict[Criterion, float]:
        return {CRITERIA[name]: limit for name, limit in self.budget.limits.items()}

    @property
    def delta(self) -> float:
        return 1 - self.budget.confidence

    @property
    def comfort(self) -> float:
        """The limit over the margin at which a search nearly always succeeds. The rest is for chance."""
        return 2.8 if self.for_decisions else 2.1

    def certifying_share(self) -> float:
        """It reads the pilot rows only, so the size of the split is independent of the certifying rows."""
        share = min(_LEAST_CERTIFYING, _PLENTY_OF_ROWS / len(self.cohort.people))
        for field, limit in self.limits.items():
            # The share at which the margin would take the whole limit.
            bare = (
                self.margins(field, 1, self.cohort.pilot).max() / field.distance(limit)
            ) ** 2
            # Past comfort, more rows still buy some room.
            # A rich Z, kept with no target, needs the most.
            roomy = (
                25 * bare
                if self.cohort.roles.target is None
                else min(12 * bare, _ROOMY_CERTIFYING)
            )
            share = max(share, self.comfort**2 * bare, roomy)
        return float(min(share, MOST_CERTIFYING))

    def expected_sizes(self, field: Criterion, share: float, rows: Rows) -> Floats:
        return (
            self.cohort.contrasts[field].take(rows).sizes
            * share
            * len(self.cohort.people)
            / max(1, len(rows))
        )

    def margins(self, field: Criterion, share: float, rows: Rows) -> Floats:
        """(strata, groups, groups), if `share` of the people certify and their groups are as in `rows`."""
        delta = (1 - MONTE_CARLO_SHARE) * self.delta
        margins = np.stack(
            [
                sampling_margin(sizes, delta)
                for sizes in self.expected_sizes(field, share, rows)
            ]
        )
        if self.for_decisions:
            margins *= (
                self.standard_errors
                * self._spread(field)
                / math.sqrt(math.log(1 / delta) / 2)
            )
        margins[:, np.eye(margins.shape[1], dtype=bool)] = 0
        return margins

    @property
    def standard_errors(self) -> float:
        """About how many of them the exact test of two rates charges."""
        return float(-1.08 * ndtri(self.delta))

    def _spread(self, field: Criterion) -> float:
        """A guess at the standard deviation of a decision: that of the target, or the worst within a class."""
        target = self.cohort.roles.target
        if field == ODDS or target is None:
            return 0.5
        sizes = target.groups(self.cohort.sample.y).take(self.cohort.pilot).sizes + 1
        return float(np.sqrt(sizes * (sizes.sum() - sizes)).max() / sizes.sum())

    def widest(self, field: Criterion, share: float) -> float:
        return float(self.margins(field, share, self.cohort.people.random_row).max())

    def too_few_rows(self, field: Criterion) -> BudgetError:
        limit, cells = self.limits[field], self._everyone(field).cells
        obstacle, size = cells.names[cells.sizes.argmin()], int(cells.sizes.min())
        opening = f"These rows are too few to show that the {field.title} is at most {limit:g}."
        if size == 0:
            advice = f"There are no rows for {obstacle}. Add some, merge that group with another, or ask for 'lowest'."
            return BudgetError(
                f"{opening} {advice}", "too_few_rows", field.name, obstacle
            )
        distance = self.comfort * self.widest(field, MOST_CERTIFYING)
        needed = len(self.cohort.people) * (distance / field.distance(limit)) ** 2
        needed = int(float(f"{1.05 * needed:.2g}"))
        tightest, allowed = _advise_limit(field, distance)
        unit = "rows" if self.cohort.sample.ids is None else "people"
        return BudgetError(
            f"{opening} The obstacle is the group {obstacle}, with {size:,} of {len(self.cohort.people):,} {unit}. "
            f"{allowed} "
            f"The limit asked for needs about {needed:,} {unit} like these. Add rows, raise the limit, or merge "
            "small groups.",
            *("too_few_rows", field.name, obstacle, tightest, needed),
        )

    def refusal(
        self,
        field: Criterion,
        share: float,
        fairest: float,
        obstacle: str,
        collapsed: bool,
    ) -> BudgetError:
        """After a failed search. `fairest` is the distance of the fairest useful candidate, on rows seen."""
        limit, margin = self.limits[field], self.widest(field, share)
        distance = field.distance(limit)
        if (
            not collapsed
            and self.comfort * self.widest(field, MOST_CERTIFYING) > 1.05 * distance
        ):
            return self.too_few_rows(field)
        tightest, allowed = _advise_limit(
            field, max(fairest + self.comfort * margin / 1.3, 1.2 * distance)
        )
        allowed = (
            "No candidate with a limit was useful, so the tightest limit is not known."
            if math.isnan(tightest)
            else allowed
        )
        cause = (
            "only models that have collapsed, and say nothing useful, stay within it"
            if collapsed
            else "no useful candidate was shown to stay within it"
        )
        room = distance - fairest
        needed = (
            len(self.cohort.people) * max(1.5, (self.comfort * margin / room) ** 2)
            if room > 0
            else None
        )
        needed = None if needed is None or collapsed else int(float(f"{needed:.2g}"))
        more_rows = (
            f"About {needed:,} rows might show the limit asked for."
            if needed
            else "More rows are unlikely to help."
        )
        return BudgetError(
            f"The limit of {limit:g} on the {field.title} was missed: {cause}. The obstacle is the group {obstacle}. "
            f"{allowed} {more_rows} Raise the limit, or ask for 'lowest'.",
            *(
                "collapsed" if collapsed else "limit_missed",
                field.name,
                obstacle,
                tightest,
                needed,
            ),
        )

    def _everyone(self, field: Criterion) -> Contrast:
        return self.cohort.contrasts[field].take(self.cohort.people.random_row)


def _advise_limit(field: Criterion, distance: float) -> tuple[float, str]:
    if distance >= 1:
        return math.nan, "They allow no useful limit."
    tightest = round_up(field.figure(distance))
    return float(
        tightest
    ), f"The tightest limit that these rows allow is about {tightest}."
