"""From evidence to a certificate."""

import math

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import (
    MOST_CLASSES_FOR_ATTACK,
    ChannelEvidence,
    DecisionEvidence,
    Evidence,
    Finding,
)
from fairneck.data.contrasts import Contrast
from fairneck.data.roles import ATTACK, FIELDS, ODDS, PARITY
from fairneck.maths.margins import Floats
from fairneck.objectives.budget import as_distance, in_units

_NEEDS = {
    PARITY: "a sensitive attribute",
    ODDS: "a target and a sensitive attribute",
    ATTACK: "an attribute",
}
_INFORMATION = {PARITY: "I(Z;S)", ODDS: "I(Z;S|Y)", ATTACK: "I(Z;P)"}


def issue(
    evidence: Evidence,
    contrasts: dict[str, Contrast],
    n_rows: int,
    confidence: float,
    n_candidates: int = 1,
    limits: dict[str, float] | None = None,
    fitted_rows: dict[str, float] | None = None,
    weights: Floats | None = None,
) -> Certificate:
    """`limits` were shown by a search among `n_candidates` on these rows; all other bounds pay for that choice."""
    delta, limits = (1 - confidence) / n_candidates, limits or {}
    is_channel = isinstance(evidence, ChannelEvidence)
    undefined = {
        name: f"it needs {_NEEDS[name]}" for name in FIELDS if name not in contrasts
    }
    undefined |= {
        name: reason
        for name, contrast in contrasts.items()
        if (reason := contrast.why_undefined())
    }
    if (
        isinstance(evidence, DecisionEvidence)
        and evidence.probabilities.shape[1] > MOST_CLASSES_FOR_ATTACK
    ):
        undefined[ATTACK] = (
            f"the classifier has more than {MOST_CLASSES_FOR_ATTACK} classes"
        )
    is_shared = is_channel and contrasts.get(ATTACK) is contrasts.get(PARITY)
    findings: dict[str, Finding] = {}
    for name in (name for name in FIELDS if name not in undefined):
        shares = name == ATTACK and is_shared
        findings[name] = (
            findings[PARITY]
            if shares
            else _find(evidence, name, contrasts[name], delta)
        )
    bounds = {
        name: in_units(name, findings[name].bound) if name in findings else math.nan
        for name in FIELDS
    }
    for name, other in ((PARITY, ATTACK), (ATTACK, PARITY)):
        if is_shared and name in limits:
            bounds[other] = in_units(other, as_distance(name, limits[name]))
    information, any_threshold = {}, {}
    if isinstance(evidence, ChannelEvidence) and n_rows:
        information["I(Z;X)"] = float(evidence.channel.information_bound())
        information |= {
            _INFORMATION[name]: finding.information
            for name, finding in findings.items()
            if not (name == ATTACK and is_shared)
        }
    if isinstance(evidence, DecisionEvidence):
        any_threshold = {
            name: max(
                evidence.over_all_thresholds(view, delta)
                for view in contrasts[name].views
            )
            for name in findings
            if name != ATTACK
        }
    cells = {name: contrast.cells for name, contrast in contrasts.items()}
    bounds |= limits
    return Certificate(
        *(bounds[PARITY], bounds[ODDS], bounds[ATTACK], confidence),
        covers="representation" if is_channel else "decisions",
        n_rows=n_rows,
        limits=limits,
        undefined=undefined,
        observed={
            name: in_units(name, finding.observed) for name, finding in findings.items()
        },
        fitted_rows=fitted_rows or {},
        group_sizes={
            name: dict(zip(each.names, each.sizes.tolist(), strict=True))
            for name, each in cells.items()
        },
        left_out={name: contrast.n_left_out for name, contrast in contrasts.items()},
        attributes={name: contrast.description for name, contrast in contrasts.items()},
        at_least={
            name: in_units(name, finding.at_least) for name, finding in findings.items()
        },
        weighted={
            name: on_rows(evidence, name, contrasts[name], delta, weights)
            for name in findings
            if weights is not None
        },
        information=information,
        any_threshold=any_threshold,
    )


def on_rows(
    evidence: Evidence,
    field: str,
    contrast: Contrast,
    delta: float,
    weights: Floats | None,
) -> float:
    """The most that can be done with one of these rows, in the field's units."""
    return in_units(
        field,
        max(
            evidence.on_these_rows(field, view, delta, weights)
            for view in contrast.views
        ),
    )


def _find(evidence: Evidence, field: str, contrast: Contrast, delta: float) -> Finding:
    """The view with the largest true gap is fixed, so the largest bound needs no correction."""
    findings = [evidence.find(field, view, delta) for view in contrast.views]
    return Finding(
        max(each.observed for each in findings),
        max(each.at_least for each in findings),
        max(each.bound for each in findings),
        findings[0].information,
    )
