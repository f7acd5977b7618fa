"""A budget with a target: find the most useful rule that the certifying rows allow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fairneck.budget import advice, refusals
from fairneck.budget.boosting import fit_scorer
from fairneck.budget.choice import COLLAPSED, Choice, candidate_history, on_fitted_rows
from fairneck.budget.cutoffs import Cutter
from fairneck.budget.levels import Grading, n_levels_for
from fairneck.budget.missing_cells import incomplete_groups
from fairneck.budget.paths import Path, PathFinder
from fairneck.budget.planning import Plan
from fairneck.budget.pricing import Constraints, Pricer, Solution
from fairneck.budget.scored import ScoredRows
from fairneck.budget.sequences import fallback_test, shared_among
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import LevelEvidence
from fairneck.certificates.issuing import issue
from fairneck.criteria import Criterion, Pairs, events
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast, Contrasts, take_contrasts
from fairneck.data.problem import Problem
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.rule import GradedEncoder, Pricing, Rule
from fairneck.models.scores import SENSITIVE, TARGET, Scorer, Scores
from fairneck.options import Options

# With "lowest", Z gets the levels that a limit of this much would leave room for.
_LOWEST_DISTANCE = 0.1
# Prices move rows between levels, so the levels' centres follow this many times.
_RECENTRINGS = 2
# The share of the error that is kept for a test, in case tied scores foil the cuts.
_ERROR_FOR_TIES = 0.03
_FIRST_AHEAD = np.array([[False, True], [False, False]])


def search_rules(plan: Plan, problem: Problem, options: Options) -> Choice:
    scorer, folds = fit_scorer(
        problem, plan.budget.criteria, options.seed, options.progress
    )
    # The products are thin, and handing them to threads costs more than they take.
    with threadpool_limits(1, "blas"):
        search = _Search.of(
            plan, problem, options, scorer, ScoredRows.of(problem, scorer, folds)
        )
        return search.within_limits() if plan.limits else search.lowest()


@dataclass(frozen=True)
class _Search:
    """`grading` is None for a classifier."""

    plan: Plan
    problem: Problem
    options: Options
    scorer: Scorer
    finder: PathFinder
    grading: Grading | None

    @classmethod
    def of(
        cls,
        plan: Plan,
        problem: Problem,
        options: Options,
        scorer: Scorer,
        scored: ScoredRows,
    ) -> Self:
        if plan.decides:
            n_classes = scorer.scores[0].width
            free = Pricing(np.eye(n_classes), np.zeros(n_classes), {})
            constraints = _constraints(plan, problem, scored, n_classes)
            return cls(
                plan,
                problem,
                options,
                scorer,
                PathFinder(plan, Pricer(scored, free, constraints)),
                None,
            )

        values = _target_values(problem, scorer)
        n_classes = scorer.scores[0].width if values is None else 2
        grading = Grading.fit(
            scored, n_levels_for(_room(plan, problem), n_classes), values
        )
        constraints = _constraints(plan, problem, scored, len(grading.centres))
        for _ in range(_RECENTRINGS if constraints else 0):
            finder = PathFinder(plan, Pricer(scored, grading.pricing, constraints))
            levels = finder.at_clearance(0.5, finder.unlimited).levels
            grading = grading.recentred(scored.scores[TARGET][:, 0], levels)
        return cls(
            plan,
            problem,
            options,
            scorer,
            PathFinder(plan, Pricer(scored, grading.pricing, constraints)),
            grading,
        )

    def lowest(self) -> Choice:
        """No number is promised, so the certifying rows only measure the rule."""
        finder = self.finder
        tried = (
            finder.with_lowest_settled()[1]
            if finder.pricer.constraints
            else [finder.unlimited]
        )
        model = self._model(tried[-1].pricing)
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
            finder = finder.with_lowest_settled()[0]
        delta = self.plan.delta
        if cutter := self._cutter():
            if choice := self._by_cuts(cutter, finder.rising_path()):
                return choice
            delta *= _ERROR_FOR_TIES

        path = finder.path()
        if pricing := self._best(path, self._passing(path, finder, delta)):
            return self._choice(path, pricing)
        raise advice.refusal(finder, path.is_signed)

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
        return best if self.plan.decides else None

    def _passing(self, path: Path, finder: PathFinder, delta: float) -> list[int]:
        def passes(candidate: int, error: float, pairs: Pairs = None) -> bool:
            evidence = self._evidence(path.levels(candidate, self._certifying_scores))
            return all(
                evidence.shows(criterion, view, error, distance, pairs)
                for criterion, distance in self.plan.distances.items()
                for view in self._certifying[criterion].views
            )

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

    def _cutter(self) -> Cutter | None:
        """None unless one cut for each group of S is the best rule."""
        constraints = self.finder.pricer.constraints
        if not (
            self.scorer.reads_sensitive and self.plan.decides and len(constraints) == 1
        ):
            return None
        (own,) = constraints
        contrast = self.problem.cohort.contrasts[own.criterion].take(
            self.problem.trained_on.rows
        )
        if (
            own.role != SENSITIVE
            or own.criterion.true_classes
            or len(own.events) > 1
            or contrast.marginals
        ):
            return None
        return Cutter.of(
            self._fitted_scores[TARGET][:, 0, 1],
            contrast,
            self._certifying[own.criterion].sizes[0],
        )

    def _by_cuts(self, cutter: Cutter, path: Path) -> Choice | None:
        (constraints,) = self.finder.pricer.constraints
        criterion = constraints.criterion
        scores = self._certifying_scores[TARGET][:, 0, 1]
        for candidate in self._most_useful_first(path, list(range(len(path)))):
            ranks = cutter.ranks(
                constraints.rates(path.levels(candidate, self._scored.scores))[0, :, 0]
            )
            if cutter.shows(
                ranks,
                self.plan.distances[criterion],
                (1 - _ERROR_FOR_TIES) * self.plan.delta,
            ):
                break
        else:
            raise advice.refusal(self.finder, is_signed=False)
        cuts = cutter.cuts(scores, self._certifying[criterion], ranks)
        if cuts is None:
            return None
        prices = (cuts - 0.5)[None, :, None] * np.array([-1, 1])
        pricing = replace(self.finder.pricer.free, prices={SENSITIVE: prices})
        if not self._is_useful(pricing):
            raise advice.refusal(self.finder, is_signed=False)
        choice = self._choice(path, pricing)
        return replace(
            choice, certificate=_without_other_bounds(choice.certificate, criterion)
        )

    def _most_useful_first(self, path: Path, candidates: list[int]) -> list[int]:
        free = self.finder.pricer.free
        return sorted(
            candidates,
            key=lambda at: -self._scored.expected_utility(path.pricing(at), free),
        )

    def _is_useful(self, pricing: Pricing) -> bool:
        gain = self._scored.gain(self._scored.levels(pricing), self.finder.pricer.free)
        return gain > COLLAPSED * self.finder.gain(self.finder.unlimited)

    def _on_fitted_rows(self, pricing: Pricing) -> dict[str, float]:
        levels = pricing.worth(self._fitted_scores).argmax(axis=1)
        return on_fitted_rows(self._evidence(levels), self.plan, self.problem)

    def _choice(self, path: Path, pricing: Pricing) -> Choice:
        model = self._model(pricing)
        certificate = replace(
            self._issue(model, len(path)), fitted_rows=self._on_fitted_rows(pricing)
        )
        return Choice(model, certificate, False, self._history(path.anchors, pricing))

    def _model(self, pricing: Pricing) -> Rule | GradedEncoder:
        levels = self._scored.levels(pricing)
        if self.grading is not None:
            return GradedEncoder(
                self.scorer,
                pricing,
                self.grading.released(self._scored, levels, self.options.latent_dim),
            )
        if not any(
            criterion.role == "private" for criterion in self.plan.budget.criteria
        ):
            return Rule(self.scorer, pricing)
        # Each decision's mix of true classes, with the decision itself kept on top.
        shares = self._scored.mean_by_level(levels, len(pricing.offset))
        np.fill_diagonal(shares, shares.max(axis=1) + 1e-3)
        return Rule(self.scorer, pricing, shares / shares.sum(axis=1, keepdims=True))

    def _issue(self, model: Rule | GradedEncoder, n_candidates: int) -> Certificate:
        rows = self.problem.certifying.one_each
        return issue(
            model.evidence_from(self._certifying_scores),
            self._certifying,
            len(rows),
            self.plan.budget.confidence,
            n_candidates,
            self.plan.limits,
            self.problem.cohort.sample.survey_weights(rows),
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
        return candidate_history(
            [self._scored.gain(levels, pricer.free) for levels in rules],
            distances,
            len(others),
        )

    def _evidence(self, levels: NDArray[np.intp]) -> LevelEvidence:
        return LevelEvidence(
            levels, len(self.finder.pricer.free.offset), self.plan.decides
        )

    @property
    def _scored(self) -> ScoredRows:
        return self.finder.pricer.scored

    @cached_property
    def _certifying(self) -> Contrasts:
        return take_contrasts(
            self.problem.cohort.contrasts, self.problem.certifying.one_each
        )

    @cached_property
    def _certifying_scores(self) -> Scores:
        return self.scorer(self.problem.table.take(self.problem.certifying.one_each))

    @cached_property
    def _fitted_scores(self) -> Scores:
        return self.scorer(self.problem.table.take(self.problem.trained_on.rows))


def _constraints(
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
            strata = np.eye(n_classes)[:, list(criterion.true_classes(n_classes))]
        constraints.append(
            Constraints(
                criterion,
                role,
                strata,
                _comparable(problem.cohort.contrasts[criterion].take(scored.rows)),
                events(n_levels, criterion.compares_sets or not plan.decides).astype(
                    np.float64
                ),
                plan.sizes(criterion, problem.shares),
            )
        )
    return constraints


def _comparable(contrast: Contrast) -> Contrast:
    """Without groups that lack a class. Matching the half that is seen would only harm
    the half that is not."""
    groups = contrast.groups
    codes = np.where(incomplete_groups(contrast)[groups.codes], UNKNOWN, groups.codes)
    return replace(contrast, groups=Groups(codes, groups.names))


def _room(plan: Plan, problem: Problem) -> float:
    """The tightest limit over sqrt(1 / n_a + 1 / n_b), for the two smallest cells."""
    rooms = []
    for criterion in plan.limits or plan.budget.criteria:
        smallest = np.sort(plan.sizes(criterion, problem.shares).clip(1e-3))[:, :2]
        rooms.append(
            plan.distances.get(criterion, _LOWEST_DISTANCE)
            / np.sqrt((1 / smallest).sum(axis=1).max())
        )
    return float(min(rooms))


def _target_values(problem: Problem, scorer: Scorer) -> Floats | None:
    """For a target that is a number, what turns its score into that number."""
    target = problem.cohort.roles.target
    if target is None or not target.variables[0].is_continuous:
        return None
    if scorer.scores[0].is_continuous:
        return np.ones((1, 1))
    rows = problem.seen.rows
    bins = target.groups(problem.cohort.sample.y).take(rows)
    numbers = np.nan_to_num(target.features(problem.cohort.sample.y)[rows, 0])
    sums = np.bincount(bins.codes - UNKNOWN, numbers, len(bins.names) + 1)[1:]
    return np.asarray(sums / bins.sizes.clip(1), dtype=np.float64)[:, None]


def _without_other_bounds(certificate: Certificate, shown: Criterion) -> Certificate:
    """The cuts depend on the certifying rows, which therefore bound nothing else."""
    reason = "the cut-offs were set on these rows, so it needs new ones"
    others = {name: reason for name in certificate.bounds if name != shown.name}
    return replace(
        certificate,
        bounds={shown.name: certificate.bounds[shown.name]},
        undefined=certificate.undefined | others,
        any_threshold={},
        at_least={},
    )
