"""Find the columns of X that are the target, an attribute or the id, by name or by content."""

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
    read_numbers,
)

_GLANCE = 200
# In fewer rows than this, two columns may match by chance.
_ENOUGH_ROWS = 30


def withheld_columns(sample: Sample) -> dict[int, str]:
    """The positions of X's columns that must not be features, each with the reason."""
    roles = {
        "the target": sample.y,
        "a sensitive attribute": sample.sensitive,
        "a private attribute": sample.private,
        "the id": sample.ids,
    }
    withheld: dict[int, str] = {}
    keys = [
        name_key(name) if isinstance(name, str) else None for name in sample.X.columns
    ]
    for role, frame in roles.items():
        for name, column in () if frame is None else frame.items():
            copies = _copies(sample.X, column)
            if role == "the id":
                copies = [
                    at
                    for at in copies
                    if not _is_measurement(sample.X.iloc[:, at], column)
                ]
            withheld |= {at: f"copies {role}" for at in copies if at not in withheld}
            withheld |= {
                at: f"is {role}" for at, key in enumerate(keys) if key == name_key(name)
            }
    return withheld


def _copies(X: pd.DataFrame, column: pd.Series) -> list[int]:
    """Columns that are `column` relabelled or rescaled, in the rows where it is known."""
    labels = _label_numbers(column)
    known = np.flatnonzero(labels >= 0)
    if len(known) < _ENOUGH_ROWS or labels[known].min() == labels.max():
        return []
    glance = X.take(known[:_GLANCE])
    n_glanced = len(np.unique(labels[known[:_GLANCE]]))
    # Any two columns without repeats pair off, so there the values themselves must agree.
    test = _is_relabelled if labels.max() < len(known) / 3 else _is_rescaled
    return [
        at
        for at, (_, other) in enumerate(glance.items())
        if (
            test is _is_rescaled
            or other.dtype.kind != "f"
            or other.nunique() == n_glanced
        )
        and test(other, column.take(known[:_GLANCE]))
        and test(X.iloc[known, at], column.take(known))
    ]


def _is_measurement(column: pd.Series, ids: pd.Series) -> bool:
    """A number that is measured once per person pairs off with the ids too, but is not a second id."""
    if not holds_numbers(column) or _is_rescaled(column, ids):
        return False
    return not is_serial_number(pd.Series(read_numbers(column)).dropna().unique())


def _label_numbers(column: pd.Series) -> NDArray[np.intp]:
    if column.dtype.kind in "fiub":
        return np.asarray(pd.factorize(column)[0])
    rows, keys, _ = distinct_labels(column)
    return np.asarray(
        pd.factorize(pd.Series([None if key == MISSING else key for key in keys]))[0][
            rows
        ]
    )


def _is_relabelled(first: pd.Series, second: pd.Series) -> bool:
    # Labels are numbered in order of first appearance, so a relabelling gets the same numbers.
    return np.array_equal(_label_numbers(first), _label_numbers(second))


def _is_rescaled(first: pd.Series, second: pd.Series) -> bool:
    if first.dtype.kind not in "fiu" or second.dtype.kind not in "fiu":
        return bool(
            (first.astype(str).to_numpy() == second.astype(str).to_numpy()).all()
        )
    values = np.array(
        [column.to_numpy(float, na_value=np.nan) for column in (first, second)]
    )
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(values)[0, 1]) > 1 - 1e-9)
