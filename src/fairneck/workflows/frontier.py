"""Compare the models of a sweep with each other and with the alternatives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Verdict, decide
from fairneck.criteria import CRITERIA, Criterion
from fairneck.data.sample import Sample
from fairneck.errors import BudgetError, InputError
from fairneck.estimators.base import FairEstimator, fitted_of
from fairneck.evaluation.alternatives import alternatives as fit_alternatives
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.checks import valid_limits
from fairneck.evaluation.labels import CERTIFIED, HIGHER_IS_FAIRER, LABELS
from fairneck.evaluation.tradeoffs import axes_of, measure, pareto_front
from fairneck.objectives.budget import Budget
from fairneck.objectives.settings import Objective
from fairneck.progress import counted
from fairneck.report import summary
from fairneck.report.result import Report, provenance
from fairneck.workflows.comparing import unless_constant
from fairneck.workflows.held_out import HeldOut
from fairneck.workflows.reporting import checker_of, output_on, setup_for

# Settings that a model's name leaves out, since they are the defaults.
_UNREMARKABLE = (("gamma", 1), ("confidence", Budget.confidence), ("separately", False))


@dataclass(frozen=True, repr=False)
class Frontier:
    """The fitted models of a `sweep`.

    Attributes
    ----------
    encoders : list of estimators
        The members that were fitted, in the order given.
    seeds : list
        Each member's seed, or None.
    refusals : list of (Budget, BudgetError)
        The budgets that could not be met.
    """

    encoders: list[FairEstimator]
    seeds: list[int | None]
    sample: Sample
    refusals: list[tuple[Budget, BudgetError]] = field(default_factory=list)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        certify: bool = True,
        attack: bool = True,
        alternatives: bool = False,
        limits: Mapping[str, float] | None = None,
        pos_label: Any = None,
    ) -> pd.DataFrame:
        """Measure every member on new people.

        A linear model on an encoder's Z makes its decisions.

        Parameters
        ----------
        X, y, sensitive_features, private_features, ids
            As in `sweep`, for rows that it never saw.
        certify : bool, default=True
            Whether to add bounds. They allow for picking any one of the members.
        attack : bool, default=True
            Whether boosted trees attack too, beside a linear model.
        alternatives : bool, default=False
            Whether to add rows for no mitigation, dropping the column, LEACE and, if it
            is installed, fairlearn.
        limits : mapping, optional
            Limits to hold every member to, as in `audit`. They add the columns `status`
            and `verdict`.
        pos_label : optional
            The favourable class, if the estimator was given none. With one, the table
            has the impact ratio.

        Returns
        -------
        DataFrame
            A row per model. `pareto` marks those that no other beats. All are measured
            between the same groups, which are those of the first budget.
        """
        checked = valid_limits(limits, has_target=y is not None)
        budgets = [each for each in self.encoders if isinstance(each.objective, Budget)]
        first = (budgets or self.encoders)[0]
        fitted = fitted_of(first)
        new = fitted.gather(X, y, sensitive_features, private_features, ids)
        held_out = HeldOut.of(first, self.sample, new)
        setup = setup_for(fitted, held_out, pos_label)
        if not setup.groups:
            raise InputError(
                "A trade-off needs an attribute. Pass sensitive_features= or "
                "private_features= to sweep."
            )
        rows = []
        for member in counted(len(self.encoders), "Evaluating", first.progress):
            estimator = self.encoders[member]
            row = {
                "member": member,
                **_describe(estimator, self.seeds[member]),
                **_measure(estimator, setup, held_out.parts, attack, checked),
            }
            if certify:
                row |= _bounds(
                    fitted_of(estimator).certify(new, n_candidates=len(self.encoders))
                )
            rows.append(row)
        if alternatives:
            for name, performance, released in fit_alternatives(setup):
                method = name.split(",")[0].split(" (")[0]
                row = {"method": method, "model": name, "collapsed": False}
                rows.append(row | measure(setup, performance, released))
        table = pd.DataFrame(rows)
        table.attrs |= {
            "n_rows": len(new),
            "test_sha256": new.digest(),
            "left_out": summary.left_out(setup, []),
        }
        return table.assign(pareto=pareto_front(table))

    def report(self, table: pd.DataFrame, chosen: int | None = None) -> Report:
        """Make a report of the trade-off.

        Parameters
        ----------
        table : DataFrame
            From `evaluate`.
        chosen : int, optional
            The member to mark, and whose certificate to show.

        Returns
        -------
        Report
        """
        if chosen is not None and not 0 <= chosen < len(self.encoders):
            raise InputError(
                f"The members are numbered 0 to {len(self.encoders) - 1}; there is no "
                f"{chosen}."
            )
        table = table.assign(chosen=table["member"] == chosen)
        sentences = _highlights(table) + table.attrs.get("left_out", [])
        sentences += [
            f"{budget!r} was refused. {error}" for budget, error in self.refusals
        ]
        first = self.encoders[0]
        settings = first.get_params(deep=False) | {"objective": None}
        n_rows = {"test": table.attrs.get("n_rows", 0)}
        origin = provenance(self.sample, first.fitted_.seed, n_rows, settings)
        if "test_sha256" in table.attrs:
            origin["test_sha256"] = table.attrs["test_sha256"]
        return Report(
            "Sweep",
            Verdict("measured", _headline(table, len(self.encoders)), sentences),
            origin,
            certificate=None if chosen is None else self.encoders[chosen].certificate_,
            table=table,
            columns=first.columns_,
        )

    def __repr__(self) -> str:
        fitted = f"{len(self.encoders)} fitted models"
        return f"Frontier of {fitted} and {len(self.refusals)} refusals"


def _headline(table: pd.DataFrame, n_members: int) -> str:
    is_member = table["member"].notna()
    n_ours = table["pareto"][is_member].sum()
    headline = f"{n_ours} of the {n_members} models trained are on the Pareto front"
    others = table["pareto"][~is_member]
    if len(others):
        headline += f", beside {others.sum()} of {len(others)} alternatives"
    return f"{headline}."


def _highlights(table: pd.DataFrame) -> list[str]:
    """Sentences on the chosen model, and on the two ends of the Pareto front."""
    cost, worth = axes_of(table)

    def sentence(title: str, row: Any) -> str:
        return (
            f"{title}: {row['model']}. {LABELS[worth]} {row[worth]:.3f}, "
            f"{LABELS[cost].lower()} {row[cost]:.3f}."
        )

    sentences = []
    for _, row in table[table["chosen"]].iterrows():
        lost = table[worth].max() - row[worth]
        sentences.append(sentence("Chosen", row))
        sentences.append(f"It gives up {lost:.3f} against the most useful model here.")
    front = table[table["pareto"]].sort_values(
        cost, ascending=cost not in HIGHER_IS_FAIRER
    )
    if len(front):
        sentences.append(sentence("Fairest on the front", front.iloc[0]))
        sentences.append(sentence("Most useful", front.iloc[-1]))
    return sentences


def _describe(estimator: FairEstimator, seed: int | None) -> dict[str, Any]:
    """The columns that say which model a row is about."""
    objective = estimator.objective
    settings = {} if objective is None else objective.get_params()
    columns = {}
    shown = []
    for name, value in settings.items():
        if value is None or name == "base":
            continue
        columns[f"limit_{name}" if name in CRITERIA else name] = value
        if (name, value) not in _UNREMARKABLE:
            shown.append(
                f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            )
    method = type(objective).__name__
    title = f"{method}({', '.join(shown)})"
    if isinstance(objective, Objective):
        # It has many settings, and its own name lists those that are set.
        title = " ".join(repr(objective).split())
    if seed is not None:
        title += f", seed {seed}"
    return {
        "method": method,
        "model": title,
        **columns,
        "seed": seed,
        "collapsed": estimator.collapsed_,
    }


def _measure(
    estimator: FairEstimator,
    setup: Setup,
    parts: list[Sample],
    attack: bool,
    limits: Mapping[Criterion, float],
) -> dict[str, Any]:
    fitted = fitted_of(estimator)
    z, answers = output_on(fitted, parts, setup)
    released = setup.standardised(z)
    performance = None
    if answers:
        performance = answers.performance
    elif scorer := setup.scorer:
        performance = replace(scorer.train("", "linear", released), is_audited=True)
    row = measure(setup, performance, released, attack)
    if limits:
        checker = checker_of(setup, z, answers, setup.attackers(z))
        checker = replace(checker, performances=[performance] if performance else [])
        verdict = decide(checker.against(limits), collapsed=fitted.collapsed)
        verdict = unless_constant(verdict, z, setup)
        row |= {"status": verdict.status, "verdict": verdict.headline}
    return row


def _bounds(certificate: Certificate) -> dict[str, float]:
    return {
        column: getattr(certificate, criterion.name)
        for column, criterion in CERTIFIED.items()
        if criterion.name in certificate.group_sizes
    }
