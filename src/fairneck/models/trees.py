"""Boosted trees as plain arrays: they load without running code, and no traversal can go astray."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

MAX_LEAVES = 16
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Trees:
    """Each array is (trees, MAX_LEAVES). Tree t adds to output t % n_outputs.

    Test j holds when low < x[feature] <= high, and then rules out the leaves whose bits are set in
    `rules_out`: those of its other branch. A row ends in the first leaf that is left.
    """

    feature: NDArray[np.int32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    rules_out: NDArray[np.uint16]
    leaf_value: NDArray[np.float32]
    n_outputs: int

    @classmethod
    def from_lightgbm(cls, dump: dict[str, Any]) -> Self:
        """Category splits must be one against the rest, and no value missing."""
        shape = (len(dump["tree_info"]), MAX_LEAVES)
        dtypes = (np.int32, np.float32, np.float32, np.uint16, np.float32)
        arrays: list[NDArray[Any]] = [np.zeros(shape, dtype) for dtype in dtypes]
        trees = cls(*arrays, n_outputs=dump["num_tree_per_iteration"])  # type: ignore[misc, arg-type]
        for tree, entry in enumerate(dump["tree_info"]):
            trees._add(tree, entry["tree_structure"], first_leaf=0)
        return trees

    def _add(self, tree: int, node: dict[str, Any], first_leaf: int) -> int:
        """Store the subtree, and return the number of the leaf after its last."""
        if "leaf_value" in node:
            self.leaf_value[tree, first_leaf] = node["leaf_value"]
            return first_leaf + 1
        threshold = float(node["threshold"])
        if node["decision_type"] == "==":
            low, high, otherwise, then = (
                threshold - 0.5,
                threshold + 0.5,
                "right_child",
                "left_child",
            )
        else:
            low, high, otherwise, then = threshold, np.inf, "left_child", "right_child"
        middle = self._add(tree, node[otherwise], first_leaf)
        test = (tree, middle - 1)
        self.feature[test], self.low[test], self.high[test] = (
            node["split_feature"],
            _round_down(low),
            high,
        )
        self.rules_out[test] = (1 << middle) - (1 << first_leaf)
        return self._add(tree, node[then], middle)

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """From (rows, features) to (rows, outputs)."""
        n_tests = int(self.rules_out.any(axis=0).sum())
        scores = np.zeros((self.n_outputs, len(values)))
        n_rows = min(len(values), 4096) or 1
        n_trees = (
            max(1, _BLOCK // (n_rows * max(1, n_tests) * self.n_outputs))
            * self.n_outputs
        )
        for start in range(0, len(values), n_rows):
            columns = np.ascontiguousarray(values[start : start + n_rows].T)
            for first in range(0, len(self.feature), n_trees):
                tests = (slice(first, first + n_trees), slice(n_tests))
                tested = columns[self.feature[tests]]
                holds = (tested > self.low[*tests, None]) & (
                    tested <= self.high[*tests, None]
                )
                gone = np.bitwise_or.reduce(
                    holds * self.rules_out[*tests, None], axis=1
                )
                leaves = (
                    np.bitwise_count(gone & ~(gone + 1))
                    + MAX_LEAVES * np.arange(len(gone))[:, None]
                )
                reached = (
                    self.leaf_value[tests[0]]
                    .take(leaves)
                    .reshape(-1, self.n_outputs, columns.shape[1])
                )
                scores[:, start : start + n_rows] += reached.sum(
                    axis=0, dtype=np.float64
                )
        return scores.T


def _round_down(threshold: float) -> np.float32:
    """The float32 with which every float32 compares as it does with `threshold`."""
    nearest = np.float32(threshold)
    return (
        nearest
        if float(nearest) <= threshold
        else np.nextafter(nearest, np.float32(-np.inf))
    )
