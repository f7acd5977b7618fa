"""Estimates of P(Y | x) and P(group | x).

The best fair rule depends on x through these.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairneck.cores import in_threads, n_threads
from fairneck.data.schema import Table
from fairneck.maths.margins import Floats
from fairneck.models.features import CLIP
from fairneck.models.trees import Trees

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable
    from fairneck.models.own.score import OwnScore

TARGET = "target"
SENSITIVE = "sensitive"
# Trees see a missing number as one below all others.
MISSING_NUMBER = -1e7
# Keeps the log-odds that a network reads finite.
_LEAST_PROBABILITY = 1e-3
# Fewer rows than the first are not worth a thread, and more than the second fill
# memory.
_LEAST_ROWS = 2048
_MOST_ROWS = 32_768

Scores = dict[str, Floats]


@dataclass(frozen=True)
class Booster:
    """A linear model, and trees on its errors. Two classes share one output.

    Each of the `encodings` is (codes, width), and turns a category into numbers.
    Without them, the trees read the codes themselves. `centre` is the mean of the
    linear model's inputs, from which explanations measure.
    """

    weight: Floats
    bias: Floats
    trees: Trees
    encodings: list[NDArray[np.float32]] | None = None
    centre: Floats | None = None

    def __call__(
        self, numbers: NDArray[np.float32], codes: NDArray[np.int32]
    ) -> Floats:
        values = booster_inputs(numbers, codes, self.encodings)
        linear = linear_inputs(values[:, : len(self.weight)]).astype(np.float64)
        return np.asarray(self.bias + self.trees(values) + linear @ self.weight)


@dataclass(frozen=True)
class Score:
    """The average of some boosters.

    With `n_given_classes`, it is of P(group | x, y).
    """

    name: str
    is_continuous: bool
    n_given_classes: int
    boosters: list[Booster]

    @property
    def width(self) -> int:
        """The classes, or 1 for a number."""
        return 1 if self.is_continuous else max(2, self.boosters[0].trees.n_outputs)

    def __call__(self, table: Table, folds: NDArray[np.intp] | None) -> Floats:
        """(rows, given classes or 1, classes). A continuous target gives its mean.

        With `folds`, each row is scored by that one booster alone.
        """
        n_outputs = self.boosters[0].trees.n_outputs
        raw = np.zeros((len(table), max(1, self.n_given_classes), n_outputs))
        for given in range(raw.shape[1]):
            numbers = score_numbers(
                table, np.full(len(table), given), self.n_given_classes
            )
            for fold, booster in enumerate(self.boosters):
                if folds is None:
                    raw[:, given] += booster(numbers, table.codes) / len(self.boosters)
                elif len(rows := np.flatnonzero(folds == fold)):
                    raw[rows, given] = booster(numbers[rows], table.codes[rows])
        return raw if self.is_continuous else probabilities(raw)


@dataclass(frozen=True)
class Scorer:
    """The target's score comes first, and may be the user's own.

    One that `reads_sensitive` is given each row's group, which then is its own score.
    Its `group_shares` are those of the fitted people, from which explanations measure.
    One that `is_routed`, as in format 1, lets a hash of the row pick a single booster.
    """

    scores: "list[Score | OwnScore]"
    reads_sensitive: bool = False
    is_routed: bool = False
    group_shares: Floats | None = None

    @property
    def conditions(self) -> list[str]:
        """What a certificate must take on trust about these scores."""
        first = self.scores[0]
        return [] if isinstance(first, Score) else first.source.conditions

    @property
    def n_folds(self) -> int:
        return max(
            len(each.boosters) for each in self.scores if isinstance(each, Score)
        )

    def __call__(self, table: Table, folds: NDArray[np.intp] | None = None) -> Scores:
        if self.is_routed:
            folds = (table.routes() % self.n_folds).astype(np.intp)

        def score_rows(rows: slice) -> list[Floats]:
            return [
                score(table.take(rows), None if folds is None else folds[rows])
                for score in self.scores
            ]

        step = int(np.clip(-(-len(table) // n_threads()), _LEAST_ROWS, _MOST_ROWS))
        parts = in_threads(
            score_rows,
            [slice(at, at + step) for at in range(0, max(1, len(table)), step)],
        )
        scores = {
            score.name: np.concatenate([part[at] for part in parts])
            for at, score in enumerate(self.scores)
        }
        if self.reads_sensitive and table.sensitive is not None:
            scores[SENSITIVE] = table.sensitive[:, None].astype(np.float64)
        return scores

    def export(self, graph: "Graph", table: "GraphTable") -> dict[str, list[str]]:
        """Each score's float64 (rows, classes), once for each given class."""
        # It needs the onnx extra.
        from fairneck.models.export.scores import export_scores

        return export_scores(graph, self, table)

    def features(self, table: Table) -> NDArray[np.float32]:
        """A format 1 encoder's input: probabilities and log-odds, near unit scale."""
        parts = []
        for score, values in zip(self.scores, self(table).values(), strict=True):
            if not score.is_continuous:
                values = values[..., 1:] if score.width == 2 else values
                odds = (values + _LEAST_PROBABILITY) / (1 + _LEAST_PROBABILITY - values)
                values = np.concatenate([4 * values - 2, np.log(odds) / 2], axis=-1)
            parts.append(values.reshape(len(values), values.shape[1] * values.shape[2]))
        return np.hstack(parts).astype(np.float32)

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


def probabilities(raw: Floats) -> Floats:
    """From log-odds on the last axis, where two classes share one output."""
    if raw.shape[-1] == 1:
        raw = np.concatenate([0 * raw, raw], axis=-1)
    return softmax(raw)


def score_numbers(
    table: Table, given: NDArray[np.int64], n_given_classes: int
) -> NDArray[np.float32]:
    """The given class as indicators, then the numbers, then the group if it is read."""
    parts = [
        given[:, None] == np.arange(n_given_classes),
        np.where(np.isnan(table.numbers), np.float32(MISSING_NUMBER), table.numbers),
    ]
    if table.sensitive is not None:
        parts.append(table.sensitive)
    return np.hstack(parts, dtype=np.float32)


def booster_inputs(
    numbers: NDArray[np.float32],
    codes: NDArray[np.int32],
    encodings: list[NDArray[np.float32]] | None,
) -> NDArray[np.float32]:
    if encodings is None:
        return np.hstack([numbers, codes], dtype=np.float32)
    encoded = [
        encoding.take(column, axis=0)
        for encoding, column in zip(encodings, codes.T, strict=True)
    ]
    return np.hstack([numbers, *encoded]) if encoded else numbers


def linear_inputs(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(values == MISSING_NUMBER, np.float32(0), values.clip(-CLIP, CLIP))
