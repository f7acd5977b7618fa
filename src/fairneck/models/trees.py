"""Boosted trees as plain arrays, which load without running code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# A tree's leaves are the bits of one uint16.
MAX_LEAVES = 16
# So many values at a time stay in cache.
_BLOCK = 1 << 17
# Up to this many features, a look-up for each is quicker than making each test.
_MOST_TABLED_FEATURES = 64
# For many rows, counting the edges below a value is several times as fast as a binary
# search, whose branches cannot be foreseen. A byte holds the count.
_LEAST_COUNTED_ROWS = 500
_MOST_COUNTED_EDGES = 255

Bits = NDArray[np.uint16]


@dataclass(frozen=True)
class Trees:
    """Each array is (trees, MAX_LEAVES). Tree t adds to output t % n_outputs.

    Test j holds when low < x[feature] <= high, and then rules out the leaves whose bits
    are set in `rules_out`: those of its other branch. A row ends in the first leaf that
    is left (the QuickScorer method of Lucchese et al., 2015).

    `leaf_rows` counts the fitted rows in each leaf, for `explain`. Format 1 has none.
    """

    feature: NDArray[np.int32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    rules_out: Bits
    leaf_value: NDArray[np.float32]
    n_outputs: int
    leaf_rows: NDArray[np.int32] | None = None

    @classmethod
    def from_lightgbm(cls, text: str, n_outputs: int) -> Self:
        """From a model's text, which may be empty. It must split on numbers alone."""
        parts = text.partition("\nend of trees")[0].split("\nTree=")[1:]
        shape = (len(parts), MAX_LEAVES)
        feature = np.zeros(shape, np.int32)
        threshold = np.zeros(shape)
        rules_out = np.zeros(shape, np.uint16)
        leaf_value = np.zeros(shape, np.float32)
        leaf_rows = np.zeros(shape, np.int32)
        for tree, part in enumerate(parts):
            lines = (line.split("=") for line in part.splitlines() if "=" in line)
            entries = {name: values.split() for name, values in lines}
            tests, leaves = _in_order(entries)
            for at, leaf in enumerate(leaves):
                leaf_value[tree, at] = float(entries["leaf_value"][leaf])
                leaf_rows[tree, at] = int(entries["leaf_count"][leaf])
            for at, (column, cut, left_leaves) in enumerate(tests):
                feature[tree, at] = column
                threshold[tree, at] = cut
                rules_out[tree, at] = left_leaves
        # This is the float32 with which every float32 compares as with the threshold.
        low = threshold.astype(np.float32)
        low = np.where(low <= threshold, low, np.nextafter(low, np.float32(-np.inf)))
        return cls(
            feature,
            low,
            np.full(shape, np.inf, np.float32),
            rules_out,
            leaf_value,
            n_outputs,
            leaf_rows,
        )

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """From (rows, features) to (rows, outputs)."""
        n_trees = len(self.feature)
        scores = np.zeros((len(values), self.n_outputs))
        if not n_trees:
            return scores
        first_leaves = MAX_LEAVES * np.arange(n_trees)
        tables = self._tables
        bins = [table.bins(values) for table in tables or ()]
        step = max(1, _BLOCK // n_trees)
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            if tables is None:
                gone = self._ruled_out(values[rows])
            else:
                gone = np.zeros((len(values[rows]), n_trees), np.uint16)
                for table, own in zip(tables, bins, strict=True):
                    gone |= table.rules_out.take(own[rows], axis=0)
            leaves = np.bitwise_count(gone & ~(gone + 1)) + first_leaves
            reached = self.leaf_value.take(leaves).reshape(
                len(gone), -1, self.n_outputs
            )
            scores[rows] = reached.sum(axis=1, dtype=np.float64)
        return scores

    def _ruled_out(self, values: NDArray[np.float32]) -> Bits:
        """(rows, trees)."""
        columns = np.ascontiguousarray(values.T)
        gone = np.zeros((len(self.feature), len(values)), np.uint16)
        for test in np.flatnonzero(self.rules_out.any(axis=0)):
            tested = columns[self.feature[:, test]]
            holds = (tested > self.low[:, test, None]) & (
                tested <= self.high[:, test, None]
            )
            gone |= holds * self.rules_out[:, test, None]
        return np.ascontiguousarray(gone.T)

    @cached_property
    def _tables(self) -> list["_Table"] | None:
        features = np.unique(self.feature[self.rules_out > 0])
        if len(features) > _MOST_TABLED_FEATURES:
            return None
        return [self._table(int(feature)) for feature in features]

    def _table(self, feature: int) -> "_Table":
        tests = np.nonzero((self.feature == feature) & (self.rules_out > 0))
        low = self.low[tests]
        high = self.high[tests]
        edges = np.unique(np.concatenate([low, high, np.full(1, np.inf, np.float32)]))
        # A bin's values all pass the same tests as its upper edge does.
        holds = (edges[:, None] > low) & (edges[:, None] <= high)
        bits = holds * self.rules_out[tests]
        trees, starts = np.unique(tests[0], return_index=True)
        rules_out = np.zeros((len(edges), len(self.feature)), np.uint16)
        rules_out[:, trees] = np.bitwise_or.reduceat(bits, starts, axis=1)
        return _Table(feature, edges, rules_out)


@dataclass(frozen=True)
class _Table:
    """What one feature's tests rule out, as (bins, trees). `edges` top the bins."""

    feature: int
    edges: NDArray[np.float32]
    rules_out: Bits

    def bins(self, values: NDArray[np.float32]) -> NDArray[Any]:
        column = np.ascontiguousarray(values[:, self.feature])
        if len(column) < _LEAST_COUNTED_ROWS or len(self.edges) > _MOST_COUNTED_EDGES:
            return self.edges.searchsorted(column)
        is_above = column > self.edges[:, None]
        return np.asarray(is_above.view(np.uint8).sum(axis=0, dtype=np.uint8))


def _in_order(tree: dict[str, list[str]]) -> tuple[list[tuple[Any, ...]], list[int]]:
    """Tests, as (feature, threshold, leaves ruled out), and leaves, left to right."""
    tests: list[tuple[Any, ...]] = []
    leaves: list[int] = []

    def visit(node: int) -> None:
        # LightGBM numbers a leaf as its complement.
        if node < 0:
            leaves.append(~node)
            return
        first_leaf = len(leaves)
        visit(int(tree["left_child"][node]))
        left_leaves = (1 << len(leaves)) - (1 << first_leaf)
        feature = int(tree["split_feature"][node])
        tests.append((feature, float(tree["threshold"][node]), left_leaves))
        visit(int(tree["right_child"][node]))

    visit(0 if len(tree["leaf_value"]) > 1 else -1)
    return tests, leaves
