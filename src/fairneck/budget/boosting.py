"""Fit the cross-fitted scores that a budget works from."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.missing_cells import fit_with_imagined_cells, incomplete_groups
from fairneck.cores import n_threads
from fairneck.criteria import ODDS, Criterion
from fairneck.data.problem import Problem
from fairneck.data.schema import Table
from fairneck.models.linear import fit_linear, log_odds
from fairneck.models.scores import (
    TARGET,
    Booster,
    Floats,
    Score,
    Scorer,
    booster_inputs,
    fold_of,
    linear_inputs,
)
from fairneck.models.trees import MAX_LEAVES, Trees
from fairneck.openmp import lightgbm_threads, load_lightgbm
from fairneck.progress import counted

if TYPE_CHECKING:
    import lightgbm

# A row whose values this many people share is taught to every fold, or no fold would know those values.
_COMMON_ROW = 10
_LINEAR_FROM_COLUMNS = 20
_MOST_ROUNDS = 600


@dataclass(frozen=True)
class Folds:
    """Each row's fold, and whether it is common enough to be taught to its own fold too."""

    count: int
    of_row: NDArray[np.intp]
    is_common: NDArray[np.bool_]

    @classmethod
    def of(cls, table: Table, anchor: NDArray[np.intp]) -> "Folds":
        """`anchor` gives each row one row of the same person, so that a person is in one fold."""
        hashes = table.routes()
        values, counts = np.unique(hashes[np.unique(anchor)], return_counts=True)
        # More folds waste fewer rows, which matters less, and costs more, the larger the table.
        count = (
            10
            if len(table) * (table.numbers.shape[1] + table.codes.shape[1]) < 1_000_000
            else 5
        )
        return cls(
            count,
            fold_of(table, count)[anchor],
            np.isin(hashes, values[counts >= _COMMON_ROW]),
        )


@dataclass(frozen=True)
class Task:
    """Class codes (-1 where missing) with `n_classes`, or standardised numbers (NaN) with 0."""

    name: str
    labels: NDArray[Any]
    n_classes: int
    weights: Floats
    n_given_classes: int = 0
    # For a target that some groups lack a class of: each row's group, and which groups those are.
    gaps: tuple[NDArray[np.int64], NDArray[np.bool_]] | None = None


def fit_scorer(
    problem: Problem, fields: list[Criterion], seed: int, progress: bool
) -> tuple[Scorer, NDArray[np.intp]]:
    """The scorer for a budget's fields, and the scores of the seen rows from boosters that never saw the person."""
    cohort, rows = problem.cohort, problem.seen.rows
    target, contrasts = cohort.roles.target, cohort.contrasts
    assert target is not None
    classes, n_classes = (
        target.groups(cohort.sample.y).codes[rows],
        len(target.combinations),
    )
    table, weights = problem.table.take(rows), cohort.sample.row_weights[rows]
    tasks = [Task(TARGET, classes, n_classes, weights)]
    if target.variables[0].is_continuous:
        tasks = [Task(TARGET, target.features(cohort.sample.y)[rows, 0], 0, weights)]
    elif (
        ODDS in fields
        and (incomplete := incomplete_groups(contrasts[ODDS].take(rows))).any()
    ):
        codes = contrasts[ODDS].groups.codes[rows]
        if table.codes.shape[1] == 0 and table.numbers.shape[1] >= _LINEAR_FROM_COLUMNS:
            tasks = [replace(tasks[0], gaps=(codes, incomplete))]
        else:
            # Categories cannot be moved between groups, so the complete groups alone teach the target.
            tasks = [
                replace(
                    tasks[0],
                    labels=np.where((codes >= 0) & incomplete[codes], -1, classes),
                )
            ]
        if fields == [ODDS] and incomplete.sum() == len(incomplete) - 1:
            # No two groups can be compared, and a score of the group would only bring the shortcut back.
            fields = []
    # One score of S serves all its fields: P(s | x) follows from P(s | x, y).
    for role, between in cohort.roles.between_groups(cohort.sample).items():
        if own := [field for field in fields if cohort.roles.role_for(field) == role]:
            n_given = n_classes if any(field.true_classes for field in own) else 0
            tasks.append(
                Task(
                    role,
                    between.groups.codes[rows],
                    len(between.groups.names),
                    weights,
                    n_given,
                )
            )
    folds = Folds.of(
        table,
        np.searchsorted(rows, cohort.people.random_row[cohort.people.of_row[rows]]),
    )
    scorer = Scorer(
        [
            _fit_score(tasks[at], table, classes, folds, seed)
            for at in counted(len(tasks), "Boosting", progress)
        ]
    )
    return scorer, folds.of_row


def _fit_score(
    task: Task, table: Table, given: NDArray[np.int64], folds: Folds, seed: int
) -> Score:
    known = np.flatnonzero(
        (task.labels >= 0 if task.n_classes else ~np.isnan(task.labels))
        & (task.weights > 0)
    )
    values = booster_inputs(table.take(known), given[known], task.n_given_classes)
    labels, weights, own_fold = (
        task.labels[known],
        task.weights[known],
        folds.of_row[known],
    )
    n_numbers = task.n_given_classes + table.numbers.shape[1]
    n_linear = n_numbers if n_numbers >= _LINEAR_FROM_COLUMNS else 0
    taught = [
        np.flatnonzero((own_fold != fold) | folds.is_common[known])
        for fold in range(folds.count)
    ]
    no_trees = Trees.from_lightgbm(
        {
            "tree_info": [],
            "num_tree_per_iteration": task.n_classes if task.n_classes > 2 else 1,
        }
    )
    if task.gaps is not None:
        groups, incomplete = task.gaps[0][known], task.gaps[1]
        inputs = linear_inputs(values, n_linear)
        models = [
            fit_with_imagined_cells(
                inputs[rows], labels[rows], groups[rows], incomplete, weights[rows]
            )
            for rows in taught
        ]
        return Score(
            task.name,
            False,
            0,
            [Booster(*log_odds(model, task.n_classes), no_trees) for model in models],
        )
    linear = [
        fit_linear(
            linear_inputs(values[rows, :n_linear], n_linear),
            labels[rows],
            weights[rows],
            task.n_classes,
        )
        for rows in taught
    ]
    settings = _settings(
        task.n_classes, len(values), values.shape[1], folds.count, seed
    )
    if min(map(len, taught)) < 4 * settings["min_data_in_leaf"]:
        return Score(
            task.name,
            task.n_classes == 0,
            task.n_given_classes,
            [Booster(*each[:2], no_trees) for each in linear],
        )
    categories = list(range(n_numbers, values.shape[1]))
    library = load_lightgbm()
    everything = library.Dataset(
        values, labels, weight=weights, categorical_feature=categories, params=settings
    ).construct()

    def fit_fold(fold: int) -> Booster:
        (weight, bias, start), held = linear[fold], np.flatnonzero(own_fold == fold)
        booster = library.Booster(settings, _subset(everything, taught[fold], start))
        start = linear_inputs(values[held], n_linear) @ weight + bias
        n_rounds = (
            _boost_while_it_helps(booster, _subset(everything, held, start))
            if len(held)
            else 0
        )
        return Booster(
            weight,
            bias,
            Trees.from_lightgbm(booster.dump_model(n_rounds)) if n_rounds else no_trees,
        )

    # A thread per fold is faster than threads within a tree, which also stall badly on a busy machine.
    with ThreadPoolExecutor(min(folds.count, n_threads())) as pool:
        return Score(
            task.name,
            task.n_classes == 0,
            task.n_given_classes,
            list(pool.map(fit_fold, range(folds.count))),
        )


def _settings(
    n_classes: int, n_rows: int, n_columns: int, n_folds: int, seed: int
) -> dict[str, Any]:
    objective = (
        "regression" if n_classes == 0 else "binary" if n_classes <= 2 else "multiclass"
    )
    return {
        "objective": objective,
        "num_class": n_classes if n_classes > 2 else 1,
        "num_leaves": int(np.clip(n_rows**0.5 / 14, 4, MAX_LEAVES)),
        "learning_rate": float(np.clip(n_rows**0.5 / 700, 0.1, 0.2)),
        "feature_fraction": 1.0 if n_columns < 6 else min(0.35, 64 / n_columns),
        "lambda_l2": 2,
        "min_data_in_leaf": 5,
        "max_bin": 255 if n_columns < 64 else 63,
        "max_cat_to_onehot": 255,
        "bin_construct_sample_cnt": 50_000,
        "use_missing": False,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": lightgbm_threads(max(1, n_threads() // n_folds)),
        "seed": seed,
        "verbosity": -1,
    }


def _subset(
    everything: "lightgbm.Dataset", rows: NDArray[np.intp], start: Floats
) -> "lightgbm.Dataset":
    return (
        everything.subset(rows.tolist())
        .construct()
        .set_init_score(start.ravel(order="F"))
    )


def _boost_while_it_helps(booster: "lightgbm.Booster", held: "lightgbm.Dataset") -> int:
    booster.add_valid(held, "held")
    losses = [booster.eval_valid()[0][2]]
    # A few held rows can keep improving by luck, so they vouch for only a few rounds.
    while (
        len(losses) <= min(_MOST_ROUNDS, 20 + held.num_data() // 3)
        and not booster.update()
    ):
        losses.append(booster.eval_valid()[0][2])
        if len(losses) > 15 and min(losses[-15:]) > 0.9995 * min(losses[:-15]):
            break
    return int(np.argmin(losses))
