"""What fairneck raises and warns."""

import math


class InputError(ValueError):
    """Bad input. The message names the column, row or file, and the mend."""


class BudgetError(RuntimeError):
    """A limit was not met, or these rows are too few to show it.

    Attributes
    ----------
    reason : {"too_few_rows", "limit_missed", "collapsed"}
        What went wrong.
    field : str
        The name of the limit concerned, such as "demographic_parity".
    obstacle : str
        The group that stands in the way.
    tightest_limit : float
        About the tightest limit that these rows allow, or NaN if none was found.
    rows_needed : int or None
        About how many rows the asked limit needs, or None if more would not help.
    """

    def __init__(
        self,
        message: str,
        reason: str = "limit_missed",
        field: str = "",
        obstacle: str = "",
        tightest_limit: float = math.nan,
        rows_needed: int | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.field = field
        self.obstacle = obstacle
        self.tightest_limit = tightest_limit
        self.rows_needed = rows_needed


class FairneckWarning(UserWarning):
    """A result stands, but the user should know something about it."""


class StrayValuesWarning(FairneckWarning):
    """A few values are unlike those in fit.

    Any large table has some, so this kind can be silenced apart.
    """
