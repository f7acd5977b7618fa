"""FairClassifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from fairneck.data.sample import Sample
from fairneck.data.variables import UNKNOWN
from fairneck.errors import InputError
from fairneck.estimators.base import FairEstimator
from fairneck.io.cells import label_codes
from fairneck.networks.model import Encoder, Probe, Rule


class FairClassifier(ClassifierMixin, FairEstimator):  # type: ignore[misc]
    """Deterministic decisions that need no attribute. Its own gaps are bounded on held-out rows.

    It takes the objectives and settings of `FairEncoder`.
    """

    decides = True

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, in the labels that `fit` was given."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Probabilities shifted to meet the budget, so no longer calibrated. `predict` takes the largest.

        Under a limit on attackers they depend on the decision alone, since finer ones would give the attribute away.
        """
        table = self._read_new(self._gather(X))
        return self._decider.probabilities(table)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right decisions, among the rows whose class is known. Classes match as they do in `fit`."""
        sample = self._gather(X, y, None, None, None, sample_weight)
        target = self.fitted_.roles.target
        assert target is not None
        assert sample.y is not None
        truth = label_codes(
            sample.y.iloc[:, 0], target.variables[0].keys, len(self.classes_), UNKNOWN
        )
        known = truth != UNKNOWN
        if not (truth[known] < len(self.classes_)).any():
            raise InputError(
                f"y has none of the classes {self.classes_.tolist()[:10]}. Use the labels of fit."
            )
        decisions = self._decider.probabilities(self._read_new(sample)).argmax(axis=1)
        return float(
            np.average((decisions == truth)[known], weights=sample.row_weights[known])
        )

    def _for_evaluation(self, sample: Sample, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray(
            self.classes_[
                self._decider.probabilities(self._read(sample)).argmax(axis=1)
            ]
        )

    @property
    def _decider(self) -> Probe | Rule:
        assert not isinstance(self.fitted_.model, Encoder)
        return self.fitted_.model

    @property
    def classes_(self) -> NDArray[Any]:
        target = self.fitted_.roles.target
        assert target is not None
        labels = target.variables[0].labels
        return np.array(
            labels,
            dtype=object if any(isinstance(label, str) for label in labels) else None,
        )
