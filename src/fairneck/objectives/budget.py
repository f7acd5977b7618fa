"""Limits on what a model may reveal."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from sklearn.base import BaseEstimator

from fairneck.data.roles import ATTACK, FIELDS
from fairneck.errors import InputError

Limit = float | Literal["lowest"] | None


def in_units(field: str, distance: float) -> float:
    """A total variation as the figure that `field` reports."""
    return (1 + distance) / 2 if field == ATTACK else distance


def as_distance(field: str, figure: float) -> float:
    return 2 * figure - 1 if field == ATTACK else figure


@dataclass(repr=False)
class Budget(BaseEstimator):  # type: ignore[misc]
    """A number is a promise: it is shown on held-out rows, or `fit` raises `BudgetError`.

    "lowest" promises nothing: it takes the fairest candidate that is still useful.

    Args:
        demographic_parity: The largest gap between groups of S in the rate of any decision.
        equalized_odds: The same, among people of the same class of the target.
        attacker_accuracy: Any attacker's balanced accuracy on two groups of P (of S, if there is no P).
        confidence: The probability with which each bound holds.
    """

    demographic_parity: Limit = None
    equalized_odds: Limit = None
    attacker_accuracy: Limit = None
    confidence: float = 0.95

    @classmethod
    def lowest(
        cls, has_sensitive: bool, has_private: bool, confidence: float = 0.95
    ) -> "Budget":
        """The default: each attribute that was named gets "lowest"."""
        return cls(
            "lowest" if has_sensitive else None,
            None,
            "lowest" if has_private else None,
            confidence,
        )

    @property
    def fields(self) -> list[str]:
        return [field for field in FIELDS if getattr(self, field) is not None]

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are numbers."""
        return {
            field: float(getattr(self, field))
            for field in self.fields
            if getattr(self, field) != "lowest"
        }

    def check(self) -> None:
        if not self.fields:
            raise InputError(
                "A Budget needs a limit, such as Budget(demographic_parity=0.05)."
            )
        for field in self.fields:
            limit, least = getattr(self, field), in_units(field, 0)
            if limit != "lowest" and not (
                isinstance(limit, Real) and least < float(limit) < 1
            ):
                raise InputError(
                    f"The limit on {field} must be 'lowest' or a fraction above {least:g} and below 1, such as "
                    f"{least + 0.05:g}, not {limit!r}."
                )
        check_confidence(self.confidence)


def check_confidence(confidence: float) -> None:
    if not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
        raise InputError(
            f"confidence must be a fraction from 0.5 to below 1, such as 0.95, not {confidence!r}."
        )
