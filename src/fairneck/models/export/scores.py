"""The boosted scores as graph nodes."""

from collections import defaultdict
from typing import Any

import numpy as np

from fairneck.models.export.graph import Graph
from fairneck.models.export.inputs import GraphTable, fold
from fairneck.models.features import CLIP
from fairneck.models.scores import MISSING_NUMBER, Booster, Scorer
from fairneck.models.trees import Trees


def export_scores(
    graph: Graph, scorer: Scorer, table: GraphTable
) -> dict[str, list[str]]:
    """Each score's float64 (rows, classes), once per given class."""
    folds = fold(graph, table, scorer.n_folds)
    numbers = [] if table.numbers is None else [table.numbers]
    rest = [graph.cast(each, np.float32) for each in (*table.codes, folds)]
    zero = graph("Mul", rest[-1], np.float32(0))
    result = defaultdict(list)
    for score in scorer.scores:
        n_given, width = score.n_given_classes, score.boosters[0].trees.n_outputs
        for given in range(max(1, n_given)):
            indicators = (
                [graph("Add", zero, np.eye(n_given, dtype=np.float32)[given])]
                if n_given
                else []
            )
            values = graph.beside(
                [
                    *indicators,
                    *(graph.filled(each, MISSING_NUMBER) for each in numbers),
                    *rest,
                ]
            )
            raw = _trees(
                graph,
                score.boosters,
                values,
                fold_column=n_given + table.n_numbers + len(table.codes),
            )
            # All folds' linear models are one product, from which each row picks its own.
            weight, bias = (
                np.concatenate(each, axis=-1)
                for each in zip(
                    *((b.weight, b.bias) for b in score.boosters), strict=True
                )
            )
            if len(weight):
                linear = graph.beside(
                    [*indicators, *(graph.filled(each, 0) for each in numbers)]
                )
                every = graph.affine(
                    graph("Clip", graph.cast(linear, np.float64), -CLIP, CLIP),
                    weight,
                    bias,
                )
            else:
                every = graph("Add", graph.cast(zero, np.float64), bias)
            own = graph(
                "Add", graph("Mul", folds, width), np.arange(width, dtype=np.int64)
            )
            raw = graph("Add", raw, graph("GatherElements", every, own, axis=1))
            if not score.is_continuous:
                raw = graph(
                    "Softmax",
                    graph("Mul", raw, [0.0, 1.0]) if width == 1 else raw,
                    axis=1,
                )
            result[score.name].append(raw)
    return result


class _Ensemble:
    """The attribute lists of ONNX's TreeEnsembleRegressor. Each tree's root asks whether the row is in its fold."""

    def __init__(self) -> None:
        self.lists: dict[str, list[Any]] = defaultdict(list)
        self.tree, self.n_nodes = -1, 0

    def add_tree(self, trees: Trees, index: int, fold_test: tuple[int, int]) -> None:
        self.tree, self.n_nodes = self.tree + 1, 0
        root = self._node("BRANCH_EQ", *fold_test)
        n_leaves = np.count_nonzero(trees.rules_out[index]) + 1
        self._link(
            root, self._subtree(trees, index, 0, int(n_leaves)), self._leaf(0, 0.0)
        )

    def _subtree(self, trees: Trees, index: int, first: int, end: int) -> int:
        if end - first == 1:
            return self._leaf(
                index % trees.n_outputs, float(trees.leaf_value[index, first])
            )
        # The top test over these leaves is the one that rules out the longest run from the first.
        test = max(
            at
            for at in range(first, end - 1)
            if trees.rules_out[index, at] == (2 << at) - (1 << first)
        )
        low, high, feature = (
            float(trees.low[index, test]),
            float(trees.high[index, test]),
            int(trees.feature[index, test]),
        )
        node = (
            self._node("BRANCH_GT", feature, low)
            if np.isinf(high)
            else self._node("BRANCH_EQ", feature, (low + high) / 2)
        )
        self._link(
            node,
            self._subtree(trees, index, test + 1, end),
            self._subtree(trees, index, first, test + 1),
        )
        return node

    def _node(self, mode: str, feature: int, value: float) -> int:
        entries = {
            "treeids": self.tree,
            "nodeids": self.n_nodes,
            "modes": mode,
            "featureids": feature,
            "values": float(value),
        }
        for name, entry in (entries | {"truenodeids": 0, "falsenodeids": 0}).items():
            self.lists[f"nodes_{name}"].append(entry)
        self.n_nodes += 1
        return self.n_nodes - 1

    def _leaf(self, output: int, value: float) -> int:
        node = self._node("LEAF", 0, 0)
        for name, entry in {
            "treeids": self.tree,
            "nodeids": node,
            "ids": output,
            "weights": value,
        }.items():
            self.lists[f"target_{name}"].append(entry)
        return node

    def _link(self, node: int, if_true: int, if_false: int) -> None:
        self.lists["nodes_truenodeids"][node - self.n_nodes] = if_true
        self.lists["nodes_falsenodeids"][node - self.n_nodes] = if_false


def _trees(graph: Graph, boosters: list[Booster], values: str, fold_column: int) -> str:
    ensemble = _Ensemble()
    for own_fold, booster in enumerate(boosters):
        for index in range(len(booster.trees.feature)):
            ensemble.add_tree(booster.trees, index, (fold_column, own_fold))
    if not ensemble.lists:
        return graph("Identity", 0.0)
    return graph.cast(
        graph(
            "TreeEnsembleRegressor",
            values,
            n_targets=boosters[0].trees.n_outputs,
            **ensemble.lists,
        ),
        np.float64,
    )
