"""Which rows a fitted model is measured on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairneck.data.sample import Rows, Sample, id_text
from fairneck.errors import InputError
from fairneck.estimators.base import FairEstimator, fitted_of
from fairneck.estimators.eraser import Eraser
from fairneck.models.fitted import Fitted

_ARGUMENTS = ("X", "y", "sensitive_features", "private_features", "ids")


@dataclass(frozen=True)
class HeldOut:
    """The `parts` are the rows of `fit`, new ones, or both in that order.

    Figures are from the last part: from all of it if it is new, and otherwise from the
    rows that `fit` has `kept_aside`.
    """

    parts: list[Sample]
    kept_aside: Rows | None = None

    @classmethod
    def of(
        cls, estimator: FairEstimator, own: Sample | None, new: Sample | None
    ) -> Self:
        """Rows that would flatter the model are refused."""
        fitted = fitted_of(estimator)
        parts = [each for each in (own, new) if each is not None]
        if not parts:
            raise InputError("Pass the rows that fit was given, or new ones as test=.")
        if fitted.id_column is not None and parts[-1].ids is None:
            raise InputError(
                "The model was fitted with ids, and a person counts once. Pass ids= "
                "(--id); if each row is another person, pass ids=range(len(X)) "
                "(--distinct-people)."
            )
        if new is None:
            return cls(parts, _kept_aside(estimator, fitted, parts[0]))
        fitted.read_unseen(new)
        if own is not None:
            _check_apart(own, new)
        elif new.sensitive is None and new.private is None:
            raise InputError(
                "A report needs an attribute. Pass sensitive_features or "
                "private_features in test= (--sensitive, --private)."
            )
        return cls(parts)

    @property
    def are_new(self) -> bool:
        return self.kept_aside is None

    @property
    def sample(self) -> Sample:
        """The held-out rows alone."""
        last = self.parts[-1]
        return last if self.kept_aside is None else last.take(self.kept_aside)

    @property
    def places(self) -> Rows | None:
        """Theirs among the rows of all the parts, or None if there are no others."""
        if len(self.parts) == 1:
            return self.kept_aside
        own, new = self.parts
        return len(own) + np.arange(len(new))

    def origin(self, fitted: Fitted) -> dict[str, str]:
        """For a report's provenance."""
        source = "New rows, apart from those that fit was given."
        if not self.are_new:
            source = "Rows that fit kept aside, mixed as the whole table is."
        if not self.are_new and fitted.choosing_sketch:
            source += (
                " They were not trained on, but they chose among the candidate models, "
                "so new rows are the stricter check."
            )
        origin = {"measured_on": source, "model_sha256": fitted.fingerprint}
        if len(self.parts) > 1:
            origin["test_sha256"] = self.parts[-1].digest()
        return origin


def gather_test(fitted: Fitted, test: Mapping[str, Any]) -> Sample:
    # A misspelt key would leave its attribute unchecked. Weights count in no figure.
    unknown = [key for key in test if key not in (*_ARGUMENTS, "sample_weight")]
    if unknown or test.get("X") is None:
        raise InputError(
            f"test needs the key 'X', and may have {_ARGUMENTS[1:]}. It has "
            f"{list(test)[:10]}."
        )
    return fitted.gather(*map(test.get, _ARGUMENTS))


def _kept_aside(estimator: FairEstimator, fitted: Fitted, own: Sample) -> Rows:
    # A loaded model does not know them.
    rows: Rows = getattr(estimator, "representative_rows_", np.empty(0, dtype=np.intp))
    if not len(rows) or len(own) != fitted.rows["given"]:
        is_eraser = isinstance(estimator, Eraser)
        setting = "audit_fraction=0.4" if is_eraser else "certify_fraction=0.2"
        raise InputError(
            "There are no held-out rows to score on. Pass test=, or fit these rows "
            f"with {setting}."
        )
    # In another order, the same positions would be rows that the model was fitted on.
    fitted.read_unfitted(own.take(rows))
    return rows


def _check_apart(own: Sample, new: Sample) -> None:
    if own.ids is None or new.ids is None:
        return
    if shared := set(id_text(own.ids).to_pylist()) & set(id_text(new.ids).to_pylist()):
        raise InputError(
            f"{len(shared):,} people are in both the training and the test rows. "
            "Split by person."
        )
