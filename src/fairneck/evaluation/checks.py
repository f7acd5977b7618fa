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
from fairneck.evaluation.audit import Bench
from fairneck.evaluation.counting import Outcomes, worst_of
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

    Any other gets the worst that the `attackers` find, or that the models of the target show in their `performances`.
    A classifier's certificate may bound the gap in each class and not in sets of classes: `by_class` does the same.
    """

    bench: Bench
    outcomes: Outcomes | None
    attackers: Attackers | None
    performances: Sequence[Performance] = ()
    by_class: bool = False

    def against(self, limits: Mapping[Criterion, float]) -> list[Check]:
        """Limits on attackers apply to every attribute, and the others to the first."""
        roles = list(self.bench.contrasts)
        return [
            self._check(criterion, limit, role)
            for criterion, limit in limits.items()
            for role in (roles if criterion.role == "private" else roles[:1])
        ]

    def against_certificate(
        self, certificate: Certificate, certified: Roles, samples: list[Sample]
    ) -> list[Check]:
        """A certified limit stands if these rows are about its attribute and its groups, and do not refute it."""
        checks = []
        for name, limit in certificate.limits.items():
            criterion = CRITERIA[name]
            role = certified.role_for(criterion) or ""
            attribute = getattr(certified, role)
            if role not in self.bench.contrasts:
                role = next(iter(self.bench.contrasts), "")
            if role and not (
                criterion.true_classes and self.bench.roles.target is None
            ):
                checks.append(
                    _with_certificate(
                        self._check(criterion, limit, role), attribute, samples, role
                    )
                )
            else:
                checks.append(
                    Check(
                        criterion,
                        certificate.attributes[name],
                        limit,
                        Estimate(math.nan),
                        0,
                        is_proven=True,
                    )
                )
        return checks

    def _check(self, criterion: Criterion, limit: float, role: str) -> Check:
        bench = self.bench
        contrast = bench.contrasts[role].within(
            criterion, bench.roles.target, bench.sample.y
        )
        if self.outcomes is not None and criterion != AUC:
            in_sets = criterion.compares_sets or not self.by_class
            distance = self.outcomes.worst_gap(
                contrast, bench.counted, criterion.comparison, in_sets
            )
            estimate = _in_units(criterion, distance)
        elif criterion == AUC:
            assert self.attackers is not None
            estimate = self.attackers.worst_auc(contrast)
        else:
            assert self.attackers is not None
            distances = [self.attackers.worst_gap(contrast, criterion.comparison)]
            if role == next(iter(bench.contrasts)):
                name = f"{criterion.name}_gap"
                distances += [
                    each.metrics[name]
                    for each in self.performances
                    if each.is_audited and name in each.metrics
                ]
            estimate = _in_units(criterion, worst_of(distances))
        return Check(
            criterion, contrast.description, limit, estimate, len(bench.counted)
        )


def _in_units(criterion: Criterion, distance: Estimate) -> Estimate:
    low, high = sorted(map(criterion.figure, (distance.low, distance.high)))
    return Estimate(criterion.figure(distance.value), low, high, distance.undefined)


def _with_certificate(
    check: Check, attribute: Attribute, samples: list[Sample], role: str
) -> Check:
    for sample in samples:
        frame = getattr(sample, role)
        recognised = attribute.recognise(frame)
        if others := [
            name for at, name in enumerate(frame.columns) if at not in recognised
        ]:
            other = (
                repr(others[0]) if isinstance(others[0], str) else "another attribute"
            )
            return replace(
                check,
                objection=f"the certificate is about {attribute.description}, not about {other}",
            )
        for source, variable in recognised.values():
            if new := variable.labels[len(attribute.variables[source].labels) :]:
                reason = f"the certificate has no group {str(new[0])!r}"
                return replace(
                    check, estimate=replace(check.estimate, undefined=reason)
                )
    return replace(check, is_proven=True)
