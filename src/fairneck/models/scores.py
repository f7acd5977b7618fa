"""Estimates of P(Y | x) and P(group | x). The best fair representation depends on x through these alone."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairneck.data.schema import Table
from fairneck.models.features import CLIP
from fairneck.models.trees import Trees

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

Floats = NDArray[np.float64]

TARGET = "target"
# Keeps the log-odds that a network reads finite.
_LEAST_PROBABILITY = 1e-3
# Trees see a missing number as one below all others.
MISSING_NUMBER = -1e7


@dataclass(frozen=True)
class Booster:
    """A linear model of the numbers, and trees on its errors. Two classes share one output."""

    weight: Floats
    bias: Floats
    trees: Trees

    def __call__(self, values: NDArray[np.float32]) -> Floats:
        raw: Floats = self.bias + self.trees(values)
        return (
            raw
            + linear_inputs(values, len(self.weight)).astype(np.float64) @ self.weight
        )


@dataclass(frozen=True)
class Score:
    """One booster per fold. With `n_given_classes`, the score is of P(group | x, y) for each class y."""

    name: str
    is_continuous: bool
    n_given_classes: int
    boosters: list[Booster]

    @property
    def width(self) -> int:
        """The classes, or 1 for a number."""
        return 1 if self.is_continuous else max(2, self.boosters[0].trees.n_outputs)

    def __call__(self, table: Table, folds: NDArray[np.intp]) -> Floats:
        """(rows, given classes or 1, classes). A continuous target gives its standardised mean instead."""
        width = self.boosters[0].trees.n_outputs
        raw = np.empty((len(table), max(1, self.n_given_classes), width))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            for given in range(raw.shape[1]):
                values = booster_inputs(
                    table.take(rows), np.full(len(rows), given), self.n_given_classes
                )
                raw[rows, given] = self.boosters[fold](values)
        if self.is_continuous:
            return raw
        return softmax(np.concatenate([0 * raw, raw], axis=-1) if width == 1 else raw)


@dataclass(frozen=True)
class Scorer:
    """A hash of each row picks the fold whose boosters score it, and those never saw that row.

    So fitted rows and new rows are scored alike, and a limit that holds for one holds for the other.
    """

    scores: list[Score]

    @property
    def n_folds(self) -> int:
        return len(self.scores[0].boosters)

    def __call__(
        self, table: Table, folds: NDArray[np.intp] | None = None
    ) -> dict[str, Floats]:
        folds = fold_of(table, self.n_folds) if folds is None else folds
        return {score.name: score(table, folds) for score in self.scores}

    def features(
        self, table: Table, folds: NDArray[np.intp] | None = None
    ) -> NDArray[np.float32]:
        """The scores as a network's input: probabilities and log-odds, both of about unit scale."""
        parts = []
        for score, values in zip(self.scores, self(table, folds).values(), strict=True):
            if not score.is_continuous:
                values = values[..., 1:] if score.width == 2 else values
                odds = (values + _LEAST_PROBABILITY) / (1 + _LEAST_PROBABILITY - values)
                values = np.concatenate([4 * values - 2, np.log(odds) / 2], axis=-1)
            parts.append(values.reshape(len(values), values.shape[1] * values.shape[2]))
        return np.hstack(parts).astype(np.float32)

    def export(self, graph: "Graph", table: "GraphTable") -> dict[str, list[str]]:
        """Each score's float64 (rows, classes), once for each given class."""
        from fairneck.models.export.scores import (
            export_scores,
        )  # It needs the onnx extra.

        return export_scores(graph, self, table)

    def export_features(self, graph: "Graph", table: "GraphTable") -> list[str]:
        parts = []
        for score, by_class in zip(
            self.scores, self.export(graph, table).values(), strict=True
        ):
            for values in by_class:
                if score.is_continuous:
                    parts.append(values)
                    continue
                values = graph.columns(values, [1]) if score.width == 2 else values
                odds = graph(
                    "Div",
                    graph("Add", values, _LEAST_PROBABILITY),
                    graph("Sub", 1 + _LEAST_PROBABILITY, values),
                )
                parts += [
                    graph("Sub", graph("Mul", values, 4.0), 2.0),
                    graph("Div", graph("Log", odds), 2.0),
                ]
        return [graph.cast(part, np.float32) for part in parts]


def softmax(logits: Floats) -> Floats:
    """Over the last axis."""
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


def fold_of(table: Table, n_folds: int) -> NDArray[np.intp]:
    return (table.routes() % n_folds).astype(np.intp)


def booster_inputs(
    table: Table, given: NDArray[np.int64], n_given_classes: int
) -> NDArray[np.float32]:
    """The given class as indicators, then the numbers, then the category codes."""
    numbers = np.where(
        np.isnan(table.numbers), np.float32(MISSING_NUMBER), table.numbers
    )
    return np.hstack(
        [given[:, None] == np.arange(n_given_classes), numbers, table.codes],
        dtype=np.float32,
    )


def linear_inputs(values: NDArray[np.float32], n_numbers: int) -> NDArray[np.float32]:
    numbers = values[:, :n_numbers]
    return np.where(numbers == MISSING_NUMBER, np.float32(0), numbers.clip(-CLIP, CLIP))
