"""What a model's outputs on some rows prove about the difference between groups."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fairneck.criteria import Criterion, Pairs
from fairneck.data.contrasts import Contrast
from fairneck.maths.margins import Floats

REPRESENTATION = "representation"
DECISIONS = "decisions"
PREDICTIONS = "predictions"


@dataclass(frozen=True)
class Finding:
    """The distance between the groups that differ most.

    It is `observed` on these very rows. In their population it is `at_least` one figure
    and at most the `bound`. `any_threshold` bounds it for a classifier's probabilities.
    """

    observed: float
    at_least: float
    bound: float
    information: float = math.nan
    any_threshold: float = math.nan


class Evidence(Protocol):
    """A model's outputs on some rows.

    Each call is about one view of a contrast, whose every cell must have rows.
    """

    @property
    def covers(self) -> str:
        """REPRESENTATION, DECISIONS or PREDICTIONS."""

    @property
    def information(self) -> float:
        """In nats, a bound on what the output says about X; NaN for decisions."""

    def question(self, criterion: Criterion) -> Hashable:
        """Criteria that ask the same of the same groups have the same distance."""

    def why_undefined(self, criterion: Criterion) -> str | None:
        """Why this output cannot be bounded, whatever the rows."""

    def find(self, criterion: Criterion, contrast: Contrast, delta: float) -> Finding:
        """The bound fails with probability at most `delta`.

        That holds if the model never saw these rows.
        """

    def shows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        distance: float,
        pairs: Pairs = None,
    ) -> bool:
        """Whether the rows show the groups to be within `distance`.

        If they are farther apart, this is true with probability at most `delta`.
        Only the `pairs` need be tested.
        """

    def on_these_rows(
        self,
        criterion: Criterion,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        """The most that can be done with one of these rows, fitted or not.

        The row is drawn evenly or by the `weights`.
        """


def largest(pairs: Floats) -> float:
    """The largest distance in (strata, groups, groups) between two different groups."""
    # A NaN must not pass for a small distance; 1 is always true.
    between_groups = pairs[:, ~np.eye(pairs.shape[-1], dtype=bool)]
    return float(np.nan_to_num(between_groups, nan=1).max().clip(max=1))
