"""What a budget's search gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairneck.budget.planning import Plan
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import Evidence
from fairneck.certificates.issuing import on_rows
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
        "candidate_chosen": np.asarray(
            np.arange(len(distances)) == chosen, dtype=float
        ),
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
