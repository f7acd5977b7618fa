"""Measure an output against limits: all of it, as it was handed in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Check
from fairneck.criteria import CRITERIA, Criterion
from fairneck.data.attributes import Attribute
from fairneck.data.roles import Roles
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.counting import Outcomes, worst_of
from fairneck.evaluation.labels import metric_of
from fairneck.evaluation.usefulness import Performance
from fairneck.maths.rates import Estimate

# Only an audit can limit this, as no certificate bounds it.
AUC = Criterion("attacker_auc", "attacker's AUC", "I(Z;P)", role="private", equal=0.5)


def valid_limits(
    limits: Mapping[str, float] | None, has_target: bool
) -> dict[Criterion, float]:
    known = CRITERIA | {AUC.name: AUC}
    for name in limits or {}:
        if name not in known:
            raise InputError(f"A limit is one of {list(known)}, not {name!r}.")
        if known[name].true_classes and not has_target:
            raise InputError(
                f"A limit on {name} needs the true classes. Pass y (--target)."
            )
    return {
        known[name]: known[name].check_limit(limit)
        for name, limit in (limits or {}).items()
    }


@dataclass(frozen=True)
class Checker:
    """An output with few values is counted, as `outcomes`.

    Any other gets the worst that the `attackers` find, or that the models of the target
    show in their `performances`. A classifier's certificate may bound the gap in each
    class and not in sets of classes: `by_class` does the same.
    """

    setup: Setup
    outcomes: Outcomes | None
    attackers: Attackers | None
    performances: Sequence[Performance] = ()
    by_class: bool = False

    def against(self, limits: Mapping[Criterion, float]) -> list[Check]:
        """Limits on attackers apply to every attribute, and the others to the first."""
        roles = list(self.setup.contrasts)
        return [
            self._check(criterion, limit, role)
            for criterion, limit in limits.items()
            for role in (roles if criterion.role == "private" else roles[:1])
        ]

    def against_certificate(
        self, certificate: Certificate, certified: Roles, samples: list[Sample]
    ) -> list[Check]:
        """A certified limit stands if these rows are about its attribute and its
        groups, and do not refute it.
        """
        checks = []
        for name, limit in certificate.limits.items():
            criterion = CRITERIA[name]
            role = certified.role_for(criterion) or ""
            attribute = getattr(certified, role)
            if role not in self.setup.contrasts:
                role = next(iter(self.setup.contrasts), "")
            lacks_target = criterion.true_classes and self.setup.roles.target is None
            if role and not lacks_target:
                check = self._check(criterion, limit, role)
                checks.append(_with_certificate(check, attribute, samples, role))
            else:
                described = certificate.attributes[name]
                unknown = Estimate(math.nan)
                checks.append(
                    Check(criterion, described, limit, unknown, 0, is_proven=True)
                )
        return checks

    def _check(self, criterion: Criterion, limit: float, role: str) -> Check:
        setup = self.setup
        contrast = setup.contrasts[role].within(
            criterion, setup.roles.target, setup.sample.y
        )
        if self.outcomes is not None and criterion != AUC:
            in_sets = criterion.compares_sets or not self.by_class
            distance = self.outcomes.worst_gap(
                contrast, setup.counted, criterion.comparison, in_sets
            )
            estimate = _in_units(criterion, distance)
        elif criterion == AUC:
            assert self.attackers is not None
            estimate = self.attackers.worst_auc(contrast)
        else:
            assert self.attackers is not None
            distances = [self.attackers.worst_gap(contrast, criterion.comparison)]
            if role == next(iter(setup.contrasts)):
                name = metric_of(criterion)
                distances += [
                    _as_distance(criterion, each.metrics[name])
                    for each in self.performances
                    if each.is_audited and name in each.metrics
                ]
            estimate = _in_units(criterion, worst_of(distances))
        return Check(
            criterion, contrast.description, limit, estimate, len(setup.counted)
        )


def _in_units(criterion: Criterion, distance: Estimate) -> Estimate:
    low, high = sorted(map(criterion.figure, (distance.low, distance.high)))
    return Estimate(criterion.figure(distance.value), low, high, distance.undefined)


def _as_distance(criterion: Criterion, figure: Estimate) -> Estimate:
    low, high = sorted(map(criterion.distance, (figure.low, figure.high)))
    return Estimate(criterion.distance(figure.value), low, high, figure.undefined)


def _with_certificate(
    check: Check, attribute: Attribute, samples: list[Sample], role: str
) -> Check:
    for sample in samples:
        frame = getattr(sample, role)
        recognised = attribute.recognise(frame)
        others = [name for at, name in enumerate(frame.columns) if at not in recognised]
        if others:
            other = (
                repr(others[0]) if isinstance(others[0], str) else "another attribute"
            )
            about = f"about {attribute.description}, not about {other}"
            return replace(check, objection=f"the certificate is {about}")
        for source, variable in recognised.values():
            if new := variable.labels[len(attribute.variables[source].labels) :]:
                reason = f"the certificate has no group {str(new[0])!r}"
                return replace(
                    check, estimate=replace(check.estimate, undefined=reason)
                )
    return replace(check, is_proven=True)
