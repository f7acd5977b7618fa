"""Audit a representation, or report on a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import decide
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.roles import ColumnTypes, feature_types
from fairneck.data.sample import Sample, align, gather
from fairneck.errors import InputError
from fairneck.evaluation.audit import Bench, Findings, check_enough_people
from fairneck.evaluation.checks import AUC, Checker, valid_limits
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.learners import Matrix
from fairneck.models.fitted import Fitted
from fairneck.report import summary
from fairneck.report.result import Gallery, Glimpse, Report, provenance

if TYPE_CHECKING:
    from fairneck.estimators.base import FairEstimator

_GLIMPSE_ROWS = 1200
_GALLERY_ROWS = 6
_GALLERY_GROUPS = 4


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
    """Attack and score any representation. A limit is held against the worst function of it that is found.

    Args:
        X: The raw columns, to show what they reveal and how well each survives in Z.
        certificate: One for this Z, to be shown beside the attackers.
        limits: By "demographic_parity", "equalized_odds", "attacker_accuracy" or "attacker_auc". They set
            `verdict.status` to "met", "failed" or "inconclusive".
    """
    checked = valid_limits(limits, has_target=y is not None)
    z, sample = _lined_up(
        "Z", Z, X, y, sensitive_features, private_features, ids, column_types
    )
    bench = Bench.of(sample, random_state, z=z, types=column_types, pos_label=pos_label)
    check_enough_people(bench)
    attackers = bench.attackers(z)
    findings = bench.examine(z, attackers, has_raw=X is not None, progress=progress)
    checks = Checker(
        bench, Outcomes.of(z, MOST_OUTCOMES_IN_SETS), attackers, findings.performances
    ).against(checked)
    verdict = decide(checks, summary.describe(findings))
    if not limits:
        verdict = replace(verdict, headline=summary.leak_headline(findings))
    given = sample if X is None else replace(sample, X=pd.concat([z, sample.X], axis=1))
    origin = provenance(given, random_state, findings.rows, limits or {}, pos_label)
    return Report(
        "Audit",
        verdict,
        origin,
        findings,
        certificate,
        glimpse=_glimpse(bench, attackers.exposure.numbers),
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
    column_types: ColumnTypes | None = None,
    random_state: int = 0,
) -> Report:
    """Count any model's decisions by group, on all rows. Nothing is fitted, and parity needs no `y_true`.

    Args:
        X: Other columns of the same rows. They serve only to notice copies, which count once.
        limits: By "demographic_parity", "equalized_odds" or "attacker_accuracy".
    """
    checked = valid_limits(limits, has_target=y_true is not None)
    if AUC in checked:
        raise InputError(
            "Decisions have no ranking, so they have no AUC. Limit attacker_accuracy instead."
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
            f"Decisions are one column with at most {MAX_GROUPS} values. For scores or several columns, use audit "
            "(without --decisions)."
        )
    bench = Bench.of(sample, random_state, types=column_types, pos_label=pos_label)
    performance = bench.score_decisions(z) or bench.count_decisions(outcomes)
    findings = Findings({}, [performance], {}, {"scoring": len(bench.counted)})
    sentences = summary.describe(findings)
    if y_true is not None and "accuracy" not in performance.metrics:
        sentences.append(
            "Accuracy is not measured, as the decisions are not written in the target's labels."
        )
    verdict = decide(Checker(bench, outcomes, None).against(checked), sentences)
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
    """The audited output, and the rest lined up with it. Without X, the sample's X is the output."""
    if sensitive is None and private is None:
        raise InputError(
            "An audit needs an attribute. Pass sensitive_features= or private_features=."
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
            f"An audit takes types for the target and the attributes, and {others[0]!r} is neither."
        )
    return z, sample


def report_on(
    estimator: "FairEstimator",
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    private_features: Any = None,
    ids: Any = None,
    test: Mapping[str, Any] | None = None,
    pos_label: Any = None,
    column_types: ColumnTypes | None = None,
) -> Report:
    """Audit a fitted estimator beside a baseline with no limit. Pass the rows that `fit` was given.

    It is scored on `test`, a mapping of the same arguments for new people, or else on the rows that `fit` kept
    for the certificate. The verdict fails if those rows refute a limit, or are about another attribute.
    """
    # An audit alone does not need the estimators, and a caller who has one has loaded them already.
    from fairneck.estimators.base import fitted_of

    fitted = fitted_of(estimator)
    own = fitted.gather(X, y, sensitive_features, private_features, ids)
    certificate, rows, parts = fitted.certificate, dict(fitted.rows), [own]
    if test is None:
        held_out = getattr(estimator, "certifying_rows_", np.empty(0, dtype=np.intp))
        if not len(held_out) or len(own) != rows["given"]:
            raise InputError(
                "There are no held-out rows to score on. Pass test=, or fit these rows with certify_fraction=0.2."
            )
        # In another order, the same positions would be rows that the model was fitted on.
        fitted.read_unseen(own.take(held_out))
        sample = fitted.tabulate(own)
    else:
        new = fitted.gather(
            *(
                test.get(name)
                for name in ("X", "y", "sensitive_features", "private_features", "ids")
            )
        )
        fitted.read_unseen(new)
        held_out, sample = (
            len(own) + np.arange(len(new)),
            fitted.tabulate(own).followed_by(fitted.tabulate(new)),
        )
        if certificate is None and (
            new.sensitive is not None or new.private is not None
        ):
            certificate = fitted.certify(new, types=column_types)
        parts, rows["test"] = [own, new], len(new)
    del rows["given"]
    bench = Bench.of(
        sample,
        fitted.seed,
        held_out,
        fitted.roles,
        types=column_types,
        pos_label=pos_label,
    )
    rng = np.random.default_rng(fitted.seed + 2)
    z = pd.DataFrame(
        np.concatenate([fitted.output_to_measure(part, rng) for part in parts])
    )
    attackers = bench.attackers(z)
    findings = bench.examine(z, attackers, has_raw=True, progress=estimator.progress)
    checker = Checker(
        bench,
        Outcomes.of(z) if estimator.decides else None,
        attackers,
        findings.performances,
        by_class=True,
    )
    checks = (
        checker.against_certificate(certificate, fitted.roles, parts)
        if certificate
        else []
    )
    if own.images is not None:
        findings = replace(findings, survival={})
    hashes = {"model_sha256": fitted.fingerprint} | (
        {} if test is None else {"test_sha256": new.digest()}
    )
    return Report(
        "Fair classifier" if estimator.decides else "Fair representation",
        decide(checks, summary.describe(findings), fitted.collapsed),
        provenance(own, fitted.seed, rows, estimator.get_params(deep=False), pos_label)
        | hashes,
        *(findings, certificate),
        columns=estimator.columns_,
        history=fitted.history,
        glimpse=_glimpse(bench, attackers.exposure.numbers),
        gallery=_gallery(
            estimator,
            fitted,
            parts[-1].take(
                held_out[:_GALLERY_ROWS]
                if test is None
                else np.arange(len(new))[:_GALLERY_ROWS]
            ),
        ),
    )


def _gallery(estimator: Any, fitted: Fitted, sample: Sample) -> Gallery | None:
    if fitted.painter is None or sample.images is None:
        return None
    values: dict[str, Any] = {"decoded": None}
    if fitted.painter.given:
        attribute = getattr(fitted.roles, fitted.painter.given)
        values = dict(
            list(zip(attribute.group_names, attribute.examples(), strict=True))[
                :_GALLERY_GROUPS
            ]
        )
    z = fitted.apply(sample, fitted.read(sample))
    generated = {}
    reconstructed = {"original": sample.images[:]}
    for name, row in values.items():
        given = None if row is None else pd.DataFrame([row] * len(z))
        generated[name] = estimator.generate(
            len(z), private_features=given, random_state=0
        )
        reconstructed[name] = estimator.decode(z, private_features=given)
    return Gallery(generated, reconstructed)


def _glimpse(bench: Bench, z: Matrix) -> Glimpse | None:
    rows = bench.sides.scoring[:_GLIMPSE_ROWS]
    values = z[rows]
    # A map needs rows that differ, and decisions have only a few.
    if z.shape[1] < 2 or len(np.unique(values, axis=0)) < 60:
        return None
    groupings = {
        getattr(bench.roles, role).name or f"the {role} attribute": groups
        for role, groups in bench.groups.items()
    }
    if target := bench.roles.target:
        groupings = {
            target.name or "the target": target.groups(bench.sample.y)
        } | groupings
    return Glimpse(
        values,
        {
            name: np.array([*each.names, None], dtype=object)[each.codes[rows]]
            for name, each in groupings.items()
        },
    )
