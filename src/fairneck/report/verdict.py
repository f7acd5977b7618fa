"""The opening of a report, in plain words."""

import math

from fairneck.certificates.certificate import TITLES, Certificate
from fairneck.data.roles import ATTACK, ODDS, PARITY
from fairneck.evaluation.audit import Findings
from fairneck.evaluation.confusion import Estimate
from fairneck.report.result import Verdict

AUC = "attacker_auc"
_TITLES = TITLES | {AUC: "attacker's AUC"}


def of_model(findings: Findings, certificate: Certificate | None, collapsed: bool) -> Verdict:
    sentences = _measured(findings)
    if collapsed:
        return Verdict(
            "failed", "The model has collapsed: it says nothing useful, and is fair only as noise is.", sentences
        )
    if certificate and certificate.limits:
        limits = " and ".join(f"the {TITLES[name]} is at most {limit:g}" for name, limit in certificate.limits.items())
        return Verdict("met", f"The budget is met: {limits}.", sentences)
    return Verdict("measured", "No limit was promised. This is what the model shows.", sentences)


def of_audit(findings: Findings, limits: dict[str, float]) -> Verdict:
    """A limit passes only if the whole interval is within it, for every model or attacker headlined."""
    failures = []
    for name, limit in limits.items():
        needs_classes = {"": Estimate(math.nan, undefined="it needs a target of classes")}
        for subject, estimate in (_gated(findings, name) or needs_classes).items():
            opening = f"the {_TITLES[name]}{subject} is {estimate}"
            if math.isnan(estimate.value):
                failures.append(f"{opening}, as {estimate.undefined}")
            elif estimate.value > limit:
                failures.append(f"{opening}, above the limit of {limit:g}")
            elif estimate.high > limit:
                failures.append(f"{opening}, and these rows are too few to show {limit:g}")
    sentences = _measured(findings)
    if failures:
        return Verdict("failed", f"The limits are not met: {'; '.join(failures)}.", sentences)
    if limits:
        listed = ", ".join(f"{_TITLES[name]} {limit:g}" for name, limit in limits.items())
        return Verdict("met", f"The models and attackers tried stay within the limits ({listed}).", sentences)
    leaking = [each.attribute for each in findings.leakages.values() if each.attacks[0].auc.low > each.chance]
    unknown = [each.attribute for each in findings.leakages.values() if math.isnan(each.auc)]
    headline = (
        f"The rows are too few to attack {' and '.join(unknown)}."
        if unknown
        else "No attacker tried did clearly better than chance."
    )
    return Verdict(
        "measured",
        f"An attacker can read {' and '.join(leaking)} better than chance." if leaking else headline,
        sentences,
    )


def _gated(findings: Findings, name: str) -> dict[str, Estimate]:
    """What a limit is checked against: every audited model, or the strongest attack on every attribute."""
    if name in (PARITY, ODDS):
        audited = [each for each in findings.performances if each.is_audited and f"{name}_gap" in each.metrics]
        return {f" of {each.model[0].lower()}{each.model[1:]}": each.metrics[f"{name}_gap"] for each in audited}
    strongest = {f" on {each.attribute}": each.attacks[0] for each in findings.leakages.values()}
    return {subject: each.balanced_accuracy if name == ATTACK else each.auc for subject, each in strongest.items()}


def _measured(findings: Findings) -> list[str]:
    sentences = []
    if findings.performances:
        own, *others = findings.performances
        name = "accuracy" if "accuracy" in own.metrics else "r2"
        unit = "{:.1%}" if name == "accuracy" else "{:.3f}"
        score, blind = own.metrics[name].value, others[-1].metrics[name].value
        text = f"{own.model}: {'accuracy' if name == 'accuracy' else 'R²'} {unit.format(score)}"
        if baselines := [each.metrics[name].value for each in others[:-1] if not each.is_audited]:
            free = max(baselines)
            change = f"{abs(free - score) * 100:.1f} points" if name == "accuracy" else f"{abs(free - score):.3f}"
            side = "below" if score <= free else "above"
            text += f", which is {change} {side} the best model on X with no limit ({unit.format(free)})"
        sentences.append(f"{text}. The same answer for all gets {unit.format(blind)}.")
        gaps = [
            f"{TITLES[each]} {own.metrics[f'{each}_gap']}" for each in (PARITY, ODDS) if f"{each}_gap" in own.metrics
        ]
        if gaps and findings.leakages:
            sentences.append(f"Measured there: {'; '.join(gaps)}.")
    for leakage in findings.leakages.values():
        best = leakage.attacks[0]
        if math.isnan(leakage.auc):
            sentences.append(f"No attack on {leakage.attribute} could be scored: {best.auc.undefined}.")
            continue
        raw = f" From the raw columns it gets {leakage.from_raw[0].auc.value:.3f}." if leakage.from_raw else ""
        sentences.append(
            f"The strongest attacker tried reads {leakage.attribute} with AUC {best.auc}, where 0.5 is chance.{raw}"
        )
    return sentences
