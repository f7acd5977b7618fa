"""From a sample and an objective to everything that a fitted estimator holds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fairneck.budget.own_model import fit_own_model, learns_target
from fairneck.budget.planning import Plan
from fairneck.budget.purpose import Purpose
from fairneck.budget.refusals import refuse_if_hopeless
from fairneck.budget.release import search_release
from fairneck.budget.rules import search_rules
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.findings import DECISIONS, PREDICTIONS
from fairneck.certificates.issuing import issue
from fairneck.data.contrasts import take_contrasts
from fairneck.data.overlap import Sketch
from fairneck.data.problem import Cohort, Problem, Shares
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import MAX_CATEGORIES, MAX_SCORED_CATEGORIES, Schema, Table
from fairneck.data.splits import People
from fairneck.data.variables import name_of
from fairneck.errors import FairneckWarning, InputError
from fairneck.estimators.decoding import fit_decoder
from fairneck.estimators.tuning import tune_backbone
from fairneck.maths.margins import Floats
from fairneck.models.decoder import Decoder
from fairneck.models.fitted import Fitted, about_model
from fairneck.models.images import Painter
from fairneck.models.model_file import fingerprint
from fairneck.models.noise import fresh_noise
from fairneck.models.profiling import profile_of
from fairneck.models.protocol import Model
from fairneck.models.readers import Reader
from fairneck.objectives.budget import Budget
from fairneck.objectives.settings import Method
from fairneck.options import Options

if TYPE_CHECKING:
    from fairneck.neural.published import Member

_LEAST_PEOPLE = 10
# Under this many people, a tenth would be too few to validate on.
_FEW_PEOPLE = 5000


@dataclass(frozen=True)
class Outcome:
    """The rows are positions in the sample, and are not saved.

    Small groups give more of their people to `certifying_rows`. `representative_rows`
    are those of them that are mixed as the whole sample is.
    """

    fitted: Fitted
    certifying_rows: Rows
    representative_rows: Rows

    @classmethod
    def of(cls, fitted: Fitted, cohort: Cohort) -> Self:
        shares = fitted.certifying_shares
        return cls(
            fitted,
            cohort.certifying(shares).rows,
            cohort.certifying([min(shares)]).rows,
        )

    @classmethod
    def profiled(
        cls, fitted: Fitted, cohort: Cohort, sample: Sample, table: Table
    ) -> Self:
        """As `of`, with the profile for `drift`. `table` is the model's input."""
        outcome = cls.of(fitted, cohort)
        people = cohort.people.of_row
        held_out = outcome.representative_rows
        profile = profile_of(fitted, sample, table, people, held_out)
        return replace(outcome, fitted=replace(fitted, profile=profile))

    @classmethod
    def resumed(cls, fitted: Fitted, sample: Sample) -> Self:
        """For a model that was fitted on this sample before."""
        people = People.shuffled(sample, np.random.default_rng(fitted.seed))
        return cls.of(fitted, Cohort(sample, people, fitted.roles, {}))


@dataclass(frozen=True)
class _Result:
    """What differs between the models that are fitted on one problem."""

    reader: Reader
    schema: Schema
    table: Table
    model: Model
    certificate: Certificate | None
    collapsed: bool
    history: dict[str, Floats]
    painter: Painter | None = None
    decoder: Decoder | None = None


@dataclass(frozen=True)
class Fitter:
    """`sample` is as the `reader` gathered it, and is not yet a table."""

    sample: Sample
    options: Options
    purpose: Purpose
    reader: Reader
    fine_tune: bool
    validation_fraction: float | None
    certify_fraction: float | None
    column_types: ColumnTypes
    reads_sensitive: bool
    estimator: Any

    @property
    def decides(self) -> bool:
        return self.purpose.output == DECISIONS

    def methods(
        self, methods: Sequence[Method], seeds: Sequence[int], n_candidates: int = 1
    ) -> list[Outcome]:
        """Published objectives, trained together where they can be."""
        from fairneck.neural.published import fit_methods

        if self.reads_sensitive:
            raise InputError(
                "reads_sensitive is for a Budget. Pass a Budget, or use a method that "
                "reads the attribute by itself, such as VFAE."
            )
        if self.estimator is not None:
            raise InputError(
                "estimator needs a Budget and an attribute. Pass a Budget, and "
                "sensitive_features=."
            )
        if self.purpose.is_moved or self.purpose.output == PREDICTIONS:
            raise InputError(
                "FairRegressor, selection_rate and class_weight need a Budget and an "
                "attribute. Pass a Budget, and sensitive_features=."
            )
        if self.purpose.preserve or self.sample.targets is not None:
            raise InputError(
                "preserve, and a y of several columns, need a Budget and an attribute. "
                "Pass a Budget and private_features=, or a y of one column."
            )
        cohort = self._cohort().in_terms_of(self.purpose.pos_label)
        validating = self._validating(cohort)
        certifying = self.certify_fraction or 0
        if self.fine_tune:
            problem = Problem.before_embedding(cohort, validating, certifying)
        else:
            problem = self._problem(cohort, self.reader, validating, [certifying])
        members = fit_methods(
            methods, seeds, problem, self.options, self.reader, self.fine_tune
        )
        for method, member in zip(methods, members, strict=True):
            if member.diverged:
                _warn(
                    f"Training {method!r} diverged, and earlier weights were kept. "
                    "Lower its weights or learning_rate."
                )
        results = [self._result_of(member, problem, n_candidates) for member in members]
        # A sweep's many members go without, since each would take as long as training.
        if len(members) == 1 and self._rebuilds_tables(methods[0]):
            decoder = fit_decoder(results[0].model, problem, self.options.seed)
            results = [replace(results[0], decoder=decoder)]
        return self._outcomes(results, problem)

    def _rebuilds_tables(self, method: Method) -> bool:
        terms = method.terms()
        is_table_encoder = not self.decides and self.sample.images is None
        return is_table_encoder and terms.beta3 > 0 and not terms.reads_sensitive

    def budget(self, budget: Budget, n_candidates: int = 1) -> Outcome:
        """Each of the `n_candidates` budgets gets its share of the error.

        One of them may otherwise pass by luck and be picked.
        """
        if self.reads_sensitive and (
            self.sample.y is None or self.sample.sensitive is None
        ):
            raise InputError(
                "reads_sensitive needs one target and a sensitive attribute. Pass y "
                "and sensitive_features=, and no preserve."
            )
        cohort = self._cohort().in_terms_of(
            self.purpose.pos_label,
            [each.name for each in budget.criteria],
            budget.separately,
            budget.min_group_size,
        )
        by_class = [each.name for each in budget.criteria if each.true_classes]
        if by_class and self.sample.targets is not None:
            raise InputError(
                f"A limit on {by_class[0]} needs one target, and no preserve. Leave "
                "those out, or limit demographic_parity or attacker_accuracy."
            )
        stricter = replace(
            budget, confidence=1 - (1 - budget.confidence) / n_candidates
        )
        plan = Plan.of(stricter, cohort, self.purpose)
        shares = (
            [self.certify_fraction]
            if self.certify_fraction
            else plan.certifying_shares(learns_target(self.estimator))
        )
        refuse_if_hopeless(plan, shares)
        options = self.options
        reader = self.reader
        spent = 0.0
        if self.fine_tune:
            tuned = tune_backbone(
                plan, shares, reader, options, self._validating(cohort)
            )
            reader = tuned.reader
            spent = tuned.spent
            options = replace(
                options, batch_size=None, max_epochs=None, learning_rate=None
            )
        problem = self._problem(cohort, reader, 0, shares, spent, MAX_SCORED_CATEGORIES)
        decoder = None
        if plan.is_release:
            choice = search_release(plan, problem, options, self.column_types)
            decoder = fit_decoder(choice.model, problem, options.seed)
        else:
            if self.reads_sensitive and cohort.roles.sensitive:
                groups = cohort.roles.sensitive.groups(self.sample.sensitive).indicators
                problem = replace(
                    problem, table=replace(problem.table, sensitive=groups)
                )
            own_model, problem = fit_own_model(
                self.estimator, problem, self.column_types, options.seed
            )
            if own_model is not None:
                warn_of_ignored(problem.schema)
            choice = search_rules(plan, problem, options, own_model)
        certificate = replace(choice.certificate, confidence=budget.confidence)
        result = _Result(
            reader,
            problem.schema,
            problem.table,
            choice.model,
            certificate,
            choice.collapsed,
            choice.history,
            decoder=decoder,
        )
        return self._outcomes([result], problem)[0]

    def _cohort(self) -> Cohort:
        too_few = InputError(
            f"fit needs the rows of at least {_LEAST_PEOPLE} people, but got "
            f"{len(self.sample)} sample(s)."
        )
        if len(self.sample) < _LEAST_PEOPLE:
            raise too_few
        cohort = Cohort.of(
            self.sample, self.options.seed, self.decides, self.column_types
        )
        if len(cohort.people) < _LEAST_PEOPLE:
            raise too_few
        if cohort.roles.target and len(cohort.roles.target.combinations) < 2:
            raise InputError(
                f"The target has one class ({cohort.roles.target.group_names[0]}). "
                "Give at least two."
            )
        return cohort

    def _validating(self, cohort: Cohort) -> float:
        if self.options.patience is None:
            return 0
        return self.validation_fraction or (
            0.2 if len(cohort.people) < _FEW_PEOPLE else 0.1
        )

    def _problem(
        self,
        cohort: Cohort,
        reader: Reader,
        validating: float,
        shares: Shares,
        spent: float = 0,
        most_categories: int = MAX_CATEGORIES,
    ) -> Problem:
        cohort = replace(cohort, sample=reader.tabulate(self.sample, self.options))
        problem = Problem.of(
            cohort, validating, shares, self.column_types, spent, most_categories
        )
        # Which columns the user's estimator reads is known only later.
        if self.estimator is None:
            warn_of_ignored(problem.schema)
        return problem

    def _result_of(
        self, member: "Member", problem: Problem, n_candidates: int
    ) -> _Result:
        from fairneck.neural.published import fit_probe

        seed = self.options.seed
        model: Model = (
            fit_probe(member.encoder, member.problem, seed)
            if self.decides
            else member.encoder
        )
        rows = problem.certifying.one_each
        certificate = None
        if len(rows) and problem.cohort.contrasts:
            table = member.problem.table.take(rows)
            if model.reads_sensitive and (attribute := problem.cohort.roles.sensitive):
                table = replace(
                    table, sensitive=attribute.features(self.sample.sensitive)[rows]
                )
            certificate = issue(
                model.evidence(table, seed),
                take_contrasts(problem.cohort.contrasts, rows),
                len(rows),
                Budget.confidence,
                n_candidates,
                weights=self.sample.survey_weights(rows),
            )
        collapsed = member.collapsed
        if self.decides:
            # Z may hold plenty, and still move no row to another class.
            seen = member.problem.table.take(problem.seen.rows)
            collapsed |= np.ptp(model.apply(seen, fresh_noise).argmax(axis=1)) == 0
        painter = None if self.decides else member.painter
        return _Result(
            member.reader,
            member.problem.schema,
            member.problem.table,
            model,
            certificate,
            bool(collapsed),
            member.history,
            painter,
        )

    def _outcomes(self, results: list[_Result], problem: Problem) -> list[Outcome]:
        cohort = problem.cohort
        certifying = problem.certifying
        n_repeats = len(certifying.rows) - len(certifying.one_each)
        learned = np.union1d(problem.seen.rows, problem.trained_on.rows)
        sketch = sketch_of(problem, learned)
        outcomes = []
        for result in results:
            choosing_sketch = None
            if result.certificate and result.certificate.limits:
                choosing_sketch = sketch_of(problem, certifying.rows)
            if result.collapsed:
                _warn(
                    "The model has collapsed: it says nothing useful, and is fair "
                    "only as noise is. Check the target and X, or weigh them more."
                )
            certificate = result.certificate and about_model(
                result.certificate, result.model, cohort.roles, n_repeats
            )
            fitted = Fitted(
                reader=result.reader,
                schema=result.schema,
                roles=cohort.roles,
                model=result.model,
                painter=result.painter,
                fingerprint=fingerprint(
                    result.schema.digest, result.model, result.reader.digest
                ),
                id_column=id_column_of(self.sample),
                certificate=certificate,
                sketch=sketch,
                seed=self.options.seed,
                rows=problem.row_counts,
                collapsed=result.collapsed,
                history=result.history,
                certifying_shares=list(problem.shares),
                choosing_sketch=choosing_sketch,
                decoder=result.decoder,
            )
            outcomes.append(Outcome.profiled(fitted, cohort, self.sample, result.table))
        return outcomes


def sketch_of(problem: Problem, rows: Rows) -> Sketch:
    return Sketch.of(problem.table.take(rows), problem.cohort.people.of_row[rows])


def id_column_of(sample: Sample) -> str | None:
    return None if sample.ids is None else name_of(sample.ids.iloc[:, 0])


def warn_of_ignored(schema: Schema, opening: str = "Not used as features") -> None:
    ignored = [
        f"{each.name!r} {each.note}" for each in schema.columns if each.is_notable
    ]
    if ignored:
        _warn(f"{opening}: {'; '.join(ignored[:20])}.")


def _warn(message: str) -> None:
    warnings.warn(message, FairneckWarning, stacklevel=5)
