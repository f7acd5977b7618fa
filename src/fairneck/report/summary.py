"""What an audit measured, in plain sentences."""

import math

from fairneck.evaluation.audit import Findings, Leakage
from fairneck.evaluation.labels import MEASURED
from fairneck.evaluation.usefulness import Performance


def describe(findings: Findings) -> list[str]:
    sentences = []
    if findings.performances:
        own, *others = findings.performances
        if "accuracy" in own.metrics or "r2" in own.metrics:
            sentences.append(_usefulness(own, others))
        gaps = [
            f"{criterion.title} {own.metrics[name]}"
            for name, criterion in MEASURED.items()
            if name in own.metrics
        ]
        if gaps and len(own.groups) > 1:
            sentences.append(f"{own.model}: {'; '.join(gaps)}.")
    return sentences + [
        _strongest_attack(leakage) for leakage in findings.leakages.values()
    ]


def leak_headline(findings: Findings) -> str:
    """For an audit with no limit."""
    leakages = findings.leakages.values()
    leaking = [
        each.attribute for each in leakages if each.attacks[0].auc.low > each.chance
    ]
    unknown = [each.attribute for each in leakages if math.isnan(each.auc)]
    if leaking:
        return f"An attacker can read {' and '.join(leaking)} better than chance."
    if unknown:
        return f"The rows are too few to attack {' and '.join(unknown)}."
    return "No attacker tried did clearly better than chance."


def _usefulness(own: Performance, others: list[Performance]) -> str:
    is_accuracy = "accuracy" in own.metrics
    name = "accuracy" if is_accuracy else "r2"

    def shown(value: float) -> str:
        # Rounded first, so that it agrees with the three decimals of the tables.
        return f"{round(value, 3):.1%}" if is_accuracy else f"{value:.3f}"

    score = own.metrics[name].value
    text = f"{own.model}: {'accuracy' if is_accuracy else 'R²'} {shown(score)}"
    # The last model gives the same answer for all.
    baselines = [
        each.metrics[name].value for each in others[:-1] if not each.is_audited
    ]
    if baselines:
        free = max(baselines)
        change = (
            f"{abs(free - score) * 100:.1f} points"
            if is_accuracy
            else f"{abs(free - score):.3f}"
        )
        side = "below" if score <= free else "above"
        text += f", which is {change} {side} the best model on X with no limit"
        text += f" ({shown(free)})"
    if others:
        text += (
            f". The same answer for all gets {shown(others[-1].metrics[name].value)}"
        )
    return f"{text}."


def _strongest_attack(leakage: Leakage) -> str:
    best = leakage.attacks[0]
    if math.isnan(leakage.auc):
        return (
            f"No attack on {leakage.attribute} could be scored: {best.auc.undefined}."
        )
    text = (
        f"The strongest attacker tried reads {leakage.attribute} with AUC {best.auc}, "
        "where 0.5 is chance."
    )
    if best.auc.high < leakage.chance:
        text += f" With its answers swapped, that is {1 - best.auc.value:.3f}."
    if leakage.from_raw:
        text += f" From the raw columns it gets {leakage.from_raw[0].auc.value:.3f}."
    return text
