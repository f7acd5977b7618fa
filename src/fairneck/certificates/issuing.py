"""From evidence to a certificate."""

import math

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.evidence import MOST_CLASSES_FOR_ATTACK, ChannelEvidence, DecisionEvidence, Evidence, Finding
from fairneck.data.roles import ATTACK, FIELDS, ODDS, PARITY, Contrast
from fairneck.objectives.budget import as_distance, in_units

_NEEDS = {PARITY: "a sensitive attribute", ODDS: "a target and a sensitive attribute", ATTACK: "an attribute"}
_INFORMATION = {PARITY: "I(Z;S)", ODDS: "I(Z;S|Y)", ATTACK: "I(Z;P)"}


def issue(
    evidence: Evidence,
    contrasts: dict[str, Contrast],
    n_rows: int,
    confidence: float,
    n_candidates: int = 1,
    limits: dict[str, float] | None = None,
    fitted_rows: dict[str, float] | None = None,
) -> Certificate:
    """`limits` were shown by a search among `n_candidates` on these rows; all other bounds pay for that choice."""
    delta, limits = (1 - confidence) / n_candidates, limits or {}
    is_channel = isinstance(evidence, ChannelEvidence)
    undefined = {name: f"it needs {_NEEDS[name]}" for name in FIELDS if name not in contrasts}
    undefined |= {name: reason for name, contrast in contrasts.items() if (reason := contrast.why_undefined())}
    if isinstance(evidence, DecisionEvidence) and evidence.probabilities.shape[1] > MOST_CLASSES_FOR_ATTACK:
        undefined[ATTACK] = f"the classifier has more than {MOST_CLASSES_FOR_ATTACK} classes"
    is_shared = is_channel and contrasts.get(ATTACK) is contrasts.get(PARITY)
    findings: dict[str, Finding] = {}
    for name in (name for name in FIELDS if name not in undefined):
        shares = name == ATTACK and is_shared
        findings[name] = findings[PARITY] if shares else evidence.find(name, contrasts[name], delta)
    bounds = {name: in_units(name, findings[name].bound) if name in findings else math.nan for name in FIELDS}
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
            name: evidence.over_all_thresholds(contrasts[name], delta) for name in findings if name != ATTACK
        }
    cells = {name: contrast.cells for name, contrast in contrasts.items()}
    bounds |= limits
    return Certificate(
        *(bounds[PARITY], bounds[ODDS], bounds[ATTACK], confidence),
        covers="representation" if is_channel else "decisions",
        n_rows=n_rows,
        limits=limits,
        undefined=undefined,
        observed={name: in_units(name, finding.observed) for name, finding in findings.items()},
        fitted_rows=fitted_rows or {},
        group_sizes={name: dict(zip(each.names, each.sizes.tolist(), strict=True)) for name, each in cells.items()},
        left_out={name: each.n_unknown for name, each in cells.items()},
        information=information,
        any_threshold=any_threshold,
    )
