"""What the estimators share: settings, fit, certify and save."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fairneck.budget.own_model import with_score_types
from fairneck.budget.preserving import stated_weights
from fairneck.budget.purpose import Purpose
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.findings import DECISIONS, REPRESENTATION
from fairneck.cores import is_under_torchrun
from fairneck.data.images import image_table, looks_like_images
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Targets, gather
from fairneck.errors import FairneckWarning
from fairneck.estimators.checks import check_count, objective_for, options_of
from fairneck.estimators.fitting import Fitter, Outcome
from fairneck.estimators.parameters import as_json
from fairneck.extras import require
from fairneck.io.atomic import replace_together
from fairneck.models import model_file
from fairneck.models.drift import Drift, measure_drift
from fairneck.models.fitted import Fitted
from fairneck.models.own.attaching import own_estimator
from fairneck.models.readers import Reader, TableReader
from fairneck.objectives.budget import Budget, check_confidence
from fairneck.objectives.settings import Method

# These may differ between torchrun's processes.
_OWN_TO_EACH_RANK = ("work_dir", "progress", "device", "random_state", "backbone")


class FairEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of `FairEncoder`, which lists the settings, and of the others."""

    # What its certificate covers.
    output: ClassVar[str]
    fitted_: Fitted
    __metadata_request__fit: ClassVar = {
        "sensitive_features": True,
        "private_features": True,
        "ids": True,
    }

    def __init__(
        self,
        objective: Budget | Method | None = None,
        *,
        estimator: Any = None,
        pos_label: Any = None,
        selection_rate: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        preserve: Sequence[Any] | Mapping[Any, float] | None = None,
        reads_sensitive: bool = False,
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
        self.estimator = estimator
        self.pos_label = pos_label
        self.selection_rate = selection_rate
        self.class_weight = class_weight
        self.preserve = preserve
        self.reads_sensitive = reads_sensitive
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
        """Fit the model and, under a budget, certify it on rows that are kept aside.

        Parameters
        ----------
        X : table, array or images
            A pandas, Polars or Arrow frame, an array of embeddings, or images as paths
            or a uint8 array. Columns that hold `y`, an attribute or the ids are never
            features.
        y : array-like, optional
            The target. Rows may lack it. For an encoder under a budget it may have
            several columns, and Z then keeps what predicts each.
        sensitive_features : array-like or table, optional
            S, the attribute whose groups are to be treated alike. Several columns mean
            their combinations.
        private_features : array-like or table, optional
            P, the attribute to hide.
        ids : array-like, optional
            Who each row is about. A person's rows stay on one side of every split, and
            count once in a bound.
        sample_weight : array-like, optional
            What is worth keeping. Limits and bounds count each person once, whatever
            the weight.

        Returns
        -------
        self

        Raises
        ------
        BudgetError
            A limit was not met, or these rows are too few to show it.
        """
        # A refusal must not leave an earlier model standing behind the new settings.
        self.__dict__.pop("fitted_", None)
        fitter = fitter_for(
            self, X, y, sensitive_features, private_features, ids, sample_weight
        )
        objective = objective_for(self.objective, fitter.sample, self.decides)
        if isinstance(objective, Budget):
            adopt(self, fitter.budget(objective))
        else:
            adopt(self, fitter.methods([objective], [fitter.options.seed])[0])
        return self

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
        """Bound what the model reveals of any attributes, on rows `fit` never saw.

        Parameters
        ----------
        X, y, sensitive_features, private_features, ids, sample_weight
            As in `fit`, for new people.
        column_types : mapping, optional
            The types of attributes that `fit` was not given.
        confidence : float, default=0.95
            The probability with which each bound holds.
        n_candidates : int, default=1
            If these rows helped to pick this model among several, their number.

        Returns
        -------
        Certificate
        """
        check_confidence(confidence)
        check_count("n_candidates", n_candidates)
        fitted = fitted_of(self)
        sample = fitted.gather(
            X, y, sensitive_features, private_features, ids, sample_weight
        )
        return fitted.certify(sample, confidence, n_candidates, column_types)

    def drift(
        self, X: Any, *, sensitive_features: Any = None, reference: Any = None
    ) -> Drift:
        """Measure how each column and the output have changed since `fit`.

        A certificate does not cover a population that has changed.

        Parameters
        ----------
        X : table, array or images
            New rows.
        sensitive_features : array-like or table, optional
            Needed only with `reads_sensitive`, to compare the output.
        reference : table, array or images, optional
            Earlier rows to compare with, in place of those of `fit`.

        Returns
        -------
        Drift
            A dictionary of what has changed. Its `table` has every figure.
        """
        fitted = fitted_of(self)
        found = measure_drift(
            fitted,
            [fitted.gather(X, sensitive=sensitive_features)],
            None if reference is None else fitted.gather(reference),
        )
        if found.not_measured:
            warnings.warn(found.not_measured, FairneckWarning, stacklevel=2)
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds no code and needs no download.

        `fairneck.load` reads it.

        Parameters
        ----------
        path : path-like
            A file that exists is replaced whole, or not at all.
        """
        replace_together({Path(path): self.to_bytes()})

    def to_bytes(self) -> bytes:
        """Give the content of the file that `save` writes."""
        check_is_fitted(self)
        parameters = {name: getattr(self, name) for name in self._saved_settings()}
        return model_file.to_bytes(
            model_file.Contents(as_json(parameters), self.fitted_)
        )

    @staticmethod
    def _saved_settings() -> list[str]:
        """A subclass's own are left out, since the file cannot hold its code."""
        return list(FairEstimator().get_params())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model with the preprocessing in it. It needs the `onnx` extra.

        Parameters
        ----------
        path : path-like
            The file to write.
        """
        check_is_fitted(self)
        require("onnx", "Export")
        from fairneck.models.export.writing import write_onnx

        write_onnx(self.fitted_, Path(path))

    @property
    def decides(self) -> bool:
        """Whether this is a classifier."""
        return self.output == DECISIONS

    @property
    def certificate_(self) -> Certificate | None:
        """From the rows that `fit` kept aside.

        A published objective keeps none unless `certify_fraction` is set.
        """
        return self.fitted_.certificate

    @property
    def estimator_(self) -> Any:
        """Your own estimator as it was certified. `save` does not write it."""
        source = own_estimator(self.fitted_.model)
        if source is None or source.estimator is None:
            raise AttributeError("This model holds no estimator of yours.")
        return source.estimator

    @property
    def n_fitted_rows_(self) -> int:
        """The rows that gradients were taken on."""
        return self.fitted_.rows["fitted"]

    @property
    def collapsed_(self) -> bool:
        """Whether the model says nothing useful, and so is fair only as noise is."""
        return self.fitted_.collapsed

    @property
    def reads_sensitive_(self) -> bool:
        """Whether applying the model needs `sensitive_features`."""
        return self.fitted_.model.reads_sensitive

    @property
    def columns_(self) -> dict[str, str]:
        """How each column of X was understood."""
        return self.fitted_.columns

    @property
    def history_(self) -> dict[str, NDArray[np.float64]]:
        """The loss per epoch, and a budget's candidates."""
        return self.fitted_.history

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns of X, if it had any."""
        if not self.fitted_.schema.has_names:
            raise AttributeError("feature_names_in_ needs an X with column names.")
        return np.array(list(self.columns_), dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags


class FairTransformer(TransformerMixin, FairEstimator):  # type: ignore[misc]
    """What `FairEncoder` and `Eraser` share."""

    output = REPRESENTATION

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name the output's columns: z0, z1 and so on, or X's own for an eraser.

        Parameters
        ----------
        input_features : ignored
            It is there for scikit-learn.

        Returns
        -------
        ndarray of str
        """
        return np.array(fitted_of(self).z_names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def fitted_of(estimator: FairEstimator) -> Fitted:
    """The estimator's model, set to run with its present device and progress."""
    check_is_fitted(estimator)
    fitted = estimator.fitted_
    if isinstance(fitted.reader, TableReader):
        return fitted
    return replace(
        fitted, options=options_of(estimator.get_params(deep=False), fitted.seed)
    )


def adopt(estimator: FairEstimator, outcome: Outcome) -> None:
    estimator.fitted_ = outcome.fitted
    estimator.certifying_rows_ = outcome.certifying_rows
    estimator.representative_rows_ = outcome.representative_rows


def fitter_for(estimator: FairEstimator, X: Any, *roles: Any) -> Fitter:
    """`roles` are y, the attributes, ids and weights, as `gather` takes them."""
    options = options_of(estimator.get_params(deep=False))
    purpose = Purpose(
        estimator.output,
        estimator.pos_label,
        estimator.selection_rate,
        estimator.class_weight,
        stated_weights(estimator.preserve),
    )
    purpose.check()
    if purpose.output == REPRESENTATION:
        roles = (Targets(roles[0], bool(purpose.preserve)), *roles[1:])
    reader: Reader = TableReader()
    if estimator.backbone is not None or estimator.fine_tune or looks_like_images(X):
        from fairneck.neural.freezing import pretrained_reader

        paths = gather(image_table(X), *roles)
        # The objective is checked before the slow work of loading a backbone and
        # decoding.
        objective_for(estimator.objective, paths, estimator.decides)
        reader = pretrained_reader(
            estimator.backbone, estimator.image_size, paths.X.iloc[:, 0]
        )
    sample = reader.gather(
        X, roles, replace(options, tunes_backbone=estimator.fine_tune)
    )
    if estimator.fine_tune and is_under_torchrun():
        from fairneck.neural.ranks import agreed_options

        settings = {
            name: repr(value)
            for name, value in estimator.get_params().items()
            if name not in _OWN_TO_EACH_RANK
        }
        options = agreed_options(options, (sample.digest(), settings))
    return Fitter(
        sample,
        options,
        purpose,
        reader,
        estimator.fine_tune,
        estimator.validation_fraction,
        estimator.certify_fraction,
        with_score_types(
            estimator.estimator, sample, estimator.column_types or {}, estimator.decides
        ),
        estimator.reads_sensitive,
        estimator.estimator,
    )
