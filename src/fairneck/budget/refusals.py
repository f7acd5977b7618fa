"""Say why a limit was not shown, and what would work."""

import math

import numpy as np

from fairneck.budget.planning import Plan
from fairneck.budget.regrouping import other_groupings
from fairneck.certificates.certificate import round_outward
from fairneck.certificates.verdict import round_rows_up
from fairneck.criteria import Criterion
from fairneck.data.problem import Shares
from fairneck.errors import BudgetError
from fairneck.maths.margins import Floats

# Before training, a limit of this many foreseen margins nearly always passes.
_SAFE_ROOM_FOR_RELEASE = 2.3
_SAFE_ROOM = 1.8
# A release needs some room beyond its margin to keep anything at all.
_LEAST_ROOM_FOR_RELEASE = 1.1
# Even if no certifying row is picked, n rows leave a rate of up to about this over n.
_RULE_OF_THREE = 3
# After a refusal by bad luck, the advice is still to ask for this much more.
_LEAST_STEP = 1.15
# A new fit has other candidates and other certifying rows, so advice leaves this room.
SPARE = 1.25


def refuse_if_hopeless(plan: Plan, shares: Shares) -> None:
    """Before any training."""
    certifying = plan.cohort.certifying(shares).one_each
    seen = np.setdiff1d(plan.cohort.people.random_row, certifying, assume_unique=True)
    for criterion, distance in plan.distances.items():
        contrast = plan.cohort.contrasts[criterion]
        own = contrast.take(certifying)
        least = _RULE_OF_THREE / max(1, own.sizes.min())
        if plan.is_release:
            least = _LEAST_ROOM_FOR_RELEASE * plan.widest_margin(criterion, shares)
        if (
            distance < least
            or own.why_undefined()
            or contrast.take(seen).why_undefined()
        ):
            raise too_few_rows(plan, criterion, foreseen_need(plan, criterion))


def foreseen_need(plan: Plan, criterion: Criterion) -> float:
    """The distance that these rows can show, judged from the groups' sizes."""
    margin = plan.least_margin(criterion)
    return float(margin * (_SAFE_ROOM_FOR_RELEASE if plan.is_release else _SAFE_ROOM))


def too_few_rows(plan: Plan, criterion: Criterion, needed: float) -> BudgetError:
    """`needed` is the distance that these rows can show."""
    people = plan.cohort.people
    views = plan.cohort.contrasts[criterion].take(people.random_row).views
    cells = min((view.cells for view in views), key=lambda each: each.sizes.min())
    obstacle = cells.names[cells.sizes.argmin()]
    size = int(cells.sizes.min())
    opening = (
        f"These rows are too few to show that the {criterion.title} is "
        f"{criterion.within} {plan.limits[criterion]:g}."
    )
    if size == 0:
        advice = (
            f"There are no rows for {obstacle}. Add some, merge that group with "
            "another, or ask for 'lowest'." + other_groupings(plan, criterion)
        )
        return BudgetError(
            f"{opening} {advice}", "too_few_rows", criterion.name, obstacle
        )

    distance = plan.distances[criterion]
    needed = max(needed, _LEAST_STEP * distance)
    rows_needed = round_rows_up(len(people) * (needed / distance) ** 2)
    tightest, allowed = _advise_limit(criterion, needed)
    unit = "rows"
    repeats = ""
    if len(people) < len(plan.cohort.sample):
        unit = "people"
        repeats = " Copies and further rows of a person count once."
    return BudgetError(
        f"{opening} The obstacle is the group {obstacle}, with {size:,} of "
        f"{len(people):,} {unit}.{repeats} "
        f"{allowed} The limit asked for needs about {rows_needed:,} {unit} like these. "
        "Add rows, loosen the limit, or merge small groups."
        + other_groupings(plan, criterion),
        "too_few_rows",
        criterion.name,
        obstacle,
        tightest,
        rows_needed,
    )


def missed(
    plan: Plan,
    criterion: Criterion,
    needed: float,
    gaps: Floats,
    view: int,
    collapsed: bool,
) -> BudgetError:
    """The useful candidates are too far apart, however many rows there are.

    `gaps` are the fairest one's, as (strata, groups, groups).
    """
    contrast = plan.cohort.contrasts[criterion].views[view]
    stratum, *pair = map(int, np.unravel_index(gaps.argmax(), gaps.shape))
    smaller = min(pair, key=lambda group: contrast.sizes[stratum, group])
    obstacle = contrast.cells.names[stratum * contrast.shape[1] + smaller]
    tightest, allowed = _advise_limit(
        criterion, max(needed, _LEAST_STEP * plan.distances[criterion])
    )
    cause = "no useful candidate was shown to stay within it"
    if collapsed:
        cause = (
            "only models that have collapsed, and say nothing useful, stay within it"
        )
    return BudgetError(
        f"The limit of {plan.limits[criterion]:g} on the {criterion.title} was "
        f"missed: {cause}. The obstacle is the group {obstacle}. {allowed} "
        "More rows are unlikely to help. "
        "Loosen the limit, or ask for 'lowest'.",
        "collapsed" if collapsed else "limit_missed",
        criterion.name,
        obstacle,
        tightest,
    )


def nothing_learned() -> BudgetError:
    return BudgetError(
        "Nothing useful was learned from these rows even with no limit: every "
        "candidate has collapsed, and does no better than one answer for all. "
        "Check the target and the columns of X. If a class is too rare ever to be the "
        "likeliest, give a classifier a selection_rate or a class_weight.",
        "collapsed",
    )


def rate_out_of_reach(rate: float, nearest: float) -> BudgetError:
    return BudgetError(
        f"No rule selects {rate:.1%} of these people; the nearest selects "
        f"{nearest:.1%}. Too many of them have the same score, and like people get "
        "like decisions. Ask for that selection_rate, or add columns that tell them "
        "apart."
    )


def _advise_limit(criterion: Criterion, distance: float) -> tuple[float, str]:
    if distance >= 1:
        return math.nan, "They allow no useful limit."
    tightest = round_outward(criterion, criterion.figure(distance))
    sentence = f"The tightest limit that these rows allow is about {tightest}."
    return float(tightest), sentence
