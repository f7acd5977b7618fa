"""Fit the scores that a budget works from.

Each score is the average of a few boosters, each of which leaves one fold of the people
out. So the model is smooth, and every row also has a score from a booster that never
saw it, by which the rules are priced.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.missing_cells import (
    class_corrections,
    fit_across_missing_cells,
    incomplete_groups,
)
from fairneck.budget.own_model import OwnModel
from fairneck.budget.shortlist import residuals, shortlist
from fairneck.budget.target_encoding import TargetEncoding
from fairneck.cores import in_threads, n_threads
from fairneck.criteria import ODDS, Criterion
from fairneck.data.problem import Problem
from fairneck.data.schema import Table
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import Floats
from fairneck.models.linear import fit_linear
from fairneck.models.own.score import OwnScore
from fairneck.models.scores import (
    SENSITIVE,
    TARGET,
    Booster,
    Score,
    Scorer,
    booster_inputs,
    linear_inputs,
    score_numbers,
)
from fairneck.models.trees import MAX_LEAVES, Trees
from fairneck.openmp import lightgbm_threads, load_lightgbm
from fairneck.progress import counted

# Under this many rows, a linear start and more folds are worth their time.
_SMALL_TABLE = 10_000
# From here on, half of the rows teach a booster all that it can learn.
_LARGE_TABLE = 100_000
# So many numbers are likely an embedding, where the linear model does most of the work.
_MANY_NUMBERS = 20
# From this many columns on, fewer folds and a shortlist for the trees save seconds.
_WIDE_TABLE = 512
_ROUNDS_PER_LOOK = 10
_MOST_LOOKS = 60
# Boosting stops when a look lowers the held-out loss by less than this share.
# A score of the groups matters less: its errors are corrected from the true groups.
_LEAST_GAIN = {TARGET: 0.0005}
_LEAST_GAIN_FOR_GROUPS = 0.003
_MOST_HELD_ROWS = 50_000


@dataclass(frozen=True)
class Task:
    """Class codes (-1 where missing), or standardised numbers if `n_classes` is 0."""

    name: str
    labels: NDArray[Any]
    n_classes: int
    n_given_classes: int = 0

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return np.asarray(
            self.labels >= 0 if self.n_classes else ~np.isnan(self.labels)
        )


@dataclass(frozen=True)
class _Lesson:
    """The seen rows. `people` numbers their people in random order."""

    table: Table
    class_counts: list[int]
    classes: NDArray[np.int64]
    weights: Floats
    people: NDArray[np.intp]
    n_folds: int
    seed: int

    @classmethod
    def of(cls, problem: Problem, seed: int) -> Self:
        cohort = problem.cohort
        rows = problem.seen.rows
        n_people = len(problem.seen.one_each)
        n_folds = 3 if n_people < _LARGE_TABLE else 2
        if n_people < _SMALL_TABLE and problem.table.numbers.shape[1] < _WIDE_TABLE:
            n_folds = 5
        classes = np.zeros(len(rows), dtype=np.int64)
        if target := cohort.roles.target:
            classes = target.groups(cohort.sample.y).codes[rows]
        return cls(
            problem.table.take(rows),
            problem.schema.class_counts,
            classes,
            cohort.sample.training_weights(rows) * problem.population_weights(rows),
            cohort.people.of_row[rows],
            n_folds,
            seed,
        )

    @property
    def folds(self) -> NDArray[np.intp]:
        return self.people % self.n_folds

    def scorer(self, scores: list[Score | OwnScore]) -> Scorer:
        """It reads S if the table holds it."""
        if self.table.sensitive is None:
            return Scorer(scores)
        shares = self.weights @ self.table.sensitive / self.weights.sum()
        return Scorer(scores, reads_sensitive=True, group_shares=shares)


def fit_scorer(
    problem: Problem,
    criteria: list[Criterion],
    seed: int,
    progress: bool,
    own_model: OwnModel | None = None,
) -> tuple[Scorer, NDArray[np.intp]]:
    """The scorer, and the fold of each seen row. It reads S if the table holds it.

    With an `own_model`, only the groups' scores are boosted.
    """
    cohort = problem.cohort
    rows = problem.seen.rows
    target = cohort.roles.target
    assert target is not None
    lesson = _Lesson.of(problem, seed)
    n_classes = len(target.combinations)
    by_class = [criterion for criterion in criteria if criterion.true_classes]
    own = Task(TARGET, lesson.classes, n_classes)
    # A limit within bins of the target needs each bin's probability.
    if target.variables[0].is_continuous and not by_class:
        own = Task(TARGET, target.features(cohort.sample.y)[rows, 0], 0)

    ready: list[Score | OwnScore] = []
    tasks = [own]
    if (
        by_class
        and (
            incomplete := incomplete_groups(cohort.contrasts[by_class[0]].take(rows))
        ).any()
    ):
        groups = cohort.contrasts[by_class[0]].groups.codes[rows]
        is_embedding = (
            not lesson.class_counts and lesson.table.numbers.shape[1] >= _MANY_NUMBERS
        )
        if is_embedding and own_model is None:
            ready = [
                _score_with_imagined_cells(tasks.pop(), lesson, groups, incomplete)
            ]
        else:
            # Categories cannot be moved between groups, so complete groups alone teach.
            is_incomplete = (groups != UNKNOWN) & incomplete[groups]
            tasks = [replace(own, labels=np.where(is_incomplete, UNKNOWN, own.labels))]
            contrast = cohort.contrasts[by_class[0]].take(rows)
            corrections = class_corrections(contrast, lesson.weights)
            lesson = replace(lesson, weights=lesson.weights * corrections)
        if criteria == [ODDS] and incomplete.sum() == len(incomplete) - 1:
            # No groups can be compared, and their score would bring the shortcut back.
            criteria = []

    if own_model is not None:
        task = tasks.pop()
        ready = [
            own_model.calibrated(
                lesson.table, task.labels, task.n_classes, lesson.weights
            )
        ]
        lesson = replace(lesson, table=own_model.without_scores(lesson.table))

    reads_sensitive = lesson.table.sensitive is not None
    for role, between in cohort.roles.between_groups(cohort.sample).items():
        about_role = [each for each in criteria if cohort.roles.role_for(each) == role]
        if about_role and not (reads_sensitive and role == SENSITIVE):
            # One score of S serves all its criteria: P(s | x) follows from P(s | x, y).
            n_given = n_classes if any(each.true_classes for each in about_role) else 0
            for name, each in between.scored_groups(role).items():
                tasks.append(Task(name, each.codes[rows], len(each.names), n_given))
    scores = [*ready, *_fit_scores(tasks, lesson, progress and bool(tasks))]
    return lesson.scorer(scores), lesson.folds


def fit_tasks(
    problem: Problem, tasks: list[Task], seed: int, progress: bool
) -> tuple[Scorer, NDArray[np.intp]]:
    """As `fit_scorer`, for any labels of the seen rows. It needs no target."""
    lesson = _Lesson.of(problem, seed)
    return lesson.scorer([*_fit_scores(tasks, lesson, progress)]), lesson.folds


def _fit_scores(tasks: list[Task], lesson: _Lesson, progress: bool) -> list[Score]:
    """A score's boosters grow and stop together, so no one fold's luck decides."""
    numbers = [
        score_numbers(lesson.table, lesson.classes, task.n_given_classes)
        for task in tasks
    ]
    jobs = [(at, fold) for at in range(len(tasks)) for fold in range(lesson.n_folds)]
    n_each = max(1, n_threads() // max(1, len(jobs)))
    learners = in_threads(
        lambda job: _Learner(tasks[job[0]], numbers[job[0]], lesson, job[1], n_each),
        jobs,
    )
    teams = [
        learners[at * lesson.n_folds : (at + 1) * lesson.n_folds]
        for at in range(len(tasks))
    ]
    growing = [team for team in teams if all(learner.can_grow for learner in team)]
    for _ in counted(_MOST_LOOKS, "Boosting", progress):
        if not growing:
            break
        in_threads(_Learner.grow, [learner for team in growing for learner in team])
        growing = [team for team in growing if _still_gains(team)]
    scores = []
    for task, team in zip(tasks, teams, strict=True):
        n_rounds = _ROUNDS_PER_LOOK * int(_losses(team).argmin())
        boosters = [learner.booster(n_rounds) for learner in team]
        scores.append(
            Score(task.name, task.n_classes == 0, task.n_given_classes, boosters)
        )
    return scores


def _losses(team: list["_Learner"]) -> Floats:
    n_looks = min(len(learner.losses) for learner in team)
    return np.asarray(
        np.mean([learner.losses[:n_looks] or [0] for learner in team], axis=0)
    )


def _still_gains(team: list["_Learner"]) -> bool:
    losses = _losses(team)
    return bool(
        losses[-1]
        < (1 - _LEAST_GAIN.get(team[0].task.name, _LEAST_GAIN_FOR_GROUPS)) * losses[-2]
    )


class _Learner:
    """One booster while it is trained on all folds but one."""

    def __init__(
        self,
        task: Task,
        numbers: NDArray[np.float32],
        lesson: _Lesson,
        fold: int,
        n_own_threads: int,
    ) -> None:
        self.task = task
        self.losses: list[float] = []
        is_usable = task.is_known & (lesson.weights > 0)
        taught = np.flatnonzero(is_usable & (lesson.folds != fold))
        held = np.flatnonzero(is_usable & (lesson.folds == fold))[:_MOST_HELD_ROWS]
        labels = task.labels[taught]
        weights = lesson.weights[taught]
        encoding = TargetEncoding.fit(
            lesson.table.codes[taught],
            lesson.class_counts,
            labels,
            task.n_classes,
            weights,
            lesson.people[taught] // lesson.n_folds,
        )
        self.encodings = encoding.tables

        is_linear = (
            len(lesson.table) < _SMALL_TABLE
            or numbers.shape[1] + len(self.encodings) >= _MANY_NUMBERS
        )
        inputs = (
            np.hstack([numbers[taught], encoding.cross_fitted])
            if is_linear
            else numbers[taught, :0]
        )
        inputs = linear_inputs(inputs)
        self.weight, self.bias, start = fit_linear(
            inputs, labels, weights, task.n_classes
        )
        self.centre = inputs.sum(axis=0, dtype=np.float64) / max(1, len(inputs))

        values = np.hstack([numbers[taught], encoding.for_trees])
        self.columns = np.arange(values.shape[1])
        if values.shape[1] >= _WIDE_TABLE and len(taught):
            errors = residuals(labels, start, task.n_classes)
            # The given class and the group matter through other columns, not alone.
            first_group = task.n_given_classes + lesson.table.numbers.shape[1]
            kept = np.r_[: task.n_given_classes, first_group : numbers.shape[1]]
            self.columns = np.union1d(kept, shortlist(values, errors, weights))
            values = values[:, self.columns]
        settings = _settings(
            task, len(lesson.table), values.shape[1], lesson.seed + fold, n_own_threads
        )
        self.can_grow = (
            len(held) > 0 and len(taught) >= 4 * settings["min_data_in_leaf"]
        )
        if self.can_grow:
            lightgbm = load_lightgbm()
            rows = lightgbm.Dataset(
                values,
                labels,
                weight=weights,
                init_score=start.ravel(order="F"),
                params=settings,
            )
            self.model = lightgbm.Booster(settings, rows)
            values = booster_inputs(
                numbers[held], lesson.table.codes[held], self.encodings
            )
            start = (
                linear_inputs(values[:, : len(self.weight)]) @ self.weight + self.bias
            )
            held_rows = rows.create_valid(
                values[:, self.columns],
                task.labels[held],
                lesson.weights[held],
                init_score=start.ravel(order="F"),
                params=settings,
            )
            self.model.add_valid(held_rows, "held")
            self.losses.append(self.model.eval_valid()[0][2])

    def grow(self) -> None:
        for _ in range(_ROUNDS_PER_LOOK):
            self.model.update()
        self.losses.append(self.model.eval_valid()[0][2])

    def booster(self, n_rounds: int) -> Booster:
        text = self.model.model_to_string(n_rounds) if n_rounds else ""
        trees = Trees.from_lightgbm(text, self.task.n_outputs)
        trees = replace(trees, feature=self.columns[trees.feature].astype(np.int32))
        return Booster(self.weight, self.bias, trees, self.encodings, self.centre)


def _settings(
    task: Task, n_rows: int, n_columns: int, seed: int, n_own_threads: int
) -> dict[str, Any]:
    """Trees and steps grow with the rows, and each tree sees some of the columns."""
    objective = {0: "regression", 2: "binary"}.get(task.n_classes, "multiclass")
    rate = float(np.clip(math.sqrt(n_rows) / 900, 0.12, 0.25))
    return {
        "objective": objective,
        "num_class": task.n_outputs,
        "num_leaves": int(np.clip(math.sqrt(n_rows) / 14, 4, MAX_LEAVES)),
        "learning_rate": rate if task.name == TARGET else 1.5 * rate,
        "feature_fraction": 1.0 if n_columns < 6 else min(0.5, 64 / n_columns),
        "lambda_l2": 5,
        "min_data_in_leaf": 10,
        "max_bin": 255 if n_columns < 64 else 63,
        "bin_construct_sample_cnt": 50_000,
        "use_missing": False,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": lightgbm_threads(n_own_threads),
        "seed": seed,
        "verbosity": -1,
    }


def _score_with_imagined_cells(
    task: Task,
    lesson: _Lesson,
    groups: NDArray[np.int64],
    incomplete: NDArray[np.bool_],
) -> Score:
    inputs = linear_inputs(score_numbers(lesson.table, lesson.classes, 0))
    no_trees = Trees.from_lightgbm("", task.n_outputs)
    boosters = []
    for fold in range(lesson.n_folds):
        rows = task.is_known & (lesson.weights > 0) & (lesson.folds != fold)
        weight, bias = fit_across_missing_cells(
            inputs[rows],
            task.labels[rows],
            task.n_classes,
            groups[rows],
            incomplete,
            lesson.weights[rows],
        )
        centre = inputs[rows].mean(axis=0, dtype=np.float64)
        boosters.append(Booster(weight, bias, no_trees, [], centre))
    return Score(task.name, False, 0, boosters)
