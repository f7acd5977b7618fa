"""A release with no noise: a row gets the centre of least distance plus price."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairneck.certificates.evidence import LevelEvidence
from fairneck.data.schema import Table
from fairneck.data.variables import Variable
from fairneck.maths.margins import Floats
from fairneck.models.features import Features
from fairneck.models.protocol import Model
from fairneck.models.readout import Basis, Curves, Levels
from fairneck.models.rule import CHUNK_ROWS, LevelEncoder, Pricing
from fairneck.models.scores import TARGET, Scorer, Scores
from fairneck.models.sparse_layer import SparseLayer

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

# A network's inputs should spread over a few units. The points' whole variance is 1.
_INPUT_GAIN = 3.0


@dataclass(frozen=True)
class Locator:
    """Gives each row a point, and its chance of each group.

    The distance between two points is what is lost if one row is taken for the other.
    A point is linear in the `inputs`, followed by the score of each of the `targets`
    times its entry in `target_scales`. The `scorer`'s other scores are of the groups.
    """

    inputs: Features
    weight: NDArray[np.float32]
    target_scales: dict[str, float]
    centre: Floats
    scorer: Scorer
    targets: list[Variable] = field(default_factory=list)

    def __call__(self, table: Table, folds: NDArray[np.intp] | None = None) -> Scores:
        """The points are the score of the target, as a `Pricing` reads them."""
        scores = self.scorer(table, folds)
        parts = [self._layer(table)]
        for name, scale in self.target_scales.items():
            parts.append(scale * scores.pop(name)[:, 0])
        return {TARGET: (np.hstack(parts) - self.centre)[:, None], **scores}

    def export(self, graph: "Graph", table: "GraphTable") -> dict[str, list[str]]:
        scores = self.scorer.export(graph, table)
        inputs = graph.beside(self.inputs.export_features(graph, table))
        weight = self.weight.astype(np.float64)
        parts = [graph("MatMul", graph.cast(inputs, np.float64), weight)]
        for name, scale in self.target_scales.items():
            parts.append(graph("Mul", scores.pop(name)[0], scale))
        return {TARGET: [graph("Sub", graph.beside(parts), self.centre)], **scores}

    def features(self, table: Table) -> NDArray[np.float32]:
        """The input of a noisy encoder."""
        return network_inputs(self(table))

    def export_features(self, graph: "Graph", table: "GraphTable") -> list[str]:
        parts = [each[0] for each in self.export(graph, table).values()]
        scaled = graph("Mul", graph.beside(parts), _INPUT_GAIN)
        return [graph.cast(scaled, np.float32)]

    @cached_property
    def _layer(self) -> SparseLayer:
        return SparseLayer.of(self.inputs, self.weight)


def network_inputs(scores: Scores) -> NDArray[np.float32]:
    parts = [values[:, 0] for values in scores.values()]
    return (_INPUT_GAIN * np.hstack(parts)).astype(np.float32)


@dataclass(frozen=True)
class Codebook(LevelEncoder):
    """Its levels are centres among the `locator`'s points."""

    locator: Locator
    pricing: Pricing
    values: NDArray[np.float32]

    reads_sensitive = False

    def evidence(self, table: Table, seed: int) -> LevelEvidence:
        # Points are wide, so they are not all held at once.
        levels = np.empty(len(table), dtype=np.intp)
        for start in range(0, len(table), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            levels[rows] = self.evidence_from(self.locator(table.take(rows))).levels
        return LevelEvidence(levels, len(self.values))

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        return self.export_from(graph, self.locator.export(graph, table))


def basis_for(model: Model, z: Floats) -> Basis:
    """What a regression on this model's Z reads, given some draws of it."""
    return Levels(model.values) if isinstance(model, Codebook) else Curves.fit(z)
