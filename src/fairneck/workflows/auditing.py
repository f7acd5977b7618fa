"""Audit a representation or a column of decisions, wherever it comes from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import decide
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.roles import ColumnTypes, feature_types
from fairneck.data.sample import Sample, align, gather
from fairneck.errors import InputError
from fairneck.evaluation.audit import Findings, Setup, check_enough_people
from fairneck.evaluation.checks import AUC, Checker, valid_limits
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.learners import Matrix
from fairneck.io.cells import holds_numbers, read_numbers
from fairneck.report import summary
from fairneck.report.contents import ZSample
from fairneck.report.result import Report, provenance

# t-SNE is slow on more rows than this, and a map gains little from them.
_MAP_ROWS = 1200
# A map needs rows that differ.
_LEAST_DISTINCT_MAP_ROWS = 60
# More bars than this would be too thin to read.
_MOST_LEVELS_DRAWN = 32


def audit(
    Z: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    private_features: Any = None,
    X: Any = None,
    ids: Any = None,
    certificate: Certificate | None = None,
    limits: Mapping[str, float] | None = None,
    pos_label: Any = None,
    column_types: ColumnTypes | None = None,
    random_state: int = 0,
    progress: bool = True,
) -> Report:
    """Attack and score any representation.

    A limit is held against the worst function of Z that is found. If Z takes at most 8
    values, every function of it is counted.

    Parameters
    ----------
    Z : table or array
        The representation, a row per record.
    y : array-like, optional
        The target, to measure how useful Z is and how fair a model on it is.
    sensitive_features, private_features : array-like or table, optional
        The attributes to attack. At least one is needed.
    X : table or array, optional
        The raw columns, to show what they reveal and how well each survives in Z.
    ids : array-like, optional
        Who each row is about. A person counts once.
    certificate : Certificate, optional
        One for this Z, to be shown beside the attackers.
    limits : mapping, optional
        By the name of a limit of `Budget`, or "attacker_auc". They set `verdict.status`
        to "met", "failed" or "inconclusive".
    pos_label : optional
        The favourable class.
    column_types : mapping, optional
        For the target and the attributes: "category", "number" or cut points.
    random_state : int, default=0
        The seed of the split and of the attackers.
    progress : bool, default=True
        Whether to show progress on standard error.

    Returns
    -------
    Report

    Examples
    --------
    >>> import numpy as np
    >>> import fairneck as fn
    >>> rng = np.random.default_rng(0)
    >>> group = rng.integers(2, size=400)
    >>> Z = rng.normal(size=(400, 2)) + 2 * group[:, None]
    >>> report = fn.audit(Z, sensitive_features=group, limits={"attacker_auc": 0.6})
    >>> report.verdict.status
    'failed'
    """
    checked = valid_limits(limits, has_target=y is not None)
    z, sample = _lined_up(
        "Z", Z, X, y, sensitive_features, private_features, ids, column_types
    )
    setup = Setup.of(sample, random_state, z=z, types=column_types, pos_label=pos_label)
    check_enough_people(setup)
    attackers = setup.attackers(z)
    decisions = setup.score_decisions(z)
    findings = setup.examine(attackers, decisions, X is not None, progress)
    outcomes = Outcomes.of(z, MOST_OUTCOMES_IN_SETS)
    checks = Checker(setup, outcomes, attackers, findings.performances).against(checked)
    verdict = decide(checks, summary.describe(findings))
    if not limits:
        verdict = replace(verdict, headline=summary.leak_headline(findings))
    given = sample if X is None else replace(sample, X=pd.concat([z, sample.X], axis=1))
    origin = provenance(given, random_state, findings.rows, limits or {}, pos_label)
    z_sample = None if decisions else sample_of_z(setup, z, attackers.exposure.numbers)
    return Report("Audit", verdict, origin, findings, certificate, z_sample=z_sample)


def audit_decisions(
    y_pred: Any,
    y_true: Any = None,
    *,
    sensitive_features: Any = None,
    private_features: Any = None,
    X: Any = None,
    ids: Any = None,
    limits: Mapping[str, float] | None = None,
    pos_label: Any = None,
    column_types: ColumnTypes | None = None,
    random_state: int = 0,
) -> Report:
    """Count any model's decisions by group, on all rows. Nothing is fitted.

    Parameters
    ----------
    y_pred : array-like
        The decisions, one per row.
    y_true : array-like, optional
        The true classes. Parity does not need them.
    sensitive_features, private_features, ids
        As in `audit`.
    X : table or array, optional
        Other columns of the same rows. They serve only to notice copies, which count
        once.
    limits : mapping, optional
        By the name of a limit of `Budget`.
    pos_label, column_types, random_state
        As in `audit`.

    Returns
    -------
    Report

    Examples
    --------
    >>> import fairneck as fn
    >>> approved = [1] * 80 + [0] * 20 + [1] * 30 + [0] * 70
    >>> sex = ["m"] * 100 + ["f"] * 100
    >>> limits = {"demographic_parity": 0.1}
    >>> report = fn.audit_decisions(approved, sensitive_features=sex, limits=limits)
    >>> report.verdict.status
    'failed'
    """
    checked = valid_limits(limits, has_target=y_true is not None)
    if AUC in checked:
        raise InputError(
            "Decisions have no ranking, so they have no AUC. Limit attacker_accuracy "
            "instead."
        )
    z, sample = _lined_up(
        "y_pred",
        y_pred,
        X,
        y_true,
        sensitive_features,
        private_features,
        ids,
        column_types,
    )
    outcomes = Outcomes.of(z)
    if z.shape[1] != 1 or outcomes is None:
        raise InputError(
            f"Decisions are one column with at most {MAX_GROUPS} values. For scores "
            "or several columns, use audit (without --decisions)."
        )
    setup = Setup.of(sample, random_state, types=column_types, pos_label=pos_label)
    performance = setup.score_decisions(z) or setup.count_decisions(outcomes)
    findings = Findings({}, [performance], {}, {"scoring": len(setup.counted)})
    sentences = summary.describe(findings)
    if y_true is not None and "accuracy" not in performance.metrics:
        sentences.append(
            "Accuracy is not measured, as the decisions are not written in the "
            "target's labels."
        )
    verdict = decide(Checker(setup, outcomes, None).against(checked), sentences)
    origin = provenance(
        replace(sample, X=z), random_state, findings.rows, limits or {}, pos_label
    )
    return Report("Audit of decisions", verdict, origin, findings)


def _lined_up(
    name: str,
    output: Any,
    X: Any,
    y: Any,
    sensitive: Any,
    private: Any,
    ids: Any,
    types: ColumnTypes | None,
) -> tuple[pd.DataFrame, Sample]:
    """The audited output, and the rest lined up with it.

    Without X, the sample's X is the output.
    """
    if sensitive is None and private is None:
        raise InputError(
            "An audit needs an attribute. Pass sensitive_features= or "
            "private_features=."
        )
    z, raw, *rest = align(
        **{name: output},
        X=X,
        y=y,
        sensitive_features=sensitive,
        private_features=private,
        ids=ids,
    )
    if not z.shape[1]:
        raise InputError(
            "There is no column to audit beside the target and the attributes."
        )
    sample = gather(z if raw is None else raw, *rest)
    if others := list(feature_types(types, sample)):
        raise InputError(
            "An audit takes types for the target and the attributes, and "
            f"{others[0]!r} is neither."
        )
    return z, sample


def sample_of_z(setup: Setup, z: pd.DataFrame, standardised: Matrix) -> ZSample | None:
    """The rows to draw: Z's levels if it is one number with few, or points to map."""
    rows = setup.sides.scoring
    if z.shape[1] == 1 and holds_numbers(z.iloc[:, 0]):
        values: Any = read_numbers(z.iloc[rows, 0])[:, None]
        if not 1 < len(np.unique(values)) <= _MOST_LEVELS_DRAWN:
            return None
    else:
        rows = rows[:_MAP_ROWS]
        values = standardised[rows]
        if (
            values.shape[1] < 2
            or len(np.unique(values, axis=0)) < _LEAST_DISTINCT_MAP_ROWS
        ):
            return None
    groupings = {}
    if target := setup.roles.target:
        groupings[target.name or "the target"] = target.groups(setup.sample.y)
    for role, groups in setup.groups.items():
        groupings[getattr(setup.roles, role).name or f"the {role} attribute"] = groups
    # The last label is for the code of rows with no value, -1.
    labels = {
        name: np.array([*groups.names, None], dtype=object)[groups.codes[rows]]
        for name, groups in groupings.items()
    }
    return ZSample(values, labels)
