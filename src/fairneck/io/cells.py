"""Read the cells of one column as labels, numbers or dates."""

import re
import unicodedata
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from fairneck.errors import InputError

MAX_COLUMNS = 20_000
MISSING = ""
_GLANCE_CELLS = 100
# "NA" and "None" are left out: they name real groups (Namibia, no religion).
MISSING_LABELS = frozenset({"", "?", "n/a", "#n/a", "nan", "null", "<na>"})
_MISSING_VALUES = [*MISSING_LABELS, "na", "none", "nat", "-", "."]
_PLAIN_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_GROUPED_NUMBER = r"[+-]?[1-9]\d{0,2}(?:[, '\x{2019}\x{a0}\x{202f}]\d{3})+(?:\.\d*)?"
_IS_PLAIN_NUMBER = re.compile(_PLAIN_NUMBER, re.ASCII).fullmatch
_DIGIT = re.compile(r"\d")
_LOOKS_LIKE_DATE = (
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})(?:[ t]\d.*)?"
)
_DAY_FORMATS = [
    *(
        mark.join(order)
        for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"))
        for mark in "/-."
    ),
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_DATE_FORMATS = [
    "ISO8601",
    *(day + time for day in _DAY_FORMATS for time in _TIME_FORMATS),
]
_SHORT_YEAR = r"\d\d?[-/. ](?:\d\d?|[A-Z]{3,9})[-/. ]\d\d(?:[ T].*)?"
_TRUTH_VALUES = {"true": "1", "false": "0"}


def name_key(name: object) -> str:
    """A name or label with letter case, spacing and Unicode's variant forms taken out."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def column_positions(X: pd.DataFrame) -> dict[str, int]:
    """Each column's position, by its `name_key`."""
    keys = [name_key(name) for name in X.columns]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(
            f"More than one column is named {repeated[0]!r}. Rename or drop one."
        )
    return {key: at for at, key in enumerate(keys)}


def label_key(value: object) -> str:
    """One spelling for "Male" and "MALE ", for "yes" and "yes.", and for 1, 1.0, "1" and True."""
    text = code_key(value)
    if text in MISSING_LABELS:
        return MISSING
    if text.isdigit():
        return text.lstrip("0") or "0"
    if _IS_PLAIN_NUMBER(text):
        # Adding zero turns -0.0 into 0.0.
        return f"{float(text) + 0:.15g}"
    return _TRUTH_VALUES.get(text, text)


def code_key(value: object) -> str:
    """As `label_key`, but digits stay as they are written: "1.10" is not "1.1"."""
    return name_key(value).rstrip(".")


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's index into the distinct cells (-1 if empty), and those cells."""
    try:
        codes, cells = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column {column.name!r} holds lists or dicts. Give one value per cell, with a column for each entry."
        ) from error
    return codes, cells


def distinct_labels(column: pd.Series) -> tuple[NDArray[np.intp], list[str], list[Any]]:
    """Each row's index into the distinct cells, then those cells' keys and the cells as written."""
    codes, cells = factorize(column)
    written = cells.tolist()
    keys = [label_key(cell) for cell in written]
    if len(set(keys)) < len(keys):
        keys = _with_codes_apart(keys, written)
    # Empty cells get code -1, which picks the last entry.
    return codes % (len(written) + 1), [*keys, MISSING], [*written, None]


def _with_codes_apart(keys: list[str], written: list[Any]) -> list[str]:
    """Texts such as "1.1" and "1.10" in one column are two codes, though they are one number."""
    digits = [
        re.sub(r"\.0+$", "", code_key(cell)) if isinstance(cell, str) else ""
        for cell in written
    ]
    spellings = defaultdict(set)
    for key, text in zip(keys, digits, strict=True):
        if _IS_PLAIN_NUMBER(text):
            spellings[key].add(text)
    return [
        text if text and len(spellings[key]) > 1 else key
        for key, text in zip(keys, digits, strict=True)
    ]


def label_codes(
    column: pd.Series, keys: list[str], other: int, missing: int
) -> NDArray[np.int64]:
    """Each row's position in `keys`, or `missing` or `other` if it has none."""
    rows, cells = factorize(column)
    position = {MISSING: missing} | {key: index for index, key in enumerate(keys)}
    found = []
    for cell in cells.tolist():
        # A code that fit kept apart is found by its own digits, whatever else this
        # column holds.
        key = code_key(cell)
        found.append(position.get(key if key in position else label_key(cell), other))
    # Empty cells have row -1, which picks the last entry.
    found.append(position[MISSING])
    return np.array(found, dtype=np.int64)[rows]


def _distinct_text(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    codes, cells = pd.factorize(column.astype("string[pyarrow]").fillna(MISSING))
    return codes, pd.Series(cells).str.strip().str.lower()


def _has_digits(column: pd.Series) -> bool:
    """A quick way out for columns of words."""
    return any(map(_DIGIT.search, map(str, factorize(column)[1])))


def parse_numbers(column: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The column as numbers (NaN where missing), and which cells are neither numbers nor missing."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if pd.api.types.is_numeric_dtype(column):
        if pd.api.types.is_complex_dtype(column):
            raise InputError(
                f"Complex data not supported, in column {column.name!r}. Give real numbers."
            )
        values = column.to_numpy(np.float64, na_value=np.nan)
        return values, np.isinf(values)
    if (values := _plain_numbers(column)) is not None:
        return values, np.isinf(values)
    codes, text = _distinct_text(column)
    text = text.replace(_TRUTH_VALUES)
    text = text.str.replace("\N{MINUS SIGN}", "-").str.replace(
        r"^(-?)[$€£] ?| ?[$€£]$", r"\1", regex=True
    )
    text = text.mask(
        text.str.fullmatch(_GROUPED_NUMBER),
        text.str.replace(r"[^\d.+-]", "", regex=True),
    )
    readable = text.str.fullmatch(_PLAIN_NUMBER).to_numpy(bool)
    values = (
        text.where(readable)
        .astype("float64[pyarrow]")
        .to_numpy(np.float64, na_value=np.nan)
    )
    unreadable = (~readable & ~text.isin(_MISSING_VALUES).to_numpy(bool)) | np.isinf(
        values
    )
    return values[codes], unreadable[codes]


def _plain_numbers(column: pd.Series) -> NDArray[np.float64] | None:
    """A quick way through for text that needs no tidying."""
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    text = pa.array(column)
    is_empty = pyarrow.compute.equal(text, "")
    if pyarrow.compute.any(is_empty).as_py():
        text = pyarrow.compute.if_else(is_empty, None, text)
    try:
        # A failed cast still walks the whole column, so its start is tried first.
        text[:_GLANCE_CELLS].cast(pa.float64())
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def read_numbers(column: pd.Series) -> NDArray[np.float64]:
    values, unreadable = parse_numbers(column)
    if unreadable.any():
        raise _bad_cell(column, unreadable, "a finite number")
    return values


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant as numbers, even if a few cells are spoilt."""
    if pd.api.types.is_bool_dtype(column) or isinstance(
        column.dtype, pd.CategoricalDtype
    ):
        return False
    if pd.api.types.is_numeric_dtype(column) or column.dtype.kind == "m":
        return True
    if not _has_digits(column):
        return False
    values, unreadable = parse_numbers(column)
    numbers, others = values[np.isfinite(values)], column[unreadable]
    if len(others) > len(numbers):
        # Decimal commas, percentages and accountants' negatives are numbers too: better an error than categories.
        spelling = r"[+-]?\d[\d.]*(?:,\d+| ?%|,\d+ ?%|-)|\([\d.,]+\)"
        return bool(
            _distinct_text(others)[1].str.fullmatch(spelling).all()
            and others.nunique() > 10
        )
    # Fractions that seldom repeat are measurements, whatever is among them.
    # Otherwise, many different words among the numbers are codes (V27); a frequent one among few is a level ("3+").
    if (numbers % 1).any() and len(np.unique(numbers)) > max(20, len(numbers) / 2):
        return True
    is_rare = len(others) <= max(2, 0.02 * len(numbers))
    return (
        len(numbers) > 0
        and others.nunique() <= 5
        and (is_rare or len(np.unique(numbers)) > 20)
    )


def has_fractions(column: pd.Series) -> bool:
    return holds_numbers(column) and bool((read_numbers(column) % 1 > 0).any())


def is_written_as_codes(column: pd.Series) -> bool:
    """Whether digits are written as no quantity is: "007", or "1.1" beside "1.10"."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    _, keys, written = distinct_labels(column)
    has_leading_zero = any(re.fullmatch(r"0\d+", str(cell).strip()) for cell in written)
    return has_leading_zero or any(key != label_key(key) for key in keys)


def typed_labels(column: pd.Series) -> pd.Series:
    """A file's column of classes as the numbers or truth values that it spells, if it spells nothing else."""
    if not isinstance(column.dtype, pd.StringDtype) or is_written_as_codes(column):
        return column
    values, unreadable = parse_numbers(column)
    numbers = pd.Series(values, column.index, name=column.name)
    # Past 2**53, floats would merge long codes.
    if unreadable.any() or not numbers.abs().max() < 2**53:
        return column
    if not _has_digits(column):
        return numbers.astype("boolean")
    return numbers if (numbers % 1 > 0).any() else numbers.astype("Int64")


def holds_dates(column: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(column):
        return True
    if (
        pd.api.types.is_numeric_dtype(column)
        or isinstance(column.dtype, pd.CategoricalDtype)
        or not _has_digits(column)
    ):
        return False
    codes, text = _distinct_text(column)
    dated = text.str.fullmatch(_LOOKS_LIKE_DATE).to_numpy(bool)[codes]
    return bool(
        dated.sum() > 0.5 * (~text.isin(_MISSING_VALUES).to_numpy(bool))[codes].sum()
    )


def read_dates(
    column: pd.Series, preferred: str = ""
) -> tuple[NDArray[np.float64], str]:
    """Days since 1970 (NaN where missing), and the format that they were written in."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return _days(pd.to_datetime(column, utc=True)), preferred
    codes, text = _distinct_text(column)
    text = (
        text.mask(text.isin(_MISSING_VALUES))
        .str.upper()
        .str.replace(r" (?:UTC|GMT)$", "", regex=True)
    )
    short = text.str.fullmatch(_SHORT_YEAR).fillna(False).to_numpy(bool)
    if short.any() and "%y" not in preferred:
        raise InputError(
            f"Column {column.name!r}: the year in {text[short].iloc[0]!r} is ambiguous, as it has no century. Write "
            "the years with four digits. If all the dates lie between 1969 and 2068, you may instead fit with their "
            f"format, such as {_type_option(column, '%m/%d/%y')}."
        )
    present = text.notna().to_numpy(bool)
    readings: dict[str, NDArray[np.float64]] = {}
    fewest_failures = present
    for spelling in [preferred, *_DATE_FORMATS] if preferred else _DATE_FORMATS:
        if spelling != preferred and _parse_days(text[present][:20], spelling)[1].all():
            continue
        days, failures = _parse_days(text, spelling)
        if failures.any():
            fewest_failures = min(fewest_failures, failures, key=np.count_nonzero)
        elif spelling == preferred:
            return days[codes], spelling
        elif not any(
            np.array_equal(days, other, equal_nan=True) for other in readings.values()
        ):
            readings[spelling] = days
    if len(readings) > 1:
        first, second, *_ = readings
        raise InputError(
            f"Column {column.name!r}: {text[present].iloc[0]!r} may be {first} or {second}. Write the dates "
            f"as 2024-12-31, or give the format: {_type_option(column, first)}."
        )
    if not readings and present.any():
        raise _bad_cell(column, fewest_failures[codes], "a date like the others")
    spelling, days = next(
        iter(readings.items()), (preferred, np.full(len(text), np.nan))
    )
    return days[codes], spelling


def _parse_days(
    text: pd.Series, spelling: str
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    days = _days(pd.to_datetime(text, format=spelling, errors="coerce", utc=True))
    return days, np.isnan(days) & text.notna().to_numpy(bool)


def _days(dates: pd.Series) -> NDArray[np.float64]:
    elapsed = dates.dt.as_unit("ms") - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(
        (elapsed / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
    )


def _type_option(column: pd.Series, kind: str) -> str:
    return (
        f"column_types={{{column.name!r}: {kind!r}}} or --type '{column.name}={kind}'"
    )


def _bad_cell(column: pd.Series, bad: NDArray[np.bool_], expected: str) -> InputError:
    first = int(bad.argmax())
    others = f" (nor are {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
    return InputError(
        f"Column {column.name!r}, row {column.index[first]}: {str(column.iloc[first])[:60]!r} is not "
        f"{expected}{others}. Correct or empty the cell. If the column holds categories, fit with "
        f"{_type_option(column, 'category')}."
    )
