"""A sample made ready for training: split by person, understood, and turned into arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairneck.data.copies import withheld_columns
from fairneck.data.roles import Contrast, Roles
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Schema, Table
from fairneck.data.splits import Part, People

# The first half of the people is never used to certify, so it may decide the bins and the size of the split.
MOST_CERTIFYING = 0.5


@dataclass(frozen=True)
class Cohort:
    """What is known before the split."""

    sample: Sample
    people: People
    roles: Roles
    contrasts: dict[str, Contrast]

    @classmethod
    def of(cls, sample: Sample, seed: int, needs_classes: bool) -> Self:
        people = People.shuffled(sample, np.random.default_rng(seed))
        roles = Roles.fit(sample, people.between(0, 1 - MOST_CERTIFYING).rows, needs_classes)
        return cls(sample, people, roles, roles.contrasts(sample))

    @property
    def pilot(self) -> Rows:
        return self.people.between(0, 1 - MOST_CERTIFYING).one_each


@dataclass(frozen=True)
class Problem:
    """`seen` is `fitting` and `validation` together. Nothing is fitted on `certifying`, not even the schema."""

    cohort: Cohort
    schema: Schema
    table: Table
    fitting: Part
    validation: Part
    seen: Part
    certifying: Part

    @classmethod
    def of(cls, cohort: Cohort, validating: float, certifying: float, column_types: Mapping[Any, str]) -> Self:
        """`certifying` is a share of all people, and `validating` a share of the others."""
        between, end = cohort.people.between, 1 - certifying
        seen, middle = between(0, end), end * (1 - validating)
        sample = cohort.sample.take(seen.rows) if certifying else cohort.sample
        schema = Schema.fit(sample.X, withheld_columns(sample), column_types)
        table = schema.read(cohort.sample.X)
        return cls(cohort, schema, table, between(0, middle), between(middle, end), seen, between(end, 1))

    def row_counts(self, fitted: Part) -> dict[str, int]:
        parts = {"fitted": fitted, "validation": self.validation, "certifying": self.certifying}
        return {"given": len(self.table)} | {name: len(part.rows) for name, part in parts.items()}
