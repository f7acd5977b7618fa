"""Read decimal commas. Only its own cells, or the user, can say a column has them."""

from collections.abc import Iterable, Iterator

import pandas as pd

from fairneck.errors import InputError
from fairneck.io.text import may_hold

_GROUPS = r"[1-9]\d{0,2}(?:[%s \x{a0}\x{202f}]\d{3})+"
_ENDING = r"(?:[eE][+-]?\d+)?(?: ?€)?"
_COMMA_NUMBER = rf"[+-]?(?:\d+|{_GROUPS % '.'})(?:,\d+)?{_ENDING}"
_POINT_NUMBER = rf"[+-]?(?:\d*|{_GROUPS % ','})(?:\.\d+)?{_ENDING}"
_TICKED_ANSWERS = r"(?:1\d|[1-9])(?:,(?:1\d|[1-9]))*"
# The first cells settle most columns of fractions.
_GLANCE_CELLS = 60
# A column of numbers may have a few spoilt cells.
_LEAST_SHARE_OF_NUMBERS = 0.9


def with_points(
    tables: Iterable[pd.DataFrame], stated: str | None, separator: str
) -> Iterator[pd.DataFrame]:
    """Rewrite 1.234,5 as 1234.5. Cells such as 1.234 stay, or are refused in doubt."""
    if stated not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {stated!r}.")
    may_be_list = separator == "," and not stated
    marks: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for table in tables:
        for name, column in table.items():
            shown = marks.get(name) or _mark_shown(column, may_be_list)
            if shown in (",", "."):
                marks[name] = shown
            elif shown and not stated:
                doubtful.setdefault(name, shown)
            if shown not in ("", ".") and (stated or shown) == ",":
                bare = column.str.replace(r"[^\d,eE+-]", "", regex=True)
                is_number = column.str.fullmatch(_COMMA_NUMBER)
                table[name] = column.mask(is_number, bare.str.replace(",", "."))
        may_use_commas = "," in marks.values() or (separator == ";" and not marks)
        for name, cell in doubtful.items():
            if may_use_commas and marks.get(name) != ".":
                raise InputError(
                    f"In column {name!r}, {cell!r} may hold a decimal mark or a "
                    "thousands separator. Name the decimal mark with --decimal . or "
                    "--decimal ,"
                )
        yield table


def _mark_shown(column: pd.Series, may_be_list: bool) -> str:
    """The decimal mark, or a cell that reads both ways, or "" if no number has one."""
    if not (may_hold(column, ".") or may_hold(column, ",")):
        return ""
    start = column.iloc[:_GLANCE_CELLS]
    if len(start) < len(column) and _mark_shown(start, may_be_list) == ".":
        return "."
    cells = column.drop_duplicates()
    cells = cells[cells.str.contains(r"\d")]
    if cells.empty or (may_be_list and cells.str.fullmatch(_TICKED_ANSWERS).all()):
        return ""
    fits_comma = cells.str.fullmatch(_COMMA_NUMBER).to_numpy(bool)
    fits_point = cells.str.fullmatch(_POINT_NUMBER).to_numpy(bool)
    if (fits_comma | fits_point).mean() < _LEAST_SHARE_OF_NUMBERS:
        return ""
    if (fits_point != fits_comma).any():
        return "." if (fits_point & ~fits_comma).any() else ","
    return str(next(iter(cells[fits_comma & cells.str.contains("[.,]")]), ""))
