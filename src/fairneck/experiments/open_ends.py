"""The papers' open ends on Adult, each beside the setting that it varies."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import fairneck as fn
from fairneck.experiments.probing import Side, Split, compare
from fairneck.experiments.study import Study

# The share of rows that keep their label, where labels are scarce.
_KNOWN = 0.05
_AGE_EDGES = (0, 29, 39, 49, 200)
# The reduced scale only shows that the recipe runs.
_REDUCED_ROWS = 3000
_REDUCED_EPOCHS = 2


def open_ends(study: Study) -> None:
    template = fn.FairEncoder(max_epochs=None if study.is_full else _REDUCED_EPOCHS)
    cfb = fn.CFB(30).terms()
    lowest = fn.Budget(demographic_parity="lowest")

    def run(rows: Split, methods: dict[str, Any]) -> None:
        compare(study, template, methods, rows)

    split = _adult(study, "sex", lambda sex: sex == "Male")
    run(
        split,
        {
            "CFB": cfb,
            "CFB, VampPrior": replace(cfb, pseudo_inputs=32),
            "CFB, additive noise": replace(cfb, noise="additive"),
            "CFB, propagated noise": replace(cfb, noise="propagated"),
            "Budget": lowest,
        },
    )

    train = split.train
    is_known = np.random.default_rng(0).random(len(train.y)) < _KNOWN
    labelled = Side(train.X[is_known], train.y[is_known], train.s[is_known])
    run(replace(split, train=labelled), {"5% of Y: CFB on those rows alone": cfb})
    partly_labelled = replace(train, y=np.where(is_known, train.y, np.nan))
    run(
        replace(split, train=partly_labelled),
        {
            "5% of Y: CFB": cfb,
            "5% of Y: CFB and reconstruction": replace(cfb, beta3=1),
            "5% of Y: Budget": lowest,
        },
    )

    by_age = _adult(study, "age", lambda age: pd.cut(age, _AGE_EDGES).cat.codes)
    run(by_age, {"Four age groups: CFB": cfb, "Four age groups: Budget": lowest})

    blind = {f"S unknown: IB({beta})": fn.VIB(beta) for beta in (30, 10, 4)}
    run(replace(split, taught={"sensitive_features": None}), blind)
    some_s = {"sensitive_features": np.where(is_known, train.s, np.nan)}
    run(replace(split, taught=some_s), {"5% of S: Budget": lowest})

    study.notes += [
        f"Adult: {len(train.y):,} training rows and {len(split.test.y):,} test rows. "
        "Y is income, and S is sex unless the row says otherwise. CFB has beta 30, and "
        "Budget asks for the lowest parity gap.",
        "With 5% of Y, the probe for Y has those labels only. With S unknown, only the "
        "measurements see it.",
    ]


def _adult(
    study: Study, sensitive: str, groups_of: Callable[[pd.Series], pd.Series]
) -> Split:
    def side(table: pd.DataFrame) -> Side:
        if not study.is_full:
            table = table[:_REDUCED_ROWS]
        return Side(
            table.drop(columns=["income", sensitive]),
            (table["income"] == ">50K").to_numpy(int),
            groups_of(table[sensitive]).to_numpy(int),
        )

    return Split(side(fn.load_adult("train")), side(fn.load_adult("test")))
