"""The seen people as a release's search knows them: as points, with scores of their
groups from boosters that never saw them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fairneck.budget.boosting import Task, fit_tasks
from fairneck.budget.planning import LOWEST_DISTANCE, Plan
from fairneck.budget.preserving import Weights, directions
from fairneck.budget.scored import SAMPLE_ROWS, ScoredRows
from fairneck.criteria import Criterion
from fairneck.data.contrasts import Contrast
from fairneck.data.problem import Problem
from fairneck.data.roles import ColumnTypes, Roles
from fairneck.data.sample import Rows, Sample
from fairneck.data.variables import Variable
from fairneck.errors import InputError
from fairneck.maths.margins import Floats, inverse_sums
from fairneck.models.codebook import Codebook, Locator, basis_for
from fairneck.models.gaussian import GaussianEncoder
from fairneck.models.scores import TARGET
from fairneck.options import Options

# Each step of a codebook gives all of these rows a worth for every level.
_MOST_ROWS = 50_000


@dataclass(frozen=True)
class View:
    """One grouping that some `criteria` must hold for. `score` is that of its groups.

    `contrast` is on the scored rows, and `certifying_sizes` is (1, groups). `number`
    says which of its contrast's views it is. `distance` is its tightest limit, or None
    if it is only to be "lowest".
    """

    criteria: list[Criterion]
    number: int
    score: str
    contrast: Contrast
    certifying_sizes: Floats
    distance: float | None
    is_lowest: bool

    @property
    def planned_distance(self) -> float:
        return self.distance or LOWEST_DISTANCE

    @property
    def inverse_sizes(self) -> Floats:
        """1 / n_a + 1 / n_b of the certifying rows, as (groups, groups)."""
        return inverse_sums(self.certifying_sizes[0].clip(1))


@dataclass(frozen=True)
class Candidate:
    """`usefulness` is the share of what is to be kept that its Z explains.

    For each view, `distances` is what the certifying rows are foreseen to show, and
    `margins` what the test will add. Both are (groups, groups).
    """

    model: Codebook | GaussianEncoder
    usefulness: float
    distances: list[Floats]
    margins: list[Floats]
    training_loss: Floats | None = None

    @property
    def bounds(self) -> list[float]:
        """The bound that is foreseen for each view."""
        return [
            float((distance + margin)[~np.eye(len(margin), dtype=bool)].max())
            for distance, margin in zip(self.distances, self.margins, strict=True)
        ]

    def use(self, views: list[View]) -> float:
        """The share of its tightest limit that it is foreseen to use."""
        return max(self.uses(views))

    def uses(self, views: list[View]) -> list[float]:
        """The same for each view. One with no limit has 0."""
        return [
            0 if view.distance is None else bound / view.distance
            for bound, view in zip(self.bounds, views, strict=True)
        ]


@dataclass(frozen=True)
class Located:
    """The `scored` rows' outcomes are their points, with the true y in place of its
    scores."""

    locator: Locator
    scored: ScoredRows
    views: list[View]
    delta: float

    @classmethod
    def of(
        cls, plan: Plan, problem: Problem, options: Options, types: ColumnTypes
    ) -> Self:
        weights = Weights.of(plan.purpose.preserve, problem)
        seen = problem.seen
        rows = seen.one_each[:_MOST_ROWS]
        at_seen = np.searchsorted(seen.rows, rows)
        table = problem.table.take(rows)
        features, weight = directions(problem.schema, table, weights, options.seed)

        views = _views(plan, problem, rows)
        variables, targets = _target_tasks(problem, types)
        tasks = targets + _group_tasks(views, problem)
        scorer, folds = fit_tasks(problem, tasks, options.seed, options.progress)
        truths = [_truth(task)[at_seen] for task in targets]
        scales = {
            task.name: float(np.sqrt(own / (np.nanvar(truth, axis=0).sum() or 1)))
            for task, truth, own in zip(targets, truths, weights.targets, strict=True)
        }
        uncentred = Locator(features, weight, scales, np.zeros(1), scorer)
        scores = uncentred(table, folds[at_seen])

        points = scores[TARGET][:, 0]
        parts = [points[:, : weight.shape[1]]]
        parts += [
            scale * own for scale, own in zip(scales.values(), truths, strict=True)
        ]
        outcomes = np.hstack(parts)
        outcomes = np.where(np.isnan(outcomes), points, outcomes)
        # The points are centred, and their whole variance is 1.
        centre = points.mean(axis=0)
        unit = float(np.sqrt(points.var(axis=0).sum())) or 1.0
        scores[TARGET] = (scores[TARGET] - centre) / unit
        locator = Locator(
            features,
            weight / np.float32(unit),
            {name: scale / unit for name, scale in scales.items()},
            centre / unit,
            scorer,
            variables,
        )
        row_weights = problem.cohort.sample.training_weights(rows)
        scored = ScoredRows(
            rows,
            scores,
            (outcomes - centre) / unit,
            row_weights / len(rows),
            {name: values[:SAMPLE_ROWS] for name, values in scores.items()},
            np.full(len(rows), 1 / len(rows)),
        )
        return cls(locator, scored, views, plan.delta)

    @property
    def has_limits(self) -> bool:
        return any(view.distance is not None for view in self.views)

    @cached_property
    def points(self) -> Floats:
        """(rows, directions)."""
        return np.ascontiguousarray(self.scored.scores[TARGET][:, 0])

    def usefulness(self, model: Codebook | GaussianEncoder, z: Any) -> float:
        """The share of the outcomes' variance that a regression on the scored rows' `z`
        explains, less what it would explain by chance."""
        z = np.asarray(z, dtype=np.float64)
        outcomes = self.scored.outcomes
        basis = basis_for(model, z)
        weight = basis.regress(z, outcomes)
        errors = np.square(outcomes - basis(z) @ weight).sum(axis=1)
        spreads = np.square(outcomes - self.scored.mean_outcome).sum(axis=1)
        left = self.scored.weights @ errors / (self.scored.weights @ spreads or 1)
        return float(1 - left * len(z) / max(1, len(z) - len(weight)))


def _views(plan: Plan, problem: Problem, rows: Rows) -> list[View]:
    """Criteria that compare the same groups share their views."""
    cohort = problem.cohort
    by_role: dict[str, list[Criterion]] = {}
    for criterion in plan.budget.criteria:
        by_role.setdefault(cohort.roles.role_for(criterion) or "", []).append(criterion)
    views = []
    for role, criteria in by_role.items():
        limits = [plan.distances[each] for each in criteria if each in plan.limits]
        for at, view in enumerate(cohort.contrasts[criteria[0]].take(rows).views):
            views.append(
                View(
                    criteria,
                    at,
                    f"{role} {at}",
                    view,
                    plan.sizes(criteria[0], problem.shares, at),
                    min(limits, default=None),
                    len(limits) < len(criteria),
                )
            )
    return views


def _group_tasks(views: list[View], problem: Problem) -> list[Task]:
    tasks = []
    for view in views:
        groups = problem.cohort.contrasts[view.criteria[0]].views[view.number].groups
        tasks.append(
            Task(view.score, groups.codes[problem.seen.rows], len(groups.names))
        )
    return tasks


def _target_tasks(
    problem: Problem, types: ColumnTypes
) -> tuple[list[Variable], list[Task]]:
    """How each column of y is read, and the task of scoring it."""
    sample = problem.cohort.sample
    if sample.targets is None:
        return [], []
    variables = []
    tasks = []
    for at in range(sample.targets.shape[1]):
        # Labels are read from all rows, as those of any target are, and bins are not.
        y = sample.targets.iloc[:, [at]]
        target = Roles.fit(Sample(y, y), types, problem.seen.rows).target
        assert target is not None
        y = y.take(problem.seen.rows)
        task = Task(f"y {at}", target.groups(y).codes, len(target.combinations))
        if target.variables[0].is_continuous:
            task = replace(task, labels=target.features(y)[:, 0], n_classes=0)
        elif task.n_classes < 2:
            raise InputError(
                f"Column {y.columns[0]!r} of y has one value, so there is nothing of "
                "it to keep. Leave it out."
            )
        variables += target.variables
        tasks.append(task)
    return variables, tasks


def _truth(task: Task) -> Floats:
    """What the task's score estimates, as (rows, width) with NaN for a gap."""
    labels = task.labels[:, None]
    if not task.n_classes:
        return np.asarray(labels, dtype=np.float64)
    return np.where(labels < 0, np.nan, labels == np.arange(task.n_classes))
