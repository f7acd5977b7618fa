"""The commands that use a saved model: certify and export."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import fairneck as fn
from fairneck.cli import inputs, terminal
from fairneck.io.atomic import check_outputs, replace_together
from fairneck.io.cells import column_positions, name_key
from fairneck.io.files import read_table
from fairneck.models.fitted import Fitted
from fairneck.models.gaussian import GaussianEncoder
from fairneck.report.plain import json_text
from fairneck.workflows.chunk_job import column_names


def certify(
    model: Path,
    source: inputs.Source,
    limits: dict[str, float],
    types: dict[str, str] | None,
    confidence: float,
    out: Path | None,
    scores: list[str] | None,
) -> None:
    check_outputs([out] if out else [], [model, source.data])
    if limits:
        fn.Budget().set_params(**limits).check()
    estimator = fn.load(model, estimator=scores)
    arguments = new_rows(estimator.fitted_, source)
    certificate = estimator.certify(
        **arguments, column_types=types, confidence=confidence
    )
    terminal.say(certificate)
    if out:
        replace_together({out: json_text(certificate).encode()})
    if limits:
        verdict = certificate.verdict(limits)
        terminal.exit_by(verdict)
        terminal.say(verdict.headline)


def new_rows(fitted: Fitted, source: inputs.Source) -> dict[str, Any]:
    """The arguments of `fit`, from a file whose columns default to those of fit."""
    table = read_table(source.data, source.dialect)
    columns = _with_defaults_of_fit(source.columns, fitted, table)
    arguments = columns.split(table, source.data)
    # An attribute that fit never saw may be one of the model's features, so X keeps
    # every column.
    arguments["X"] = fitted.reader.select(table, source.data, fitted.schema)
    return arguments


def _with_defaults_of_fit(
    columns: inputs.Columns, fitted: Fitted, table: pd.DataFrame
) -> inputs.Columns:
    roles = fitted.roles
    present = column_positions(table)
    targets = [name for name in column_names(roles.target) if name_key(name) in present]
    if targets and not columns.target:
        columns = replace(columns, target=targets[0])
    if fitted.id_column and not (columns.person or columns.distinct_people):
        columns = replace(columns, person=fitted.id_column)
    if not (columns.sensitive or columns.private):
        columns = replace(
            columns,
            sensitive=column_names(roles.sensitive),
            private=column_names(roles.private),
        )
    return columns


def export(model: Path, out: Path, scores: list[str] | None) -> None:
    check_outputs([out], [model])
    estimator = fn.load(model, estimator=scores)
    estimator.export(out)
    message = f"Wrote {out}."
    if isinstance(estimator.fitted_.model, GaussianEncoder):
        message += (
            " Its input `entropy` takes fresh bytes from os.urandom at every call."
        )
    terminal.say(message)
