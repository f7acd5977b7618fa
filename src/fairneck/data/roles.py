"""The target and the attributes of a sample, and the comparisons of groups that they
call for.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from fairneck.criteria import CRITERIA, Criterion
from fairneck.data.attributes import Attribute
from fairneck.data.contrasts import Contrast, Contrasts
from fairneck.data.sample import Rows, Sample
from fairneck.data.variables import (
    ColumnType,
    Variable,
    attribute_type,
    has_many_numbers,
    name_of,
)
from fairneck.errors import InputError
from fairneck.io.cells import has_fractions, is_written_as_codes, name_key

ColumnTypes = Mapping[Any, ColumnType]


@dataclass(frozen=True)
class Roles:
    target: Attribute | None
    sensitive: Attribute | None
    private: Attribute | None

    @classmethod
    def fit(
        cls,
        sample: Sample,
        types: ColumnTypes | None = None,
        bin_rows: Rows | None = None,
        needs_classes: bool = False,
        known: "Roles | None" = None,
    ) -> Self:
        """A column that the `known` roles of a fitted model have too keeps its bins and
        groups.
        """
        stated = {name_key(name): kind for name, kind in (types or {}).items()}
        known = known or Roles(None, None, None)

        def fit_variable(
            column: pd.Series, argument: str, kind: ColumnType | None
        ) -> Variable:
            if argument == "y":
                kind = _target_type(column, kind, needs_classes)
            elif kind is None:
                kind = attribute_type(column, argument)
            return Variable.fit(column, kind, bin_rows)

        def fit_role(
            frame: pd.DataFrame | None, argument: str, earlier: Attribute | None
        ) -> Attribute | None:
            if frame is None:
                return None
            recognised = earlier.recognise(frame) if earlier else {}
            variables = []
            sources = []
            for at, (_, column) in enumerate(frame.items()):
                kind = stated.get(name_key(name_of(column) or argument))
                if kind is None and at in recognised:
                    source, variable = recognised[at]
                    sources.append(source)
                    variables.append(variable)
                else:
                    variables.append(fit_variable(column, argument, kind))
            if earlier is None or len(sources) < len(variables):
                return Attribute.of(variables, frame)
            groups = [[each[at] for at in sources] for each in earlier.combinations]
            return Attribute.of(variables, frame, groups)

        return cls(
            fit_role(sample.y, "y", known.target),
            fit_role(
                sample.sensitive, "sensitive_features", known.sensitive or known.private
            ),
            fit_role(
                sample.private, "private_features", known.private or known.sensitive
            ),
        )

    @property
    def variables(self) -> list[Variable]:
        return [
            each
            for role in (self.target, self.sensitive, self.private)
            if role
            for each in role.variables
        ]

    def role_for(self, criterion: Criterion) -> str | None:
        """Whose groups the criterion compares, or None if these roles lack what it
        needs.
        """
        if criterion.true_classes and self.target is None:
            return None
        return next(
            (role for role in (criterion.role, "sensitive") if getattr(self, role)),
            None,
        )

    def between_groups(self, sample: Sample) -> dict[str, Contrast]:
        """By role, for the attributes that are given."""
        given = {
            "sensitive": (self.sensitive, sample.sensitive),
            "private": (self.private, sample.private),
        }
        return {
            role: Contrast.of(attribute, frame)
            for role, (attribute, frame) in given.items()
            if attribute
        }

    def contrasts(self, sample: Sample) -> Contrasts:
        """What each criterion compares."""
        between = self.between_groups(sample)
        return {
            criterion: between[role].within(criterion, self.target, sample.y)
            for criterion in CRITERIA.values()
            if (role := self.role_for(criterion))
        }


def feature_types(types: ColumnTypes | None, sample: Sample) -> dict[Any, ColumnType]:
    """The stated types that are not about the target or an attribute."""
    frames = {
        "y": sample.y,
        "sensitive_features": sample.sensitive,
        "private_features": sample.private,
    }
    taken = {
        name_key(name_of(column) or argument)
        for argument, frame in frames.items()
        if frame is not None
        for _, column in frame.items()
    }
    return {
        name: kind
        for name, kind in (types or {}).items()
        if name_key(name) not in taken
    }


def _target_type(
    column: pd.Series, stated: ColumnType | None, needs_classes: bool
) -> ColumnType:
    if stated is None:
        is_quantity = has_fractions(column) or (
            not needs_classes and has_many_numbers(column)
        )
        stated = (
            "number" if is_quantity and not is_written_as_codes(column) else "category"
        )
    if needs_classes and not (isinstance(stated, str) and stated == "category"):
        raise InputError(
            f"Unknown label type: the target {column.name!r} is continuous, and a "
            "classifier needs classes. Cut it into classes, or use FairEncoder."
        )
    return stated
