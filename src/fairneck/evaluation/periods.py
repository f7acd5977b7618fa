"""Read a column of periods, to audit each on its own."""

import numpy as np
import pandas as pd

from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.sample import Rows
from fairneck.data.variables import UNKNOWN, Variable, name_of
from fairneck.errors import InputError
from fairneck.io.cells import holds_numbers, read_numbers
from fairneck.io.dates import read_dates

_NO_PERIOD = "no period"
# By the names that `per` takes, pandas's own.
_SPANS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


def rows_by_period(
    frame: pd.DataFrame, per: str | None, spelling: str = ""
) -> dict[str, Rows]:
    """In order. With `per`, the column holds dates, which are gathered into spans.
    `spelling` is their format, if the user stated one.

    Rows with an empty cell are a period too, so that none escapes a limit.
    """
    if frame.shape[1] != 1:
        raise InputError(f"by must be one column, but has {frame.shape[1]}.")
    column = frame.iloc[:, 0].rename(name_of(frame.iloc[:, 0]) or "by")
    if per is not None:
        column = _spans(column, per, spelling)
    elif pd.api.types.is_datetime64_any_dtype(column):
        column = column.astype(str).mask(column.isna())
    labels = Variable.of_labels(column)
    if len(labels.keys) > MAX_GROUPS:
        mend = "Choose a longer span." if per else "For dates, add per= (--per month)."
        raise InputError(
            f"{column.name!r} forms {len(labels.keys):,} periods, and the limit is "
            f"{MAX_GROUPS}. {mend}"
        )
    codes = labels.codes(column)
    periods = {}
    for code in _in_order(labels, column):
        name = str(labels.labels[code]).strip().removesuffix(".0")
        periods[name] = np.flatnonzero(codes == code)
    if (codes == UNKNOWN).any():
        periods[_NO_PERIOD] = np.flatnonzero(codes == UNKNOWN)
    return periods


def _spans(column: pd.Series, per: str, spelling: str) -> pd.Series:
    if per not in _SPANS:
        raise InputError(f"per is one of {list(_SPANS)}, not {per!r}.")
    is_parsed = pd.api.types.is_datetime64_any_dtype(column)
    if not (spelling or is_parsed) and holds_numbers(column):
        raise InputError(
            f"per needs dates, and {column.name!r} holds numbers. Leave per out, or "
            "write the dates as 2024-12-31."
        )
    days = read_dates(column, spelling)[0]
    dates = pd.Series(pd.to_datetime(days, unit="D"), column.index, name=column.name)
    return dates.dt.to_period(_SPANS[per]).astype(str).mask(dates.isna())


def _in_order(labels: Variable, column: pd.Series) -> list[int]:
    """Numbers by size, even if they are written as text, and ordered categories in
    their own order."""
    written = pd.Series(labels.labels, dtype=object)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        ranks = column.dtype.categories.astype(str).get_indexer(written.astype(str))
    elif len(written) and holds_numbers(written):
        ranks = read_numbers(written)
    else:
        ranks = np.arange(len(written))
    return [int(code) for code in np.argsort(ranks, kind="stable")]
