"""One cell of target and group is missing from training, on frozen DINOv2-small.

The test set is balanced.
"""

import pandas as pd

import fairneck as fn
from benchmarks.common import spread

OBJECTIVES = (
    fn.Plain(),
    fn.RFIB(0.2, 1, 30),
    fn.AD(),
    fn.IA(),
    fn.Budget(equalized_odds="lowest"),
)


def missing_cell(data):
    for name, target, group in (
        ("utkface", "gender", "black"),
        ("celeba", "old", "dark_skin"),
    ):
        train, test = (
            pd.read_csv(data / name / f"{split}.csv") for split in ("train", "test")
        )
        paths, test_paths = (
            [data / name / file for file in each.file] for each in (train, test)
        )
        template = fn.FairClassifier(random_state=0, progress=False)
        frontier = fn.sweep(
            template,
            OBJECTIVES,
            paths,
            train[target],
            sensitive_features=train[group],
            seeds=range(5),
        )
        table = frontier.evaluate(
            test_paths,
            test[target],
            sensitive_features=test[group],
            certify=False,
            attack=False,
        )
        for method, rows in table.groupby("method", sort=False):
            yield {
                "data": name,
                "method": method,
                **rows[["accuracy", "min_cell_accuracy", "equalized_odds_gap"]].apply(
                    spread
                ),
            }


PARTS = [missing_cell]
