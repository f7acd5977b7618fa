"""A budget with no target: the most useful noisy Z that the certifying rows allow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairneck.budget import refusals
from fairneck.budget.choice import Choice, candidate_history, on_fitted_rows
from fairneck.budget.planning import Plan
from fairneck.budget.sequences import fallback_test, shared_among
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import ChannelEvidence
from fairneck.certificates.issuing import issue
from fairneck.criteria import Criterion
from fairneck.data.contrasts import Contrasts, take_contrasts
from fairneck.data.problem import Problem
from fairneck.errors import BudgetError
from fairneck.maths.margins import Floats
from fairneck.neural.aimed import Aims, Candidate, train_towards
from fairneck.options import Options

# For a number, the members aim at these shares of the room that the margin leaves.
_ROOM_SHARES = np.array([0.3, 0.52, 0.7, 0.86, 1.02])
# Beside a "lowest" criterion the members differ in that one, and stay safe in the rest.
_SAFE_SHARE = 0.55
_LEAST_ROOM = 0.05
_MONTE_CARLO_MARGIN = 0.002
# For "lowest", they aim this far beyond what chance alone shows.
_LOWEST_AIMS = np.array([0.0, 0.04, 0.1, 0.2, 0.4])
# Variances of extra noise, which fill the steps between the members.
_BLURS = [1.0, 0.3, 0.1, 0.03, 0.0]
# Shares of the usefulness of the member that has no limit.
_COLLAPSED = 0.03
_STILL_USEFUL = 0.5
# A second test starts at the last candidate that is foreseen to leave this much spare.
_SECOND_START = 0.9
# A new fit has other members and other certifying rows.
_SPARE = 1.25


def search_encoders(plan: Plan, problem: Problem, options: Options) -> Choice:
    blurs = _BLURS if plan.limits else [0.0]
    candidates = train_towards(_aims(plan, problem), blurs, problem, options)
    search = _Search(plan, problem, options.seed, candidates)
    return search.within_limits() if plan.limits else search.lowest()


@dataclass(frozen=True)
class _Search:
    plan: Plan
    problem: Problem
    seed: int
    candidates: list[Candidate]

    def lowest(self) -> Choice:
        chosen = self._path[-1] if self._path else self.candidates[0]
        return self._choice(chosen, self._issue(self._held_out(chosen), 1))

    def within_limits(self) -> Choice:
        path = self._path
        if not path:
            raise refusals.nothing_learned()
        evidence: dict[int, ChannelEvidence] = {}

        def passes(at: int, error: float) -> bool:
            evidence[at] = self._held_out(path[at])
            return all(
                evidence[at].shows(criterion, view, error, distance)
                for criterion, distance in self.plan.distances.items()
                for view in self._certifying[criterion].views
            )

        likely = [at for at, each in enumerate(path) if self._use(each) < _SECOND_START]
        errors = shared_among(sorted({0, *likely[-1:]}), self.plan.delta)
        # Every candidate that passed carries the claim, so any of them may be taken.
        for at in reversed(fallback_test(passes, len(path), errors)):
            table = self.problem.table.take(self.problem.trained_on.rows)
            on_fitted = path[at].model.evidence(table, self.seed)
            figures = on_fitted_rows(on_fitted, self.plan, self.problem)
            if self.plan.is_met_by(figures):
                certificate = self._issue(evidence[at], len(path))
                return self._choice(path[at], replace(certificate, fitted_rows=figures))
        raise self._refusal(path[0])

    @cached_property
    def _path(self) -> list[Candidate]:
        """From safe to bold. None has collapsed, and each beats the one before."""
        has_lowest = len(self.plan.limits) < len(self.plan.budget.criteria)
        # The members stand in the order of their aims.
        ordered = (
            self.candidates if has_lowest else sorted(self.candidates, key=self._use)
        )
        best = max(each.usefulness for each in ordered)
        least = max(0, _COLLAPSED * best)
        path = []
        for candidate in ordered:
            if candidate.usefulness > least:
                path.append(candidate)
                least = candidate.usefulness
                if has_lowest and least >= _STILL_USEFUL * best:
                    break
        return path

    def _foreseen_bound(self, candidate: Candidate, criterion: Criterion) -> float:
        margins = self.plan.margins(criterion, self.problem.shares)
        return float((candidate.distances[criterion] + margins).max())

    def _use(self, candidate: Candidate) -> float:
        """The share of its tightest limit that a candidate is foreseen to use."""
        return max(
            self._foreseen_bound(candidate, criterion) / distance
            for criterion, distance in self.plan.distances.items()
        )

    def _refusal(self, fairest: Candidate) -> BudgetError:
        distances = self.plan.distances
        criterion = max(
            distances,
            key=lambda each: self._foreseen_bound(fairest, each) / distances[each],
        )
        needed = _SPARE * self._foreseen_bound(fairest, criterion)
        leaks = fairest.distances[criterion]
        # Chance alone makes the groups differ by about a margin.
        if leaks.max() < 2 * self.plan.margins(criterion, self.problem.shares).max():
            needed = max(needed, refusals.foreseen_need(self.plan, criterion))
            return refusals.too_few_rows(self.plan, criterion, needed)
        collapsed = self._use(fairest) > min(map(self._use, self.candidates))
        return refusals.missed(self.plan, criterion, needed, leaks, collapsed)

    def _held_out(self, candidate: Candidate) -> ChannelEvidence:
        table = self.problem.table.take(self.problem.certifying.one_each)
        return candidate.model.evidence(table, self.seed)

    def _issue(self, evidence: ChannelEvidence, n_candidates: int) -> Certificate:
        rows = self.problem.certifying.one_each
        return issue(
            evidence,
            self._certifying,
            len(rows),
            self.plan.budget.confidence,
            n_candidates,
            self.plan.limits,
            self.problem.cohort.sample.survey_weights(rows),
        )

    def _choice(self, chosen: Candidate, certificate: Certificate) -> Choice:
        shown = [
            each for each in self.candidates if each is chosen or not each.model.blur
        ]
        history = candidate_history(
            [each.usefulness for each in shown],
            [max(map(np.max, each.distances.values())) for each in shown],
            [each is chosen for each in shown].index(True),
        )
        history["training_loss"] = chosen.training_loss
        return Choice(chosen.model, certificate, not self._path, history)

    @cached_property
    def _certifying(self) -> Contrasts:
        rows = self.problem.certifying.one_each
        return take_contrasts(self.problem.cohort.contrasts, rows)


def _aims(plan: Plan, problem: Problem) -> Aims:
    """The last member has no limit."""
    criteria = plan.budget.criteria
    distances = {each: _distances_aimed_at(each, plan, problem) for each in criteria}
    rooms = [
        (distances[each] / plan.margins(each, problem.shares).clip(1e-3, 1)).min(
            axis=(1, 2, 3)
        )
        for each in criteria
    ]
    capacities = [_capacity(room) for room in np.min(rooms, axis=0)]
    return Aims(
        {
            criterion: np.concatenate([aims, np.full_like(aims[:1], np.inf)])
            for criterion, aims in distances.items()
        },
        {
            each: plan.sizes(each, problem.shares if each in plan.limits else [1])
            for each in criteria
        },
        [*capacities, capacities[-1]],
    )


def _distances_aimed_at(criterion: Criterion, plan: Plan, problem: Problem) -> Floats:
    """(members, strata, groups, groups)."""
    if criterion in plan.limits:
        distance = plan.distances[criterion]
        room = distance - plan.margins(criterion, problem.shares) - _MONTE_CARLO_MARGIN
        shares = _ROOM_SHARES
        if len(plan.limits) < len(plan.budget.criteria):
            shares = shares.clip(max=_SAFE_SHARE)
        aims = np.multiply.outer(shares, room.clip(min=_LEAST_ROOM * distance))
    else:
        by_chance = plan.margins(criterion, [1]).clip(2 * _MONTE_CARLO_MARGIN, 1)
        aims = np.add.outer(_LOWEST_AIMS, by_chance)
    aims[..., np.eye(aims.shape[-1], dtype=bool)] = 1
    return np.asarray(aims)


def _capacity(room: float) -> float:
    """The nats about X that rows can vouch for, where the aim is `room` margins wide.

    Z with I nats has about exp(I) distinguishable values, and chance alone makes the
    groups differ in each. Far past this cap no two rows overlap, and the leak term has
    no gradient left.
    """
    return float(np.log1p(7 * room**2) + 1.2)
