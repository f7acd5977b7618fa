"""A sample made ready for training: split by person, understood, and turned into arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairneck.data.contrasts import Contrasts
from fairneck.data.copies import withheld_columns
from fairneck.data.roles import ColumnTypes, Roles, feature_types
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
    contrasts: Contrasts

    @classmethod
    def of(
        cls,
        sample: Sample,
        seed: int,
        needs_classes: bool,
        types: ColumnTypes | None = None,
    ) -> Self:
        people = People.shuffled(sample, np.random.default_rng(seed))
        roles = Roles.fit(
            sample, types, people.between(0, 1 - MOST_CERTIFYING).rows, needs_classes
        )
        return cls(sample, people, roles, roles.contrasts(sample))

    @property
    def pilot(self) -> Rows:
        return self.people.between(0, 1 - MOST_CERTIFYING).one_each


@dataclass(frozen=True)
class Problem:
    """`seen` is `fitting` and `validation` together. Nothing is fitted on `certifying`, not even the schema.

    `trained_on` is `fitting`, with the people that tuned a backbone beforehand.
    """

    cohort: Cohort
    schema: Schema
    table: Table
    fitting: Part
    validation: Part
    seen: Part
    certifying: Part
    trained_on: Part

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        validating: float,
        certifying: float,
        types: ColumnTypes | Schema,
        spent: float = 0,
    ) -> Self:
        """`certifying` is a share of all people, and `validating` a share of the others.

        The first `spent` of the people have tuned a backbone, which knows them too well for them to be used again.
        """
        between, end = cohort.people.between, 1 - certifying
        seen, middle = between(spent, end), end - (end - spent) * validating
        schema = types
        if not isinstance(schema, Schema):
            sample = cohort.sample.take(seen.rows) if certifying else cohort.sample
            withheld = withheld_columns(sample) if sample.images is None else {}
            schema = Schema.fit(sample.X, withheld, feature_types(schema, sample))
        parts = (
            between(spent, middle),
            between(middle, end),
            seen,
            between(end, 1),
            between(0, middle),
        )
        return cls(cohort, schema, schema.table(cohort.sample), *parts)

    def with_sensitive(self) -> Self:
        """For a model that reads S."""
        attribute = self.cohort.roles.sensitive
        assert attribute is not None
        return replace(
            self,
            table=replace(
                self.table, sensitive=attribute.features(self.cohort.sample.sensitive)
            ),
        )

    @classmethod
    def before_embedding(
        cls, cohort: Cohort, validating: float, certifying: float
    ) -> Self:
        """For images whose embeddings are still to be learned. The table has no columns."""
        sample = replace(cohort.sample, X=cohort.sample.X.iloc[:, :0])
        return cls.of(
            replace(cohort, sample=sample),
            validating,
            certifying,
            Schema([], has_names=False),
        )

    def row_counts(self, fits_validation: bool = False) -> dict[str, int]:
        """Cross-fitted boosters take gradients on the validation rows too."""
        validation = len(self.validation.rows)
        return {
            "given": len(self.table),
            "fitted": len(self.trained_on.rows) + validation * fits_validation,
            "validation": validation * (not fits_validation),
            "certifying": len(self.certifying.rows),
        }
