"""Hold one output to some limits: on all its rows, and in each period."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from fairneck.certificates.verdict import INCONCLUSIVE, MET, Check, Verdict, decide
from fairneck.criteria import Criterion
from fairneck.data.sample import Rows
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import LEAST_PEOPLE, Setup
from fairneck.evaluation.checks import Checker
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.decisions import Decisions
from fairneck.evaluation.findings import Findings, Period
from fairneck.evaluation.labels import main_metrics, metric_of
from fairneck.maths.rates import Estimate
from fairneck.progress import counted
from fairneck.report import summary

# A headline gives so many of the checks that decide it. The table has every period.
_MOST_CHECKS_NAMED = 3


@dataclass(frozen=True)
class Result:
    setup: Setup
    findings: Findings
    checks: list[Check]
    attackers: Attackers | None = None


@dataclass(frozen=True)
class Examination:
    """The output is counted as `outcomes` or `decisions`, and attacked as `z`."""

    limits: Mapping[Criterion, float]
    separately: bool
    min_group_size: int | None
    outcomes: Outcomes | None
    decisions: Decisions | None
    z: pd.DataFrame | None = None
    progress: bool = False

    def on(self, setup: Setup, has_raw: bool = False, n_looks: int = 1) -> Result:
        setup = setup.regrouped(self.separately, self.min_group_size)
        decisions = self.decisions
        if self.z is not None and len(setup.counted) < LEAST_PEOPLE:
            return self._too_few(setup)
        checker = Checker(setup, self.outcomes, None, (), decisions, n_looks=n_looks)
        # Attacks are slow, so a limit that cannot be checked is refused before them.
        checker.validate(self.limits)
        performance = setup.score_decisions(decisions) if decisions else None
        if self.z is None:
            assert performance is not None
            findings = Findings({}, [performance], {}, {"scoring": len(setup.counted)})
        else:
            attackers = setup.attackers(self.z)
            findings = setup.examine(attackers, performance, has_raw, self.progress)
            checker = replace(
                checker, attackers=attackers, performances=findings.performances
            )
        if decisions:
            findings = replace(findings, selections=setup.review(decisions))
        return Result(setup, findings, checker.against(self.limits), checker.attackers)

    def _too_few(self, setup: Setup) -> Result:
        n_people = len(setup.counted)
        unknown = Estimate(
            math.nan, undefined=f"{n_people} people are too few to attack"
        )
        attribute = next(iter(setup.contrasts.values())).description
        checks = [
            Check(criterion, attribute, limit, unknown, n_people)
            for criterion, limit in self.limits.items()
        ]
        return Result(setup, Findings({}, [], {}, {}), checks)


def over_periods(
    examination: Examination, whole: Result, periods: Mapping[str, Rows]
) -> tuple[Findings, Verdict]:
    """The `whole` must meet the limits, and so must each of the periods, if any."""
    names = list(periods)
    quiet = replace(examination, progress=False)
    found = []
    checks = list(whole.checks)
    for at in counted(len(names), "Periods", examination.progress and bool(names)):
        name = names[at]
        result = quiet.on(whole.setup.within(periods[name]), n_looks=len(names))
        found.append(_period(name, result))
        checks += [
            replace(each, attribute=f"{each.attribute} in {name}")
            for each in result.checks
        ]
    findings = replace(whole.findings, periods=found)
    sentences = summary.describe(findings) + summary.left_out(whole.setup, whole.checks)
    verdict = decide(checks, sentences)
    if not found or not checks:
        return findings, verdict
    if verdict.status == MET:
        headline = decide(whole.checks).headline
    else:
        deciding = [each for each in checks if each.status == verdict.status]
        headline = decide(deciding[:_MOST_CHECKS_NAMED]).headline
    headline += f" {summary.count_statuses(found)}"
    if verdict.status != MET:
        headline += f" All rows together: {decide(whole.checks).status}."
    return findings, replace(verdict, headline=headline)


def unless_constant(verdict: Verdict, output: pd.DataFrame, setup: Setup) -> Verdict:
    """One answer for all the counted people meets any limit, and so shows nothing."""
    if verdict.status != MET or not Outcomes.of(output.take(setup.counted), most=1):
        return verdict
    headline = (
        f"Inconclusive: all {len(setup.counted):,} people get the same output. That "
        "meets any limit, and is fair only as doing nothing is."
    )
    return replace(verdict, status=INCONCLUSIVE, headline=headline)


def _period(name: str, result: Result) -> Period:
    findings = result.findings
    metrics = {}
    for selection in findings.selections:
        rate = selection.everyone.metrics["selection_rate"]
        metrics[f"selection_rate[{selection.outcome}]"] = rate
        if selection.is_favourable:
            metrics = {"selection_rate": rate}
    if findings.performances:
        own = findings.performances[0].metrics
        metrics |= {each: own[each] for each in main_metrics(own)}
    if findings.leakages:
        attacks = [each.attacks[0] for each in findings.leakages.values()]
        metrics["attacker_auc"] = max(attacks, key=lambda each: each.promise).auc
    # A limit is held against the worst that was found, so that is the figure to show.
    for check in sorted(result.checks, key=_distance):
        metrics[metric_of(check.criterion)] = check.estimate
    status = decide(result.checks).status
    return Period(name, len(result.setup.counted), status, metrics, findings.selections)


def _distance(check: Check) -> float:
    return check.criterion.distance(check.estimate.value)
