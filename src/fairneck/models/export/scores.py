"""The boosted scores as graph nodes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fairneck.models.export.graph import Graph
from fairneck.models.export.inputs import GraphTable, fold
from fairneck.models.export.own import export_own_score
from fairneck.models.features import CLIP
from fairneck.models.own.score import OwnScore
from fairneck.models.scores import MISSING_NUMBER, SENSITIVE, Booster, Score, Scorer
from fairneck.models.trees import Trees


def export_scores(
    graph: Graph, scorer: Scorer, table: GraphTable
) -> dict[str, list[str]]:
    """`Scorer.__call__`: each score's float64 (rows, classes), for each given class."""
    numbers = (
        [] if table.numbers is None else [graph.filled(table.numbers, MISSING_NUMBER)]
    )
    numbers += table.sensitive if scorer.reads_sensitive else []
    first = graph.columns([*numbers, *table.codes][0], [0])
    zeros = graph("Mul", graph.cast(first, np.float32), np.float32(0))
    folds = fold(graph, table, scorer.n_folds) if scorer.is_routed else None
    result = defaultdict(list)
    for score in scorer.scores:
        if isinstance(score, OwnScore):
            raw = export_own_score(graph, score, table)
            result[score.name].append(_linked(graph, score, raw))
            continue
        for indicators in np.eye(max(1, score.n_given_classes), dtype=np.float32):
            given = [graph("Add", zeros, indicators)] if score.n_given_classes else []
            parts = []
            for at, booster in enumerate(score.boosters):
                raw = _booster(graph, booster, given + numbers, table.codes, zeros)
                share: Any = 1 / len(score.boosters)
                if folds is not None:
                    share = graph.cast(graph("Equal", folds, at), np.float64)
                parts.append(graph("Mul", raw, share))
            result[score.name].append(_linked(graph, score, graph("Sum", *parts)))
    if scorer.reads_sensitive:
        result[SENSITIVE] = [graph.cast(graph.beside(table.sensitive), np.float64)]
    return result


def _linked(graph: Graph, score: Score | OwnScore, raw: str) -> str:
    """From log-odds to probabilities. A number stays as it is."""
    if score.is_continuous:
        return raw
    if score.width == 2:
        raw = graph("Mul", raw, [0.0, 1.0])
    return graph("Softmax", raw, axis=1)


def _booster(
    graph: Graph, booster: Booster, numbers: list[str], codes: list[str], zeros: str
) -> str:
    if booster.encodings is None:
        categories = [graph.cast(each, np.float32) for each in codes]
    else:
        categories = [
            graph("Flatten", graph("Gather", encoding, each))
            for encoding, each in zip(booster.encodings, codes, strict=True)
        ]
    values = graph.beside(numbers + categories)
    raw = graph("Add", graph.cast(zeros, np.float64), booster.bias)
    if len(booster.weight):
        linear = graph.columns(values, range(len(booster.weight)))
        linear = graph.cast(linear, np.float64)
        is_missing = graph("Equal", linear, MISSING_NUMBER)
        linear = graph("Where", is_missing, 0.0, graph("Clip", linear, -CLIP, CLIP))
        raw = graph.affine(linear, booster.weight, booster.bias)
    if len(booster.trees.feature):
        trees = graph("TreeEnsembleRegressor", values, **_ensemble(booster.trees))
        raw = graph("Add", raw, graph.cast(trees, np.float64))
    return raw


def _ensemble(trees: Trees) -> dict[str, Any]:
    """The attributes of ONNX's TreeEnsembleRegressor."""
    lists: dict[str, list[Any]] = defaultdict(list)
    for tree, rules_out in enumerate(trees.rules_out):
        n_leaves = int(np.count_nonzero(rules_out)) + 1
        for entries in _nodes(trees, tree, 0, 0, n_leaves):
            for name, entry in entries.items():
                lists[name].append(entry)
    return {"n_targets": trees.n_outputs, **lists}


def _nodes(
    trees: Trees, tree: int, node: int, first: int, end: int
) -> Iterator[dict[str, Any]]:
    """The subtree over the leaves from `first` to `end`, numbered from `node` on."""
    entries = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": "LEAF",
        "nodes_featureids": 0,
        "nodes_values": 0.0,
        "nodes_truenodeids": 0,
        "nodes_falsenodeids": 0,
    }
    if end - first == 1:
        yield entries | {
            "target_treeids": tree,
            "target_nodeids": node,
            "target_ids": tree % trees.n_outputs,
            "target_weights": float(trees.leaf_value[tree, first]),
        }
        return
    # The top test over these leaves rules out the longest run from the first.
    test = max(
        at
        for at in range(first, end - 1)
        if trees.rules_out[tree, at] == (2 << at) - (1 << first)
    )
    low = float(trees.low[tree, test])
    high = float(trees.high[tree, test])
    # The right branch comes first. A subtree of n leaves has 2n - 1 nodes.
    left = node + 2 * (end - test - 1)
    yield entries | {
        "nodes_modes": "BRANCH_GT" if np.isinf(high) else "BRANCH_EQ",
        "nodes_featureids": int(trees.feature[tree, test]),
        "nodes_values": low if np.isinf(high) else (low + high) / 2,
        "nodes_truenodeids": node + 1,
        "nodes_falsenodeids": left,
    }
    yield from _nodes(trees, tree, node + 1, test + 1, end)
    yield from _nodes(trees, tree, left, first, test + 1)
