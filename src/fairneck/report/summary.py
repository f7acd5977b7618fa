"""What an audit measured, in plain sentences."""

import math
from collections import Counter

import numpy as np

from fairneck.certificates.verdict import Check
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.cost import Cost
from fairneck.evaluation.findings import Findings, Leakage, Period
from fairneck.evaluation.labels import MEASURED, main_metrics, title_of
from fairneck.evaluation.selection import BELOW, Selection, standing
from fairneck.evaluation.usefulness import Performance
from fairneck.maths.rates import largest_gap
from fairneck.models.drift import Drift
from fairneck.report.tables import period_metrics

# A sentence names so many groups or columns. The tables have them all.
_MOST_NAMED = 5


def describe(findings: Findings) -> list[str]:
    sentences = adverse_impact(findings)
    sentences += [
        _selection(each) for each in findings.selections if each.is_favourable
    ]
    if findings.performances:
        own, *others = findings.performances
        is_moved = findings.cost is not None and findings.cost.is_moved
        if ("accuracy" in own.metrics or "r2" in own.metrics) and not is_moved:
            # The model's own twin is a fairer baseline than those trained beside it.
            sentences.append(_usefulness(own, others[-1:] if findings.cost else others))
        if findings.cost and findings.cost.changes:
            sentences.append(_cost(findings.cost))
        gaps = [
            f"{MEASURED[name].title} {own.metrics[name]}"
            for name in main_metrics(own.metrics)
            if name in MEASURED
        ]
        if gaps and len(own.groups) != 1:
            sentences.append(f"{own.model}: {'; '.join(gaps)}.")
    sentences += [_strongest_attack(leakage) for leakage in findings.leakages.values()]
    return sentences + _periods(findings.periods)


def adverse_impact(findings: Findings) -> list[str]:
    """Groups that are clearly under four fifths, whether or not a limit covers them."""
    below = [
        f"{each.group} ({each.metrics['impact_ratio'].value:.3f})"
        for selection in findings.selections
        if selection.is_favourable
        for breakdown in selection.breakdowns
        for each in breakdown.groups + breakdown.partly_known
        if standing(each.metrics["impact_ratio"]) == BELOW
    ]
    if not below:
        return []
    return [f"The impact ratio is clearly below four fifths for {_listed(below)}."]


def unchecked(checks: list[Check]) -> list[str]:
    return [
        f"These rows could not check the certified {each.criterion.title}, as "
        f"{each.estimate.undefined}."
        for each in checks
        if each.is_proven and each.estimate.undefined
    ]


def drifted(drift: Drift) -> list[str]:
    if not drift.is_notable:
        return []
    return [
        f"These rows differ from those of fit in {_listed(list(drift))}. A certificate "
        "is about people like its own; drift has the figures."
    ]


def _listed(names: list[str]) -> str:
    listed = "; ".join(names[:_MOST_NAMED])
    n_more = len(names) - _MOST_NAMED
    return f"{listed} and {n_more:,} more" if n_more > 0 else listed


def left_out(setup: Setup, checks: list[Check]) -> list[str]:
    """Name the small groups that no check names."""
    named = {name for check in checks for name in check.small_groups}
    parts = [
        f"{name} ({size:,} rows here)"
        for contrast in setup.contrasts.values()
        for name, size in setup.sizes_of_small_groups(contrast).items()
        if name not in named
    ]
    return [f"Left out of the gaps as too small: {'; '.join(parts)}."] if parts else []


def count_statuses(periods: list[Period]) -> str:
    counts = Counter(each.status for each in periods)
    listed = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"Periods: {listed}."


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


def _selection(selection: Selection) -> str:
    everyone = selection.everyone
    text = (
        f"{everyone.n_selected:,} of {everyone.n_people:,} people "
        f"({everyone.metrics['selection_rate'].value:.1%}) are given "
        f"{selection.title}."
    )
    precision = everyone.metrics.get("precision")
    if precision and not precision.undefined:
        text += (
            f" Of them, {precision.value:.1%} are truly in the class, against "
            f"{everyone.metrics['base_rate'].value:.1%} of all."
        )
    for breakdown in selection.breakdowns:
        if lowest := breakdown.lowest:
            text += (
                f" By {breakdown.attribute}, the lowest impact ratio is "
                f"{lowest.metrics['impact_ratio'].value:.3f} ({lowest.group})."
            )
    unknown = [
        f"{each.attribute} for {each.unknown.n_people:,}"
        for each in selection.breakdowns
        if each.unknown.n_people and not each.combined
    ]
    return f"{text} Not known: {'; '.join(unknown)}." if unknown else text


def _cost(cost: Cost) -> str:
    changes = [
        f"{title_of(name).lower().replace('r²', 'R²')} is {each.limited:.3f} against "
        f"{each.unlimited:.3f}"
        for name, each in cost.changes.items()
        if name in ("accuracy", "r2", "error_cost", "precision")
        and not each.difference.undefined
    ]
    if not math.isnan(cost.share_changed):
        changes.append(f"{cost.share_changed:.1%} of the decisions differ")
    return f"Beside the same model with no limit, {'; '.join(changes)}."


def _periods(periods: list[Period]) -> list[str]:
    """The range of each figure. Of two classes' rates, one says it all."""
    names = period_metrics(periods)
    rates = [name for name in names if name.startswith("selection_rate")]
    sentences = []
    for name in names:
        values = {
            each.name: each.metrics[name].value
            for each in periods
            if name in each.metrics and not math.isnan(each.metrics[name].value)
        }
        if len(values) < 2 or name in rates[:-1]:
            continue
        least = min(values, key=values.__getitem__)
        most = max(values, key=values.__getitem__)
        text = (
            f"{title_of(name)} runs from {values[least]:.3f} in {least} to "
            f"{values[most]:.3f} in {most}"
        )
        if name in rates:
            explains = "more than" if _rates_differ(periods) else "which"
            text += f", {explains} chance can explain"
        sentences.append(f"{text}.")
    return sentences


def _rates_differ(periods: list[Period]) -> bool:
    totals = [each.selections[-1].everyone for each in periods if each.selections]
    hits = np.array([[each.n_selected] for each in totals])
    sizes = np.array([[each.n_people] for each in totals])
    return largest_gap(hits, sizes).low > 0


def _usefulness(own: Performance, others: list[Performance]) -> str:
    is_accuracy = "accuracy" in own.metrics
    name = "accuracy" if is_accuracy else "r2"

    def shown(value: float) -> str:
        # Rounded first, so that it agrees with the three decimals of the tables.
        return f"{round(value, 3):.1%}" if is_accuracy else f"{value:z.3f}"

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
