"""Report on an eraser."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairneck.certificates.verdict import decide
from fairneck.errors import InputError
from fairneck.estimators.base import fitted_of
from fairneck.estimators.eraser import Eraser
from fairneck.evaluation.audit import Setup, check_enough_people
from fairneck.evaluation.checks import Checker, valid_limits
from fairneck.evaluation.neighbours import N_NEIGHBOURS, neighbours_kept
from fairneck.report import summary
from fairneck.report.result import Report
from fairneck.workflows.auditing import sample_of_z

# All pairs of these rows are compared.
_MOST_NEIGHBOUR_ROWS = 5000


def report_on_eraser(
    eraser: Eraser,
    setup: Setup,
    limits: Mapping[str, float] | None,
    origin: dict[str, Any],
) -> Report:
    """The `setup` has held-out rows alone, and the attackers learn on some of them.

    On the fitted rows the groups are even by construction, so an attacker that learned
    there would find nothing, leak or no leak.
    """
    fitted = fitted_of(eraser)
    sample = setup.sample
    if sample.sensitive is None:
        raise InputError(
            "The held-out rows need the attribute, to be attacked. Pass "
            "sensitive_features with them."
        )
    checked = valid_limits(limits, has_target=sample.y is not None)
    check_enough_people(setup)
    table = fitted.read(sample)
    z = pd.DataFrame(fitted.apply(sample, table))
    attackers = setup.attackers(z)
    attackers = replace(
        attackers, exposure=replace(attackers.exposure, is_embedding=True)
    )
    findings = setup.examine(attackers, None, True, eraser.progress)

    rows = setup.counted[:_MOST_NEIGHBOUR_ROWS]
    scales = np.array([column.scale for column in fitted.schema.numbers])
    kept = neighbours_kept(table.numbers[rows] * scales, z.to_numpy()[rows])
    sentences = [
        *summary.describe(findings),
        f"The attackers learned from {len(setup.sides.learning):,} held-out rows. With "
        "more they would read more.",
        f"Among {len(rows):,} held-out rows, each keeps {kept:.0%} of its "
        f"{N_NEIGHBOURS} nearest neighbours. The output spans {eraser.n_components_:,} "
        f"of {z.shape[1]:,} dimensions.",
    ]
    checks = Checker(setup, None, attackers, findings.performances).against(checked)
    verdict = decide(
        checks, sentences + summary.left_out(setup, checks), fitted.collapsed
    )
    found = verdict.headline
    if not checks and not fitted.collapsed:
        found = summary.leak_headline(findings)
    return Report(
        title="Erased embeddings",
        verdict=replace(verdict, headline=f"Measured, not proven. {found}"),
        provenance=origin,
        # An embedding's single columns mean nothing to a reader.
        findings=replace(findings, survival={}),
        columns=eraser.columns_,
        z_sample=sample_of_z(setup, z, attackers),
        limits=dict(limits or {}),
    )
