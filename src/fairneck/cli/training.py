"""The commands that train: demo, fit and sweep."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fairneck as fn
from fairneck.certificates.certificate import round_up
from fairneck.certificates.verdict import Verdict
from fairneck.cli import inputs, terminal
from fairneck.cores import is_first_rank
from fairneck.data.adult import CREDIT
from fairneck.data.sample import gather
from fairneck.data.splits import People
from fairneck.errors import BudgetError, InputError
from fairneck.estimators.base import FairEstimator
from fairneck.evaluation.tradeoffs import axes_of
from fairneck.io.atomic import check_outputs, replace_together
from fairneck.io.output import write_table
from fairneck.models.images import DEFAULT_BACKBONE
from fairneck.objectives.settings import METHODS, Method

MODEL = "model.fairneck"
_UNFINISHED = ".unfinished"
_HELD_OUT = 0.25


def estimator(
    classifier: bool, types: list[str] | None, seed: int, **settings: Any
) -> FairEstimator:
    return (fn.FairClassifier if classifier else fn.FairEncoder)(
        column_types=inputs.column_types(types), random_state=seed, **settings
    )


def one_objective(
    method: str | None,
    weights: dict[str, Any],
    limits: dict[str, Any],
    confidence: float,
    columns: inputs.Columns,
) -> fn.Budget | Method:
    if not (columns.sensitive or columns.private):
        raise InputError(
            "Name the attribute to protect, with --sensitive or --private."
        )
    if kind := _method(method, weights):
        if limits or confidence != fn.Budget.confidence:
            raise InputError(
                "Give limits (--max-dp ..., --confidence) or a --method, not both. Limits find the weights themselves."
            )
        return kind(
            **{name: value for name, value in weights.items() if value is not None}
        )
    return (
        fn.Budget(**limits, confidence=confidence)
        if limits
        else fn.Budget.lowest(
            bool(columns.sensitive), bool(columns.private), confidence
        )
    )


def varied(objective: fn.Budget | Method, **options: Any) -> fn.Budget | Method:
    if not (
        given := {name: value for name, value in options.items() if value is not None}
    ):
        return objective
    if isinstance(objective, fn.Budget):
        raise InputError(
            "--pseudo-inputs and --noise need a --method, such as --method cfb."
        )
    objective.check()
    return replace(objective.terms(), **given)


def many_objectives(
    method: str | None, weights: dict[str, Any], limits: dict[str, list[str] | None]
) -> list[Any]:
    kind = _method(method, weights)
    stated = {name: map(inputs.limit, texts) for name, texts in limits.items() if texts}
    if not (kind or stated):
        raise InputError(
            "Say what to sweep, such as --max-dp 0.05 0.1 or --method rfib --alpha 0.2 0.5 1."
        )
    methods = (
        fn.grid(kind, **{name: values for name, values in weights.items() if values})
        if kind
        else []
    )
    return methods + (fn.grid(fn.Budget, **stated) if stated else [])


def _method(name: str | None, weights: dict[str, Any]) -> type[Method] | None:
    given = [weight for weight, value in weights.items() if value is not None]
    if name is None:
        if given:
            raise InputError(f"--{given[0]} needs a --method, such as --method rfib.")
        return None
    kinds = {
        kind.__name__.lower(): kind for kind in METHODS if kind is not fn.Objective
    }
    if (kind := kinds.get(name.lower().replace("-", ""))) is None:
        raise InputError(
            f"There is no method {name!r}. Choose from {', '.join(kinds)}."
        )
    if unknown := [weight for weight in given if weight not in kind().get_params()]:
        taken = ", ".join(f"--{each}" for each in kind().get_params() if each != "base")
        raise InputError(
            f"{name} has no --{unknown[0]}. It takes {taken or 'no weights'}."
        )
    return kind


def demo(out: Path) -> None:
    check_outputs([out / name for name in (MODEL, *inputs.REPORTS)], [])
    terminal.say(
        f"Data: {CREDIT}.\nAsked: predict income, with a gap between the sexes of at most 0.05 for any model on Z.\n"
    )
    columns = inputs.Columns("income", ["sex"])
    training, test = (
        columns.split(fn.load_adult(split), out) for split in ("train", "test")
    )
    model = fn.FairEncoder(fn.Budget(demographic_parity=0.05), random_state=0)
    terminal.exit_by(
        _fit(model, training, test, out, False, ">50K", {"credit": CREDIT})
    )


def fit(
    source: inputs.Source,
    objective: fn.Budget | Method,
    model: FairEstimator,
    out: Path,
    show_rows: bool,
    pos_label: str | None,
) -> None:
    check_outputs([out / name for name in (MODEL, *inputs.REPORTS)], source.paths)
    _check_image_options(source, model)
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
    # Checkpoints outlive a kill, so that the same command resumes, but not a run that has ended.
    try:
        verdict = _fit(model, training, test, out, show_rows, pos_label, {})
    except (InputError, BudgetError):
        shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
        raise
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
    terminal.exit_by(verdict)


def _check_image_options(source: inputs.Source, model: FairEstimator) -> None:
    if (
        model.backbone or model.image_size or model.fine_tune
    ) and not source.columns.images:
        raise InputError(
            "--backbone, --image-size and --fine-tune need the column of paths. Add --images COL."
        )
    if source.columns.images and model.backbone is None:
        model.set_params(backbone=DEFAULT_BACKBONE)


def _fit(
    model: FairEstimator,
    training: dict[str, Any],
    test: dict[str, Any] | None,
    out: Path,
    show_rows: bool,
    pos_label: str | None,
    origin: dict[str, str],
) -> Verdict:
    model.fit(**training)
    report = fn.report_on(model, **training, test=test, pos_label=pos_label)
    report.provenance.update(origin)
    replace_together(
        {out / MODEL: model.to_bytes(), **inputs.report_files(report, out, show_rows)}
    )
    terminal.columns(model.columns_)
    terminal.report(report)
    terminal.say(
        f"\nWrote {out / MODEL}, {out / 'report.html'} and {out / 'report.json'}."
    )
    return report.verdict


def _figure(name: str, value: float) -> str:
    return (
        ""
        if np.isnan(value)
        else round_up(value)
        if name.startswith("certified")
        else f"{value:.3f}"
    )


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
    check_outputs(
        [out / name for name in (MODEL, "results.csv", *inputs.REPORTS)], source.paths
    )
    _check_image_options(source, model)
    training, test = source.read()
    if not (source.columns.sensitive or source.columns.private):
        raise InputError(
            "Name the attribute to protect, with --sensitive or --private."
        )
    if test is None:
        roles = (
            training.get(name)
            for name in ("y", "sensitive_features", "private_features", "ids")
        )
        people = People.shuffled(
            gather(pd.DataFrame(training["X"]), *roles),
            np.random.default_rng(model.random_state),
        )
        parts = (people.between(_HELD_OUT, 1), people.between(0, _HELD_OUT))
        training, test = (
            {name: frame.take(part.rows) for name, frame in training.items()}
            for part in parts
        )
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
    files = (
        {} if chosen is None else {out / MODEL: frontier.encoders[chosen].to_bytes()}
    )
    replace_together({**files, **inputs.report_files(report, out)})
    write_table(table, out / "results.csv")
    names = [
        *axes_of(table)[::-1],
        *table.filter(regex="^(certified_demographic_parity|attacker_auc)$"),
    ]
    rows = [
        [
            f"{'' if np.isnan(row['member']) else str(int(row['member'])) + '. '}{row['model']}",
            *(_figure(name, row[name]) for name in names),
            "yes" * row["pareto"],
        ]
        for row in table.to_dict("records")
    ]
    terminal.table(
        ["Model", *(fn.figures.LABELS[name] for name in names), "Pareto front"], rows
    )
    terminal.say(report)
    saved = (
        "Add --choose N to save a member."
        if chosen is None
        else f"Member {chosen} is {out / MODEL}."
    )
    terminal.say(f"\nWrote results.csv, report.html and report.json in {out}. {saved}")
