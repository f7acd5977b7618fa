"""Report on a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.findings import DECISIONS, PREDICTIONS, REPRESENTATION
from fairneck.certificates.verdict import Check, decide
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.estimators.base import FairEstimator, fitted_of
from fairneck.estimators.eraser import Eraser
from fairneck.evaluation.attacks import Attackers
from fairneck.evaluation.audit import Setup, check_enough_people
from fairneck.evaluation.checks import Checker, valid_limits
from fairneck.evaluation.counting import Outcomes
from fairneck.evaluation.handover import handover
from fairneck.io.cells import name_key
from fairneck.models.codebook import Codebook
from fairneck.models.drift import measure_drift
from fairneck.models.fitted import Fitted
from fairneck.models.readers import TableReader
from fairneck.objectives.budget import check_grouping
from fairneck.report import summary
from fairneck.report.contents import Gallery, Statement
from fairneck.report.result import Report, provenance
from fairneck.workflows.auditing import sample_of_z
from fairneck.workflows.comparing import unless_constant
from fairneck.workflows.erasing import report_on_eraser
from fairneck.workflows.held_out import HeldOut, gather_test
from fairneck.workflows.reviewing import Answers

# As many images as fit across a figure, and down it.
_GALLERY_IMAGES = 6
_GALLERY_GROUPS = 4
_TITLES = {
    REPRESENTATION: "Fair representation",
    DECISIONS: "Fair classifier",
    PREDICTIONS: "Fair regressor",
}


def report_on(
    estimator: FairEstimator,
    X: Any = None,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    private_features: Any = None,
    ids: Any = None,
    test: Mapping[str, Any] | None = None,
    limits: Mapping[str, float] | None = None,
    pos_label: Any = None,
    separately: bool | None = None,
    min_group_size: int | None = None,
    intended_use: str = "",
    data_source: str = "",
    column_types: ColumnTypes | None = None,
) -> Report:
    """Make the report on a fitted estimator, for a reviewer to sign.

    The verdict fails if the held-out rows refute a limit, or are about another
    attribute than the certificate.

    Parameters
    ----------
    estimator : FairEncoder, FairClassifier, FairRegressor or Eraser
        A fitted one.
    X, y, sensitive_features, private_features, ids
        The rows that `fit` was given. With `test`, they may be left out. If `fit` had
        ids, the rows that are scored need them too.
    test : mapping, optional
        The same arguments by name, for new people to score on. By default, the score is
        on the rows that `fit` kept aside.
    limits : mapping, optional
        Further limits to hold the scored rows to, as in `audit`.
    pos_label : optional
        The favourable class, if the estimator was given none.
    separately, min_group_size : optional
        The groups of the figures and of `limits`, as in `audit`. By default they are
        those of the budget, which the certificate keeps in any case.
    intended_use, data_source : str, optional
        Your own words on what the model is for, and on where the rows come from.
    column_types : mapping, optional
        The types of attributes that `fit` was not given.

    Returns
    -------
    Report
    """
    fitted = fitted_of(estimator)
    statement = Statement.of(intended_use, data_source)
    own = None
    if X is not None:
        own = fitted.gather(X, y, sensitive_features, private_features, ids)
    new = None if test is None else gather_test(fitted, test)
    rows = HeldOut.of(estimator, own, new)
    asked = dict(limits or {}) | {
        "separately": separately,
        "min_group_size": min_group_size,
    }
    origin = _provenance(estimator, rows, asked, pos_label)
    if isinstance(estimator, Eraser):
        sample = rows.sample
        setup = Setup.of(sample, fitted.seed, known=fitted.roles, types=column_types)
        setup = replace(setup, sample=_in_columns_of_fit(fitted, sample))
        setup = _in_groups(setup.favouring(pos_label), separately, min_group_size)
        report = report_on_eraser(estimator, setup, limits, origin)
        return replace(report, statement=statement)
    parts = rows.parts
    scored = parts[-1]
    checked = valid_limits(limits, has_target=scored.y is not None)
    certificate = fitted.certificate
    has_attribute = scored.sensitive is not None or scored.private is not None
    if certificate is None and rows.are_new and has_attribute:
        certificate = fitted.certify(scored, types=column_types)

    certified = setup_for(fitted, rows, pos_label, column_types)
    setup = _in_groups(certified, separately, min_group_size)
    z, answers = output_on(fitted, parts, setup)
    attackers = setup.attackers(z)
    checker = checker_of(setup, z, answers, attackers)
    checker.validate(checked)
    performance = answers.performance if answers else None
    findings = setup.examine(attackers, performance, True, estimator.progress)
    if answers or scored.images is not None:
        findings = replace(findings, survival={})
    if answers:
        findings = answers.added_to(findings, parts)
    checks: list[Check] = []
    if certificate:
        # The models' gaps are between the groups of `setup`.
        shown = findings.performances if setup is certified else []
        as_certified = replace(checker, setup=certified, performances=shown)
        checks = as_certified.against_certificate(certificate, fitted.roles, parts)
    checks += replace(checker, performances=findings.performances).against(checked)

    sentences = summary.describe(findings) + summary.left_out(setup, checks)
    sentences += summary.unchecked(checks)
    if rows.are_new and fitted.profile and scored.images is None:
        sentences += summary.drifted(measure_drift(fitted, [scored]))
    verdict = decide(checks, sentences, fitted.collapsed)
    # A map of a codebook would show its centres, and nothing of the groups.
    is_drawn = not (answers or isinstance(fitted.model, Codebook))
    return Report(
        title=_TITLES[estimator.output],
        verdict=unless_constant(verdict, z, setup),
        provenance=origin,
        findings=findings,
        certificate=certificate,
        columns=estimator.columns_,
        history=fitted.history,
        z_sample=sample_of_z(setup, z, attackers) if is_drawn else None,
        handover=handover(fitted, setup, z),
        gallery=_gallery(estimator, fitted, rows),
        statement=statement,
        limits=(certificate.limits if certificate else {}) | dict(limits or {}),
    )


def _in_groups(
    setup: Setup, separately: bool | None, min_group_size: int | None
) -> Setup:
    """What is None stays as the budget had it."""
    if separately is None and min_group_size is None:
        return setup
    if separately is None:
        separately = setup.roles.separately
    if min_group_size is not None:
        return setup.regrouped(separately, min_group_size)
    check_grouping(separately, min_group_size)
    return replace(setup, roles=replace(setup.roles, separately=separately))


def _provenance(
    estimator: FairEstimator, rows: HeldOut, asked: dict[str, Any], pos_label: Any
) -> dict[str, Any]:
    """`asked` are the report's own settings."""
    fitted = estimator.fitted_
    n_rows = dict(fitted.rows)
    if isinstance(estimator, Eraser):
        n_rows["held out"] = len(rows.sample)
    elif rows.are_new:
        n_rows["test"] = len(rows.sample)
    settings = estimator.get_params(deep=False) | asked
    if pos_label is None:
        pos_label = settings.get("pos_label")
    origin = provenance(rows.parts[0], fitted.seed, n_rows, settings, pos_label)
    return origin | rows.origin(fitted) | {"model": _in_words(fitted)}


def _in_words(fitted: Fitted) -> str:
    """What the model reads and what it answers, as a model card opens."""
    n_columns = sum(not kind.startswith("ignored") for kind in fitted.columns.values())
    source = f"{n_columns:,} column(s)"
    if not isinstance(fitted.reader, TableReader):
        source = "images"
    target = fitted.roles.target
    text = f"It turns {source} into a representation."
    if target and (fitted.model.decides or fitted.regresses):
        text = f"It predicts {target.name or 'the target'} from {source}."
    if attribute := fitted.roles.sensitive:
        name = attribute.name or "the sensitive attribute"
        if fitted.model.reads_sensitive:
            text += (
                f" It reads {name} when it answers, so people who differ only in that "
                "can get different answers."
            )
        else:
            text += (
                f" It was fitted with {name}, and is not given that when it answers."
            )
    return text


def setup_for(
    fitted: Fitted,
    rows: HeldOut,
    pos_label: Any,
    types: ColumnTypes | None = None,
) -> Setup:
    """For the rows of all the parts, in the model's own groups and classes."""
    sample = reduce(Sample.followed_by, map(fitted.tabulate, rows.parts))
    setup = Setup.of(sample, fitted.seed, rows.places, fitted.roles, types=types)
    if rows.places is None:
        check_enough_people(setup)
    setup = replace(setup, sample=_in_columns_of_fit(fitted, sample))
    roles = setup.roles
    if pos_label is not None:
        # Without true classes, the label is one of the model's.
        classes = roles if roles.target else fitted.roles
        favourable = classes.class_number(pos_label, "pos_label")
        # The class is known by its number, which must be the model's too.
        if (
            fitted.roles.target
            and fitted.roles.class_number(pos_label, "pos_label") != favourable
        ):
            raise InputError(
                "The target's classes are not those of fit. Pass the target of fit, "
                "under its name."
            )
        if roles.favourable not in (None, favourable):
            raise InputError(
                f"pos_label is {pos_label!r}, but the model was fitted with "
                f"{fitted.classes.tolist()[roles.favourable or 0]!r} as its favourable "
                "class. Leave pos_label out."
            )
        roles = replace(roles, favourable=favourable)
    return replace(setup, roles=roles, regresses=fitted.regresses)


def _in_columns_of_fit(fitted: Fitted, sample: Sample) -> Sample:
    """New rows may have columns that `fit` was not given, such as a later outcome.

    Those help to tell people apart, but the baselines must not learn from them.
    """
    names = sample.X.columns
    if not (fitted.schema.has_names and all(isinstance(each, str) for each in names)):
        return sample
    given = [name_key(column.name) for column in fitted.schema.columns]
    return replace(sample, X=sample.X.loc[:, names.map(name_key).isin(given)])


def output_on(
    fitted: Fitted, parts: list[Sample], setup: Setup
) -> tuple[pd.DataFrame, Answers | None]:
    """What the model hands out for all the parts' rows. An encoder has no answers.

    The same seed gives the same noise.
    """
    if fitted.model.decides or fitted.regresses:
        answers = Answers.of(fitted, parts, setup)
        return pd.DataFrame(answers.output), answers
    # Fitting and certifying draw from the seed and the one after it.
    rng = np.random.default_rng(setup.seed + 2)
    z = np.concatenate([fitted.output_to_measure(part, rng) for part in parts])
    return pd.DataFrame(z), None


def checker_of(
    setup: Setup, z: pd.DataFrame, answers: Answers | None, attackers: Attackers
) -> Checker:
    # An encoder's levels may be spelled like the classes, and are still no decisions.
    if answers is None:
        return Checker(setup, Outcomes.of(z, MOST_OUTCOMES_IN_SETS), attackers)
    if answers.decisions is None:
        return Checker(setup, None, attackers, predictions=answers.predictions)
    return Checker(
        setup, Outcomes.of(z), attackers, decisions=answers.decisions, by_class=True
    )


def _gallery(estimator: Any, fitted: Fitted, rows: HeldOut) -> Gallery | None:
    if fitted.painter is None:
        return None
    sample = rows.sample
    sample = sample.take(np.arange(len(sample))[:_GALLERY_IMAGES])
    if sample.images is None:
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
