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

# Wider than any embedding in use, and narrow enough to refuse a table on its side.
MAX_COLUMNS = 20_000
MISSING = ""
# A column that is not of numbers mostly shows it in these first cells.
_GLANCE_CELLS = 100
# "NA" and "None" are left out: they name real groups (Namibia, no religion).
MISSING_LABELS = frozenset({"", "?", "n/a", "#n/a", "nan", "null", "<na>"})
MISSING_VALUES = [*MISSING_LABELS, "na", "none", "nat", "-", "."]
PLAIN_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_GROUPED_NUMBER = r"[+-]?[1-9]\d{0,2}(?:[, '\x{2019}\x{a0}\x{202f}]\d{3})+(?:\.\d*)?"
_IS_PLAIN_NUMBER = re.compile(PLAIN_NUMBER, re.ASCII).fullmatch
_DIGIT = re.compile(r"\d")
TRUTH_VALUES = {"true": "1", "false": "0"}
# Decimal commas, percentages and accountants' negatives.
_OTHER_NUMBER = r"[+-]?\d[\d.]*(?:,\d+| ?%|,\d+ ?%|-)|\([\d.,]+\)"
# With no more distinct cells than these, a column may be the levels of a scale.
_MOST_LEVELS = 20
_MOST_ODDLY_SPELT_LEVELS = 10
# Words among numbers are spoilt cells if they are this rare, and of so few kinds.
_SPOILT_SHARE = 0.02
_MOST_SPOILT_KINDS = 5
_MOST_NAMES_SHOWN = 60
# Up to here, a float holds every whole number.
EXACT_WHOLE = 2.0**53

Label = bool | int | float | str | None


def name_key(name: object) -> str:
    """A name or label without letter case, spacing or Unicode's variant forms."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def column_positions(X: pd.DataFrame) -> dict[str, int]:
    """Each column's position, by its `name_key`."""
    keys = [name_key(name) for name in X.columns]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(
            f"More than one column is named {repeated[0]!r}. Rename or drop one."
        )
    return {key: at for at, key in enumerate(keys)}


def header_advice(table: pd.DataFrame) -> str:
    """For a table that lacks a column. Its first row may not have been the header."""
    return (
        f"The columns are {list(table.columns)[:_MOST_NAMES_SHOWN]}. If those are a "
        "title above the header, remove it. If the file has no header, use --no-header "
        "or --names."
    )


def label_key(value: object) -> str:
    """One spelling for "Male" and "MALE ", "yes" and "yes.", or 1, "1.0" and True."""
    text = code_key(value)
    if text in MISSING_LABELS:
        return MISSING
    if text.isdigit():
        return text.lstrip("0") or "0"
    if _IS_PLAIN_NUMBER(text):
        # Adding zero turns -0.0 into 0.0.
        return f"{float(text) + 0:.15g}"
    return TRUTH_VALUES.get(text, text)


def code_key(value: object) -> str:
    """As `label_key`, but digits stay as they are written: "1.10" is not "1.1"."""
    return name_key(value).rstrip(".")


def plain_label(cell: object) -> Label:
    """The cell in a type of JSON, or else its text."""
    value = cell.item() if isinstance(cell, np.generic) else cell
    return value if isinstance(value, Label) else str(value)


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's index into the distinct cells (-1 if empty), and those cells."""
    try:
        codes, cells = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column {column.name!r} holds lists or dicts. Give one value per cell, "
            "with a column for each entry."
        ) from error
    return codes, cells


def distinct_labels(column: pd.Series) -> tuple[NDArray[np.intp], list[str], list[Any]]:
    """Each row's index into the distinct cells, then their keys, then the cells."""
    codes, cells = factorize(column)
    written = cells.tolist()
    keys = [label_key(cell) for cell in written]
    if len(set(keys)) < len(keys):
        keys = _with_codes_apart(keys, written)
    # Empty cells get code -1, which picks the last entry.
    return codes % (len(written) + 1), [*keys, MISSING], [*written, None]


def _with_codes_apart(keys: list[str], written: list[Any]) -> list[str]:
    """In one column, "1.1" and "1.10" are two codes, though they are one number."""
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


def distinct_text(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    codes, cells = pd.factorize(column.astype("string[pyarrow]").fillna(MISSING))
    return codes, pd.Series(cells).str.strip().str.lower()


def has_digits(column: pd.Series) -> bool:
    """A quick way out for columns of words."""
    return any(map(_DIGIT.search, map(str, factorize(column)[1])))


def parse_numbers(column: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The column as numbers (NaN where missing), and which cells are unreadable."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if pd.api.types.is_numeric_dtype(column):
        if pd.api.types.is_complex_dtype(column):
            raise InputError(
                f"Complex data not supported, in column {column.name!r}. Give real "
                "numbers."
            )
        values = column.to_numpy(np.float64, na_value=np.nan)
        return values, np.isinf(values)
    plain = _plain_numbers(column)
    if plain is not None:
        return plain, np.isinf(plain)
    codes, text = distinct_text(column)
    text = text.replace(TRUTH_VALUES)
    text = text.str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^(-?)[$€£] ?| ?[$€£]$", r"\1", regex=True)
    ungrouped = text.str.replace(r"[^\d.+-]", "", regex=True)
    text = text.mask(text.str.fullmatch(_GROUPED_NUMBER), ungrouped)
    readable = text.str.fullmatch(PLAIN_NUMBER).to_numpy(bool)
    numbers = text.where(readable).astype("float64[pyarrow]")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    is_missing = text.isin(MISSING_VALUES).to_numpy(bool)
    unreadable = ~(readable | is_missing) | np.isinf(values)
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
        raise bad_cell(column, unreadable, "a finite number")
    return values


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant as numbers, even if a few cells are spoilt."""
    if pd.api.types.is_bool_dtype(column) or column.dtype == "category":
        return False
    if pd.api.types.is_numeric_dtype(column) or column.dtype.kind == "m":
        return True
    if not has_digits(column):
        return False
    values, unreadable = parse_numbers(column)
    numbers = values[np.isfinite(values)]
    others = column[unreadable]
    if len(others) > len(numbers):
        # Numbers in a spelling that is not read: better an error than categories.
        are_numbers = distinct_text(others)[1].str.fullmatch(_OTHER_NUMBER).all()
        return bool(are_numbers and others.nunique() > _MOST_ODDLY_SPELT_LEVELS)
    n_distinct = len(np.unique(numbers))
    # Fractions that seldom repeat are measurements, whatever is among them.
    if (numbers % 1).any() and n_distinct > max(_MOST_LEVELS, len(numbers) / 2):
        return True
    # Many different words among the numbers are codes (V27).
    if len(numbers) == 0 or others.nunique() > _MOST_SPOILT_KINDS:
        return False
    # A frequent word among few numbers is a level ("3+").
    is_rare = len(others) <= max(2, _SPOILT_SHARE * len(numbers))
    return is_rare or n_distinct > _MOST_LEVELS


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
    """A column of classes as numbers or truth values, if it spells nothing else."""
    if not isinstance(column.dtype, pd.StringDtype) or is_written_as_codes(column):
        return column
    values, unreadable = parse_numbers(column)
    numbers = pd.Series(values, column.index, name=column.name)
    # Floats would merge longer codes.
    if unreadable.any() or not numbers.abs().max() < EXACT_WHOLE:
        return column
    if not has_digits(column):
        return numbers.astype("boolean")
    return numbers if (numbers % 1 > 0).any() else numbers.astype("Int64")


def type_option(column: pd.Series, kind: str) -> str:
    return (
        f"column_types={{{column.name!r}: {kind!r}}} or --type '{column.name}={kind}'"
    )


def bad_cell(column: pd.Series, bad: NDArray[np.bool_], expected: str) -> InputError:
    first = int(bad.argmax())
    others = f" (nor are {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
    return InputError(
        f"Column {column.name!r}, row {column.index[first]}: "
        f"{str(column.iloc[first])[:60]!r} is not {expected}{others}. Correct or empty "
        "the cell. If the column holds categories, fit with "
        f"{type_option(column, 'category')}."
    )
