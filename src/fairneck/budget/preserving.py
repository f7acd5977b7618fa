"""What a release tries to keep: each column's weight, and the rows as points."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array

from fairneck.data.problem import Problem
from fairneck.data.schema import Schema, Table
from fairneck.errors import InputError
from fairneck.io.cells import name_key
from fairneck.maths.margins import Floats
from fairneck.models.features import Features

# Z holds a few nats, which reach no further directions than these.
_DIRECTIONS = 24
# A column's other categories are too rare for Z to keep.
_MOST_CATEGORIES = 64
# These bound the rows from which the directions are found.
_MOST_ROWS = 16_384
_MOST_CELLS = 1 << 24
_ROWS_AT_A_TIME = 1024
# The columns that are not named weigh together this share of the lightest named one.
# So they get only what the named ones have no use for.
_SHARE_OF_THE_REST = 0.25
# With no column named, the receiving team's task is taken to be like predicting one
# more column. So each column counts for itself, and for what the others predict of it.
# These were tuned on the training rows of four tables, by how well Z predicted their
# targets.
_WEIGHT_OF_PREDICTIONS = 0.5
# For itself, a column weighs this much, plus the share of it that the others explain.
_WEIGHT_OF_A_LONE_COLUMN = 0.3
# A column of which the others explain this share has the weight 1.
_USUAL_SHARED = 0.4
# Much of a category's variance is in one spike, such as "Private", which says little.
_WEIGHT_OF_A_CATEGORY = 0.15
# How much a number's rank counts beside its value. A named column is to be right for
# most people, while a task often turns on the few in the tail.
_RANK_IF_NAMED = 1.0
_RANK_OTHERWISE = 0.3
# A wider table is likely an embedding, whose columns all have to do with each other.
_MOST_COMPARED_COLUMNS = 128
_MOST_COMPARED_VALUES = 1024
# Keeps columns that repeat each other from making the covariance singular.
_RIDGE = 1e-3


def stated_weights(preserve: Any) -> dict[str, float]:
    """By column name, from one name, a list of names, or a mapping to weights."""
    if preserve is None:
        return {}
    if isinstance(preserve, str | int):
        preserve = [preserve]
    if not isinstance(preserve, Mapping | pd.Series):
        if not np.iterable(preserve):
            raise InputError(
                "preserve must list columns, such as ['age', 'income'], or map them "
                f"to weights; not {preserve!r}."
            )
        preserve = {str(name): 1.0 for name in preserve}
    for name, weight in preserve.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise InputError(
                f"The weight of {name!r} in preserve must be a number of at least "
                f"zero, not {weight!r}."
            )
    return {str(name): float(weight) for name, weight in preserve.items()}


@dataclass(frozen=True)
class Weights:
    """Those of X's columns by name, and of y's in order.

    If nothing `is_named`, the data decides among the columns that have any weight.
    """

    columns: dict[str, float]
    targets: list[float]
    is_named: bool

    @classmethod
    def of(cls, stated: Mapping[str, float], problem: Problem) -> "Weights":
        sample = problem.cohort.sample
        targets = [] if sample.targets is None else list(sample.targets.columns)
        target_keys = [
            name_key(each) if isinstance(each, str) else "" for each in targets
        ]
        by_key = {name_key(name): weight for name, weight in stated.items()}
        for name in stated:
            if name_key(name) not in target_keys:
                _check_column(name, problem)
        target_weights = [by_key.get(key, 1.0) if key else 1.0 for key in target_keys]
        used = [each.name for each in problem.schema.columns if each.kind != "ignored"]
        named = {
            name: by_key[name_key(name)] for name in used if name_key(name) in by_key
        }
        positive = [each for each in [*named.values(), *target_weights] if each > 0]
        n_others = len(used) - len(named)
        if not positive and not n_others:
            raise InputError("preserve gives every column the weight 0. Raise one.")
        rest = _SHARE_OF_THE_REST * min(positive) / max(1, n_others) if positive else 1
        columns = dict.fromkeys(used, rest) | named
        return cls(columns, target_weights, bool(positive))


def _check_column(name: str, problem: Problem) -> None:
    if problem.cohort.sample.images is not None:
        raise InputError(
            f"preserve names {name!r}, but images have no columns. Pass what is to be "
            "kept as y, which may have several columns."
        )
    columns = {name_key(each.name): each for each in problem.schema.columns}
    column = columns.get(name_key(name))
    if column is None:
        names = [each.name for each in columns.values() if each.kind != "ignored"]
        raise InputError(
            f"preserve names {name!r}, but X has no such column. It has {names[:20]}."
        )
    if column.kind == "ignored":
        raise InputError(
            f"preserve names {name!r}, which {column.note} and so is not read. "
            "Take it out of preserve."
        )


def directions(
    schema: Schema, table: Table, weights: Weights, seed: int
) -> tuple[Features, NDArray[np.float32]]:
    """Features, and the (features, directions) map from them to each row's point.

    Each column is scaled so that its variance is its weight.
    """
    from sklearn.utils.extmath import randomized_svd  # Slow to load.

    features = Features.fit(schema, table)
    rank_weight = _RANK_IF_NAMED if weights.is_named else _RANK_OTHERWISE
    mixing, spans = _mixing(schema, features, table, rank_weight)
    n_rows = min(len(table), _MOST_ROWS, _MOST_CELLS // mixing.shape[1])
    table = table.take(slice(0, n_rows))
    values = np.vstack(
        [
            features.features(table.take(slice(at, at + _ROWS_AT_A_TIME))) @ mixing
            for at in range(0, n_rows, _ROWS_AT_A_TIME)
        ]
    )
    values -= values.mean(axis=0)
    variances = values.var(axis=0)
    scales = np.zeros(len(variances))
    for name, span in spans.items():
        scales[span] = np.sqrt(weights.columns[name] / (variances[span].sum() or 1))
    values *= scales

    n_directions = min(_DIRECTIONS, *values.shape)
    is_narrow = len(scales) <= min(_MOST_COMPARED_VALUES, n_rows / 2)
    is_compared = is_narrow and 1 < len(spans) <= _MOST_COMPARED_COLUMNS
    if is_compared and not weights.is_named:
        covariance = values.T.astype(np.float64) @ values / n_rows
        categories = {column.name for column in schema.categories}
        worth = _for_unknown_tasks(covariance, spans, categories)
        axes = np.linalg.eigh(worth.T @ covariance @ worth)[1][:, ::-1]
        found = worth @ axes[:, :n_directions]
    else:
        found = randomized_svd(values, n_directions, n_iter=2, random_state=seed)[2].T
    return features, np.asarray(mixing @ (scales[:, None] * found), dtype=np.float32)


def _mixing(
    schema: Schema, features: Features, table: Table, rank_weight: float
) -> tuple[Any, dict[str, slice]]:
    """A sparse (features, values) map to the values that stand for each column, and
    where each column's values lie.

    A number is a blend of its value and its rank, so that a long tail does not take all
    the room. It has a second value for its gaps. A category has one for each class.
    """
    entries: list[tuple[int, int, float]] = []
    spans = {}
    width = 0
    sources = np.array(features.ramps[0], dtype=np.intp)
    first_ramp = len(schema.numbers)
    first_gap = first_ramp + len(sources)
    for at, column in enumerate(schema.numbers):
        entries.append((at, width, 1.0))
        if len(ramps := first_ramp + np.flatnonzero(sources == at)):
            rises = rank_weight * _rank_rises(table.numbers[:, at], features.knots[at])
            entries += zip(ramps, [width] * len(ramps), rises, strict=True)
        if column.has_gaps:
            entries.append((first_gap + features.with_gaps.index(at), width + 1, 1.0))
        spans[column.name] = slice(width, width + 1 + column.has_gaps)
        width = spans[column.name].stop

    first = first_gap + len(features.with_gaps)
    for column, codes in zip(schema.categories, table.codes.T, strict=True):
        n_classes = len(column.categories)
        counts = np.bincount(codes, minlength=n_classes + 1)[:n_classes]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        entries += [
            (first + code, width + at, 1.0) for at, code in enumerate(commonest)
        ]
        spans[column.name] = slice(width, width + len(commonest))
        width += len(commonest)
        first += n_classes
    rows, columns, factors = zip(*entries, strict=True)
    mixing = coo_array((factors, (rows, columns)), (first, width), dtype=np.float32)
    return mixing.tocsr(), spans


def _rank_rises(values: NDArray[np.float32], knots: list[float]) -> Floats:
    """How much a number's standardised rank rises over each of its ramps."""
    ordered = np.sort(values[~np.isnan(values)])
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / 2
    return np.asarray(np.diff(ranks) / (np.interp(ordered, knots, ranks).std() or 1))


def _for_unknown_tasks(
    covariance: Floats, spans: dict[str, slice], categories: set[str]
) -> Floats:
    """A map from the values to what is worth keeping of them: each column itself, and
    its regression on all the others. Each column's variance is 1, or 0."""
    identity = np.eye(len(covariance))
    precision = np.linalg.inv(covariance + _RIDGE * identity)
    parts = []
    for name, span in spans.items():
        own = identity[:, span]
        predicted = own - precision[:, span] @ np.linalg.inv(precision[span, span])
        shared = np.trace(predicted.T @ covariance @ predicted)
        weight = (_WEIGHT_OF_A_LONE_COLUMN + shared) / (
            _WEIGHT_OF_A_LONE_COLUMN + _USUAL_SHARED
        )
        if name in categories:
            weight *= _WEIGHT_OF_A_CATEGORY
        parts.append(np.sqrt(weight) * own)
        parts.append(np.sqrt(_WEIGHT_OF_PREDICTIONS) * predicted)
    return np.hstack(parts)
