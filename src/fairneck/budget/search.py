"""Choose among a budget's candidates, and certify the choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairneck.budget.planning import Plan
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import Evidence
from fairneck.certificates.issuing import issue, on_rows
from fairneck.criteria import Criterion
from fairneck.data.contrasts import Contrast, take_contrasts
from fairneck.data.problem import Problem
from fairneck.data.sample import Rows
from fairneck.errors import BudgetError
from fairneck.maths.margins import Floats
from fairneck.models.protocol import Model
from fairneck.options import Options

# Shares of the usefulness of the candidate that has no limit.
_COLLAPSED = 0.03
_STILL_USEFUL = 0.5


@dataclass(frozen=True)
class Candidate:
    """Judged without the certifying rows.

    `usefulness` is the gain over knowing nothing. `distances` are each field's (strata, groups, groups).
    """

    model: Model
    usefulness: float
    distances: dict[Criterion, Floats]
    history: dict[str, Floats]


@dataclass(frozen=True)
class Choice:
    model: Model
    certificate: Certificate
    collapsed: bool
    history: dict[str, Floats]


def search(plan: Plan, problem: Problem, options: Options) -> Choice:
    from fairneck.budget.rules import rule_ladder

    if plan.for_decisions:
        candidates = rule_ladder(plan, problem, options)
    else:
        from fairneck.budget.gaussian import encoder_ladder

        candidates = encoder_ladder(plan, problem, options)
    return choose(
        candidates,
        lambda model, rows: model.evidence(problem.table.take(rows), options.seed),
        plan,
        problem,
    )


def choose(
    ladder: Sequence[Candidate],
    evidence: Callable[[Model, Rows], Evidence],
    plan: Plan,
    problem: Problem,
) -> Choice:
    """`ladder` runs from the safest candidate to the one with no limit.

    The certifying rows test the candidates in an order fixed beforehand, up to the first failure. A wrong
    claim then needs the first bad candidate to pass, so the confidence needs no correction.
    """
    budget, rows = plan.budget, problem.certifying.one_each
    certifying = take_contrasts(problem.cohort.contrasts, rows)
    fitted = take_contrasts(problem.cohort.contrasts, problem.trained_on.rows)
    weights = problem.cohort.sample.survey_weights(rows)
    # A person's rows are not scored alike, so all of them count, each for its share of the person.
    shares = problem.cohort.people.row_shares[problem.trained_on.rows]
    order = _order(ladder, wants_fairest=len(plan.limits) < len(budget.criteria))
    if not plan.limits:
        chosen = order[-1] if order else ladder[0]
        certificate = issue(
            evidence(chosen.model, rows),
            certifying,
            len(rows),
            budget.confidence,
            weights=weights,
        )
        return Choice(
            chosen.model, certificate, not order, search_history(ladder, chosen)
        )
    distances = {field: field.distance(limit) for field, limit in plan.limits.items()}
    for field in distances:
        if certifying[field].why_undefined() or fitted[field].why_undefined():
            raise plan.too_few_rows(field)
    if not order:
        raise BudgetError(
            "Nothing useful was learned from these rows even with no limit: every candidate has collapsed. "
            "Check the target and the columns of X.",
            "collapsed",
        )
    passed = []
    for candidate in order:
        held_out = evidence(candidate.model, rows)
        views = [
            (field, view) for field in distances for view in certifying[field].views
        ]
        if not all(
            held_out.shows(field, view, plan.delta, distances[field])
            for field, view in views
        ):
            break
        passed.append((candidate, held_out))
    # Every candidate that passed carries the claim, so any of them may be taken.
    for candidate, held_out in reversed(passed):
        on_fitted = evidence(candidate.model, problem.trained_on.rows)
        own = {
            field: on_rows(on_fitted, field, fitted[field], plan.delta, shares)
            for field in distances
        }
        if all(own[field] <= plan.limits[field] for field in own):
            certificate = issue(
                held_out,
                certifying,
                len(rows),
                budget.confidence,
                len(order),
                plan.limits,
                weights,
            )
            certificate = replace(
                certificate,
                fitted_rows={field.name: value for field, value in own.items()},
            )
            return Choice(
                candidate.model, certificate, False, search_history(ladder, candidate)
            )
    fairest = order[0].distances
    field = max(distances, key=lambda field: fairest[field].max() / distances[field])
    leak, share = float(fairest[field].max()), len(rows) / len(problem.cohort.people)
    only_collapsed = order[0] is not ladder[0] and leak > distances[
        field
    ] - plan.widest(field, share)
    raise plan.refusal(
        field,
        share,
        leak,
        _farthest_cell(fairest[field], fitted[field]),
        only_collapsed,
    )


def search_history(ladder: Sequence[Candidate], chosen: Candidate) -> dict[str, Floats]:
    """The candidates as the search saw them, for the report."""
    history = {
        "candidate_usefulness": [each.usefulness for each in ladder],
        "candidate_distance": [
            max(map(np.max, each.distances.values())) for each in ladder
        ],
        "candidate_chosen": [each is chosen for each in ladder],
    }
    return chosen.history | {
        name: np.array(values, dtype=float) for name, values in history.items()
    }


def _farthest_cell(distances: Floats, contrast: Contrast) -> str:
    """The smaller of the two cells that differ most."""
    stratum, *pair = map(int, np.unravel_index(distances.argmax(), distances.shape))
    group = min(pair, key=lambda group: contrast.sizes[stratum, group])
    return contrast.cells.names[stratum * contrast.shape[1] + group]


def _order(ladder: Sequence[Candidate], wants_fairest: bool) -> list[Candidate]:
    """The candidates worth testing: none has collapsed, and each is more useful than the one before."""
    best = max(candidate.usefulness for candidate in ladder)
    order: list[Candidate] = []
    for candidate in ladder:
        if candidate.usefulness > max(
            _COLLAPSED * best, order[-1].usefulness if order else 0
        ):
            order.append(candidate)
            if wants_fairest and candidate.usefulness >= _STILL_USEFUL * best:
                break
    return order
