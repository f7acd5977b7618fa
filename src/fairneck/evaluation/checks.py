"""Measure an output against limits: all of it, as it was handed in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fairneck.certificates.certificate import TITLES, Certificate
from fairneck.certificates.verdict import Check
from fairneck.data.attributes import Attribute
from fairneck.data.roles import ATTACK, FIELDS, ODDS, Roles
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Bench
from fairneck.evaluation.counting import Outcomes, worst_of
from fairneck.evaluation.usefulness import Performance
from fairneck.maths.rates import Estimate

AUC = "attacker_auc"
_TITLES = TITLES | {AUC: "attacker's AUC"}


def valid_limits(
    limits: Mapping[str, float] | None, has_target: bool
) -> dict[str, float]:
    for name, limit in (limits or {}).items():
        least = 0.5 if name in (ATTACK, AUC) else 0
        if name not in _TITLES or not (
            isinstance(limit, int | float) and least < limit <= 1
        ):
            raise InputError(
                f"A limit is one of {[*FIELDS, AUC]}, above {least} and at most 1; not {name}={limit!r}."
            )
        if name == ODDS and not has_target:
            raise InputError(
                "A limit on equalized odds needs the true classes. Pass y (--target)."
            )
    return dict(limits or {})


@dataclass(frozen=True)
class Checker:
    """An output with few values is counted, as `outcomes`. Any other gets the worst that the `attackers` find,
    or that the models of the target show in their `performances`.

    A classifier's certificate bounds the gap in each class, and not in sets of classes: `by_class` does the same.
    """

    bench: Bench
    outcomes: Outcomes | None
    attackers: Attackers | None
    performances: Sequence[Performance] = ()
    by_class: bool = False

    def against(self, limits: Mapping[str, float]) -> list[Check]:
        """Limits on attackers apply to every attribute, and the others to the sensitive one."""
        roles = list(self.bench.contrasts)
        return [
            self._check(name, limit, role)
            for name, limit in limits.items()
            for role in (roles if name in (ATTACK, AUC) else roles[:1])
        ]

    def against_certificate(
        self, certificate: Certificate, certified: Roles, samples: list[Sample]
    ) -> list[Check]:
        """A certified limit stands if these rows are about its attribute and its groups, and do not refute it."""
        checks = []
        for name, limit in certificate.limits.items():
            role = "private" if name == ATTACK and certified.private else "sensitive"
            attribute = getattr(certified, role)
            role = (
                role
                if role in self.bench.contrasts
                else next(iter(self.bench.contrasts), "")
            )
            if not role or (name == ODDS and self.bench.roles.target is None):
                checks.append(
                    Check(
                        certificate.subject(name),
                        limit,
                        Estimate(math.nan),
                        0,
                        is_proven=True,
                    )
                )
            else:
                checks.append(
                    _with_certificate(
                        self._check(name, limit, role), attribute, samples, role
                    )
                )
        return checks

    def _check(self, name: str, limit: float, role: str) -> Check:
        bench = self.bench
        contrast = bench.contrasts[role]
        if name == ODDS and bench.roles.target:
            contrast = contrast.within(bench.roles.target, bench.sample.y)
        if self.outcomes is not None and name != AUC:
            estimate = self.outcomes.worst_gap(
                contrast, bench.counted, in_sets=name == ATTACK or not self.by_class
            )
        else:
            assert self.attackers is not None
            estimate = (
                self.attackers.worst_auc(contrast)
                if name == AUC
                else self.attackers.worst_gap(contrast)
            )
            if role == next(iter(bench.contrasts)):
                metrics = [
                    each.metrics for each in self.performances if each.is_audited
                ]
                estimate = worst_of(
                    [
                        estimate,
                        *(
                            each[f"{name}_gap"]
                            for each in metrics
                            if f"{name}_gap" in each
                        ),
                    ]
                )
        if name == ATTACK:
            value, low, high = (
                (1 + gap) / 2 for gap in (estimate.value, estimate.low, estimate.high)
            )
            estimate = Estimate(value, low, high, estimate.undefined)
        return Check(
            f"the {_TITLES[name]} for {contrast.description}",
            limit,
            estimate,
            len(bench.counted),
        )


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
                f"{others[0]!r}" if isinstance(others[0], str) else "another attribute"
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
