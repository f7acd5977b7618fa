"""Measure an output against limits: all of it, as it was handed in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Check
from fairneck.criteria import CRITERIA, MOST_OUTCOMES_IN_SETS, Criterion
from fairneck.data.attributes import Attribute
from fairneck.data.contrasts import Contrast
from fairneck.data.roles import Roles
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.counting import (
    Outcomes,
    as_distance,
    at_any_cutoff,
    in_units,
    worst_of,
)
from fairneck.evaluation.decisions import Decisions
from fairneck.evaluation.labels import metric_of
from fairneck.evaluation.usefulness import Performance
from fairneck.maths.margins import Floats
from fairneck.maths.rates import Estimate

# Only an audit can limit this, as no certificate bounds it.
AUC = Criterion("attacker_auc", "attacker's AUC", "I(Z;P)", role="private", equal=0.5)


def limitable() -> dict[str, Criterion]:
    return CRITERIA | {AUC.name: AUC}


def valid_limits(
    limits: Mapping[str, float] | None, has_target: bool
) -> dict[Criterion, float]:
    known = limitable()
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
    """An output with few values is counted, as `outcomes`, and so is every cut-off on
    a regressor's `predictions`.

    Any other gets the worst that the `attackers` find, or that the models of the target
    show in their `performances`. If the output is `decisions`, a limit on the
    favourable one is about that alone. A classifier's certificate may bound the gap in
    each class and not in sets of classes: `by_class` does the same. A breach must stand
    out among `n_looks` such checks.
    """

    setup: Setup
    outcomes: Outcomes | None
    attackers: Attackers | None
    performances: Sequence[Performance] = ()
    decisions: Decisions | None = None
    predictions: Floats | None = None
    by_class: bool = False
    n_looks: int = 1

    def validate(self, limits: Mapping[Criterion, float]) -> None:
        if limits and not self.setup.contrasts:
            raise InputError(
                "A limit needs an attribute. Pass sensitive_features= (--sensitive)."
            )
        for criterion in limits:
            if reason := self._why_not(criterion):
                raise InputError(f"A limit on {criterion.name} needs {reason}.")

    def against(self, limits: Mapping[Criterion, float]) -> list[Check]:
        """Limits on attackers apply to every attribute, and the others to the first."""
        self.validate(limits)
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
                reason = "they lack the attribute or the target"
                unknown = Estimate(math.nan, undefined=reason)
                checks.append(
                    Check(criterion, described, limit, unknown, 0, is_proven=True)
                )
        return checks

    def _why_not(self, criterion: Criterion) -> str:
        """What a criterion about the favourable class lacks."""
        decisions = self.decisions
        roles = self.setup.roles
        if not criterion.is_about_favourable:
            return ""
        lacks_decision = decisions is not None and decisions.favourable is None
        lacks_class = bool(criterion.true_classes) and roles.favourable is None
        if not (lacks_decision or lacks_class):
            return ""
        if roles.favourable is None and (decisions is None or lacks_decision):
            return (
                "the favourable class, which is never guessed. Pass pos_label= "
                "(--pos-label)"
            )
        return (
            "pos_label among both the decisions and the true classes. Write the two in "
            "one set of labels"
        )

    def _check(self, criterion: Criterion, limit: float, role: str) -> Check:
        setup = self.setup
        contrast = setup.contrasts[role].within(
            criterion, setup.roles.target, setup.sample.y
        )
        distances = [self._distance(criterion, contrast)]
        if self._is_attacked(criterion) and role == next(iter(setup.contrasts)):
            name = metric_of(criterion)
            distances += [
                as_distance(criterion, each.metrics[name])
                for each in self.performances
                if each.is_audited and name in each.metrics
            ]
        return Check(
            criterion,
            contrast.description,
            limit,
            in_units(criterion, worst_of(distances)),
            len(setup.counted),
            small_groups=self._small_groups(criterion, contrast),
        )

    def _small_groups(
        self, criterion: Criterion, contrast: Contrast
    ) -> dict[str, tuple[int, float]]:
        """Each one's people, and the figure with that one group let back in."""
        sizes = self.setup.sizes_of_small_groups(contrast)
        figures = {}
        for name, _, view in contrast.with_each_small_group():
            distance = self._distance(criterion, view)
            is_absent = view.take(self.setup.counted).why_undefined()
            figure = math.nan if is_absent else criterion.figure(distance.value)
            figures[name] = (sizes[name], figure)
        return figures

    def _is_attacked(self, criterion: Criterion) -> bool:
        if self.predictions is not None:
            return criterion == AUC or criterion.compares_sets
        return criterion == AUC or self.outcomes is None

    def _distance(self, criterion: Criterion, contrast: Contrast) -> Estimate:
        rows = self.setup.counted
        comparison = criterion.comparison
        if self._is_attacked(criterion):
            return self._by_attack(criterion, contrast)
        if self.predictions is not None:
            return at_any_cutoff(self.predictions[rows], criterion, contrast.take(rows))
        assert self.outcomes is not None
        if self.decisions is not None and criterion.is_about_favourable:
            favoured = self.decisions.codes == self.decisions.favourable
            return Outcomes.of_flags(favoured).worst_gap(
                contrast, rows, comparison, n_looks=self.n_looks
            )
        if not comparison.is_within_total_variation:
            return self.outcomes.worst_ratio(contrast, rows, comparison, self.n_looks)
        in_sets = criterion.compares_sets or not self.by_class
        return self.outcomes.worst_gap(
            contrast, rows, comparison, in_sets, self.n_looks
        )

    def _by_attack(self, criterion: Criterion, contrast: Contrast) -> Estimate:
        assert self.attackers is not None
        if criterion == AUC:
            return as_distance(AUC, self.attackers.worst_auc(contrast))
        found = self.attackers.worst_gap(contrast, criterion.comparison, self.n_looks)
        if criterion.comparison.is_within_total_variation:
            return found
        # An attacker can show a breach. But a rare decision may have a far lower ratio
        # than any that it finds.
        reason = (
            "a ratio for every decision can be shown only for an output of at most "
            f"{MOST_OUTCOMES_IN_SETS} values; audit the decisions themselves"
        )
        return replace(found, undefined=found.undefined or reason)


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
