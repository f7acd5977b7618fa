"""The one place that decides whether limits are met."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairneck.criteria import Criterion
from fairneck.maths.rates import Estimate

MET = "met"
FAILED = "failed"
INCONCLUSIVE = "inconclusive"
MEASURED = "measured"

_OPENINGS = {MET: "Met", FAILED: "Failed", INCONCLUSIVE: "Inconclusive"}


@dataclass(frozen=True)
class Verdict:
    """Whether some limits hold, in a word and in sentences.

    Attributes
    ----------
    status : str
        "met" if every limit was shown to hold, "failed" if the rows show that one does
        not, "inconclusive" if they show neither, and "measured" if there was no limit.
    headline : str
        The limits, the groups and the figures behind the status.
    sentences : list of str
        What else was measured.
    rows_needed : int or None
        For an inconclusive verdict, about how many rows would settle it if the measured
        gaps stayed as they are.
    """

    status: str
    headline: str
    sentences: list[str] = field(default_factory=list)
    rows_needed: int | None = None

    @property
    def passes(self) -> bool:
        """Whether a pipeline may go on."""
        return self.status in (MET, MEASURED)


@dataclass(frozen=True)
class Check:
    """One limit, and what `n_rows` people show about it. `attribute` names the groups.

    A limit that `is_proven` has a certificate, which stands unless these rows refute
    it. One with an `objection` fails whatever they show. `small_groups` are left out of
    it: for each, its rows and the figure with that group included.
    """

    criterion: Criterion
    attribute: str
    limit: float
    estimate: Estimate
    n_rows: int
    is_proven: bool = False
    objection: str = ""
    small_groups: Mapping[str, tuple[int, float]] = field(default_factory=dict)

    @property
    def status(self) -> str:
        _, least, most = self._excesses
        if self.objection or least > 0:
            return FAILED
        if self.is_proven or (most <= 0 and not self.estimate.undefined):
            return MET
        return INCONCLUSIVE

    @property
    def rows_needed(self) -> int | None:
        """An interval narrows with the root of the number of rows."""
        measured, _, most = self._excesses
        if self.status != INCONCLUSIVE or self.estimate.undefined or not measured < 0:
            return None
        return round_rows_up(self.n_rows * ((most - measured) / measured) ** 2)

    @property
    def _excesses(self) -> tuple[float, float, float]:
        """How far past the limit the figure is: as measured, at least and at most."""
        found = self.estimate
        limit = self.limit
        if self.criterion.is_bounded_above:
            return found.value - limit, found.low - limit, found.high - limit
        return limit - found.value, limit - found.high, limit - found.low

    def __str__(self) -> str:
        if not self.small_groups:
            return self._finding()
        return f"{self._finding()}. {left_out(self.criterion, self.small_groups)}"

    def _finding(self) -> str:
        subject = f"the {self.criterion.title}"
        if self.attribute:
            subject += f" for {self.attribute}"
        measured = f"{self.estimate} on {self.n_rows:,} rows"
        limit = f"the limit of {self.limit:g}"
        if self.objection:
            return f"{self.objection}; {subject} is {measured}, beside {limit}"
        if self.status == FAILED:
            breach = f"{subject} is {measured}, beyond {limit}"
            if self.is_proven:
                breach += ", so the certificate does not hold for these people"
            return breach
        if self.is_proven:
            claim = (
                f"{subject} is certified to be {self.criterion.within} {self.limit:g}"
            )
            if self._excesses[0] > 0:
                return (
                    f"{claim}; it measures {measured}, which is beyond that by no more "
                    "than chance"
                )
            return claim
        if self.status == MET:
            return f"{subject} is {measured}, within {limit}"
        if self.estimate.undefined:
            return f"{subject} is not known, as {self.estimate.undefined}"
        if self.rows_needed:
            return (
                f"{subject} is {measured}; showing {limit} needs about "
                f"{self.rows_needed:,} rows like these"
            )
        return (
            f"{subject} is {measured}, which is not within {limit}, but these rows are "
            "too few to show a breach"
        )


def round_rows_up(n_rows: float) -> int:
    """To two significant digits."""
    step: int = 10 ** max(0, int(math.log10(n_rows)) - 1)
    return math.ceil(n_rows / step) * step


def left_out(criterion: Criterion, groups: Mapping[str, tuple[int, float]]) -> str:
    """Name and measure the groups that were too small, with no full stop."""
    parts = []
    for name, (n_rows, figure) in groups.items():
        measured = "not measured" if math.isnan(figure) else f"{figure:.3f} with it"
        parts.append(f"{name} ({n_rows:,} rows here, {criterion.title} {measured})")
    return f"Left out as too small: {'; '.join(parts)}"


def decide(
    checks: Sequence[Check], sentences: Sequence[str] = (), collapsed: bool = False
) -> Verdict:
    """The worst of the checks decides. A model that has `collapsed` never passes."""
    if collapsed:
        headline = (
            "Failed: the model has collapsed. It says nothing useful, and is fair "
            "only as noise is."
        )
        return Verdict(FAILED, headline, list(sentences))
    for status in (FAILED, INCONCLUSIVE, MET):
        if deciding := [check for check in checks if check.status == status]:
            headline = f"{_OPENINGS[status]}: {'. Also, '.join(map(str, deciding))}."
            needs = [check.rows_needed or 0 for check in deciding]
            return Verdict(
                status, headline, list(sentences), max(needs) if all(needs) else None
            )
    return Verdict(
        MEASURED, "No limit was set. This is what was measured.", list(sentences)
    )
