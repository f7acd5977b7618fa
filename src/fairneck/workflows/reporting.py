"""Report on a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.verdict import decide
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.attributes import MAX_GROUPS
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Rows, Sample
from fairneck.errors import InputError
from fairneck.estimators.base import FairEstimator, fitted_of
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.checks import Checker
from fairneck.evaluation.counting import Outcomes
from fairneck.models.fitted import Fitted
from fairneck.report import summary
from fairneck.report.contents import Gallery
from fairneck.report.result import Report, provenance
from fairneck.workflows.auditing import sample_of_z

# As many images as fit across a figure, and down it.
_GALLERY_IMAGES = 6
_GALLERY_GROUPS = 4
_ARGUMENTS = ("X", "y", "sensitive_features", "private_features", "ids")


def report_on(
    estimator: FairEstimator,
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
    """Audit a fitted estimator beside a baseline with no limit.

    The verdict fails if the held-out rows refute a limit, or are about another
    attribute than the certificate.

    Parameters
    ----------
    estimator : FairEncoder or FairClassifier
        A fitted one.
    X, y, sensitive_features, private_features, ids
        The rows that `fit` was given.
    test : mapping, optional
        The same arguments by name, for new people to score on. By default, the score is
        on the rows that `fit` kept aside.
    pos_label : optional
        The favourable class.
    column_types : mapping, optional
        The types of attributes that `fit` was not given.

    Returns
    -------
    Report
    """
    fitted = fitted_of(estimator)
    own = fitted.gather(X, y, sensitive_features, private_features, ids)
    certificate = fitted.certificate
    n_rows = {name: count for name, count in fitted.rows.items() if name != "given"}
    hashes = {"model_sha256": fitted.fingerprint}
    sample = fitted.tabulate(own)
    if test is None:
        parts = [own]
        held_out = _rows_kept_aside(estimator, fitted, own)
        examples = own.take(held_out[:_GALLERY_IMAGES])
    else:
        new = fitted.gather(*map(test.get, _ARGUMENTS))
        fitted.read_unseen(new)
        parts = [own, new]
        held_out = len(own) + np.arange(len(new))
        examples = new.take(np.arange(len(new))[:_GALLERY_IMAGES])
        sample = sample.followed_by(fitted.tabulate(new))
        n_rows["test"] = len(new)
        hashes["test_sha256"] = new.digest()
        has_attribute = new.sensitive is not None or new.private is not None
        if certificate is None and has_attribute:
            certificate = fitted.certify(new, types=column_types)

    setup = Setup.of(
        sample,
        fitted.seed,
        held_out,
        fitted.roles,
        types=column_types,
        pos_label=pos_label,
    )
    z = pd.DataFrame(output_of(fitted, parts, fitted.seed))
    attackers = setup.attackers(z)
    # An encoder's levels may be spelled like the classes, and are still no decisions.
    decides = estimator.decides
    decisions = setup.score_decisions(z) if decides else None
    findings = setup.examine(attackers, decisions, True, estimator.progress)
    if own.images is not None:
        findings = replace(findings, survival={})
    checks = []
    if certificate:
        outcomes = Outcomes.of(z, MAX_GROUPS if decides else MOST_OUTCOMES_IN_SETS)
        checker = Checker(
            setup, outcomes, attackers, findings.performances, by_class=decides
        )
        checks = checker.against_certificate(certificate, fitted.roles, parts)

    settings = estimator.get_params(deep=False)
    return Report(
        title="Fair classifier" if decides else "Fair representation",
        verdict=decide(checks, summary.describe(findings), fitted.collapsed),
        provenance=provenance(own, fitted.seed, n_rows, settings, pos_label) | hashes,
        findings=findings,
        certificate=certificate,
        columns=estimator.columns_,
        history=fitted.history,
        z_sample=None if decides else sample_of_z(setup, z, attackers.exposure.numbers),
        gallery=_gallery(estimator, fitted, examples),
    )


def output_of(fitted: Fitted, parts: list[Sample], seed: int) -> Any:
    """The decisions or Z for all the parts' rows.

    The same seed gives the same noise.
    """
    # Fitting and certifying draw from the seed and the one after it.
    rng = np.random.default_rng(seed + 2)
    return np.concatenate([fitted.output_to_measure(part, rng) for part in parts])


def _rows_kept_aside(estimator: FairEstimator, fitted: Fitted, own: Sample) -> Rows:
    rows: Rows = getattr(estimator, "representative_rows_", np.empty(0, dtype=np.intp))
    if not len(rows) or len(own) != fitted.rows["given"]:
        raise InputError(
            "There are no held-out rows to score on. Pass test=, or fit these rows "
            "with certify_fraction=0.2."
        )
    # In another order, the same positions would be rows that the model was fitted on.
    fitted.read_unfitted(own.take(rows))
    return rows


def _gallery(estimator: Any, fitted: Fitted, sample: Sample) -> Gallery | None:
    if fitted.painter is None or sample.images is None:
        return None
    values: dict[str, Any] = {"decoded": None}
    if fitted.painter.given:
        attribute = getattr(fitted.roles, fitted.painter.given)
        groups = zip(attribute.group_names, attribute.examples(), strict=True)
        values = dict(islice(groups, _GALLERY_GROUPS))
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
