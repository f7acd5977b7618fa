"""A sample's target and attributes, and the comparisons that they call for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.criteria import CRITERIA, Criterion
from fairneck.data.attributes import Attribute
from fairneck.data.contrasts import Contrast, Contrasts, groupings_of
from fairneck.data.sample import Rows, Sample
from fairneck.data.variables import (
    ColumnType,
    Variable,
    attribute_type,
    has_many_numbers,
    name_of,
)
from fairneck.errors import InputError
from fairneck.io.cells import (
    has_fractions,
    is_written_as_codes,
    label_codes,
    name_key,
    read_numbers,
)

ColumnTypes = Mapping[Any, ColumnType]
_ATTRIBUTES = ("sensitive", "private")


@dataclass(frozen=True)
class Roles:
    """`favourable` is the number of the class `pos_label`, if the user named one.

    An attribute's columns are compared together, or `separately`. Its `small_groups`,
    by role and name, are left out of claims.
    """

    target: Attribute | None
    sensitive: Attribute | None
    private: Attribute | None
    favourable: int | None = None
    separately: bool = False
    small_groups: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        sample: Sample,
        types: ColumnTypes | None = None,
        bin_rows: Rows | None = None,
        needs_classes: bool = False,
        known: "Roles | None" = None,
    ) -> Self:
        """A column that a fitted model has `known` keeps its bins and groups."""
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

        target = fit_role(sample.y, "y", known.target)
        if target and known.target and known.favourable is not None:
            _check_same_classes(target, known.target)
        earlier = known.sensitive or known.private
        sensitive = fit_role(sample.sensitive, "sensitive_features", earlier)
        earlier = known.private or known.sensitive
        private = fit_role(sample.private, "private_features", earlier)
        return cls(
            target,
            sensitive,
            private,
            known.favourable,
            known.separately,
            known.small_groups,
        )

    def favouring(self, pos_label: Any) -> Self:
        """With `pos_label` as the favourable class. None names none."""
        if pos_label is None:
            return self
        return replace(self, favourable=self.class_number(pos_label, "pos_label"))

    def class_number(self, label: Any, argument: str) -> int:
        """Labels match as the target's own do, whatever their letter case."""
        if self.target is None or self.target.variables[0].is_continuous:
            raise InputError(f"{argument} needs a target of classes. Pass one as y.")
        variable = self.target.variables[0]
        code = label_codes(pd.Series([label], dtype=object), variable.keys, -1, -1)[0]
        if code < 0:
            raise InputError(
                f"{argument} {label!r} is not a class of the target. Use one of "
                f"{variable.labels[:10]}."
            )
        return int(code)

    def class_values(self) -> NDArray[np.float64]:
        """What a regressor takes each class for: itself, or 1 if it is favourable."""
        assert self.target is not None
        labels = self.target.variables[0].labels
        if all(isinstance(label, int | float) for label in labels):
            return np.array(labels, dtype=np.float64)
        if self.favourable is None:
            raise InputError(
                f"A regressor needs numbers, and the target has {labels[:10]}. For the "
                "chance of one class, name it with pos_label= (--pos-label)."
            )
        return np.asarray(np.eye(len(labels))[self.favourable])

    def target_numbers(self, y: pd.DataFrame) -> NDArray[np.float64]:
        """What a regressor estimates, and NaN where that is not known."""
        assert self.target is not None
        variable = self.target.variables[0]
        if variable.is_continuous:
            return read_numbers(y.iloc[:, 0])
        return np.append(self.class_values(), np.nan)[variable.codes(y.iloc[:, 0])]

    def regrouped(
        self, sample: Sample, people: Rows, separately: bool, min_group_size: int | None
    ) -> Self:
        """`people` has one row of each person in the sample."""
        small_groups = {}
        for role in _ATTRIBUTES:
            attribute = getattr(self, role)
            if attribute and min_group_size:
                groupings = groupings_of(attribute, getattr(sample, role), separately)
                small_groups[role] = [
                    name
                    for each in groupings
                    for name, size in zip(
                        each.names, each.take(people).sizes, strict=True
                    )
                    if size < min_group_size
                ]
        sensitive = self.sensitive
        if separately and sensitive:
            # Combinations are then not compared, and a model that reads S should know
            # whichever of a person's values are given.
            sensitive = Attribute.of(
                sensitive.variables, sample.sensitive, least_partial=0
            )
        return replace(
            self,
            sensitive=sensitive,
            separately=bool(separately),
            small_groups=small_groups,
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
        """Whose groups the criterion compares, or None if it lacks what it needs."""
        if criterion.true_classes and self.target is None:
            return None
        if criterion.true_classes == "favourable" and self.favourable is None:
            return None
        return next(
            (role for role in (criterion.role, "sensitive") if getattr(self, role)),
            None,
        )

    def between_groups(self, sample: Sample) -> dict[str, Contrast]:
        """By role, for the attributes that are given."""
        contrasts = {}
        for role in _ATTRIBUTES:
            if attribute := getattr(self, role):
                small_groups = self.small_groups.get(role, [])
                frame = getattr(sample, role)
                contrasts[role] = Contrast.of(
                    attribute, frame, self.separately, small_groups, self.favourable
                )
        return contrasts

    def contrasts(self, sample: Sample, limited: Collection[str] = ()) -> Contrasts:
        """What each criterion compares.

        With no favourable class, those about one are left out unless they are
        `limited`. A Z's impact ratio is for every decision, and so needs none.
        """
        between = self.between_groups(sample)
        criteria = [
            each
            for name, each in CRITERIA.items()
            if not each.is_about_favourable
            or self.favourable is not None
            or name in limited
        ]
        return {
            criterion: between[role].within(criterion, self.target, sample.y)
            for criterion in criteria
            if (role := self.role_for(criterion))
        }


def feature_types(types: ColumnTypes | None, sample: Sample) -> dict[Any, ColumnType]:
    """The stated types that are not about the target or an attribute."""
    frames = {
        "y": sample.all_targets,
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


def _check_same_classes(target: Attribute, fitted: Attribute) -> None:
    """The favourable class is known by its number."""
    (own,) = target.variables
    (earlier,) = fitted.variables
    if own.keys[: len(earlier.keys)] != earlier.keys:
        raise InputError(
            f"The target has the classes {own.labels[:10]}, and the model was fitted "
            f"on {earlier.labels[:10]}. Pass the target of fit, under its name."
        )
