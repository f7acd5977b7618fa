"""FairClassifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from fairneck.data.sample import Sample
from fairneck.estimators.base import FairEstimator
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
        """Probabilities shifted to meet the budget, so no longer calibrated. `predict` takes the largest."""
        table = self._read_new(self._gather(X))
        return self._decider.probabilities(table)

    def _for_evaluation(self, sample: Sample, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray(self.classes_[self._decider.probabilities(self._read(sample)).argmax(axis=1)])

    @property
    def _decider(self) -> Probe | Rule:
        assert not isinstance(self.fitted_.model, Encoder)
        return self.fitted_.model

    @property
    def classes_(self) -> NDArray[Any]:
        target = self.fitted_.roles.target
        assert target is not None
        labels = target.variables[0].labels
        return np.array(labels, dtype=object if any(isinstance(label, str) for label in labels) else None)
