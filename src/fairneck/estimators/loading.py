"""Open a saved estimator."""

import os
from pathlib import Path
from typing import Any

from fairneck.estimators import model_file
from fairneck.estimators.classifier import FairClassifier
from fairneck.estimators.encoder import FairEncoder


def load(path: str | os.PathLike[str]) -> FairEncoder | FairClassifier:
    """Read a file written by `save`. No code in it is run."""
    contents = model_file.read(Path(path))
    parameters: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in contents.parameters.items()
    }
    estimator = (FairClassifier if contents.estimator == "FairClassifier" else FairEncoder)(**parameters)
    estimator.fitted_ = contents.fitted
    return estimator
