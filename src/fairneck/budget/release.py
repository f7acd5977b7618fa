"""A budget with no one target: the Z that keeps most, of those that the rows allow.

The candidates are codebooks and noisy encoders. They are ranked without the certifying
rows, on one path, so the choice between the two kinds costs no confidence.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from fairneck.budget import refusals
from fairneck.budget.choice import (
    Choice,
    candidate_history,
    certifying_contrasts,
    issue_for,
    on_fitted_rows,
)
from fairneck.budget.codebooks import affordable_levels, codebooks
from fairneck.budget.located import Candidate, Located, View
from fairneck.budget.planning import STILL_USEFUL, Plan
from fairneck.budget.sequences import fallback_test, shared_among
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.findings import Evidence
from fairneck.data.contrasts import Contrasts
from fairneck.data.problem import Problem
from fairneck.data.roles import ColumnTypes
from fairneck.errors import BudgetError
from fairneck.models.codebook import Codebook
from fairneck.models.scores import Scores
from fairneck.options import Options

# A candidate that explains less than this share of what is to be kept has collapsed.
_COLLAPSED = 0.005
# A second test starts at the last candidate that is foreseen to leave this much spare.
_SECOND_START = 0.9
# If nothing is learned from fewer people than this, their number is the cause.
_FEW_PEOPLE = 100
# Prices have done their work if a codebook of this share of the levels that chance
# allows is foreseen to pass.
_ENOUGH_LEVELS = 0.4
# Up to here each level is a large step, which noise can take in part.
_MANY_LEVELS = 12


def search_release(
    plan: Plan, problem: Problem, options: Options, types: ColumnTypes
) -> Choice:
    located = Located.of(plan, problem, options, types)
    # The products are thin, and handing them to threads costs more than they take.
    with threadpool_limits(1, "blas"):
        candidates = codebooks(located, options.latent_dim)
    if _may_gain_from_noise(located, candidates):
        from fairneck.budget.gaussian import noisy_encoders  # It loads PyTorch.

        candidates += noisy_encoders(located, options)
    search = _Search(plan, problem, options.seed, located.views, candidates)
    return search.within_limits() if plan.limits else search.lowest()


def _may_gain_from_noise(located: Located, candidates: list[Candidate]) -> bool:
    """Networks take longer, and lose wherever a codebook of many levels fills the room.

    None does if the rows allow very few levels, or far more than a codebook has, or if
    X is too coarse for prices to make the groups alike.
    """
    if not located.has_limits:
        return not any(map(_is_even, candidates))
    affordable = affordable_levels(located)
    sizes = [
        len(each.model.values)
        for each in candidates
        if isinstance(each.model, Codebook) and each.use(located.views) < 1
    ]
    return max(sizes, default=0) < max(_MANY_LEVELS, _ENOUGH_LEVELS * affordable)


def _is_even(candidate: Candidate) -> bool:
    """Chance alone makes the groups differ by about a margin."""
    pairs = zip(candidate.distances, candidate.margins, strict=True)
    return all(gaps.max() < 2 * margins.max() for gaps, margins in pairs)


@dataclass(frozen=True)
class _Search:
    plan: Plan
    problem: Problem
    seed: int
    views: list[View]
    candidates: list[Candidate]

    def lowest(self) -> Choice:
        """No number is promised, so the certifying rows only measure the choice."""
        if not self.candidates:
            raise refusals.nothing_learned()
        chosen = self._path[-1] if self._path else self.candidates[0]
        certificate = issue_for(self._held_out(chosen), self.plan, self.problem, 1)
        return self._choice(chosen, certificate)

    def within_limits(self) -> Choice:
        path = self._path
        if not path and len(self.problem.seen.one_each) < _FEW_PEOPLE:
            criterion = next(iter(self.plan.limits))
            needed = refusals.foreseen_need(self.plan, criterion)
            raise refusals.too_few_rows(self.plan, criterion, needed)
        if not path:
            raise refusals.nothing_learned()
        evidence: dict[int, Evidence] = {}

        def passes(at: int, error: float) -> bool:
            evidence[at] = self._held_out(path[at])
            return self.plan.is_shown_by(evidence[at], self._certifying, error)

        likely = [at for at, each in enumerate(path) if self._use(each) < _SECOND_START]
        errors = shared_among(sorted({0, *likely[-1:]}), self.plan.delta)
        # Every candidate that passed carries the claim, so any of them may be taken.
        for at in reversed(fallback_test(passes, len(path), errors)):
            figures = on_fitted_rows(self._fitted(path[at]), self.plan, self.problem)
            if self.plan.is_met_by(figures):
                certificate = issue_for(
                    evidence[at], self.plan, self.problem, len(path)
                )
                return self._choice(path[at], replace(certificate, fitted_rows=figures))
        raise self._refusal(path[0])

    @cached_property
    def _path(self) -> list[Candidate]:
        """From safe to bold. None has collapsed, and each beats the one before."""
        has_lowest = any(view.is_lowest for view in self.views)
        useful = [each for each in self.candidates if each.usefulness > _COLLAPSED]
        ordered = sorted(useful, key=self._use)
        if has_lowest:
            # Those that are foreseen to break a limit stand in only if all do.
            within = [each for each in ordered if self._use(each) < 1] or ordered[:1]
            ordered = sorted(within, key=self._lowest_bound)
        best = max((each.usefulness for each in ordered), default=0)
        path: list[Candidate] = []
        for candidate in ordered:
            if not path or candidate.usefulness > path[-1].usefulness:
                path.append(candidate)
                if has_lowest and candidate.usefulness >= STILL_USEFUL * best:
                    break
        return path

    def _use(self, candidate: Candidate) -> float:
        return candidate.use(self.views)

    def _lowest_bound(self, candidate: Candidate) -> float:
        return max(
            bound
            for bound, view in zip(candidate.bounds, self.views, strict=True)
            if view.is_lowest
        )

    def _refusal(self, fairest: Candidate) -> BudgetError:
        plan = self.plan
        at = int(np.argmax(fairest.uses(self.views)))
        view = self.views[at]
        limited = [each for each in view.criteria if each in plan.limits]
        criterion = min(limited, key=lambda each: plan.distances[each])
        needed = refusals.SPARE * fairest.bounds[at]
        if _is_even(fairest):
            needed = max(needed, refusals.foreseen_need(plan, criterion))
            return refusals.too_few_rows(plan, criterion, needed)
        collapsed = self._use(fairest) > min(map(self._use, self.candidates))
        gaps = fairest.distances[at][None]
        return refusals.missed(plan, criterion, needed, gaps, view.number, collapsed)

    def _held_out(self, candidate: Candidate) -> Evidence:
        if isinstance(candidate.model, Codebook):
            return candidate.model.evidence_from(self._certifying_scores)
        table = self.problem.table.take(self.problem.certifying.one_each)
        return candidate.model.evidence(table, self.seed)

    def _fitted(self, candidate: Candidate) -> Evidence:
        table = self.problem.table.take(self.problem.trained_on.rows)
        return candidate.model.evidence(table, self.seed)

    def _choice(self, chosen: Candidate, certificate: Certificate) -> Choice:
        shown = [
            each
            for each in self.candidates
            if each is chosen or isinstance(each.model, Codebook) or not each.model.blur
        ]
        history = candidate_history(
            [each.usefulness for each in shown],
            [max(map(np.max, each.distances)) for each in shown],
            [each is chosen for each in shown].index(True),
        )
        if chosen.training_loss is not None:
            history["training_loss"] = chosen.training_loss
        return Choice(chosen.model, certificate, not self._path, history)

    @cached_property
    def _certifying(self) -> Contrasts:
        return certifying_contrasts(self.problem)

    @cached_property
    def _certifying_scores(self) -> Scores:
        """All the codebooks have one locator."""
        models = (each.model for each in self.candidates)
        locator = next(each.locator for each in models if isinstance(each, Codebook))
        return locator(self.problem.table.take(self.problem.certifying.one_each))
