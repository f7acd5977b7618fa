"""The commands that train: fit and sweep."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fairneck as fn
from fairneck.certificates.certificate import round_outward
from fairneck.cli import groups, inputs, terminal
from fairneck.cores import is_first_rank
from fairneck.data.reuse import decoding_once
from fairneck.data.sample import Targets, gather
from fairneck.data.splits import People
from fairneck.errors import BudgetError, InputError
from fairneck.estimators.base import FairEstimator
from fairneck.evaluation.labels import CERTIFIED, LABELS
from fairneck.evaluation.tradeoffs import axes_of
from fairneck.io.atomic import check_outputs, replace_together
from fairneck.io.output import csv_bytes
from fairneck.models.images import DEFAULT_BACKBONE
from fairneck.objectives.settings import Method

MODEL = "model.fairneck"
_UNFINISHED = ".unfinished"
# The share of people to evaluate on, when there is no --test.
_HELD_OUT = 0.25


def estimator(
    options: groups.Training,
    columns: inputs.Columns,
    types: list[str] | None,
    seed: int,
    pos_label: str | None,
) -> FairEstimator:
    settings = inputs.given(options)
    if options.classifier and options.regressor:
        raise InputError("Give --classifier or --regressor, not both.")
    kind: type[FairEstimator] = fn.FairEncoder
    if settings.pop("classifier", False):
        kind = fn.FairClassifier
    if settings.pop("regressor", False):
        kind = fn.FairRegressor
    if options.class_weight:
        settings["class_weight"] = inputs.class_weight(options.class_weight)
    if options.preserve:
        settings["preserve"] = inputs.preserve(options.preserve)
    settings["pos_label"] = pos_label
    settings["estimator"] = settings.pop("scores", None)
    if columns.images:
        settings.setdefault("backbone", DEFAULT_BACKBONE)
    elif options.backbone or options.image_size or options.fine_tune:
        raise InputError(
            "--backbone, --image-size and --fine-tune need the column of paths. Add "
            "--images COL."
        )
    return kind(column_types=inputs.column_types(types), random_state=seed, **settings)


def fit(
    source: inputs.Source,
    objective: fn.Budget | Method,
    model: FairEstimator,
    out: Path,
    show_rows: bool,
    statement: dict[str, Any],
) -> None:
    check_outputs([out / name for name in (MODEL, *inputs.REPORTS)], source.paths)
    training, test = source.read()
    keeps_rows = test is None and not isinstance(objective, fn.Budget)
    model.set_params(
        objective=objective, certify_fraction=_HELD_OUT if keeps_rows else None
    )
    if model.fine_tune and model.work_dir is None:
        model.set_params(work_dir=out / _UNFINISHED)
    if not is_first_rank():
        model.fit(**training)
        return
    # Checkpoints outlive a kill, so that the same command resumes, but not a run that
    # has ended.
    try:
        report = fit_and_write(model, training, test, out, show_rows, statement)
    except (InputError, BudgetError):
        shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
        raise
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
    terminal.exit_by(report.verdict)


@decoding_once()
def fit_and_write(
    model: FairEstimator,
    training: dict[str, Any],
    test: dict[str, Any] | None,
    out: Path,
    show_rows: bool = False,
    reporting: dict[str, Any] | None = None,
    origin: dict[str, str] | None = None,
) -> fn.Report:
    """Fit, write the model with its report, and say what was found.

    `reporting` are further arguments of `report_on`.
    """
    model.fit(**training)
    report = fn.report_on(model, **training, test=test, **(reporting or {}))
    report.provenance.update(origin or {})
    files = {out / MODEL: model.to_bytes()} | inputs.report_files(
        report, out, show_rows
    )
    replace_together(files)
    terminal.columns(model.columns_)
    terminal.report(report)
    terminal.wrote(files)
    return report


@decoding_once()
def sweep(
    source: inputs.Source,
    objectives: list[Any],
    model: FairEstimator,
    seeds: list[int] | None,
    chosen: int | None,
    alternatives: bool,
    cluster: str | None,
    out: Path,
) -> None:
    outputs = [out / name for name in (MODEL, "results.csv", *inputs.REPORTS)]
    check_outputs(outputs, source.paths)
    training, test = source.read()
    if test is None:
        training, test = _split_by_person(training, model.random_state)
    frontier = fn.sweep(
        model,
        objectives,
        **training,
        seeds=seeds,
        checkpoint=out / "members",
        cluster=cluster,
    )
    table = frontier.evaluate(**test, alternatives=alternatives)
    report = frontier.report(table, chosen)

    files = {}
    saved = "Add --choose N to save a member."
    if chosen is not None:
        files[out / MODEL] = frontier.encoders[chosen].to_bytes()
        saved = f"Member {chosen} is {out / MODEL}."
    files[out / "results.csv"] = csv_bytes(table)
    replace_together(files | inputs.report_files(report, out))
    _show_tradeoffs(table)
    terminal.say(report)
    terminal.say(f"\nWrote results.csv, report.html and report.json in {out}. {saved}")


def _split_by_person(
    arguments: dict[str, Any], seed: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `fit`, for the training rows and for the test rows."""
    sample = gather(
        pd.DataFrame(arguments["X"]),
        Targets(arguments.get("y")),
        arguments.get("sensitive_features"),
        arguments.get("private_features"),
        arguments.get("ids"),
    )
    people = People.shuffled(sample, np.random.default_rng(seed))

    def take(start: float, stop: float) -> dict[str, Any]:
        rows = people.between(start, stop).rows
        return {name: frame.take(rows) for name, frame in arguments.items()}

    return take(_HELD_OUT, 1), take(0, _HELD_OUT)


def _show_tradeoffs(table: pd.DataFrame) -> None:
    cost, worth = axes_of(table)
    # Beside each limit that was swept, its bound. Without any, the first bound there
    # is.
    bounds = [name for name in CERTIFIED if name in table]
    swept = [name for name in bounds if f"limit_{CERTIFIED[name].name}" in table]
    wanted = [worth, cost, *(swept or bounds[:1]), "attacker_auc"]
    names = [name for name in dict.fromkeys(wanted) if name in table]
    rows = []
    for row in table.to_dict("records"):
        number = "" if np.isnan(row["member"]) else f"{int(row['member'])}. "
        figures = [_figure(name, row[name]) for name in names]
        rows.append([number + row["model"], *figures, "yes" if row["pareto"] else ""])
    terminal.table(["Model", *(LABELS[name] for name in names), "Pareto front"], rows)


def _figure(name: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if name in CERTIFIED:
        return round_outward(CERTIFIED[name], value)
    return f"{value:.3f}"
