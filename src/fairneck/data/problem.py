"""A sample made ready for training: split by person, understood, and put in arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairneck.data.contrasts import Contrasts
from fairneck.data.copies import withheld_columns
from fairneck.data.roles import ColumnTypes, Roles, feature_types
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import MAX_CATEGORIES, Schema, Table
from fairneck.data.splits import Part, People

# The first half of the people places any bins, and then never certifies.
MOST_CERTIFYING = 0.5
# With no bins to place, a small group may certify with this share of its people.
_MOST_CERTIFYING_OF_A_GROUP = 0.8

# The share of the people that certifies: one for all, or one for each group of S and a
# last one for people in none.
Shares = Sequence[float]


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
    def most_certifying(self) -> float:
        has_bins = any(variable.is_continuous for variable in self.roles.variables)
        return MOST_CERTIFYING if has_bins else _MOST_CERTIFYING_OF_A_GROUP

    @property
    def pilot(self) -> Rows:
        """People who never certify, and so may decide the size of the split."""
        return self.people.between(0, 1 - self.most_certifying).one_each

    @property
    def class_shares(self) -> NDArray[np.float64]:
        """Among the pilot rows. None is zero."""
        assert self.roles.target is not None
        sizes = self.roles.target.groups(self.sample.y).take(self.pilot).sizes + 1
        return np.asarray(sizes / sizes.sum())

    def in_terms_of(
        self,
        pos_label: Any,
        limited: Collection[str] = (),
        separately: bool = False,
        min_group_size: int | None = None,
    ) -> Self:
        """With the user's favourable class and groups. See `Roles`."""
        roles = self.roles.favouring(pos_label).regrouped(
            self.sample, self.people.random_row, separately, min_group_size
        )
        compared = {each.name for each in self.contrasts}
        if roles == self.roles and set(limited) <= compared:
            return self
        return replace(
            self, roles=roles, contrasts=roles.contrasts(self.sample, limited)
        )

    def share_of_each(self, shares: Shares) -> NDArray[np.float64]:
        """For each person, the share of their group that certifies."""
        if len(shares) == 1 or self.roles.sensitive is None:
            return np.full(len(self.people), shares[0])
        return np.asarray(np.array(shares)[self._group_of_each])

    @cached_property
    def _group_of_each(self) -> NDArray[np.int64]:
        assert self.roles.sensitive is not None
        groups = self.roles.sensitive.groups(self.sample.sensitive)
        groups = groups.without(self.roles.small_groups.get("sensitive", []))
        return groups.codes[self.people.random_row]

    def certifying(self, shares: Shares) -> Part:
        return self.people.part(
            np.flatnonzero(self.people.are_in_last(self.share_of_each(shares)))
        )


@dataclass(frozen=True)
class Problem:
    """Nothing is learned from `certifying`, not even the schema.

    `seen` is `fitting` and `validation` together. `trained_on` is `fitting`, with the
    people that tuned a backbone beforehand.
    """

    cohort: Cohort
    schema: Schema
    table: Table
    shares: Shares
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
        shares: Shares,
        types: ColumnTypes | Schema,
        spent: float = 0,
        most_categories: int = MAX_CATEGORIES,
    ) -> Self:
        """`validating` is a share of the people who do not certify.

        The first `spent` of all people have tuned a backbone, which knows them too well
        for them to be used again.
        """
        people = cohort.people
        others = np.flatnonzero(~people.are_in_last(cohort.share_of_each(shares)))
        first = int(others.searchsorted(round(spent * len(people))))
        middle = len(others) - round((len(others) - first) * validating)
        seen = people.part(others[first:])
        if isinstance(types, Schema):
            schema = types
        else:
            sample = cohort.sample.take(seen.rows) if any(shares) else cohort.sample
            withheld = withheld_columns(sample) if sample.images is None else {}
            schema = Schema.fit(
                sample.X,
                withheld,
                feature_types(types, sample),
                most_categories=most_categories,
            )
        return cls(
            cohort,
            schema,
            schema.table(cohort.sample),
            shares,
            fitting=people.part(others[first:middle]),
            validation=people.part(others[middle:]),
            seen=seen,
            certifying=cohort.certifying(shares),
            trained_on=people.part(others[:middle]),
        )

    @classmethod
    def before_embedding(
        cls, cohort: Cohort, validating: float, certifying: float
    ) -> Self:
        """For images whose embeddings are not yet learned: a table of no columns."""
        sample = replace(cohort.sample, X=cohort.sample.X.iloc[:, :0])
        return cls.of(
            replace(cohort, sample=sample),
            validating,
            [certifying],
            Schema([], has_names=False),
        )

    def population_weights(self, rows: Rows) -> NDArray[np.float64]:
        """For seen rows. They make up for groups that gave more to the certificate."""
        people = self.cohort.people.of_row[rows]
        weights = 1 / (1 - self.cohort.share_of_each(self.shares)[people])
        return np.asarray(weights / weights.mean())

    @property
    def row_counts(self) -> dict[str, int]:
        return {
            "given": len(self.table),
            "fitted": len(self.trained_on.rows),
            "validation": len(self.validation.rows),
            "certifying": len(self.certifying.rows),
        }
