"""How a budget makes decisions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairneck.certificates.evidence import DecisionEvidence
from fairneck.data.schema import Table
from fairneck.maths.margins import Floats
from fairneck.models.protocol import Noise
from fairneck.models.scores import TARGET, Scorer

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable

# The width of the soft floor under probabilities. It is far below any difference that matters to a user.
_SOFTNESS = 0.005
# Below this, exp underflows.
_LEAST_EXPONENT = -600.0


@dataclass(frozen=True)
class Rule:
    """P(y | x), less a price for each cell that the row is likely to be in.

    For each score of groups, `prices` is (cells, classes) in the order of `cell_probabilities`. Scores give the groups
    away, so under a limit on attackers the probabilities are the decision's row of `by_decision`.
    """

    scorer: Scorer
    prices: dict[str, Floats]
    by_decision: Floats | None = None

    decides = True
    reads_sensitive = False

    @property
    def hides_scores(self) -> bool:
        return self.by_decision is not None

    @property
    def n_outputs(self) -> int:
        return self.scorer.scores[0].width

    def apply(self, table: Table, noise: Noise | None = None) -> Floats:
        scores = self.scorer(table)
        adjusted = scores[TARGET][:, 0]
        for name, prices in self.prices.items():
            adjusted = adjusted - cell_probabilities(scores, name) @ prices
        if self.by_decision is not None:
            return np.asarray(self.by_decision[adjusted.argmax(axis=1)])
        # A soft floor at zero keeps the order of the rows, which clipping would lose.
        positive = np.logaddexp(0, np.maximum(adjusted / _SOFTNESS, _LEAST_EXPONENT))
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))

    def evidence(self, table: Table, seed: int) -> DecisionEvidence:
        return DecisionEvidence(self.apply(table))

    def export(self, graph: "Graph", table: "GraphTable") -> str:
        scores = self.scorer.export(graph, table)
        (target,) = scores[TARGET]
        adjusted = target
        for name, prices in self.prices.items():
            cells = scores[name]
            if len(cells) > 1:
                cells = [
                    graph("Mul", each, graph.columns(target, [given]))
                    for given, each in enumerate(cells)
                ]
            adjusted = graph(
                "Sub", adjusted, graph("MatMul", graph.beside(cells), prices)
            )
        if self.by_decision is not None:
            return graph(
                "Gather",
                self.by_decision,
                graph("ArgMax", adjusted, axis=1, keepdims=0),
            )
        positive = graph.softplus(
            graph("Max", graph("Div", adjusted, _SOFTNESS), _LEAST_EXPONENT)
        )
        return graph("Div", positive, graph("ReduceSum", positive, [1]))


def cell_probabilities(scores: dict[str, Floats], name: str) -> Floats:
    """(rows, cells): P(group | x), or for a score that is given the class, P(class and group | x), class by class."""
    groups = scores[name]
    if groups.shape[1] > 1:
        groups = groups * scores[TARGET][:, 0, :, None]
    return groups.reshape(len(groups), groups.shape[1] * groups.shape[2])
