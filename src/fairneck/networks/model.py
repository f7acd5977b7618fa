"""Everything that a fitted estimator needs to answer: from a table to a channel or to decisions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from fairneck.data.features import Features
from fairneck.data.roles import ODDS, PARITY
from fairneck.data.schema import Table
from fairneck.models.scores import Floats, Scorer
from fairneck.networks.lookup import Lookup
from fairneck.neural.channel import Channel
from fairneck.neural.stack import Stack

TARGET = "target"
SOFTNESS = 0.005
# S as features, for an encoder that reads it.
Given = NDArray[np.float32] | None
# From some rows and a width to their standard normal draws, as (width, rows).
Noise = Callable[[slice, int], Tensor]


@dataclass(frozen=True)
class Encoder:
    """A stack of one on features or on scores. `scale` is the prior's, gamma."""

    inputs: Features | Scorer
    stack: Stack
    reads_sensitive: bool = False
    scale: float = 1.0
    decodes_given_sensitive: bool = False

    def channel(
        self, table: Table, sensitive: Given = None, noise: Noise | None = None
    ) -> Channel:
        """The law of Z for each row, given one draw of any inner `noise`. Without it, the inner noise is zero."""
        shape = (1, self.stack.shape.latent, len(table))
        channel = Channel(
            torch.empty(shape, dtype=torch.float64),
            torch.empty(shape, dtype=torch.float64),
        )
        n_inner = self.stack.shape.n_inner
        for rows in self._chunks(len(table)):
            part = self._channel(
                table,
                sensitive,
                rows,
                noise(rows, n_inner) if noise and n_inner else None,
            )
            channel.mean[..., rows] = part.mean * self.scale
            channel.log_variance[..., rows] = part.log_variance + 2 * np.log(self.scale)
        return channel

    def sample(
        self, table: Table, sensitive: Given, noise: Noise
    ) -> NDArray[np.float32]:
        """One Z per row, as (rows, latent)."""
        latent, n_inner = self.stack.shape.latent, self.stack.shape.n_inner
        z = torch.empty(len(table), latent, dtype=torch.float32)
        for rows in self._chunks(len(table)):
            last, inner = noise(rows, latent + n_inner).split([latent, n_inner])
            z[rows] = (
                self._channel(table, sensitive, rows, inner if n_inner else None)
                .sample(last)[0]
                .T
                * self.scale
            )
        return z.numpy()

    def _chunks(self, n_rows: int) -> list[slice]:
        # Features should stay in cache; trees want many rows for each fold.
        size = (
            32_768
            if isinstance(self.inputs, Scorer)
            else 8192
            if self._lookup
            else 2048
        )
        return [
            slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)
        ]

    @torch.no_grad()
    def _channel(
        self, table: Table, sensitive: Given, rows: slice, inner: Tensor | None
    ) -> Channel:
        """In float64, so that a row's result does not depend on the rows beside it."""
        part = table.take(rows)
        if self._lookup:
            return self.stack.channel_of(
                self.stack.encoder.after_first(self._lookup(part).T[None])
            )
        dense = (
            self.inputs.features(self.inputs(part))
            if isinstance(self.inputs, Scorer)
            else self.inputs(part)
        )
        dense = with_sensitive(dense, None if sensitive is None else sensitive[rows])
        channel: Channel = self.stack(torch.from_numpy(dense).double(), inner)
        return channel

    @cached_property
    def _lookup(self) -> Lookup | None:
        shape = self.stack.shape
        if isinstance(self.inputs, Scorer) or self.reads_sensitive or shape.n_inner:
            return None
        weight, bias, *_ = (
            values.detach()[0] for values in self.stack.encoder.parameters()
        )
        return Lookup.of(self.inputs, weight, bias[:, 0])


def seeded_noise(rng: np.random.Generator) -> Noise:
    """For measuring only: whoever knows the seed can take this noise off."""
    return lambda rows, width: torch.from_numpy(
        rng.standard_normal((width, rows.stop - rows.start))
    )


def with_sensitive(dense: NDArray[np.float32], sensitive: Given) -> NDArray[np.float32]:
    return dense if sensitive is None else np.hstack([dense, np.nan_to_num(sensitive)])


@dataclass(frozen=True)
class Probe:
    """A logistic regression on an encoder's means: how a published objective makes decisions."""

    encoder: Encoder
    weight: Floats
    bias: Floats

    def probabilities(self, table: Table) -> Floats:
        return np.asarray(
            softmax(
                self.encoder.channel(table).mean[0].T.numpy() @ self.weight + self.bias,
                axis=1,
            )
        )


@dataclass(frozen=True)
class Rule:
    """P(y | x), less a price for each cell that the row is likely to be in: how a budget makes decisions.

    `prices` is (cells, classes), with the cells of `fields` one after another. Scores give the groups away, so
    under a limit on attackers the probabilities are the decision's row of `by_decision`.
    """

    scorer: Scorer
    fields: list[str]
    prices: Floats
    by_decision: Floats | None = None

    def probabilities(self, table: Table) -> Floats:
        return self.from_scores(self.scorer(table))

    def from_scores(self, scores: dict[str, Floats]) -> Floats:
        adjusted = (
            scores[TARGET][:, 0] - cell_probabilities(scores, self.fields) @ self.prices
        )
        if self.by_decision is not None:
            return np.asarray(self.by_decision[adjusted.argmax(axis=1)])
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
            joint.reshape(len(target), joint.shape[1] * joint.shape[2])
            if field == ODDS
            else joint.sum(axis=1)
        )
    return np.hstack(parts)
