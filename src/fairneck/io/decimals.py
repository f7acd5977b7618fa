"""Read decimal commas. Only its own cells, or the user, can say that a column has them."""

from collections.abc import Iterable, Iterator

import pandas as pd

from fairneck.errors import InputError

_COMMA_NUMBER = r"[+-]?(?:\d+|[1-9]\d{0,2}(?:[. \x{a0}\x{202f}]\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?(?: ?€)?"
_POINT_NUMBER = r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, \x{a0}\x{202f}]\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d+)?(?: ?€)?"
_TICKED_ANSWERS = r"(?:1\d|[1-9])(?:,(?:1\d|[1-9]))*"
_GLANCE_CELLS = 60


def with_points(
    tables: Iterable[pd.DataFrame], stated: str | None, separator: str
) -> Iterator[pd.DataFrame]:
    """Rewrite 1.234,5 as 1234.5. A column of cells such as 1.234 is left as it is, or refused if in doubt."""
    if stated not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {stated!r}.")
    marks: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for table in tables:
        for name, column in table.items():
            shown = marks.get(name) or _mark_shown(
                column, may_be_list=separator == "," and not stated
            )
            if shown in (",", "."):
                marks[name] = shown
            elif shown and not stated:
                doubtful.setdefault(name, shown)
            if shown not in ("", ".") and (stated or shown) == ",":
                rewritten = column.str.replace(
                    r"[^\d,eE+-]", "", regex=True
                ).str.replace(",", ".")
                table[name] = column.mask(
                    column.str.fullmatch(_COMMA_NUMBER), rewritten
                )
        may_use_commas = "," in marks.values() or (separator == ";" and not marks)
        for name, cell in doubtful.items():
            if may_use_commas and marks.get(name) != ".":
                raise InputError(
                    f"In column {name!r}, {cell!r} may hold a decimal mark or a thousands separator. "
                    "Name the decimal mark with --decimal . or --decimal ,"
                )
        yield table


def _mark_shown(column: pd.Series, may_be_list: bool) -> str:
    """The column's decimal mark, or a cell that reads both ways, or "" if it has no numbers with a mark."""
    # The first cells settle most columns of fractions.
    if (
        len(column) > _GLANCE_CELLS
        and _mark_shown(column.iloc[:_GLANCE_CELLS], may_be_list) == "."
    ):
        return "."
    if not any(column.str.contains(mark, regex=False).any() for mark in ".,"):
        return ""
    cells = column.drop_duplicates()
    cells = cells[cells.str.contains(r"\d")]
    has_commas = cells.str.fullmatch(_COMMA_NUMBER)
    has_points = cells.str.fullmatch(_POINT_NUMBER)
    is_list = may_be_list and cells.str.fullmatch(_TICKED_ANSWERS).all()
    if cells.empty or is_list or (has_commas | has_points).mean() < 0.9:
        return ""
    if (has_points != has_commas).any():
        return "." if (has_points & ~has_commas).any() else ","
    return str(next(iter(cells[has_commas & cells.str.contains("[.,]")]), ""))
