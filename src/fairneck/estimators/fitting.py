"""From a sample and an objective to everything that a fitted estimator holds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.budget.gaussian import encoder_ladder
from fairneck.budget.planning import Plan
from fairneck.budget.rules import rule_ladder
from fairneck.budget.search import Candidate, choose, search_history
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import ChannelEvidence, DecisionEvidence, Evidence
from fairneck.certificates.issuing import issue
from fairneck.data.contrasts import take_contrasts
from fairneck.data.overlap import Sketch
from fairneck.data.problem import Cohort, Problem
from fairneck.data.roles import ColumnTypes, Roles
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Schema, Table
from fairneck.data.splits import People
from fairneck.errors import FairneckWarning, InputError
from fairneck.maths.margins import Floats
from fairneck.models.model_file import Fitted, fingerprint
from fairneck.networks.model import Encoder, Probe, Rule, seeded_noise
from fairneck.neural.backbone import Backbone
from fairneck.neural.embedding import embedded
from fairneck.neural.published import fit_methods, fit_probe
from fairneck.neural.stacks import Options
from fairneck.objectives.budget import Budget
from fairneck.objectives.settings import CFB, CPF, VIB, Method

Model = Encoder | Probe | Rule
_LEAST_PEOPLE = 10


@dataclass(frozen=True)
class Outcome:
    """`certifying_rows` are positions in the sample. They are not saved."""

    fitted: Fitted
    certifying_rows: Rows


@dataclass(frozen=True)
class Fitter:
    """For images, the sample's X is still the column of paths or arrays."""

    sample: Sample
    options: Options
    decides: bool
    backbone: Backbone | None
    fine_tune: bool
    validation_fraction: float | None
    certify_fraction: float | None
    column_types: ColumnTypes

    def methods(
        self, methods: Sequence[Method], seeds: Sequence[int], n_candidates: int = 1
    ) -> list[Outcome]:
        """Published objectives, trained together where they can be."""
        cohort, validates = self._cohort(), self.options.patience is not None
        problem = self._problem(
            cohort,
            None if self.fine_tune else self.backbone,
            validates,
            self.certify_fraction or 0,
        )
        members = fit_methods(
            methods, seeds, problem, self.options, self.backbone, self.fine_tune
        )
        outcomes, sketch, rows = [], _sketch(problem), problem.certifying.one_each
        for method, member in zip(methods, members, strict=True):
            if member.diverged:
                _warn(
                    f"Training {method!r} diverged, and earlier weights were kept. Lower its weights or learning_rate."
                )
            model = (
                fit_probe(member.encoder, member.problem, self.options.seed)
                if self.decides
                else member.encoder
            )
            certificate = None
            if len(rows) and cohort.contrasts:
                held_out, contrasts = (
                    self._evidence_on(member.problem)(model, rows),
                    take_contrasts(cohort.contrasts, rows),
                )
                weights = self.sample.survey_weights(rows)
                certificate = issue(
                    held_out,
                    contrasts,
                    len(rows),
                    Budget.confidence,
                    n_candidates,
                    weights=weights,
                )
            outcomes.append(
                self._outcome(
                    problem,
                    model,
                    member.backbone,
                    certificate,
                    sketch,
                    problem.row_counts(),
                    member.collapsed,
                    member.history,
                )
            )
        return outcomes

    def budget(self, budget: Budget, n_candidates: int = 1) -> Outcome:
        """Among `n_candidates` budgets, one may pass by luck and be picked, so each gets its share of the error."""
        confidence = budget.confidence
        budget = replace(budget, confidence=1 - (1 - confidence) / n_candidates)
        cohort, options, backbone, spent = (
            self._cohort(),
            self.options,
            self.backbone,
            0.0,
        )
        plan = Plan.of(budget, cohort, self.decides)
        certifying = self.certify_fraction or plan.certifying_share()
        if self.fine_tune:
            # Half of the people tune the backbone, and the budget is fitted on the half that it does not know.
            spent = (1 - certifying) / 2
            method = (
                CPF(0.01)
                if self.sample.y is None
                else VIB()
                if self.sample.sensitive is None
                else CFB()
            )
            tuning = self._problem(
                cohort, None, options.patience is not None, 1 - spent
            )
            backbone = fit_methods(
                [method], [options.seed], tuning, options, backbone, fine_tune=True
            )[0].backbone
            options = replace(
                options, batch_size=None, max_epochs=None, learning_rate=None
            )
        problem = self._problem(cohort, backbone, not self.decides, certifying, spent)
        ladder: Sequence[Candidate[Any]] = (
            rule_ladder if self.decides else encoder_ladder
        )(plan, problem, options)
        choice = choose(ladder, self._evidence_on(problem), plan, problem)
        rows, history = (
            problem.row_counts(fits_validation=self.sample.y is not None),
            search_history(ladder, choice.candidate),
        )
        return self._outcome(
            problem,
            choice.candidate.model,
            backbone,
            replace(choice.certificate, confidence=confidence),
            _sketch(problem),
            rows,
            choice.collapsed,
            history,
        )

    def _cohort(self) -> Cohort:
        too_few = InputError(
            f"fit needs the rows of at least {_LEAST_PEOPLE} people, but got {len(self.sample)} sample(s)."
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
                f"The target has one class ({cohort.roles.target.group_names[0]}). Give at least two."
            )
        return cohort

    def _problem(
        self,
        cohort: Cohort,
        frozen: Backbone | None,
        validates: bool,
        certifying: float,
        spent: float = 0,
    ) -> Problem:
        """With images but no `frozen` backbone, the embeddings are left to be learned."""
        validating = validates * (
            self.validation_fraction or (0.1 if len(cohort.people) >= 5000 else 0.2)
        )
        if self.backbone is not None and frozen is None:
            blank = pd.DataFrame(
                np.zeros((len(self.sample), self.backbone.width), dtype=np.float32)
            )
            return Problem.of(
                replace(cohort, sample=replace(self.sample, X=blank)),
                validating,
                certifying,
                Schema.unscaled(blank.shape[1]),
            )
        cohort = replace(cohort, sample=embedded(self.sample, frozen, self.options))
        problem = Problem.of(cohort, validating, certifying, self.column_types, spent)
        if ignored := [
            f"{each.name!r} {each.note}"
            for each in problem.schema.columns
            if each.is_notable
        ]:
            _warn(f"Not used as features: {'; '.join(ignored[:20])}.")
        return problem

    def _evidence_on(self, problem: Problem) -> Callable[[Model, Rows], Evidence]:
        cohort, seed = problem.cohort, self.options.seed
        return lambda model, rows: evidence_of(
            model, problem.table, cohort.roles, cohort.sample, rows, seed
        )

    def _outcome(
        self,
        problem: Problem,
        model: Model,
        backbone: Backbone | None,
        certificate: Certificate | None,
        sketch: Sketch,
        rows: dict[str, int],
        collapsed: bool,
        history: dict[str, Floats],
    ) -> Outcome:
        if collapsed:
            _warn(
                "The model has collapsed: it says nothing useful, and is fair only as noise is. Check the target and "
                "X, or weigh them more."
            )
        fitted = Fitted(
            *(problem.schema, problem.cohort.roles, model, backbone),
            fingerprint=fingerprint(
                problem.schema.digest,
                model,
                None if backbone is None else backbone.digest.hex(),
            ),
            id_column=None if self.sample.ids is None else _name_of(self.sample.ids),
            image_column="" if backbone is None else _name_of(self.sample.X),
            certificate=certificate
            and with_scope(certificate, model, len(problem.certifying.rows)),
            sketch=sketch,
            seed=self.options.seed,
            rows=rows,
            collapsed=collapsed,
            history=history,
        )
        return Outcome(fitted, problem.certifying.rows)


def sensitive_input(
    encoder: Encoder, roles: Roles, sample: Sample
) -> NDArray[np.float32] | None:
    if not encoder.reads_sensitive or roles.sensitive is None:
        return None
    if sample.sensitive is None:
        raise InputError(
            f"This encoder reads S ({roles.sensitive.name or 'unnamed'}). Pass sensitive_features=."
        )
    return roles.sensitive.features(sample.sensitive)


def evidence_of(
    model: Model, table: Table, roles: Roles, sample: Sample, rows: Rows, seed: int
) -> Evidence:
    if not isinstance(model, Encoder):
        return DecisionEvidence(model.probabilities(table.take(rows)))
    sensitive = sensitive_input(model, roles, sample)
    # A row and its one draw of inner noise are a row of a Gaussian channel with the same Z, so the bound holds.
    noise = seeded_noise(np.random.default_rng([seed, 1]))
    return ChannelEvidence(
        model.channel(
            table.take(rows), None if sensitive is None else sensitive[rows], noise
        ),
        seed,
    )


def with_scope(certificate: Certificate, model: Model, n_given: int) -> Certificate:
    """With the outputs that it covers, and how many of the rows given to it were repeats."""
    is_coarse = isinstance(model, Rule) and model.by_decision is not None
    return replace(
        certificate,
        covers_probabilities=is_coarse,
        n_repeats=n_given - certificate.n_rows,
    )


def certifying_rows(fitted: Fitted, sample: Sample) -> Rows:
    """The rows that `fit` kept aside from this sample: those of the last people in its order."""
    people = People.shuffled(sample, np.random.default_rng(fitted.seed))
    rows = np.argsort(people.of_row, kind="stable")
    return np.sort(rows[len(rows) - fitted.rows["certifying"] :])


def _sketch(problem: Problem) -> Sketch:
    rows = np.union1d(problem.seen.rows, problem.trained_on.rows)
    return Sketch.of(problem.table.take(rows), problem.cohort.people.of_row[rows])


def _name_of(frame: pd.DataFrame) -> str:
    return frame.columns[0] if isinstance(frame.columns[0], str) else ""


def _warn(message: str) -> None:
    warnings.warn(message, FairneckWarning, stacklevel=5)
