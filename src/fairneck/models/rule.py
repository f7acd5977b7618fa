"""What a budget fits when there is a target: a rule that puts each row on a level.

A classifier's levels are its classes. An encoder's are the values of a graded Z.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairneck.certificates.evidence import LevelEvidence
from fairneck.data.schema import Table
from fairneck.maths.margins import Floats
from fairneck.models.calibration import ByDecision, Calibration
from fairneck.models.protocol import Noise
from fairneck.models.scores import TARGET, Scorer, Scores

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

# Each row has a worth for every level, so rows go this many at a time.
CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Pricing:
    """Each level's worth to a row: its expected utility, less a price for each cell
    that the row is likely to be in.

    `utility` is (the target's score, levels), and `offset` is (levels,). For each score
    of groups, `prices` is (classes or 1, groups, levels).
    """

    utility: Floats
    offset: Floats
    prices: dict[str, Floats]

    def worth(self, scores: Scores) -> Floats:
        """(rows, levels)."""
        worth = scores[TARGET][:, 0] @ self.utility + self.offset
        for name, prices in self.prices.items():
            cells = cell_probabilities(scores, name, len(prices))
            worth -= cells @ prices.reshape(-1, len(self.offset))
        return np.asarray(worth)

    def lead(self, scores: Scores, level: int) -> Floats:
        """That level's worth, less the best of the others."""
        worth = self.worth(scores)
        return np.asarray(worth[:, level] - np.delete(worth, level, axis=1).max(axis=1))

    def export(self, graph: "Graph", scores: dict[str, list[str]]) -> str:
        (target,) = scores[TARGET]
        worth = graph.affine(target, self.utility, self.offset)
        for name, prices in self.prices.items():
            for given, own in enumerate(prices):
                cells = scores[name][given % len(scores[name])]
                if len(prices) > 1:
                    cells = graph("Mul", cells, graph.columns(target, [given]))
                worth = graph("Sub", worth, graph("MatMul", cells, own))
        return worth


def cell_probabilities(scores: Scores, name: str, n_classes: int) -> Floats:
    """(rows, cells): P(group | x), or P(class and group | x) class by class."""
    cells = scores[name]
    if n_classes > 1:
        cells = cells * scores[TARGET][:, 0, :, None]
    return cells.reshape(len(cells), cells.shape[1] * cells.shape[2])


@dataclass(frozen=True)
class Rule:
    """A classifier that takes the class of the highest worth.

    `unlimited` is the same rule with no limit, for the report to say what it cost.
    """

    scorer: Scorer
    pricing: Pricing
    calibration: Calibration
    unlimited: Pricing | None = None

    decides = True

    @property
    def reads_sensitive(self) -> bool:
        return self.scorer.reads_sensitive

    @property
    def hides_scores(self) -> bool:
        return isinstance(self.calibration, ByDecision)

    @property
    def n_outputs(self) -> int:
        return len(self.pricing.offset)

    def apply(self, table: Table, noise: Noise | None = None) -> Floats:
        return self.decide(table)[1]

    def decide(self, table: Table) -> tuple[NDArray[np.intp], Floats]:
        """Each row's class, which may not be its likeliest, and its probabilities."""
        return self._decide(self.scorer(table))

    def _decide(self, scores: Scores) -> tuple[NDArray[np.intp], Floats]:
        worth = self.pricing.worth(scores)
        return worth.argmax(axis=1), self.calibration(worth, scores[TARGET][:, 0])

    def evidence(self, table: Table, seed: int) -> LevelEvidence:
        return self.evidence_from(self.scorer(table))

    def evidence_from(self, scores: Scores) -> LevelEvidence:
        decisions, probabilities = self._decide(scores)
        return LevelEvidence(decisions, self.n_outputs, True, probabilities)

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        return self.export_decision(graph, table)[1]

    def export_decision(self, graph: "Graph", table: "GraphTable") -> tuple[str, str]:
        scores = self.scorer.export(graph, table)
        worth = self.pricing.export(graph, scores)
        decision = graph("ArgMax", worth, axis=1, keepdims=0)
        return decision, self.calibration.export(graph, worth, scores[TARGET][0])


class LevelEncoder(ABC):
    """Z is the row of `values` for the level of the highest worth. It has no noise."""

    pricing: Pricing
    values: NDArray[np.float32]

    decides = False
    hides_scores = False

    @property
    def n_outputs(self) -> int:
        return int(self.values.shape[1])

    def apply(self, table: Table, noise: Noise | None = None) -> NDArray[np.float32]:
        return np.asarray(self.values[self.evidence(table, 0).levels])

    @abstractmethod
    def evidence(self, table: Table, seed: int) -> LevelEvidence:
        """Score the rows, and give `evidence_from` those scores."""

    def evidence_from(self, scores: Scores) -> LevelEvidence:
        levels = np.empty(len(scores[TARGET]), dtype=np.intp)
        for start in range(0, len(levels), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            some = {name: values[rows] for name, values in scores.items()}
            levels[rows] = self.pricing.worth(some).argmax(axis=1)
        return LevelEvidence(levels, len(self.values))

    def export_from(self, graph: "Graph", scores: dict[str, list[str]]) -> str:
        level = graph("ArgMax", self.pricing.export(graph, scores), axis=1, keepdims=0)
        return graph("Gather", self.values.astype(np.float64), level)


@dataclass(frozen=True)
class GradedEncoder(LevelEncoder):
    """Its levels are grades of the target's score."""

    scorer: Scorer
    pricing: Pricing
    values: NDArray[np.float32]

    @property
    def reads_sensitive(self) -> bool:
        return self.scorer.reads_sensitive

    def evidence(self, table: Table, seed: int) -> LevelEvidence:
        return self.evidence_from(self.scorer(table))

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        return self.export_from(graph, self.scorer.export(graph, table))
