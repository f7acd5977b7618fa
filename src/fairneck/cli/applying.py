"""The commands that use a saved model: transform, predict and certify."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import fairneck as fn
from fairneck.cli import inputs, terminal
from fairneck.io.atomic import check_outputs, replace_together
from fairneck.io.cells import column_positions, name_key
from fairneck.io.files import read_table
from fairneck.workflows.applying import column_names


def transform(model: Path, data: Path, out: Path, **settings: Any) -> None:
    terminal.say(
        f"Wrote {fn.transform_file(model, data, out, **settings):,} rows to {out}."
    )


def predict(model: Path, data: Path, out: Path, **settings: Any) -> None:
    terminal.say(
        f"Wrote {fn.predict_file(model, data, out, **settings):,} rows to {out}."
    )


def certify(
    model: Path,
    source: inputs.Source,
    limits: dict[str, float],
    types: dict[str, str] | None,
    confidence: float,
    out: Path | None,
) -> None:
    check_outputs([out] if out else [], [model, source.data])
    if limits:
        fn.Budget(**limits).check()
    estimator, table = fn.load(model), read_table(source.data, source.dialect)
    roles, given, present = (
        estimator.fitted_.roles,
        source.columns,
        column_positions(table),
    )
    target = next(
        (name for name in column_names(roles.target) if name_key(name) in present), None
    )
    person = given.person or (
        None if given.distinct_people else estimator.fitted_.id_column or None
    )
    columns = replace(given, target=given.target or target, person=person)
    if not (given.sensitive or given.private):
        columns = replace(
            columns,
            sensitive=column_names(roles.sensitive),
            private=column_names(roles.private),
        )
    # An attribute that fit never saw may be one of the model's features, so X keeps every column.
    certificate = estimator.certify(
        **columns.split(table, source.data)
        | {
            "X": estimator.fitted_.reader.select(
                table, source.data, estimator.fitted_.schema
            )
        },
        column_types=types,
        confidence=confidence,
    )
    terminal.say(certificate)
    if out:
        from fairneck.report.result import (
            plain,
        )  # Loads the attackers, which no other command here needs.

        replace_together({out: json.dumps(plain(certificate), indent=1).encode()})
    if limits:
        verdict = certificate.verdict(limits)
        terminal.exit_by(verdict)
        terminal.say(verdict.headline)


def export(model: Path, out: Path) -> None:
    check_outputs([out], [model])
    estimator = fn.load(model)
    estimator.export(out)
    entropy = (
        ""
        if estimator.decides
        else " Its input `entropy` takes fresh bytes from os.urandom at every call."
    )
    terminal.say(f"Wrote {out}.{entropy}")
