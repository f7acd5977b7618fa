"""A budget with a target: find the most useful rule that the certifying rows allow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fairneck.budget import advice, refusals
from fairneck.budget.boosting import fit_scorer
from fairneck.budget.choice import (
    COLLAPSED,
    Choice,
    candidate_history,
    certifying_contrasts,
    issue_for,
    on_fitted_rows,
)
from fairneck.budget.cutoffs import Cutter
from fairneck.budget.outputs import Output, Ranges, ScoredModel, finder_for, output_for
from fairneck.budget.own_model import OwnModel, rises_with_score
from fairneck.budget.paths import Path, PathFinder
from fairneck.budget.planning import Plan
from fairneck.budget.pricing import Pricer, Solution
from fairneck.budget.scored import ScoredRows
from fairneck.budget.sequences import fallback_test, shared_among
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import LevelEvidence
from fairneck.certificates.findings import REPRESENTATION
from fairneck.criteria import Pairs
from fairneck.data.contrasts import Contrasts, take_contrasts
from fairneck.data.problem import Problem
from fairneck.errors import BudgetError
from fairneck.maths.margins import Counts, Floats
from fairneck.models.rule import Pricing
from fairneck.models.scores import SENSITIVE, Scorer, Scores
from fairneck.options import Options

# A rule may miss the selection rate by this share of it, or of the rest if smaller.
_MOST_RATE_MISSED = 0.1
# The share of the error that is kept for a test, in case tied scores foil the cuts.
_ERROR_FOR_TIES = 0.03
_FIRST_AHEAD = np.array([[False, True], [False, False]])


def search_rules(
    plan: Plan, problem: Problem, options: Options, own_model: OwnModel | None = None
) -> Choice:
    scorer, folds = fit_scorer(
        problem, plan.budget.criteria, options.seed, options.progress, own_model
    )
    # The products are thin, and handing them to threads costs more than they take.
    with threadpool_limits(1, "blas"):
        scored = ScoredRows.of(problem, scorer, folds, plan.budget.criteria)
        output = output_for(plan, problem, scorer, scored, options.latent_dim)
        finder = finder_for(output, plan, problem, scored)
        search = _Search(plan, problem, scorer, finder, output)
        search.refuse_if_off_the_rate(finder.unlimited.levels)
        if plan.purpose.selection_rate and search.cutter is None:
            search = replace(search, finder=search.allowing_for_averaging())
        return search.within_limits() if plan.limits else search.lowest()


@dataclass(frozen=True)
class _Search:
    plan: Plan
    problem: Problem
    scorer: Scorer
    finder: PathFinder
    output: Output

    def refuse_if_off_the_rate(self, levels: NDArray[np.intp]) -> None:
        if not self._is_on_the_rate(levels):
            (nearest,) = self.finder.pricer.shares(levels)
            raise refusals.rate_out_of_reach(
                self.plan.purpose.selection_rate or 0, nearest
            )

    def allowing_for_averaging(self) -> PathFinder:
        """With the quota moved so that new people are selected at the rate asked for.

        The scored rows' scores come from one booster each, and spread more than the
        model's average does. New people fall between them and the fitted rows.
        """
        pricer = self.finder.pricer
        rule = self.finder.at_clearance(0, self.finder.unlimited)
        fitted = rule.pricing.worth(self._fitted_scores).argmax(axis=1)
        weights = self.problem.population_weights(self.problem.trained_on.rows)
        is_selected = pricer.quota.events[0, fitted]
        fitted_share = np.average(is_selected, weights=weights)
        shortfall = pricer.shares(rule.levels) - fitted_share
        quota = replace(pricer.quota, shares=pricer.quota.shares + shortfall / 2)
        moved = Pricer(pricer.scored, pricer.free, pricer.constraints, quota)
        return replace(self.finder, pricer=moved)

    def lowest(self) -> Choice:
        """No number is promised, so the certifying rows only measure the rule."""
        finder = self.finder
        tried = [finder.unlimited]
        if finder.pricer.constraints:
            tried = finder.with_lowest_settled(self._keeps_order)[1]
        self.refuse_if_off_the_rate(tried[-1].levels)
        model = self.output.model(tried[-1].pricing)
        certificate = self._issue(model, n_candidates=1)
        return Choice(
            model,
            certificate,
            not finder.gain(tried[-1]),
            self._history(tried[:-1], tried[-1].pricing),
        )

    def within_limits(self) -> Choice:
        finder = self.finder
        if not finder.gain(finder.unlimited):
            raise refusals.nothing_learned()
        if len(self.plan.limits) < len(self.plan.budget.criteria):
            finder = finder.with_lowest_settled(self._keeps_order)[0]
        delta = self.plan.delta
        if self.cutter:
            if choice := self._by_cuts(self.cutter):
                return choice
            delta *= _ERROR_FOR_TIES
            # The certifying rows' sizes say whether there is a cutter. The path must
            # be the same either way, for the bounds on the other criteria to hold.
            if self.plan.purpose.selection_rate:
                finder = self.allowing_for_averaging()

        path = finder.path()
        if pricing := self._best(path, self._passing(path, finder, delta)):
            return self._choice(path, pricing)
        raise self._gap_inside_ranges(finder) or advice.refusal(finder, path.is_signed)

    def _gap_inside_ranges(self, finder: PathFinder) -> BudgetError | None:
        if not isinstance(self.output, Ranges):
            return None
        evidence = self.output.evidence(finder.cautious[0].pricing, self._fitted_scores)
        rows = self.problem.trained_on.rows
        contrasts = take_contrasts(self.problem.cohort.contrasts, rows)
        return advice.gap_inside_ranges(finder, evidence, contrasts)

    def _best(self, path: Path, passed: list[int]) -> Pricing | None:
        # Every candidate that passed carries the claim, so any of them may be taken.
        best = None
        for candidate in self._most_useful_first(path, passed):
            pricing = path.pricing(candidate)
            if self._is_useful(pricing):
                best = best or pricing
                if self.plan.is_met_by(self._on_fitted_rows(pricing)):
                    return pricing
        # Only a Z is released for the fitted rows too.
        return None if self.plan.purpose.output == REPRESENTATION else best

    def _passing(self, path: Path, finder: PathFinder, delta: float) -> list[int]:
        def passes(candidate: int, error: float, pairs: Pairs = None) -> bool:
            evidence = self.output.evidence(
                path.pricing(candidate), self._certifying_scores
            )
            return self.plan.is_shown_by(evidence, self._certifying, error, pairs)

        if not path.is_signed:
            return fallback_test(passes, len(path), shared_among(path.starts, delta))
        # Each side is tested from the end at which it is surest to hold.
        first, second = (share * delta for share in finder.signed_shares(path))
        last = len(path) - 1
        rising = fallback_test(
            lambda at, error: passes(at, error, _FIRST_AHEAD), len(path), {0: first}
        )
        falling = fallback_test(
            lambda at, error: passes(last - at, error, _FIRST_AHEAD.T),
            len(path),
            {0: second},
        )
        return sorted(set(rising) & {last - at for at in falling})

    @cached_property
    def cutter(self) -> Cutter | None:
        """None unless one cut for each group of S is the best rule."""
        constraints = self.finder.pricer.constraints
        reads_and_decides = self.scorer.reads_sensitive and self.plan.decides
        if not (reads_and_decides and self.plan.limits and len(constraints) == 1):
            return None
        (own,) = constraints
        if own.score != SENSITIVE or own.contrast.shape[0] > 1 or len(own.events) > 1:
            return None
        contrast = self.problem.cohort.contrasts[own.criterion]
        return Cutter.of(
            self.output.free.lead(self._fitted_scores, int(own.events.argmax())),
            contrast.take(self.problem.trained_on.rows),
            self._certifying[own.criterion].sizes[0],
        )

    def _ranks(self, cutter: Cutter) -> tuple[Path, int, Counts]:
        """The most useful candidate whose rates can be cut at, and those ranks."""
        (constraints,) = self.finder.pricer.constraints
        comparison = constraints.criterion.comparison
        distance = self.plan.distances[constraints.criterion]
        delta = (1 - _ERROR_FOR_TIES) * self.plan.delta
        # Cautious rules take long to find, and are seldom needed.
        for with_caution in (False, True):
            path = self.finder.rising_path(with_caution)
            for candidate in self._most_useful_first(path, list(range(len(path)))):
                levels = self._scored.levels(path.pricing(candidate))
                ranks = cutter.ranks(constraints.rates(levels)[0, :, 0])
                if cutter.shows(ranks, comparison, distance, delta):
                    return path, candidate, ranks
        raise advice.refusal(self.finder, is_signed=False)

    def _by_cuts(self, cutter: Cutter) -> Choice | None:
        (constraints,) = self.finder.pricer.constraints
        criterion = constraints.criterion
        path, candidate, ranks = self._ranks(cutter)
        # People in no compared group keep the candidate's own threshold.
        unpriced = replace(path.pricing(candidate), prices={})
        (event,) = constraints.events
        leads = unpriced.lead(self._certifying_scores, int(event.argmax()))
        cuts = cutter.cuts(leads, self._certifying[criterion], ranks)
        if cuts is None:
            return None
        prices = np.outer(constraints.members @ cuts, event - event.mean())
        pricing = replace(unpriced, prices={SENSITIVE: prices[None]})
        if not self._gains(self._scored.levels(pricing)):
            raise advice.refusal(self.finder, is_signed=False)
        choice = self._choice(path, pricing, {criterion: self._certifying[criterion]})
        others = [each.name for each in self._certifying if each != criterion]
        return replace(choice, certificate=_after_cuts(choice.certificate, others))

    def _most_useful_first(self, path: Path, candidates: list[int]) -> list[int]:
        free = self.finder.pricer.free
        return sorted(
            candidates,
            key=lambda at: -self._scored.expected_utility(path.pricing(at), free),
        )

    def _is_useful(self, pricing: Pricing) -> bool:
        levels = self._scored.levels(pricing)
        return (
            self._gains(levels)
            and self._is_on_the_rate(levels)
            and self._keeps_order(pricing)
        )

    def _keeps_order(self, pricing: Pricing) -> bool:
        return rises_with_score(self.scorer, pricing, self._scored.sample)

    def _gains(self, levels: NDArray[np.intp]) -> bool:
        unlimited = self.finder.gain(self.finder.unlimited)
        return self.finder.pricer.gain(levels) > COLLAPSED * unlimited

    def _is_on_the_rate(self, levels: NDArray[np.intp]) -> bool:
        rate = self.plan.purpose.selection_rate
        if rate is None:
            return True
        (share,) = self.finder.pricer.shares(levels)
        # With few rows, even one more or less is a large step.
        allowed = _MOST_RATE_MISSED * min(rate, 1 - rate) + 2 / len(levels)
        return bool(abs(share - rate) <= allowed)

    def _on_fitted_rows(self, pricing: Pricing) -> dict[str, float]:
        evidence = self.output.evidence(pricing, self._fitted_scores)
        return on_fitted_rows(evidence, self.plan, self.problem)

    def _choice(
        self, path: Path, pricing: Pricing, contrasts: Contrasts | None = None
    ) -> Choice:
        model = self.output.model(pricing)
        certificate = replace(
            self._issue(model, len(path), contrasts),
            fitted_rows=self._on_fitted_rows(pricing),
        )
        return Choice(model, certificate, False, self._history(path.anchors, pricing))

    def _issue(
        self, model: ScoredModel, n_candidates: int, contrasts: Contrasts | None = None
    ) -> Certificate:
        evidence = model.evidence_from(self._certifying_scores)
        certificate = issue_for(
            evidence,
            self.plan,
            self.problem,
            n_candidates,
            contrasts or self._certifying,
        )
        cohort = self.plan.cohort
        if not (isinstance(evidence, LevelEvidence) and self.plan.decides):
            return certificate
        if self.plan.purpose.class_weight is not None and cohort.roles.target:
            labels = map(str, cohort.roles.target.variables[0].labels)
            weights = self.plan.class_weights.tolist()
            class_weight = dict(zip(labels, weights, strict=True))
            certificate = replace(certificate, class_weight=class_weight)
        # Small groups gave more of their people to these rows.
        people = cohort.people.of_row[self.problem.certifying.one_each]
        weights = 1 / cohort.share_of_each(self.problem.shares)[people]
        return replace(
            certificate,
            selection_rate=self.plan.purpose.selection_rate,
            selected=evidence.share_on(cohort.roles.favourable, weights),
        )

    def _history(self, others: list[Solution], chosen: Pricing) -> dict[str, Floats]:
        pricer = self.finder.pricer
        rules = [
            *(each.levels for each in others),
            self._scored.levels(chosen),
            self.finder.unlimited.levels,
        ]
        distances = [
            max(
                (each.gaps(each.rates(levels)).max() for each in pricer.constraints),
                default=0,
            )
            for levels in rules
        ]
        gains = [pricer.gain(levels) for levels in rules]
        return candidate_history(gains, distances, len(others))

    @property
    def _scored(self) -> ScoredRows:
        return self.finder.pricer.scored

    @cached_property
    def _certifying(self) -> Contrasts:
        return certifying_contrasts(self.problem)

    @cached_property
    def _certifying_scores(self) -> Scores:
        return self.scorer(self.problem.table.take(self.problem.certifying.one_each))

    @cached_property
    def _fitted_scores(self) -> Scores:
        return self.scorer(self.problem.table.take(self.problem.trained_on.rows))


def _after_cuts(certificate: Certificate, others: list[str]) -> Certificate:
    """The cuts depend on the certifying rows, which therefore bound nothing else."""
    reason = "the cut-offs were set on these rows, so it needs new ones"
    undefined = certificate.undefined | dict.fromkeys(others, reason)
    return replace(certificate, undefined=undefined, any_threshold={}, at_least={})
