"""After a search for a rule has failed: which limit would these rows show?"""

import numpy as np
from numpy.typing import NDArray

from fairneck.budget import refusals
from fairneck.budget.choice import COLLAPSED
from fairneck.budget.constraints import Constraints
from fairneck.budget.paths import PathFinder, blend
from fairneck.budget.sequences import FIRST_SHARE
from fairneck.certificates.cutoffs import CutoffEvidence
from fairneck.certificates.findings import largest
from fairneck.data.contrasts import Contrasts
from fairneck.errors import BudgetError
from fairneck.maths.margins import Floats, sampling_margin, standard_errors_charged

_DRAWS = 200
_MOST_DRAWN_GAPS = 2_000_000
_RULES_TRIED = 12
# A rule that only just counts as useful here may not in a new fit.
_SURELY_USEFUL = 2 * COLLAPSED
# Prices follow the scored rows' luck, but only as far as x tells the groups apart.
_LUCK_PRICED_IN = 0.25
# The largest of several groups' differences is often this many standard errors.
_CHANCE_ERRORS = 2.0


def refusal(finder: PathFinder, is_signed: bool) -> BudgetError:
    plan = finder.plan
    pricer = finder.pricer
    fairest = finder.cautious[0]
    rules = [each.levels for each in finder.cautious]
    for share in np.linspace(0, 1, _RULES_TRIED)[1:]:
        pricing = blend(fairest.pricing, finder.unlimited.pricing, share)
        rules.append(pricer.scored.levels(pricing))
    least_gain = _SURELY_USEFUL * finder.gain(finder.unlimited)
    useful = [levels for levels in rules if pricer.gain(levels) >= least_gain]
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
    needed = refusals.SPARE * float(needs[best, worst])
    likely = _likely_shares(constraints, useful[best]) @ constraints.events.T
    gaps = constraints.gaps(likely).max(axis=-1)
    if gaps.max() < distances[worst] / 2 or finder.gain(fairest) >= least_gain:
        return refusals.too_few_rows(plan, constraints.criterion, needed)
    return refusals.missed(
        plan, constraints.criterion, needed, gaps, constraints.view, collapsed=True
    )


def gap_inside_ranges(
    finder: PathFinder, evidence: CutoffEvidence, contrasts: Contrasts
) -> BudgetError | None:
    """Prices hold a regressor's gap at the edges of its ranges, but not between them.

    This is the refusal if that is what stands in the way. The `evidence` is the fairest
    rule's on the fitted rows, whose `contrasts` are given.
    """
    plan = finder.plan
    if finder.gain(finder.cautious[0]) < _SURELY_USEFUL * finder.gain(finder.unlimited):
        return None
    for each in finder.pricer.constraints:
        view = contrasts[each.criterion].views[each.view]
        distance = plan.distances.get(each.criterion)
        # A gap that chance could explain calls for more rows instead.
        if distance and evidence.find(each.criterion, view, plan.delta).at_least > 0:
            gaps = evidence.gaps(view)
            margins = [
                sampling_margin(own, plan.delta) for own in each.certifying_sizes
            ]
            # One margin is the test's, and one is for the luck of the certifying rows.
            needed = refusals.SPARE * largest(gaps + 2 * np.stack(margins))
            if gaps.max() > distance / 2:
                return refusals.missed(
                    plan, each.criterion, needed, gaps, each.view, collapsed=False
                )
    return None


def _need(
    constraints: Constraints, levels: NDArray[np.intp], delta: float, is_signed: bool
) -> float:
    """The distance that this rule would show on nine in ten draws of the rows."""
    shares = _likely_shares(constraints, levels)
    rates = shares @ constraints.events.T
    sizes = constraints.certifying_sizes
    errors = constraints.errors(rates, sizes) * constraints.is_compared
    if is_signed:
        # A path through both sides finds the rule that looks even on any draw.
        gap = constraints.gaps(rates).max()
        return float(gap + standard_errors_charged(delta / 2) * errors.max())
    scored_sizes = constraints.contrast.sizes
    variances = 1 / sizes.clip(1) + _LUCK_PRICED_IN / scored_sizes.clip(1)
    n_rows = (1 / variances).astype(int).clip(1)
    n_draws = int(np.clip(_MOST_DRAWN_GAPS // errors.size, 10, _DRAWS))
    rng = np.random.default_rng(0)
    drawn = rng.multinomial(n_rows, shares, (n_draws, *n_rows.shape))
    gaps = constraints.gaps(drawn @ constraints.events.T / n_rows[..., None])
    bounds = gaps + standard_errors_charged(FIRST_SHARE * delta) * errors
    return float(np.quantile(bounds.reshape(n_draws, -1).max(axis=1), 0.9))


def _likely_shares(constraints: Constraints, levels: NDArray[np.intp]) -> Floats:
    """(strata, groups, levels). A group's difference from the rest is shrunk by as much
    as chance would explain."""
    counts = constraints.counts(levels) + 1e-9
    sizes = counts.sum(axis=-1, keepdims=True)
    pooled = counts.sum(axis=1, keepdims=True) / sizes.sum(axis=1, keepdims=True)
    excess = counts / sizes - pooled
    by_chance = (pooled * (1 - pooled) / sizes).sum(axis=-1, keepdims=True)
    found = np.square(excess).sum(axis=-1, keepdims=True).clip(1e-12)
    kept = (1 - _CHANCE_ERRORS**2 * by_chance / found).clip(0)
    return np.asarray(pooled + kept * excess)
