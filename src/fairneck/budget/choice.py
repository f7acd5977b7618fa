"""What a budget's search gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairneck.budget.planning import Plan
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.findings import Evidence
from fairneck.certificates.issuing import issue, on_rows
from fairneck.data.contrasts import Contrasts, take_contrasts
from fairneck.data.problem import Problem
from fairneck.maths.margins import Floats
from fairneck.models.protocol import Model

# With under this share of the unlimited model's gain, a model has collapsed.
COLLAPSED = 0.1


@dataclass(frozen=True)
class Choice:
    model: Model
    certificate: Certificate
    collapsed: bool
    history: dict[str, Floats]


def candidate_history(
    usefulness: Sequence[float], distances: Sequence[float], chosen: int
) -> dict[str, Floats]:
    """For the report: some candidates, as judged without the certifying rows."""
    return {
        "candidate_usefulness": np.array(usefulness, dtype=float),
        "candidate_distance": np.array(distances, dtype=float),
        "candidate_chosen": np.eye(len(distances))[chosen],
    }


def on_fitted_rows(
    evidence: Evidence, plan: Plan, problem: Problem
) -> dict[str, float]:
    """Each limited figure, on the rows that the model was trained on."""
    rows = problem.trained_on.rows
    # A person's rows are not scored alike, so each counts for its share of the person.
    shares = problem.cohort.people.row_shares[rows]
    figures = {}
    for criterion in plan.limits:
        contrast = problem.cohort.contrasts[criterion].take(rows)
        figures[criterion.name] = on_rows(
            evidence, criterion, contrast, plan.delta, shares
        )
    return figures


def certifying_contrasts(problem: Problem) -> Contrasts:
    return take_contrasts(problem.cohort.contrasts, problem.certifying.one_each)


def issue_for(
    evidence: Evidence,
    plan: Plan,
    problem: Problem,
    n_candidates: int,
    contrasts: Contrasts | None = None,
) -> Certificate:
    """From the certifying rows, on which the plan's limits have been shown.

    It is about all criteria, or those of the `contrasts`.
    """
    rows = problem.certifying.one_each
    return issue(
        evidence,
        contrasts or certifying_contrasts(problem),
        len(rows),
        plan.budget.confidence,
        n_candidates,
        plan.limits,
        problem.cohort.sample.survey_weights(rows),
    )
