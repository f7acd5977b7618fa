"""What FairEncoder and FairClassifier share: settings, fitting, certifying and saving."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import ChannelEvidence, DecisionEvidence, Evidence
from fairneck.certificates.issuing import issue
from fairneck.data.overlap import Sketch
from fairneck.data.roles import Roles, take_contrasts
from fairneck.data.sample import Rows, Sample, gather
from fairneck.data.schema import Table
from fairneck.data.splits import People
from fairneck.errors import FairneckWarning, InputError
from fairneck.estimators import model_file
from fairneck.estimators.model_file import Fitted
from fairneck.networks.layers import ACTIVATIONS
from fairneck.networks.model import Encoder, Probe, Rule
from fairneck.objectives.budget import Budget, check_confidence
from fairneck.objectives.settings import VAE, VIB, Method
from fairneck.training.encoder_ladder import encoder_ladder
from fairneck.training.planning import Plan
from fairneck.training.problem import MOST_CERTIFYING, Cohort, Problem
from fairneck.training.published import Member, fit_methods, fit_probe
from fairneck.training.rule_ladder import rule_ladder
from fairneck.training.search import Candidate, choose, search_history
from fairneck.training.stacks import Options

Model = Encoder | Probe | Rule
_LEAST_PEOPLE = 10
_MOST_BIN_ROWS = 2000


class FairEstimator(BaseEstimator):  # type: ignore[misc]
    """Sizes and schedules left at None are chosen from the data. docs/api.md describes each setting."""

    decides: ClassVar[bool]

    def __init__(
        self,
        objective: Budget | Method | None = None,
        *,
        latent_dim: int | None = None,
        hidden: Sequence[int] | None = None,
        head_hidden: Sequence[int] = (),
        activation: str | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        patience: int | None = 5,
        learning_rate: float | None = None,
        validation_fraction: float | None = None,
        certify_fraction: float | None = None,
        column_types: Mapping[Any, str] | None = None,
        device: str = "auto",
        progress: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.objective = objective
        self.latent_dim = latent_dim
        self.hidden = hidden
        self.head_hidden = head_hidden
        self.activation = activation
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.certify_fraction = certify_fraction
        self.column_types = column_types
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, private_features: Any = None, ids: Any = None
    ) -> Self:
        """Rows with one id stay on one side of every split. Rows may lack y or an attribute.

        Raises:
            BudgetError: A limit was not met, or these rows are too few to show it.
        """
        # A refusal must not leave an earlier model standing behind the new settings.
        self.__dict__.pop("fitted_", None)
        sample = gather(X, y, sensitive_features, private_features, ids)
        objective, options = self._objective_for(sample), self._options()
        if isinstance(objective, Budget):
            self._fit_budget(objective, sample, options)
        else:
            fit_as_stack([self], sample, options, [options.seed])
        return self

    def certify(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        confidence: float = 0.95,
        n_candidates: int = 1,
    ) -> Certificate:
        """Bounds from rows that `fit` never saw, for any attributes. With ids, one random row per person counts.

        If these rows helped to pick this model among several, give their number as `n_candidates`.
        """
        check_is_fitted(self)
        check_confidence(confidence)
        _check_count("n_candidates", n_candidates)
        fitted, sample = self.fitted_, gather(X, y, sensitive_features, private_features, ids)
        if sample.sensitive is None and sample.private is None:
            raise InputError("certify needs an attribute. Pass sensitive_features= or private_features=.")
        if fitted.id_column is not None and sample.ids is None:
            raise InputError(
                "The model was fitted with ids, and a bound needs one row per person. Pass ids= (--id); "
                "if each row is another person, any unique values will do."
            )
        table = self._read_unseen(sample)
        rows = People.shuffled(sample, np.random.default_rng(fitted.seed)).random_row
        bin_rows = rows[: int(np.clip(len(rows) // 10, 1, _MOST_BIN_ROWS))]
        roles = Roles.fit(sample, bin_rows, self.decides).recalling(fitted.roles, sample)
        # Rows that placed new bins cannot also certify them.
        if any(each.is_continuous and each not in fitted.roles.variables for each in roles.variables):
            rows = rows[len(bin_rows) :]
        evidence = _evidence(fitted.model, table, fitted.roles, sample, rows, fitted.seed)
        return issue(evidence, take_contrasts(roles.contrasts(sample), rows), len(rows), confidence, n_candidates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds no code. `fairneck.load` reads it."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False) | {"device": "auto"}
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        if self.column_types is not None:
            parameters["column_types"] = {str(name): kind for name, kind in self.column_types.items()}
        name = "FairClassifier" if self.decides else "FairEncoder"
        model_file.write(Path(path), model_file.Contents(name, parameters, self.fitted_))

    @property
    def certificate_(self) -> Certificate | None:
        """From the rows that `fit` kept aside. A published objective keeps none unless `certify_fraction` is set."""
        return self.fitted_.certificate

    @property
    def n_fitted_rows_(self) -> int:
        """The rows that gradients were taken on."""
        return self.fitted_.rows["fitted"]

    @property
    def collapsed_(self) -> bool:
        """Whether the model says nothing useful. It is then fair only in the way that noise is."""
        return self.fitted_.collapsed

    @property
    def columns_(self) -> dict[str, str]:
        """How each column of X was understood."""
        return {
            each.name: f"{each.kind}: {each.note}" if each.note else each.kind for each in self.fitted_.schema.columns
        }

    @property
    def history_(self) -> dict[str, NDArray[np.float64]]:
        """A published objective's training and validation loss per epoch."""
        return self.fitted_.history

    @property
    def n_features_in_(self) -> int:
        return len(self.fitted_.schema.columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self.fitted_.schema.has_names:
            raise AttributeError("feature_names_in_ needs an X with column names.")
        return np.array([column.name for column in self.fitted_.schema.columns], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def drift(self, X: Any) -> dict[str, str]:
        """The columns of X with values unlike those in fit, and how many. Drift voids a certificate."""
        check_is_fitted(self)
        return self.fitted_.schema.drift(self.fitted_.schema.read(gather(X).X))

    def _for_evaluation(self, sample: Sample, seed: int) -> NDArray[Any]:
        """What a report measures: decisions, or a draw of Z."""
        raise NotImplementedError

    def _read_unseen(self, sample: Sample) -> Table:
        table = self.fitted_.schema.read(sample.X)
        if shared := self.fitted_.sketch.shared_rows(table):
            raise InputError(
                f"About {shared:,} of these {len(table):,} rows are ones that the model was fitted on, so figures "
                "from them would not hold for new people. Bring rows that fit never saw, or read certificate_."
            )
        return table

    def _read_new(self, sample: Sample) -> Table:
        table = self.fitted_.schema.read(sample.X)
        if drift := self.fitted_.schema.drift(table):
            found = "; ".join(f"{name!r} has {count}" for name, count in list(drift.items())[:20])
            message = (
                f"Of {len(table):,} rows, some have values unlike those in fit: {found}. A certificate holds only for "
                "rows like its own."
            )
            warnings.warn(message, FairneckWarning, stacklevel=3)
        return table

    def _objective_for(self, sample: Sample) -> Budget | Method:
        objective = self.objective
        if self.decides and sample.y is None:
            raise InputError("FairClassifier requires y to be passed, but the target y is None.")
        if objective is None and sample.sensitive is None and sample.private is None:
            objective = VAE() if sample.y is None else VIB()
        elif objective is None:
            objective = Budget.lowest(sample.sensitive is not None, sample.private is not None)
        if not isinstance(objective, Budget | Method):
            raise InputError(f"The objective must be a Budget or a method such as RFIB(), not {objective!r}.")
        objective.check()
        if self.decides and isinstance(objective, Method) and objective.terms().reads_sensitive:
            raise InputError(f"{objective!r} reads S, and a FairClassifier decides without it. Use CFB or FairEncoder.")
        return objective

    def _options(self) -> Options:
        for name in ("latent_dim", "batch_size", "max_epochs", "patience"):
            if getattr(self, name) is not None:
                _check_count(name, getattr(self, name))
        for name, widths in (("hidden", self.hidden or ()), ("head_hidden", self.head_hidden)):
            if not isinstance(widths, Sequence):
                raise InputError(f"{name} must list the layers' widths, such as (100,), not {widths!r}.")
            for width in widths:
                _check_count(f"Each width in {name}", width)
        for name, most in (("learning_rate", 1), ("validation_fraction", 0.5), ("certify_fraction", MOST_CERTIFYING)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) <= most):
                raise InputError(f"{name} must be above 0 and at most {most}, not {value!r}.")
        if self.activation not in (None, *ACTIVATIONS):
            raise InputError(f"activation must be one of {list(ACTIVATIONS)}, not {self.activation!r}.")
        return Options(
            *(self.latent_dim, self.hidden, self.head_hidden, self.activation),
            *(self.batch_size, self.max_epochs, self.patience, self.learning_rate),
            device=_device(self.device),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            progress=self.progress,
        )

    def _cohort(self, sample: Sample, seed: int) -> Cohort:
        if len(sample) < _LEAST_PEOPLE or len((cohort := Cohort.of(sample, seed, self.decides)).people) < _LEAST_PEOPLE:
            raise InputError(f"fit needs the rows of at least {_LEAST_PEOPLE} people, but got {len(sample)} sample(s).")
        if cohort.roles.target and len(cohort.roles.target.combinations) < 2:
            raise InputError(f"The target has one class ({cohort.roles.target.group_names[0]}). Give at least two.")
        return cohort

    def _problem(self, cohort: Cohort, validates: bool, certifying: float) -> Problem:
        validating = self.validation_fraction or (0.1 if len(cohort.people) >= 5000 else 0.2)
        problem = Problem.of(
            cohort, validating * validates, self.certify_fraction or certifying, self.column_types or {}
        )
        ignored = [f"{each.name!r} {each.note}" for each in problem.schema.columns if each.is_notable]
        if ignored:
            warnings.warn(f"Not used as features: {'; '.join(ignored[:20])}.", FairneckWarning, stacklevel=4)
        return problem

    def _fit_budget(self, budget: Budget, sample: Sample, options: Options) -> None:
        plan = Plan.of(budget, self._cohort(sample, options.seed), self.decides)
        problem = self._problem(plan.cohort, validates=not self.decides, certifying=plan.certifying_share())
        ladder: Sequence[Candidate[Any]] = (rule_ladder if self.decides else encoder_ladder)(plan, problem, options)
        choice = choose(ladder, _evidence_on(problem, options.seed), plan, problem)
        rows = problem.row_counts(fitted=problem.seen if sample.y is not None else problem.fitting)
        model, sketch = choice.candidate.model, _sketch(problem)
        self._adopt(
            problem,
            model,
            choice.certificate,
            sketch,
            options.seed,
            rows,
            choice.collapsed,
            search_history(ladder, choice.candidate),
        )

    def _adopt_member(self, member: Member, problem: Problem, sketch: Sketch, seed: int, n_members: int) -> None:
        if member.diverged:
            message = (
                f"Training {self.objective!r} diverged, and the weights from before were kept. Lower its weights or "
                "learning_rate."
            )
            warnings.warn(message, FairneckWarning, stacklevel=3)
        model = fit_probe(member.encoder, problem, seed) if self.decides else member.encoder
        certificate, rows = None, problem.certifying.one_each
        if len(rows) and problem.cohort.contrasts:
            contrasts = take_contrasts(problem.cohort.contrasts, rows)
            certificate = issue(
                _evidence_on(problem, seed)(model, rows), contrasts, len(rows), Budget.confidence, n_members
            )
        counts = problem.row_counts(fitted=problem.fitting)
        self._adopt(problem, model, certificate, sketch, seed, counts, member.collapsed, member.history)

    def _adopt(self, problem: Problem, model: Model, *rest: Any) -> None:
        ids, fingerprint = problem.cohort.sample.ids, model_file.fingerprint(problem.schema, model)
        id_column = None if ids is None else ids.columns[0] if isinstance(ids.columns[0], str) else ""
        self.fitted_ = Fitted(problem.schema, problem.cohort.roles, model, fingerprint, id_column, *rest)
        self.certifying_rows_ = problem.certifying.rows
        if self.collapsed_:
            message = (
                "The model has collapsed: it says nothing useful, and is fair only as noise is. Check the target and "
                "X, or weigh them more."
            )
            warnings.warn(message, FairneckWarning, stacklevel=4)


def fit_as_stack(
    estimators: Sequence[FairEstimator], sample: Sample, options: Options, seeds: Sequence[int], n_members: int = 1
) -> None:
    """Fit estimators that differ only in their published objective and their first weights."""
    first = estimators[0]
    methods: list[Any] = [each._objective_for(sample) for each in estimators]
    problem = first._problem(first._cohort(sample, options.seed), validates=first.patience is not None, certifying=0)
    sketch = _sketch(problem)
    for estimator, member in zip(estimators, fit_methods(methods, problem, options, seeds), strict=True):
        estimator._adopt_member(member, problem, sketch, options.seed, n_members)


def sensitive_input(encoder: Encoder, roles: Roles, sample: Sample) -> NDArray[np.float32] | None:
    if not encoder.reads_sensitive or roles.sensitive is None:
        return None
    if sample.sensitive is None:
        raise InputError(f"This encoder reads S ({roles.sensitive.name or 'unnamed'}). Pass sensitive_features=.")
    return roles.sensitive.features(sample.sensitive)


def _evidence(model: Model, table: Table, roles: Roles, sample: Sample, rows: Rows, seed: int) -> Evidence:
    if not isinstance(model, Encoder):
        return DecisionEvidence(model.probabilities(table.take(rows)))
    sensitive = sensitive_input(model, roles, sample)
    return ChannelEvidence(model.channel(table.take(rows), None if sensitive is None else sensitive[rows]), seed)


def _evidence_on(problem: Problem, seed: int) -> Callable[[Model, Rows], Evidence]:
    return lambda model, rows: _evidence(model, problem.table, problem.cohort.roles, problem.cohort.sample, rows, seed)


def _sketch(problem: Problem) -> Sketch:
    return Sketch.of(problem.table.take(problem.seen.rows))


def _check_count(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"{name} must be a whole number above 0, not {value!r}.")


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    available = [
        "cpu",
        *(["cuda"] * torch.cuda.is_available()),
        *(f"cuda:{at}" for at in range(torch.cuda.device_count())),
    ]
    if str(name) not in available:
        raise InputError(f"The device {name!r} is not available. Use 'auto' or one of {available}.")
    return torch.device(name)
