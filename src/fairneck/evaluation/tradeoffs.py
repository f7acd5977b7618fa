"""One row of a trade-off table per model, and the table's Pareto front."""

from typing import Any

import numpy as np
import pandas as pd

from fairneck.data.copies import withheld_columns
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Bench
from fairneck.evaluation.exposure import Exposure
from fairneck.evaluation.learners import Matrix, dense_with_schema
from fairneck.evaluation.usefulness import Performance, survival

_QUICK_ATTACKERS = ("linear", "boosted trees")


def measure(
    bench: Bench,
    performance: Performance | None,
    released: Matrix | None,
    with_trees: bool = True,
) -> dict[str, Any]:
    """The metrics of a model's decisions, and the attack on what it releases."""
    row = (
        {name: each.value for name, each in performance.metrics.items()}
        if performance
        else {}
    )
    if released is not None and bench.groups:
        attackers = Attackers(
            Exposure(released),
            bench.sides,
            bench.seed,
            _QUICK_ATTACKERS[: 1 + with_trees],
        )
        attacks = attackers.on(list(bench.groups.values())[-1])
        linear = next(each for each in attacks if each.attacker == "linear")
        row |= {
            "attacker_auc": attacks[0].auc.value,
            "attacker_accuracy": attacks[0].balanced_accuracy.value,
            "linear_attacker_accuracy": linear.balanced_accuracy.value,
        }
    if released is not None and performance is None:
        raw = dense_with_schema(
            bench.sample.X, bench.sides.training, withheld_columns(bench.sample)
        )
        row["kept"] = float(
            np.mean(
                [*survival(released, *raw, bench.sides, bench.seed).values()] or [0]
            )
        )
    return row


def axes_of(table: pd.DataFrame) -> tuple[str, str]:
    """The columns for what a model costs and for what it is worth."""
    costs = ("demographic_parity_gap", "mean_prediction_gap", "attacker_auc")
    return next(name for name in costs if name in table), next(
        name for name in ("accuracy", "r2", "kept") if name in table
    )


def pareto_front(table: pd.DataFrame) -> pd.Series:
    """Whether no other row is at least as fair and more useful. Collapsed models never are on the front."""
    cost, worth = axes_of(table)
    ranked = (
        table[~table["collapsed"]]
        .dropna(subset=[cost, worth])
        .sort_values([cost, worth], ascending=[True, False])
    )
    best = ranked[worth] > ranked[worth].cummax().shift(fill_value=-np.inf)
    return best.reindex(table.index, fill_value=False)
