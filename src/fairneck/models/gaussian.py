"""The noisy encoder, and the classifier that reads its means."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from fairneck.certificates.evidence import ChannelEvidence, DecisionEvidence
from fairneck.data.schema import Table
from fairneck.maths.channel import Channel
from fairneck.maths.margins import Floats
from fairneck.models.features import Features
from fairneck.models.noise import seeded_noise
from fairneck.models.protocol import Noise
from fairneck.models.scores import Scorer, softmax

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

# Below this, the densities that a certificate needs would lose their precision.
LEAST_LOG_VARIANCE = -12.0
# Features should stay in cache; trees want many rows at a time.
_FEATURE_ROWS = 2048
_SCORE_ROWS = 32_768


@dataclass(frozen=True)
class Layer:
    """`weight` is (inputs, outputs)."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]


@dataclass(frozen=True)
class GaussianEncoder:
    """A perceptron that gives each row the mean and the variance of its Z.

    With inner noise, the perceptron gives the mean alone and `log_variance` is the same for all rows. That noise is
    "additive", added to the inputs at `input_noise`, or "propagated", as further inputs. `ceiling` caps the
    log-variance (Gronowski's eq. 5.21), `blur` is the variance of extra noise, and `scale` is the unit of Z.
    """

    inputs: Features | Scorer
    layers: list[Layer]
    activation: Literal["relu", "tanh"]
    ceiling: float
    blur: float = 0.0
    scale: float = 1.0
    reads_sensitive: bool = False
    noise: Literal["gaussian", "additive", "propagated"] = "gaussian"
    log_variance: NDArray[np.float32] | None = None
    input_noise: NDArray[np.float32] | None = None

    decides = False
    hides_scores = False

    @property
    def n_outputs(self) -> int:
        width = len(self.layers[-1].bias)
        return width // 2 if self.log_variance is None else width

    @property
    def n_inner(self) -> int:
        """How many standard normal draws a row takes inside the perceptron."""
        return {
            "gaussian": 0,
            "additive": len(self.layers[0].weight),
            "propagated": self.n_outputs,
        }[self.noise]

    def apply(self, table: Table, noise: Noise) -> NDArray[np.float32]:
        z = np.empty((len(table), self.n_outputs), dtype=np.float32)
        for rows in self._chunks(len(table)):
            last, inner = np.hsplit(
                noise(rows, self.n_outputs + self.n_inner), [self.n_outputs]
            )
            z[rows] = self._channel(table.take(rows), inner).sample(last)
        return z

    def evidence(self, table: Table, seed: int) -> ChannelEvidence:
        # A row and its one draw of inner noise are a row of a Gaussian channel with the same Z, so the bound holds.
        return ChannelEvidence(
            self.channel(table, seeded_noise(np.random.default_rng([seed, 1]))), seed
        )

    def channel(self, table: Table, noise: Noise | None = None) -> Channel:
        """The law of Z for each row, given one draw of any inner `noise`. Without it, the inner noise is zero."""
        shape = (len(table), self.n_outputs)
        channel = Channel(np.empty(shape), np.empty(shape))
        for rows in self._chunks(len(table)):
            inner = (
                noise(rows, self.n_inner)
                if noise
                else np.zeros((rows.stop - rows.start, self.n_inner))
            )
            part = self._channel(table.take(rows), inner)
            channel.mean[rows] = part.mean
            channel.log_variance[rows] = part.log_variance
        return channel

    def channel_at(self, values: Floats) -> Channel:
        """From the perceptron's own inputs."""
        for at, layer in enumerate(self.layers):
            if at:
                values = (
                    np.maximum(values, 0)
                    if self.activation == "relu"
                    else np.tanh(values)
                )
            values = values @ layer.weight + layer.bias
        if self.log_variance is None:
            mean, raw = np.hsplit(values, 2)
        else:
            mean = values
            raw = np.broadcast_to(self.log_variance.astype(np.float64), values.shape)
        capped = np.maximum(-np.logaddexp(-raw, -self.ceiling), LEAST_LOG_VARIANCE)
        log_variance = np.log(np.exp(capped) + self.blur) if self.blur else capped
        return Channel(mean * self._unit, log_variance + 2 * math.log(self._unit))

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        values = self._export_inputs(graph, table)
        draws = np.arange(self.n_outputs + self.n_inner)
        noise = graph.normal_noise(graph.columns(values, 0 * draws), len(draws))
        inner = graph.columns(noise, draws[self.n_outputs :]) if self.n_inner else None
        mean, variance = self._export_channel(graph, values, inner)
        last = graph.columns(noise, draws[: self.n_outputs])
        return graph("Add", mean, graph("Mul", graph("Sqrt", variance), last))

    def export_mean(self, graph: "Graph", table: "GraphTable") -> str:
        return self._export_channel(graph, self._export_inputs(graph, table), None)[0]

    @property
    def _unit(self) -> float:
        # Shrinking a blurred Z towards the prior's mean keeps it at the prior's scale.
        return self.scale / (1 + self.blur)

    def _chunks(self, n_rows: int) -> list[slice]:
        size = _SCORE_ROWS if isinstance(self.inputs, Scorer) else _FEATURE_ROWS
        return [
            slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)
        ]

    def _channel(self, table: Table, inner: Floats) -> Channel:
        """In float64, so that a row's result does not depend on the rows beside it."""
        sensitive = table.sensitive if self.reads_sensitive else None
        values = with_sensitive(self.inputs.features(table), sensitive).astype(
            np.float64
        )
        if self.noise == "propagated":
            values = np.hstack([values, inner])
        elif self.input_noise is not None:
            values += self.input_noise * inner
        return self.channel_at(values)

    def _export_inputs(self, graph: "Graph", table: "GraphTable") -> str:
        parts = self.inputs.export_features(graph, table)
        return graph.cast(
            graph.beside(parts + (table.sensitive if self.reads_sensitive else [])),
            np.float64,
        )

    def _export_channel(
        self, graph: "Graph", values: str, inner: str | None
    ) -> tuple[str, str]:
        """`channel_at`, as the mean and the variance."""
        weights = [layer.weight for layer in self.layers]
        if self.noise == "propagated" and inner is None:
            weights[0] = weights[0][: -self.n_inner]
        elif self.noise == "propagated" and inner:
            values = graph.beside([values, inner])
        elif self.input_noise is not None and inner:
            values = graph(
                "Add", values, graph("Mul", inner, self.input_noise.astype(np.float64))
            )
        for at, (weight, layer) in enumerate(zip(weights, self.layers, strict=True)):
            if at:
                values = (
                    graph("Max", values, 0.0)
                    if self.activation == "relu"
                    else graph("Tanh", values)
                )
            values = graph.affine(values, weight, layer.bias)
        if self.log_variance is None:
            mean, raw = (
                graph.columns(values, half)
                for half in np.arange(2 * self.n_outputs).reshape(2, -1)
            )
        else:
            mean = values
            raw = graph("Identity", self.log_variance.astype(np.float64))
        capped = graph(
            "Div",
            1.0,
            graph("Add", graph("Exp", graph("Neg", raw)), np.exp(-self.ceiling)),
        )
        variance = graph(
            "Add", graph("Max", capped, np.exp(LEAST_LOG_VARIANCE)), float(self.blur)
        )
        return graph("Mul", mean, self._unit), graph("Mul", variance, self._unit**2)


def with_sensitive(
    features: NDArray[np.float32], sensitive: NDArray[np.float32] | None
) -> NDArray[np.float32]:
    """A missing attribute reads as zeros."""
    return (
        features
        if sensitive is None
        else np.hstack([features, np.nan_to_num(sensitive)])
    )


@dataclass(frozen=True)
class Probe:
    """A logistic regression on an encoder's means: how a published objective makes decisions."""

    encoder: GaussianEncoder
    weight: Floats
    bias: Floats

    decides = True
    reads_sensitive = False
    hides_scores = False

    @property
    def n_outputs(self) -> int:
        return len(self.bias)

    def apply(self, table: Table, noise: Noise | None = None) -> Floats:
        return softmax(self.encoder.channel(table).mean @ self.weight + self.bias)

    def evidence(self, table: Table, seed: int) -> DecisionEvidence:
        return DecisionEvidence(self.apply(table))

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        return graph(
            "Softmax",
            graph.affine(
                self.encoder.export_mean(graph, table), self.weight, self.bias
            ),
            axis=1,
        )
