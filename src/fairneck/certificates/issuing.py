"""From evidence to a certificate."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import astuple

import numpy as np

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.findings import Evidence, Finding
from fairneck.criteria import CRITERIA, Criterion
from fairneck.data.contrasts import Contrast, Contrasts
from fairneck.maths.margins import Floats


def issue(
    evidence: Evidence,
    contrasts: Contrasts,
    n_rows: int,
    confidence: float,
    n_candidates: int = 1,
    limits: Mapping[Criterion, float] | None = None,
    weights: Floats | None = None,
) -> Certificate:
    """`limits` were shown by a search among `n_candidates` on these rows.

    All other bounds pay for that choice.
    """
    delta = (1 - confidence) / n_candidates
    limits = limits or {}
    undefined = {
        name: f"it needs {each.needs}"
        for name, each in CRITERIA.items()
        if each not in contrasts
    }
    information = {}
    if n_rows and not math.isnan(evidence.information):
        information["I(Z;X)"] = evidence.information

    def question(criterion: Criterion) -> Hashable:
        return contrasts[criterion], evidence.question(criterion)

    # A limit that was shown also bounds any criterion that asks the same question.
    shown = {question(each): each.distance(limit) for each, limit in limits.items()}
    answers: dict[Hashable, Finding] = {}
    findings: dict[Criterion, Finding] = {}
    bounds = {}
    for criterion, contrast in contrasts.items():
        if reason := contrast.why_undefined() or evidence.why_undefined(criterion):
            undefined[criterion.name] = reason
            continue
        asked = question(criterion)
        if asked not in answers:
            answers[asked] = _find(evidence, criterion, contrast, delta)
            if not math.isnan(answers[asked].information):
                information[criterion.information] = answers[asked].information
        findings[criterion] = answers[asked]
        distance = shown.get(asked, answers[asked].bound)
        bounds[criterion.name] = limits.get(criterion, criterion.figure(distance))

    def figures(name: str) -> dict[str, float]:
        return {
            each.name: each.figure(distance)
            for each, finding in findings.items()
            if not math.isnan(distance := getattr(finding, name))
        }

    named = {each.name: contrast for each, contrast in contrasts.items()}
    return Certificate(
        bounds,
        confidence,
        evidence.covers,
        n_rows,
        limits={criterion.name: limit for criterion, limit in limits.items()},
        undefined=undefined,
        observed=figures("observed"),
        at_least=figures("at_least"),
        any_threshold={
            name: bound
            for name, bound in figures("any_threshold").items()
            if not CRITERIA[name].compares_sets
        },
        information=information,
        group_sizes={name: _group_sizes(each) for name, each in named.items()},
        left_out={name: each.n_left_out for name, each in named.items()},
        attributes={name: each.description for name, each in named.items()},
        small_groups=_small_groups(
            evidence, {each: contrasts[each] for each in limits or findings}, delta
        ),
        weighted={
            criterion.name: on_rows(
                evidence, criterion, contrasts[criterion], delta, weights
            )
            for criterion in findings
            if weights is not None
        },
    )


def on_rows(
    evidence: Evidence,
    criterion: Criterion,
    contrast: Contrast,
    delta: float,
    weights: Floats | None,
) -> float:
    """The most that can be done with one of these rows, in the criterion's units."""
    return criterion.figure(
        max(
            evidence.on_these_rows(criterion, view, delta, weights)
            for view in contrast.views
        )
    )


def _group_sizes(contrast: Contrast) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for view in contrast.views if contrast.are_separate else [contrast]:
        sizes.update(zip(view.cells.names, view.cells.sizes.tolist(), strict=True))
    return sizes


def _small_groups(
    evidence: Evidence, contrasts: Contrasts, delta: float
) -> dict[str, dict[str, float]]:
    """Each one's rows, and each figure as it measures with that group included."""
    groups: dict[str, dict[str, float]] = {}
    for criterion, contrast in contrasts.items():
        for name, n_rows, view in contrast.with_each_small_group():
            figures = groups.setdefault(name, {"rows": n_rows})
            if not view.why_undefined():
                figures[criterion.name] = on_rows(
                    evidence, criterion, view, delta, None
                )
    return groups


def _find(
    evidence: Evidence, criterion: Criterion, contrast: Contrast, delta: float
) -> Finding:
    """The views share no error, since the one with the largest true gap is fixed."""
    findings = [
        astuple(evidence.find(criterion, view, delta)) for view in contrast.views
    ]
    return Finding(*np.max(findings, axis=0).tolist())
