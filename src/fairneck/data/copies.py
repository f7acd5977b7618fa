"""Find the target, the attributes and the id among X's columns, by name or content."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.sample import Sample
from fairneck.data.schema import is_serial_number
from fairneck.io.cells import (
    MISSING,
    distinct_labels,
    holds_numbers,
    name_key,
    parse_numbers,
    read_numbers,
)

# Most columns differ within their first rows, which spares comparing the rest.
_GLANCE = 200
# In fewer rows than this, two columns may match by chance.
_ENOUGH_ROWS = 30
# A change of units leaves a correlation of 1, but for rounding.
_LEAST_CORRELATION = 1 - 1e-9


def withheld_columns(sample: Sample) -> dict[int, str]:
    """The positions of X's columns that must not be features, each with the reason."""
    roles = {
        "the target": sample.all_targets,
        "a sensitive attribute": sample.sensitive,
        "a private attribute": sample.private,
        "the id": sample.ids,
    }
    withheld: dict[int, str] = {}
    for role, frame in roles.items():
        for name, column in () if frame is None else frame.items():
            for at in _copies(sample.X, column):
                if role != "the id" or not _is_measurement(
                    sample.X.iloc[:, at], column
                ):
                    withheld.setdefault(at, f"copies {role}")
            for at, other in enumerate(sample.X.columns):
                if _is_same_name(name, other):
                    withheld[at] = f"is {role}"
    return withheld


def _is_same_name(first: object, second: object) -> bool:
    """Arrays number their columns, and a number is not a name."""
    are_names = isinstance(first, str) and isinstance(second, str)
    return are_names and name_key(first) == name_key(second)


def _copies(X: pd.DataFrame, column: pd.Series) -> list[int]:
    """Columns that are `column` relabelled or rescaled, wherever it is known."""
    labels = _label_numbers(column)
    known = np.flatnonzero(labels >= 0)
    if len(known) < _ENOUGH_ROWS or labels[known].min() == labels.max():
        return []
    first = known[:_GLANCE]
    glanced = column.take(first)
    n_glanced = len(np.unique(labels[first]))
    # Any two columns without repeats pair off, so there the values must agree.
    has_repeats = labels.max() < len(known) / 3
    matches = _is_relabelled if has_repeats else _is_rescaled
    copies = []
    for at, (_, other) in enumerate(X.take(first).items()):
        if has_repeats and other.dtype.kind == "f" and other.nunique() != n_glanced:
            continue
        if matches(other, glanced) and matches(X.iloc[known, at], column.take(known)):
            copies.append(at)
    return copies


def _is_measurement(column: pd.Series, ids: pd.Series) -> bool:
    """A number that is measured once per person pairs off with the ids, but is none."""
    if not holds_numbers(column) or _is_rescaled(column, ids):
        return False
    return not is_serial_number(pd.Series(read_numbers(column)).dropna().unique())


def _label_numbers(column: pd.Series) -> NDArray[np.intp]:
    if column.dtype.kind in "fiub":
        return np.asarray(pd.factorize(column)[0])
    rows, keys, _ = distinct_labels(column)
    labels = pd.Series([None if key == MISSING else key for key in keys])
    return np.asarray(pd.factorize(labels)[0][rows])


def _is_relabelled(first: pd.Series, second: pd.Series) -> bool:
    # Labels are numbered in order of first appearance, so a relabelling gets the same
    # numbers.
    return np.array_equal(_label_numbers(first), _label_numbers(second))


def _is_rescaled(first: pd.Series, second: pd.Series) -> bool:
    """Whether they are the same numbers in other units, or else the same text."""
    values = np.array([parse_numbers(first)[0], parse_numbers(second)[0]])
    if np.isfinite(values).all():
        with np.errstate(all="ignore"):
            return bool(abs(np.corrcoef(values)[0, 1]) > _LEAST_CORRELATION)
    return np.array_equal(first.astype(str), second.astype(str))
