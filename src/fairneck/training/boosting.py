"""Fit the cross-fitted scores that a budget works from."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from fairneck.data.overlap import row_hashes
from fairneck.data.roles import ATTACK, ODDS, PARITY
from fairneck.data.schema import Table
from fairneck.networks.model import TARGET
from fairneck.networks.scores import FOLDS, Booster, Floats, Score, Scorer, booster_inputs, fold_of, linear_inputs
from fairneck.networks.trees import MAX_LEAVES, Trees
from fairneck.progress import counted
from fairneck.training.problem import Problem

# A row whose values this many people share is taught to every fold, or no fold would know those values.
_COMMON_ROW = 10
_LINEAR_FROM_COLUMNS = 20
_MOST_ROUNDS = 600
_CALIBRATION_ROWS = 10_000


@dataclass(frozen=True)
class Folds:
    """Each row's fold, and whether it is common enough to be taught to its own fold too."""

    of_row: NDArray[np.intp]
    is_common: NDArray[np.bool_]

    @classmethod
    def of(cls, table: Table, anchor: NDArray[np.intp]) -> "Folds":
        """`anchor` gives each row one row of the same person, so that a person is in one fold."""
        hashes = row_hashes(table)
        values, counts = np.unique(hashes[np.unique(anchor)], return_counts=True)
        return cls(fold_of(hashes)[anchor], np.isin(hashes, values[counts >= _COMMON_ROW]))


@dataclass(frozen=True)
class Task:
    """Class codes (-1 where missing) with `n_classes`, or standardised numbers (NaN) with 0."""

    name: str
    labels: NDArray[Any]
    n_classes: int
    n_given_classes: int = 0


def fit_scorer(problem: Problem, fields: list[str], seed: int, progress: bool) -> tuple[Scorer, dict[str, Floats]]:
    """The scorer for a budget's fields, and the scores of the seen rows from boosters that never saw the person."""
    cohort, rows = problem.cohort, problem.seen.rows
    target, contrasts = cohort.roles.target, cohort.contrasts
    assert target is not None
    classes, n_classes = target.groups(cohort.sample.y).codes[rows], len(target.combinations)
    tasks = [Task(TARGET, classes, n_classes)]
    if target.variables[0].is_continuous:
        tasks = [Task(TARGET, target.features(cohort.sample.y)[rows, 0], 0)]
    # One score of S serves all its fields: P(s | x) follows from P(s | x, y).
    names = {
        field if field == ATTACK and cohort.roles.private else ODDS if ODDS in fields else PARITY for field in fields
    }
    for name in sorted(names):
        groups = contrasts[name].groups
        tasks.append(Task(name, groups.codes[rows], len(groups.names), n_classes if name == ODDS else 0))
    table = problem.table.take(rows)
    folds = Folds.of(table, np.searchsorted(rows, cohort.people.random_row[cohort.people.of_row[rows]]))
    scorer = Scorer(
        [_fit_score(tasks[at], table, classes, folds, seed) for at in counted(len(tasks), "Boosting", progress)]
    )
    return scorer, scorer(table, folds.of_row)


def _fit_score(task: Task, table: Table, given: NDArray[np.int64], folds: Folds, seed: int) -> Score:
    known = np.flatnonzero(task.labels >= 0 if task.n_classes else ~np.isnan(task.labels))
    values = booster_inputs(table.take(known), given[known], task.n_given_classes)
    labels = task.labels[known]
    n_numbers = task.n_given_classes + table.numbers.shape[1]
    n_linear = n_numbers if n_numbers >= _LINEAR_FROM_COLUMNS else 0
    settings = _settings(task.n_classes, len(values), values.shape[1], seed)
    everything = lightgbm.Dataset(
        values, labels, categorical_feature=list(range(n_numbers, values.shape[1])), params=settings
    )
    boosters: list[Booster] = []
    n_rounds = None
    for fold in range(FOLDS):
        is_held = folds.of_row[known] == fold
        taught, held = np.flatnonzero(~is_held | folds.is_common[known]), np.flatnonzero(is_held)
        weight, bias, start = _fit_linear(linear_inputs(values[taught, :n_linear], n_linear), labels[taught], task)
        dump = {"tree_info": [], "num_tree_per_iteration": len(bias)}
        if len(taught) >= 2 * settings["min_data_in_leaf"] and n_rounds != 0:
            booster = lightgbm.Booster(settings, _subset(everything, taught, start))
            if n_rounds is None and len(held):
                start = linear_inputs(values[held], n_linear) @ weight + bias
                n_rounds = _boost_while_it_helps(booster, _subset(everything, held, start))
            while booster.current_iteration() < (n_rounds or 50) and not booster.update():
                pass
            dump = booster.dump_model(n_rounds) if n_rounds != 0 else dump
        boosters.append(Booster(weight, bias, Trees.from_lightgbm(dump)))
    return Score(task.name, task.n_classes == 0, task.n_given_classes, boosters)


def _settings(n_classes: int, n_rows: int, n_columns: int, seed: int) -> dict[str, Any]:
    objective = "regression" if n_classes == 0 else "binary" if n_classes <= 2 else "multiclass"
    return {
        "objective": objective,
        "num_class": n_classes if n_classes > 2 else 1,
        "num_leaves": int(np.clip(n_rows**0.5 / 14, 4, MAX_LEAVES)),
        "learning_rate": float(np.clip(n_rows**0.5 / 700, 0.1, 0.2)),
        "feature_fraction": 1.0 if n_columns < 6 else min(0.5, 64 / n_columns),
        "lambda_l2": 5,
        "min_data_in_leaf": 10,
        "max_bin": 255 if n_columns < 64 else 63,
        "max_cat_to_onehot": 255,
        "bin_construct_sample_cnt": 50_000,
        "use_missing": False,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "seed": seed,
        "verbosity": -1,
    }


def _subset(everything: lightgbm.Dataset, rows: NDArray[np.intp], start: Floats) -> lightgbm.Dataset:
    return everything.subset(rows.tolist()).construct().set_init_score(start.ravel(order="F"))


def _boost_while_it_helps(booster: lightgbm.Booster, held: lightgbm.Dataset) -> int:
    booster.add_valid(held, "held")
    losses = [booster.eval_valid()[0][2]]
    while len(losses) <= _MOST_ROUNDS and not booster.update():
        losses.append(booster.eval_valid()[0][2])
        if len(losses) > 15 and min(losses[-15:]) > 0.999 * min(losses[:-15]):
            break
    return int(np.argmin(losses))


def _fit_linear(inputs: NDArray[np.float32], labels: NDArray[Any], task: Task) -> tuple[Floats, Floats, Floats]:
    """Weight, bias, and each row's score as if that row had been left out."""
    n_classes = max(task.n_classes, 2)
    targets = labels[:, None] == np.arange(n_classes) if task.n_classes else labels[:, None]
    counts = targets.sum(axis=0)
    prior = np.log(counts + 0.5) if task.n_classes else counts / max(1, len(labels))
    bias = prior[1:] - prior[0] if len(prior) == 2 else prior
    weight = np.zeros((inputs.shape[1], len(bias)))
    if inputs.size == 0 or (task.n_classes and np.count_nonzero(counts) < 2):
        return weight, bias, np.tile(bias, (len(labels), 1))
    ridge, offset, left_out = _ridge(inputs, targets[:, -len(bias) :].astype(np.float64))
    if not task.n_classes:
        return ridge, offset, left_out
    # Least squares finds the directions; a small logistic regression turns them into log-odds.
    scale = left_out.std() + 1e-9
    some = np.union1d(np.arange(0, len(labels), 1 + len(labels) // _CALIBRATION_ROWS), targets.argmax(axis=0))
    link = LogisticRegression(max_iter=1000).fit(left_out[some] / scale, labels[some])
    slopes, intercepts = np.zeros((len(bias), len(bias))), np.full(len(bias), -10.0)
    outputs = [0] if len(bias) == 1 else link.classes_[-len(link.intercept_) :]
    intercepts[link.classes_[0] if len(bias) > 1 else 0] = 0
    slopes[:, outputs], intercepts[outputs] = link.coef_.T / scale, link.intercept_
    return ridge @ slopes, offset @ slopes + intercepts, left_out @ slopes + intercepts


def _ridge(inputs: NDArray[np.float32], targets: Floats) -> tuple[Floats, Floats, Floats]:
    """Ridge regression with its penalty chosen by generalised cross-validation."""
    centre, level, n_rows = inputs.mean(axis=0), targets.mean(axis=0), len(inputs)
    centred, errors = torch.from_numpy(inputs - centre), torch.from_numpy(targets - level)
    spectrum, basis = torch.linalg.eigh((centred.T @ centred).double())
    spectrum, rotated = spectrum.clamp(min=0), centred @ basis.float()
    pull = (rotated.T @ errors.float()).double()
    penalized = spectrum + n_rows * torch.logspace(-3, 3, 19, dtype=torch.float64)[:, None]
    explained = ((2 - spectrum / penalized) / penalized) @ pull.square().sum(1)
    freedom = (n_rows - 1 - (spectrum / penalized).sum(1)).clamp(min=1)
    inverse = 1 / penalized[((errors.square().sum() - explained) / freedom.square()).argmin()]
    rotated_weight = inverse[:, None] * pull
    fitted = rotated @ rotated_weight.float()
    # The mean's own leverage is left in: without it, a row's score would encode its label.
    leverage = (rotated.square_() @ inverse.float())[:, None].clamp(max=0.99)
    weight = (basis @ rotated_weight).numpy()
    return weight, level - centre @ weight, ((fitted - leverage * errors) / (1 - leverage)).numpy() + level
