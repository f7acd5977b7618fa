"""A budget's limits as constraints on the rates of the scored rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.missing_cells import incomplete_groups
from fairneck.budget.planning import Plan
from fairneck.budget.scored import ScoredRows
from fairneck.certificates.findings import PREDICTIONS
from fairneck.criteria import Criterion
from fairneck.data.attributes import Attribute, Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.problem import Problem
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.scores import SENSITIVE

# Keeps a ratio of two rates that are zero finite.
_LEAST_RATE = 1e-6


@dataclass(frozen=True)
class Constraints:
    """One criterion's, in one view. Gaps are (strata, groups, groups, events).

    `score` names the score of its groups. `strata` is (classes or 1, strata) and
    `members` is (the score's groups, groups): they say which of that score's cells
    make up each of its own.

    The `events` are tested one by one, or stand for all cut-offs or all sets of levels.
    """

    criterion: Criterion
    view: int
    score: str
    strata: Floats
    members: Floats
    contrast: Contrast
    events: Floats
    stands_for: Literal["events", "cut-offs", "sets"]
    certifying_sizes: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.contrast.shape, self.contrast.shape[1], len(self.events))

    @cached_property
    def is_compared(self) -> NDArray[np.bool_]:
        """(strata, groups, groups, 1)."""
        present = self.contrast.sizes > 0
        apart = ~np.eye(present.shape[1], dtype=bool)
        return np.asarray((present[:, :, None] & present[:, None] & apart)[..., None])

    def counts(self, levels: NDArray[np.intp]) -> NDArray[Any]:
        return self.contrast.count(levels, self.events.shape[1])

    def rates(self, levels: NDArray[np.intp]) -> Floats:
        """(strata, groups, events)."""
        sizes = self.contrast.sizes.clip(1)[..., None]
        return np.asarray(self.counts(levels) @ self.events.T / sizes)

    def gaps(self, rates: Floats) -> Floats:
        """Distances, which are negative where the second group is ahead."""
        first, second = _in_pairs(rates)
        higher = np.maximum(first, second).clip(_LEAST_RATE)
        unit = self.criterion.comparison.unit(higher)
        return np.asarray((first - second) / unit * self.is_compared)

    def errors(self, rates: Floats, sizes: NDArray[Any]) -> Floats:
        """The gaps' standard errors."""
        higher = np.maximum(*_in_pairs(_smoothed(rates, sizes)))
        unit = self.criterion.comparison.unit(higher)
        return np.asarray(difference_errors(rates, sizes) / unit)


def difference_errors(rates: Floats, sizes: NDArray[Any]) -> Floats:
    rates = _smoothed(rates, sizes)
    first, second = _in_pairs(rates * (1 - rates) / sizes.clip(1)[..., None])
    return np.asarray(np.sqrt(first + second))


def _smoothed(rates: Floats, sizes: NDArray[Any]) -> Floats:
    """A few rows more keep small groups' errors honest."""
    sizes = sizes.clip(1)[..., None]
    return np.asarray((rates * sizes + 2) / (sizes + 4))


def _in_pairs(values: Floats) -> tuple[Floats, Floats]:
    return values[..., :, None, :], values[..., None, :, :]


def constraints_of(
    plan: Plan, problem: Problem, scored: ScoredRows, n_levels: int
) -> list[Constraints]:
    roles = problem.cohort.roles
    criteria = [
        each for each in plan.budget.criteria if roles.role_for(each) in scored.scores
    ]
    constraints = []
    for criterion in criteria:
        role = roles.role_for(criterion) or ""
        is_by_class = any(
            each.true_classes and roles.role_for(each) == role for each in criteria
        )
        n_classes = scored.outcomes.shape[1] if is_by_class else 1
        strata = np.ones((n_classes, 1))
        if criterion.true_classes:
            strata = np.eye(n_classes)[:, criterion.strata(n_classes, roles.favourable)]
        events, stands_for = _events(plan, criterion, n_levels)
        contrast = problem.cohort.contrasts[criterion].take(scored.rows)
        scores = list(_scored_groups(problem, scored, role, contrast).items())
        for at, view in enumerate(contrast.views):
            score, groups = scores[min(at, len(scores) - 1)]
            members = _members(groups, view.groups)
            if at == 0 and _reads(problem, role) and not contrast.are_separate:
                members = _with_left_out(members, groups, roles.sensitive)
            constraints.append(
                Constraints(
                    criterion,
                    at,
                    score,
                    strata,
                    members,
                    _comparable(view),
                    events,
                    stands_for,
                    plan.sizes(criterion, problem.shares, at),
                )
            )
    return constraints


def _events(
    plan: Plan, criterion: Criterion, n_levels: int
) -> tuple[Floats, Literal["events", "cut-offs", "sets"]]:
    if plan.purpose.output == PREDICTIONS:
        return np.triu(np.ones((n_levels, n_levels)))[1:], "cut-offs"
    events = criterion.events(n_levels, plan.decides, plan.cohort.roles.favourable)
    has_too_many_sets = criterion.has_too_many_sets(n_levels, plan.decides)
    return events.astype(np.float64), "sets" if has_too_many_sets else "events"


def _scored_groups(
    problem: Problem, scored: ScoredRows, role: str, contrast: Contrast
) -> dict[str, Groups]:
    """A model that reads S knows every combination of its columns."""
    attribute = problem.cohort.roles.sensitive
    if attribute and _reads(problem, role):
        groups = attribute.groups(problem.cohort.sample.sensitive)
        return {role: groups.take(scored.rows)}
    return contrast.scored_groups(role)


def _members(parts: Groups, wholes: Groups) -> Floats:
    """The share of each part's rows that are in each whole, as (parts, wholes)."""
    counts = Contrast(parts).count(wholes.codes - UNKNOWN, len(wholes.names) + 1)[0]
    return np.asarray(counts[:, 1:] / parts.sizes.clip(1)[:, None])


def _reads(problem: Problem, role: str) -> bool:
    return role == SENSITIVE and problem.table.sensitive is not None


def _with_left_out(
    members: Floats, parts: Groups, attribute: Attribute | None
) -> Floats:
    """A combination that is left out of the claim is priced as its nearest groups are.

    Those share the most values with it. With no price, it would bear the whole bias.
    """
    assert attribute is not None
    values = np.array(attribute.combinations)
    shared = ((values[:, None] == values) & (values != UNKNOWN)).sum(axis=-1)
    is_claimed = members.sum(axis=1) > 0
    shared = shared * is_claimed
    is_nearest = (shared > 0) & (shared == shared.max(axis=1, keepdims=True))
    nearest = (is_nearest * parts.sizes) @ members
    nearest /= nearest.sum(axis=1, keepdims=True).clip(1)
    return np.where(is_claimed[:, None], members, nearest)


def _comparable(contrast: Contrast) -> Contrast:
    """Without groups that lack a class. Matching the half that is seen would only harm
    the half that is not."""
    groups = contrast.groups
    codes = np.where(incomplete_groups(contrast)[groups.codes], UNKNOWN, groups.codes)
    return replace(contrast, groups=Groups(codes, groups.names))
