"""Everything that a fitted estimator needs to answer: from a table to a channel or to decisions."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from fairneck.data.features import Features
from fairneck.data.roles import ODDS, PARITY
from fairneck.data.schema import Table
from fairneck.maths.channel import Channel
from fairneck.networks.scores import Floats, Scorer
from fairneck.networks.stack import Stack

TARGET = "target"
SOFTNESS = 0.005


@dataclass(frozen=True)
class Encoder:
    """A stack of one on features or on scores. `scale` is the prior's, gamma."""

    inputs: Features | Scorer
    stack: Stack
    reads_sensitive: bool = False
    scale: float = 1.0
    decodes_given_sensitive: bool = False

    def channel(self, table: Table, sensitive: NDArray[np.float32] | None = None) -> Channel:
        """In float64, so that a row's result does not depend on the rows beside it."""
        shape = (1, self.stack.shape.latent, len(table))
        channel = Channel(torch.empty(shape, dtype=torch.float64), torch.empty(shape, dtype=torch.float64))
        # Dense features should stay in cache; trees want many rows for each fold.
        size = 32_768 if isinstance(self.inputs, Scorer) else 2048
        for start in range(0, len(table), size):
            rows = slice(start, start + size)
            part = table.take(rows)
            dense = self.inputs.features(self.inputs(part)) if isinstance(self.inputs, Scorer) else self.inputs(part)
            dense = with_sensitive(dense, None if sensitive is None else sensitive[rows])
            result = self.stack.encode(torch.from_numpy(dense).double())
            channel.mean[..., rows] = result.mean * self.scale
            channel.log_variance[..., rows] = result.log_variance + 2 * np.log(self.scale)
        return channel


def with_sensitive(dense: NDArray[np.float32], sensitive: NDArray[np.float32] | None) -> NDArray[np.float32]:
    return dense if sensitive is None else np.hstack([dense, np.nan_to_num(sensitive)])


@dataclass(frozen=True)
class Probe:
    """A logistic regression on an encoder's means: how a published objective makes decisions."""

    encoder: Encoder
    weight: Floats
    bias: Floats

    def probabilities(self, table: Table) -> Floats:
        return np.asarray(softmax(self.encoder.channel(table).mean[0].T.numpy() @ self.weight + self.bias, axis=1))


@dataclass(frozen=True)
class Rule:
    """P(y | x), less a price for each cell that the row is likely to be in: how a budget makes decisions.

    `prices` is (cells, classes), with the cells of `fields` one after another.
    """

    scorer: Scorer
    fields: list[str]
    prices: Floats

    def probabilities(self, table: Table) -> Floats:
        return self.from_scores(self.scorer(table))

    def from_scores(self, scores: dict[str, Floats]) -> Floats:
        adjusted = scores[TARGET][:, 0] - cell_probabilities(scores, self.fields) @ self.prices
        # A soft floor at zero keeps the order of the rows, which clipping would lose.
        positive = np.logaddexp(0, np.maximum(adjusted / SOFTNESS, -600))
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))


def score_for(field: str, names: Collection[str]) -> str:
    """A field with no score of its own is about S, whose one score is under ODDS or PARITY."""
    return field if field in names else ODDS if ODDS in names else PARITY


def cell_probabilities(scores: dict[str, Floats], fields: list[str]) -> Floats:
    """P(cell | x) as (rows, cells), in the order of each field's `Contrast.cells`."""
    target = scores[TARGET][:, 0]
    parts = [target[:, :0]]
    for field in fields:
        groups = scores[score_for(field, scores)]
        joint = groups * target[:, :, None] if groups.shape[1] > 1 else groups
        parts.append(
            joint.reshape(len(target), joint.shape[1] * joint.shape[2]) if field == ODDS else joint.sum(axis=1)
        )
    return np.hstack(parts)
