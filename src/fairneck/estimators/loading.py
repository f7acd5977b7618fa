"""Open a saved estimator."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.schema import Table
from fairneck.estimators.checks import options_of
from fairneck.estimators.classifier import FairClassifier
from fairneck.estimators.encoder import FairEncoder
from fairneck.models import model_file
from fairneck.models.model_file import Fitted
from fairneck.models.scores import Scorer
from fairneck.networks.model import Encoder, Rule

_BLANK_ROWS = 16


def load(path: str | os.PathLike[str]) -> FairEncoder | FairClassifier:
    """Read a file written by `save`. No code in it is run."""
    contents = model_file.read(Path(path))
    parameters: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in contents.parameters.items()
    }
    with model_file.blaming(Path(path)):
        kind = (
            FairEncoder
            if isinstance(contents.fitted.model, Encoder)
            else FairClassifier
        )
        estimator = kind(**parameters)
        estimator.fitted_ = contents.fitted
        options_of(estimator.get_params(deep=False), contents.fitted.seed)
        _rehearse(contents.fitted)
    return estimator


def _rehearse(fitted: Fitted) -> None:
    """Answer some blank rows now, so that parts which do not fit together fail here and not in use."""
    schema, model = fitted.schema, fitted.model
    if not all(
        np.isfinite([each.mean, each.reach, each.rare_share]).all()
        and each.scale > 0
        and each.rare_share >= 0
        for each in schema.columns
    ):
        raise ValueError("a column has no scale")
    table = Table(
        np.zeros((_BLANK_ROWS, len(schema.numbers)), np.float32),
        np.zeros((_BLANK_ROWS, len(schema.categories)), np.int32),
    )
    inputs = (
        model.scorer
        if isinstance(model, Rule)
        else (model if isinstance(model, Encoder) else model.encoder).inputs
    )
    if isinstance(inputs, Scorer):
        sizes = [
            size
            for score in inputs.scores
            for each in score.boosters
            for size in (score.n_given_classes, each.trees.n_outputs)
        ]
        if not 0 <= min(sizes) <= max(sizes) <= MAX_GROUPS:
            raise ValueError("a score has too many classes")
        inputs(table, np.arange(_BLANK_ROWS) % inputs.n_folds)
    elif inputs.class_counts != schema.class_counts:
        raise ValueError("the features do not match the columns")
    if isinstance(model, Encoder):
        width = (
            len(fitted.roles.sensitive.first_groups)
            if fitted.roles.sensitive and model.reads_sensitive
            else 0
        )
        if not model.scale > 0 or not min(model.stack.blurs) >= 0:
            raise ValueError("the noise has no scale")
        answers = (
            model.channel(table, np.zeros((_BLANK_ROWS, width), np.float32))
            .sample(torch.ones(1))
            .numpy()
        )
    else:
        answers = model.probabilities(table)
        if fitted.roles.target is None or answers.shape[1] != len(
            fitted.roles.target.variables[0].labels
        ):
            raise ValueError("the answers do not match the classes")
    if not np.isfinite(answers).all():
        raise ValueError("its answers are not numbers")
