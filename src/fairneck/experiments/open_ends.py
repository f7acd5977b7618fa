"""The papers' open ends on Adult, each beside the setting that it varies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import fairneck as fn
from fairneck.experiments.probing import Side, Split, compare
from fairneck.experiments.study import Study

_KNOWN = 0.05
_AGES = (0, 29, 39, 49, 200)


def open_ends(study: Study) -> None:
    tables = [
        fn.load_adult(each)[: None if study.is_full else 3000]
        for each in ("train", "test")
    ]
    split = _split(
        tables, "sex", [(table["sex"] == "Male").to_numpy(int) for table in tables]
    )
    train, cfb, lowest = (
        split.train,
        fn.CFB(30).terms(),
        fn.Budget(demographic_parity="lowest"),
    )

    def run(rows: Split, methods: dict[str, Any]) -> None:
        compare(
            study,
            fn.FairEncoder(max_epochs=None if study.is_full else 2),
            methods,
            rows,
        )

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
    is_known = np.random.default_rng(0).random(len(train.y)) < _KNOWN
    labelled = Side(train.X[is_known], train.y[is_known], train.s[is_known])
    run(replace(split, train=labelled), {"5% of Y: CFB on those rows alone": cfb})
    run(
        replace(split, train=replace(train, y=np.where(is_known, train.y, np.nan))),
        {
            "5% of Y: CFB": cfb,
            "5% of Y: CFB and reconstruction": replace(cfb, beta3=1),
            "5% of Y: Budget": lowest,
        },
    )
    ages = _split(
        tables,
        "age",
        [pd.cut(table["age"], _AGES).cat.codes.to_numpy(int) for table in tables],
    )
    run(ages, {"Four age groups: CFB": cfb, "Four age groups: Budget": lowest})
    unknown = {f"S unknown: IB({beta})": fn.VIB(beta) for beta in (30, 10, 4)}
    run(replace(split, taught={"sensitive_features": None}), unknown)
    run(
        replace(
            split, taught={"sensitive_features": np.where(is_known, train.s, np.nan)}
        ),
        {"5% of S: Budget": lowest},
    )
    study.notes += [
        f"Adult: {len(train.y):,} training rows and {len(split.test.y):,} test rows. Y is income, and S is sex unless "
        "the row says otherwise. CFB has beta 30, and Budget asks for the lowest parity gap.",
        "With 5% of Y, the probe for Y has those labels only. With S unknown, only the measurements see it.",
    ]


def _split(tables: list[pd.DataFrame], sensitive: str, groups: list[Any]) -> Split:
    sides = [
        Side(
            table.drop(columns=["income", sensitive]),
            (table["income"] == ">50K").to_numpy(int),
            s,
        )
        for table, s in zip(tables, groups, strict=True)
    ]
    return Split(*sides)
