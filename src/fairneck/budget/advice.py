"""After a rule's search has failed: which limit would these rows show, nine times in ten?"""

import numpy as np

from fairneck.budget import refusals
from fairneck.budget.choice import COLLAPSED
from fairneck.budget.paths import PathFinder, blend
from fairneck.budget.pricing import Constraints
from fairneck.errors import BudgetError
from fairneck.maths.margins import Floats, standard_errors_charged

_DRAWS = 200
_MOST_DRAWN_GAPS = 2_000_000
_RULES_TRIED = 12
# The rules of a new fit differ from these, so the advice has this much to spare.
_SPARE = 1.15
# A rule that only just counts as useful here may not in a new fit.
_SURELY_USEFUL = 2.5 * COLLAPSED


def refusal(finder: PathFinder, is_signed: bool) -> BudgetError:
    plan = finder.plan
    pricer = finder.pricer
    fairest = finder.cautious[0]
    rules = [each.levels for each in finder.cautious]
    for share in np.linspace(0, 1, _RULES_TRIED)[1:]:
        rules.append(
            pricer.scored.levels(
                blend(fairest.pricing, finder.unlimited.pricing, share)
            )
        )
    least_gain = _SURELY_USEFUL * finder.gain(finder.unlimited)
    useful = [
        levels
        for levels in rules
        if pricer.scored.gain(levels, pricer.free) >= least_gain
    ]
    limited = [each for each in pricer.constraints if each.criterion in plan.distances]
    distances = np.array([plan.distances[each.criterion] for each in limited])

    needs = np.array(
        [
            [_need(each, levels, plan.delta, is_signed) for each in limited]
            for levels in useful
        ]
    )
    best = int((needs / distances).max(axis=1).argmin())
    worst = int((needs[best] / distances).argmax())
    constraints = limited[worst]
    needed = _SPARE * float(needs[best, worst])
    gaps = constraints.gaps(constraints.rates(useful[best])).max(axis=-1)
    if gaps.max() < distances[worst] / 2 or finder.gain(fairest) >= least_gain:
        return refusals.too_few_rows(plan, constraints.criterion, needed)
    return refusals.missed(plan, constraints.criterion, needed, gaps, collapsed=True)


def _need(
    constraints: Constraints, levels: np.ndarray, delta: float, is_signed: bool
) -> float:
    """The distance that this rule would show on nine in ten draws of certifying rows."""
    rates = constraints.rates(levels)
    sizes = constraints.certifying_sizes
    errors = constraints.errors(rates, sizes) * constraints.is_compared
    if is_signed:
        # A path through both sides finds the rule that looks even on any draw.
        gap = (constraints.gaps(rates) - errors).max().clip(0)
        return float(gap + standard_errors_charged(delta / 2) * errors.max())
    counts = constraints.counts(levels)
    shares: Floats = (counts + 1e-9) / (counts + 1e-9).sum(axis=-1, keepdims=True)
    # The scored rows' own luck is in the rule too.
    n_rows = (
        (1 / (1 / sizes.clip(1) + 1 / constraints.contrast.sizes.clip(1)))
        .astype(int)
        .clip(1)
    )
    n_draws = int(np.clip(_MOST_DRAWN_GAPS // errors.size, 10, _DRAWS))
    drawn = np.random.default_rng(0).multinomial(
        n_rows, shares, (n_draws, *n_rows.shape)
    )
    gaps = constraints.gaps(drawn @ constraints.events.T / n_rows[..., None])
    bounds = (
        (gaps + standard_errors_charged(0.6 * delta) * errors)
        .reshape(n_draws, -1)
        .max(axis=1)
    )
    return float(np.quantile(bounds, 0.9))
