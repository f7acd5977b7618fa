"""Read the cells of one column as dates."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.errors import InputError
from fairneck.io.cells import (
    MISSING_VALUES,
    bad_cell,
    distinct_text,
    has_digits,
    type_option,
)

_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_GAP = r"[-/., ]{1,2}"
# These are more than the formats below read. A date in a rare spelling must be refused
# by name, and not pass for a category.
_SHAPES = [
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}",
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
    r"\d\d?\. \d\d?\. \d{4}",
    r"\d\d?[- ][a-z]{3,9}[- ]\d{2,4}",
    r"[a-z]{3,9} \d\d?,? \d{4}",
    rf"{_DAY}(?:{_GAP})?{_MONTH}(?:{_GAP})?\d{{2,4}}",
    rf"{_MONTH}{_GAP}{_DAY}(?: [\d:]+)?{_GAP}\d{{4}}",
    rf"\d{{4}}{_GAP}{_MONTH}{_GAP}{_DAY}",
]
_LOOKS_LIKE_DATE = rf"(?:{_WEEKDAY})?(?:{'|'.join(_SHAPES)})(?:(?:,? +|t)\d.*)?"
_SHORT_YEAR = r"\d\d?[-/. ](?:\d\d?|[A-Z]{3,9})[-/. ]\d\d(?:[ T].*)?"
_ORDERS = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d"]
_DAY_FORMATS = [order.replace("/", mark) for order in _ORDERS for mark in "/-."]
_DAY_FORMATS += ["%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%d%b%Y", "%A, %B %d, %Y"]
_DAY_FORMATS += ["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FORMATS = ["ISO8601"] + [day + time for day in _DAY_FORMATS for time in _TIME_FORMATS]
# A format that fits none of these first cells is not tried on the rest.
_GLANCE_CELLS = 20


def holds_dates(column: pd.Series) -> bool:
    """Whether most of the cells that are not missing look like dates."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return True
    if pd.api.types.is_numeric_dtype(column) or column.dtype == "category":
        return False
    if not has_digits(column):
        return False
    codes, text = distinct_text(column)
    is_date = text.str.fullmatch(_LOOKS_LIKE_DATE).to_numpy(bool)[codes]
    is_present = ~text.isin(MISSING_VALUES).to_numpy(bool)[codes]
    return bool(is_date.sum() > is_present.sum() / 2)


def read_dates(
    column: pd.Series, preferred: str = ""
) -> tuple[NDArray[np.float64], str]:
    """Days since 1970 (NaN where missing), and the format that they were written in."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return _days(pd.to_datetime(column, utc=True)), preferred
    codes, text = distinct_text(column)
    text = text.mask(text.isin(MISSING_VALUES)).str.upper()
    text = text.str.replace(r" (?:UTC|GMT)$", "", regex=True)
    present = text.dropna()
    if present.empty:
        return np.full(len(column), np.nan), preferred
    short = present[present.str.fullmatch(_SHORT_YEAR)]
    if len(short) and "%y" not in preferred:
        raise InputError(
            f"Column {column.name!r}: the year in {short.iloc[0]!r} is ambiguous, as "
            "it has no century. Write the years with four digits. If all the dates lie "
            "between 1969 and 2068, you may instead fit with their format, such as "
            f"{type_option(column, '%m/%d/%y')}."
        )
    readings, failures = _readings(text, preferred)
    if not readings and failures.sum() > len(present) / 2:
        row = column.index[failures[codes].argmax()]
        raise InputError(
            f"Column {column.name!r}, row {row}: {text[failures].iloc[0]!r} is not a "
            "date in a spelling that fairneck knows. Write the dates as 2024-12-31, or "
            f"give their format, such as {type_option(column, '%d/%m/%Y')}. If they "
            "are no dates, give the type category."
        )
    if not readings:
        raise bad_cell(column, failures[codes], "a date like the others")
    spelling, *others = readings
    if others:
        raise InputError(
            f"Column {column.name!r}: {present.iloc[0]!r} may be {spelling} or "
            f"{others[0]}. Write the dates as 2024-12-31, or give the format: "
            f"{type_option(column, spelling)}."
        )
    return readings[spelling][codes], spelling


def _readings(
    text: pd.Series, preferred: str
) -> tuple[dict[str, NDArray[np.float64]], NDArray[np.bool_]]:
    """The different ways to read every cell, and where the closest miss fails."""
    readings: dict[str, NDArray[np.float64]] = {}
    is_present = text.notna().to_numpy(bool)
    start = text[is_present][:_GLANCE_CELLS]
    fewest_failures = is_present
    for spelling in [preferred, *_FORMATS] if preferred else _FORMATS:
        if spelling != preferred and np.isnan(_parse(start, spelling)).all():
            continue
        days = _parse(text, spelling)
        failures = np.isnan(days) & is_present
        if failures.any():
            fewest_failures = min(fewest_failures, failures, key=np.count_nonzero)
        elif spelling == preferred:
            return {spelling: days}, failures
        elif not any(
            np.array_equal(days, other, equal_nan=True) for other in readings.values()
        ):
            readings[spelling] = days
    return readings, fewest_failures


def _parse(text: pd.Series, spelling: str) -> NDArray[np.float64]:
    return _days(pd.to_datetime(text, format=spelling, errors="coerce", utc=True))


def _days(dates: pd.Series) -> NDArray[np.float64]:
    elapsed = dates.dt.as_unit("ms") - pd.Timestamp(0, unit="s", tz="UTC")
    days = elapsed / pd.Timedelta(days=1)
    return np.asarray(days.to_numpy(np.float64, na_value=np.nan))
