"""What FairEncoder and FairClassifier share: settings, fitting, certifying and saving."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.issuing import issue
from fairneck.data.contrasts import take_contrasts
from fairneck.data.images import Pixels, image_table, looks_like_images
from fairneck.data.roles import ColumnTypes, Roles
from fairneck.data.sample import Sample, gather
from fairneck.data.schema import Table
from fairneck.data.splits import People
from fairneck.errors import FairneckWarning, InputError, StrayValuesWarning
from fairneck.estimators.checks import (
    check_count,
    in_known_terms,
    objective_for,
    options_of,
)
from fairneck.estimators.fitting import Fitter, Outcome, evidence_of, with_scope
from fairneck.extras import require
from fairneck.io.atomic import replace_together
from fairneck.models import model_file
from fairneck.neural import ranks
from fairneck.neural.backbone import pretrained
from fairneck.neural.embedding import embedded
from fairneck.neural.stacks import Options
from fairneck.objectives.budget import Budget, check_confidence
from fairneck.objectives.settings import Method

_MOST_BIN_ROWS = 2000
_NOTABLE_DRIFT = 0.005


class FairEstimator(BaseEstimator):  # type: ignore[misc]
    """Sizes and schedules left at None are chosen from the data. docs/api.md describes each setting."""

    decides: ClassVar[bool]
    __metadata_request__fit: ClassVar = {
        "sensitive_features": True,
        "private_features": True,
        "ids": True,
    }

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
        patience: int | None = 10,
        learning_rate: float | None = None,
        validation_fraction: float | None = None,
        certify_fraction: float | None = None,
        column_types: ColumnTypes | None = None,
        backbone: str | os.PathLike[str] | None = None,
        image_size: int | None = None,
        fine_tune: bool = False,
        work_dir: str | os.PathLike[str] | None = None,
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
        self.backbone = backbone
        self.image_size = image_size
        self.fine_tune = fine_tune
        self.work_dir = work_dir
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """X is a table, an array of embeddings, or images as paths or a uint8 array.

        Rows with one id stay on one side of every split. Rows may lack y or an attribute. Weights say what
        is worth keeping; limits and bounds count each person once.

        Raises:
            BudgetError: A limit was not met, or these rows are too few to show it.
        """
        # A refusal must not leave an earlier model standing behind the new settings.
        self.__dict__.pop("fitted_", None)
        fitter = self._fitter(
            X, y, sensitive_features, private_features, ids, sample_weight
        )
        objective = objective_for(self.objective, fitter.sample, self.decides)
        if isinstance(objective, Budget):
            return self._adopt(fitter.budget(objective))
        return self._adopt(fitter.methods([objective], [fitter.options.seed])[0])

    def certify(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        sample_weight: Any = None,
        column_types: ColumnTypes | None = None,
        confidence: float = 0.95,
        n_candidates: int = 1,
    ) -> Certificate:
        """Bounds from rows that `fit` never saw, for any attributes. With ids, one random row per person counts.

        If these rows helped to pick this model among several, give their number as `n_candidates`.
        """
        check_confidence(confidence)
        check_count("n_candidates", n_candidates)
        sample = self._gather(
            X, y, sensitive_features, private_features, ids, sample_weight
        )
        return self._certify(sample, confidence, n_candidates, column_types)

    def drift(self, X: Any) -> dict[str, dict[str, int]]:
        """Counts, by column, of values unlike those in fit. Drift voids a certificate."""
        table = self._read(self._gather(X))
        return self.fitted_.schema.drift(table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds no code and needs no download. `fairneck.load` reads it."""
        replace_together({Path(path): self.to_bytes()})

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        check_is_fitted(self)
        # A subclass's own settings are left out, since the file cannot hold its code.
        parameters = {
            name: getattr(self, name) for name in FairEstimator().get_params(deep=False)
        }
        parameters |= {
            "objective": in_known_terms(self.objective),
            "device": "auto",
            "work_dir": None,
        }
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        if self.column_types is not None:
            parameters["column_types"] = {
                str(name): kind
                if isinstance(kind, str)
                else [float(point) for point in kind]
                for name, kind in self.column_types.items()
            }
        if self.backbone is not None:
            parameters["backbone"] = os.fspath(self.backbone)
        return model_file.to_bytes(model_file.Contents(parameters, self.fitted_))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model with the preprocessing in it. docs/deploying.md describes its inputs."""
        check_is_fitted(self)
        require("onnx", "Export")
        from fairneck.models.export.models import write

        write(self.fitted_, Path(path))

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
        if (backbone := self.fitted_.backbone) is not None:
            return {
                self.fitted_.image_column
                or "X": f"images, read by {backbone.architecture.name} at {backbone.architecture.size} pixels"
            }
        return {
            each.name: f"{each.kind}: {each.note}" if each.note else each.kind
            for each in self.fitted_.schema.columns
        }

    @property
    def history_(self) -> dict[str, NDArray[np.float64]]:
        """The loss per epoch, and a budget's candidates."""
        return self.fitted_.history

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self.fitted_.schema.has_names:
            raise AttributeError("feature_names_in_ needs an X with column names.")
        return np.array(list(self.columns_), dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = (
            tags.input_tags.categorical
        ) = True
        return tags

    def _fitter(self, X: Any, *rest: Any) -> Fitter:
        options, backbone = options_of(self.get_params(deep=False)), None
        if self.backbone is None and not self.fine_tune and not looks_like_images(X):
            sample = gather(X, *rest)
        else:
            sample = gather(image_table(X), *rest)
            # The objective is checked before the slow work of loading a backbone and decoding.
            objective_for(self.objective, sample, self.decides)
            backbone = pretrained(self.backbone, self.image_size, sample.X.iloc[0, 0])
            sample = _decoded(sample, backbone.architecture.size, options)
            if self.fine_tune and ranks.are_launched():
                options = _agreed(options, sample, self)
        return Fitter(
            sample,
            options,
            self.decides,
            backbone,
            self.fine_tune,
            self.validation_fraction,
            self.certify_fraction,
            self.column_types or {},
        )

    def _adopt(self, outcome: Outcome) -> Self:
        self.fitted_, self.certifying_rows_ = outcome.fitted, outcome.certifying_rows
        return self

    def _gather(self, X: Any, *rest: Any) -> Sample:
        """New rows, with their images decoded if the model reads images."""
        check_is_fitted(self)
        if (backbone := self.fitted_.backbone) is None:
            return gather(X, *rest)
        return _decoded(
            gather(image_table(X), *rest), backbone.architecture.size, self._options
        )

    @property
    def _options(self) -> Options:
        return options_of(self.get_params(deep=False), self.fitted_.seed)

    def _embedded(self, sample: Sample) -> Sample:
        return (
            sample
            if sample.images is None
            else embedded(sample, self.fitted_.backbone, self._options)
        )

    def _read(self, sample: Sample) -> Table:
        return self.fitted_.schema.table(self._embedded(sample))

    def _read_new(self, sample: Sample) -> Table:
        table = self._read(sample)
        warn_of_drift(self.fitted_.schema.drift(table), len(table))
        return table

    def _read_unseen(self, sample: Sample) -> Table:
        table = self._read(sample)
        if shared := self.fitted_.sketch.shared_rows(table):
            raise InputError(
                f"About {shared:,} of these {len(table):,} rows are ones that the model was fitted on, so figures "
                "from them would not hold for new people. Bring rows that fit never saw, or read certificate_."
            )
        return table

    def _certify(
        self,
        sample: Sample,
        confidence: float = 0.95,
        n_candidates: int = 1,
        types: ColumnTypes | None = None,
    ) -> Certificate:
        fitted = self.fitted_
        if sample.sensitive is None and sample.private is None:
            raise InputError(
                "certify needs an attribute. Pass sensitive_features= or private_features=."
            )
        if fitted.id_column is not None and sample.ids is None:
            raise InputError(
                "The model was fitted with ids, and a bound needs one row per person. Pass ids= (--id); "
                "if each row is another person, pass ids=range(len(X)) (--distinct-people)."
            )
        table = self._read_unseen(sample)
        rows = People.shuffled(
            sample, np.random.default_rng(fitted.seed + 1)
        ).random_row
        bin_rows = rows[: int(np.clip(len(rows) // 10, 1, _MOST_BIN_ROWS))]
        roles = Roles.fit(sample, types, bin_rows, self.decides, fitted.roles)
        n_repeats = len(sample) - len(rows)
        # Rows that placed new bins cannot also certify them.
        if any(
            each.is_continuous and each not in fitted.roles.variables
            for each in roles.variables
        ):
            rows = rows[len(bin_rows) :]
        evidence = evidence_of(
            fitted.model, table, fitted.roles, sample, rows, fitted.seed
        )
        contrasts = take_contrasts(roles.contrasts(sample), rows)
        weights = sample.survey_weights(rows)
        certificate = issue(
            evidence, contrasts, len(rows), confidence, n_candidates, weights=weights
        )
        return with_scope(certificate, fitted.model, len(rows) + n_repeats)

    def _for_evaluation(self, sample: Sample, rng: np.random.Generator) -> NDArray[Any]:
        """What a report measures: decisions, or a draw of Z."""
        raise NotImplementedError


def warn_of_drift(drift: Mapping[str, Mapping[str, int]], n_rows: int) -> None:
    if found := [
        f"{name!r} has {count:,} {kind}"
        for name, counts in drift.items()
        for kind, count in counts.items()
    ]:
        is_stray = all(
            sum(counts.values()) <= _NOTABLE_DRIFT * n_rows for counts in drift.values()
        )
        warnings.warn(
            f"Of {n_rows:,} rows, some have values unlike those in fit: {'; '.join(found[:20])}. A certificate holds "
            "only "
            "for rows like its own.",
            StrayValuesWarning if is_stray else FairneckWarning,
            stacklevel=5,
        )


def _agreed(options: Options, sample: Sample, estimator: FairEstimator) -> Options:
    """Under torchrun, every rank takes the first one's seed, and leaves the files and the progress to it."""
    device = ranks.join(options.device)
    own = ("work_dir", "progress", "device", "random_state", "backbone")
    job = (
        sample.digest(),
        {
            name: repr(value)
            for name, value in estimator.get_params().items()
            if name not in own
        },
    )
    if not ranks.all_agree(job):
        raise InputError(
            "The ranks were given different rows or settings. Give each the whole table; fit splits each batch."
        )
    options = replace(options, device=device, seed=ranks.from_first(options.seed))
    return (
        options if ranks.is_first() else replace(options, work_dir=None, progress=False)
    )


def _decoded(sample: Sample, size: int, options: Options) -> Sample:
    return replace(
        sample,
        images=Pixels.decode(
            sample.X.iloc[:, 0], size, options.work_dir, options.progress
        ),
    )
