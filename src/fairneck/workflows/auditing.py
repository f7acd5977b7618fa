"""Audit a representation or a column of decisions, wherever it comes from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.certificate import Certificate
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.roles import ColumnTypes, feature_types
from fairneck.data.sample import Rows, Sample, align, gather
from fairneck.data.variables import name_of
from fairneck.errors import InputError
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Setup, check_enough_people
from fairneck.evaluation.checks import AUC, valid_limits
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.decisions import Decisions
from fairneck.evaluation.periods import rows_by_period
from fairneck.io.cells import holds_numbers, name_key, read_numbers
from fairneck.report import summary
from fairneck.report.contents import Statement, ZSample
from fairneck.report.result import Report, provenance
from fairneck.workflows.comparing import Examination, over_periods, unless_constant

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
    separately: bool = False,
    min_group_size: int | None = None,
    by: Any = None,
    per: str | None = None,
    intended_use: str = "",
    data_source: str = "",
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
        The favourable class. A limit on equal opportunity needs it, and so does one on
        the impact ratio of decisions. That of any other Z is for every decision.
    separately : bool, default=False
        Whether each column of an attribute is compared on its own, and not in
        combination.
    min_group_size : int, optional
        Groups of fewer people are left out of the limits. The verdict names and
        measures them.
    by : array-like, optional
        Each row's period, site or batch. Each is audited on its own too, and a limit is
        met only if it is met in all. The report's `periods` compares them.
    per : {"day", "week", "month", "quarter", "year"}, optional
        If `by` holds dates, the length of a period.
    intended_use, data_source : str, optional
        Your own words on what the output is for, and on where these rows come from. The
        page shows them to the reviewer.
    column_types : mapping, optional
        For the target and the attributes: "category", "number" or cut points. For
        `by`, a date format.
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
    roles = (y, sensitive_features, private_features, ids)
    z, sample, more = _lined_up("Z", Z, X, roles, column_types, by=by)
    periods = _periods(more["by"], per, column_types)
    setup = Setup.of(sample, random_state, z=z, types=column_types)
    check_enough_people(setup)
    decisions = Decisions.of(z, setup.roles.target, pos_label)
    # Other few values may be the levels of a Z.
    if decisions and not decisions.are_true_classes and decisions.favourable is None:
        decisions = None
    setup = setup.favouring(pos_label, decisions)
    outcomes = Outcomes.of(z, MOST_OUTCOMES_IN_SETS)
    examination = Examination(
        checked, separately, min_group_size, outcomes, decisions, z, progress
    )
    result = examination.on(setup, has_raw=X is not None)
    findings, verdict = over_periods(examination, result, periods)
    if not limits:
        verdict = replace(verdict, headline=summary.leak_headline(findings))
    read = [z, None if X is None else sample.X, more["by"]]
    given = replace(sample, X=pd.concat(read, axis=1))
    settings = _settings(limits, separately, min_group_size, more["by"], per)
    return Report(
        "Audit",
        unless_constant(verdict, z, setup),
        provenance(given, random_state, findings.rows, settings, pos_label),
        findings,
        certificate,
        z_sample=None if decisions else sample_of_z(setup, z, result.attackers),
        statement=Statement.of(intended_use, data_source),
        limits=dict(limits or {}),
    )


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
    y_score: Any = None,
    separately: bool = False,
    min_group_size: int | None = None,
    by: Any = None,
    per: str | None = None,
    intended_use: str = "",
    data_source: str = "",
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
    pos_label : optional
        The favourable class. The impact ratio and equal opportunity need it.
    y_score : array-like, optional
        Each row's score for `pos_label`, for the AUC in each group. If all lie from 0
        to 1, their calibration is measured too.
    separately, min_group_size, by, per, intended_use, data_source
        As in `audit`.
    column_types, random_state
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
    roles = (y_true, sensitive_features, private_features, ids)
    z, sample, more = _lined_up(
        "y_pred", y_pred, X, roles, column_types, by=by, y_score=y_score
    )
    periods = _periods(more["by"], per, column_types)
    outcomes = Outcomes.of(z)
    if z.shape[1] != 1 or outcomes is None:
        raise InputError(
            f"Decisions are one column with at most {MAX_GROUPS} values. For scores "
            "or several columns, use audit (without --decisions)."
        )
    setup = Setup.of(sample, random_state, types=column_types)
    decisions = Decisions.of(z, setup.roles.target, pos_label)
    assert decisions is not None
    setup = setup.favouring(pos_label, decisions)
    if y_score is not None:
        decisions = _with_scores(decisions, more["y_score"], setup)
    examination = Examination(checked, separately, min_group_size, outcomes, decisions)
    findings, verdict = over_periods(examination, examination.on(setup), periods)
    if y_true is not None and not decisions.are_true_classes:
        unmeasured = (
            "Accuracy is not measured, as the decisions are not written in the "
            "target's labels."
        )
        verdict = replace(verdict, sentences=[*verdict.sentences, unmeasured])
    settings = _settings(limits, separately, min_group_size, more["by"], per)
    given = replace(sample, X=pd.concat([z, *more.values()], axis=1))
    return Report(
        "Audit of decisions",
        unless_constant(verdict, z, setup),
        provenance(given, random_state, findings.rows, settings, pos_label),
        findings,
        statement=Statement.of(intended_use, data_source),
        limits=dict(limits or {}),
    )


def _periods(
    by: pd.DataFrame | None, per: str | None, types: ColumnTypes | None
) -> dict[str, Rows]:
    if by is None:
        if per is not None:
            raise InputError("per needs the dates. Pass them as by= (--by COL).")
        return {}
    stated = {name_key(name): str(kind) for name, kind in (types or {}).items()}
    kind = stated.get(_key_of_periods(by), "")
    return rows_by_period(by, per, kind if "%" in kind else "")


def _key_of_periods(by: pd.DataFrame | None) -> str:
    """The name under which their date format may be stated."""
    return "" if by is None else name_key(name_of(by.iloc[:, 0]) or "by")


def _with_scores(decisions: Decisions, scores: pd.DataFrame, setup: Setup) -> Decisions:
    if decisions.favourable is None or setup.roles.favourable is None:
        raise InputError(
            "Scores are measured against the true classes, and are for one of them. "
            "Pass y_true and pos_label= (--target, --pos-label)."
        )
    if scores.shape[1] != 1:
        raise InputError(
            f"y_score must be one column, that of pos_label, but has {scores.shape[1]}."
        )
    return replace(
        decisions, scores={decisions.favourable: read_numbers(scores.iloc[:, 0])}
    )


def _settings(
    limits: Mapping[str, float] | None,
    separately: bool,
    min_group_size: int | None,
    by: pd.DataFrame | None,
    per: str | None,
) -> dict[str, Any]:
    return dict(limits or {}) | {
        "separately": separately,
        "min_group_size": min_group_size,
        "by": None if by is None else name_of(by.iloc[:, 0]),
        "per": per,
    }


def _lined_up(
    name: str,
    output: Any,
    X: Any,
    roles: tuple[Any, Any, Any, Any],
    types: ColumnTypes | None,
    **more: Any,
) -> tuple[pd.DataFrame, Sample, dict[str, Any]]:
    """The audited output, and the rest lined up with it.

    `roles` are y, the two attributes and the ids. Without X, the sample's X is the
    output.
    """
    y, sensitive, private, ids = roles
    if sensitive is None and private is None:
        raise InputError(
            "An audit needs an attribute. Pass sensitive_features= or "
            "private_features=."
        )
    z, raw, y, sensitive, private, ids, *rest = align(
        **{name: output},
        X=X,
        y=y,
        sensitive_features=sensitive,
        private_features=private,
        ids=ids,
        **more,
    )
    if not z.shape[1]:
        raise InputError(
            "There is no column to audit beside the target and the attributes."
        )
    sample = gather(z if raw is None else raw, y, sensitive, private, ids)
    further = dict(zip(more, rest, strict=True))
    of_periods = _key_of_periods(further["by"])
    others = [
        name for name in feature_types(types, sample) if name_key(name) != of_periods
    ]
    if others:
        raise InputError(
            "An audit takes types for the target and the attributes, and "
            f"{others[0]!r} is neither."
        )
    return z, sample, further


def sample_of_z(
    setup: Setup, z: pd.DataFrame, attackers: Attackers | None
) -> ZSample | None:
    """The rows to draw: Z's levels if it is one number with few, or points to map."""
    rows = setup.sides.scoring
    if z.shape[1] == 1 and holds_numbers(z.iloc[:, 0]):
        values: Any = read_numbers(z.iloc[rows, 0])[:, None]
        if not 1 < len(np.unique(values)) <= _MOST_LEVELS_DRAWN:
            return None
    else:
        assert attackers is not None
        rows = rows[:_MAP_ROWS]
        values = attackers.exposure.numbers[rows]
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
