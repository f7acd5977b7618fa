"""Options that come together. A command takes a whole group as one parameter."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fairneck.cli.options import (
    COLUMNS,
    FILES,
    IMAGES,
    LIMITS,
    METHOD,
    REPORT,
    TRAINING,
    DistinctPeople,
    Id,
)


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option of its own."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and is_dataclass(kind):
            groups[name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call_with_groups(**values: Any) -> None:
        gathered = {
            name: kind(**{each.name: values.pop(each.name) for each in fields(kind)})
            for name, kind in groups.items()
        }
        command(**values, **gathered)

    by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    call_with_groups.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {
        each.name: each.annotation for each in parameters
    }
    return call_with_groups


def _option(panel: str, metavar: str | None, help: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=help, rich_help_panel=panel)


def _limit(flag: str, subject: str) -> Any:
    return _option(LIMITS, "X", f"Limit on {subject}.", flag)


Words = list[str] | None
Weight = Annotated[
    list[float] | None, _option(METHOD, "X", "As in the method's paper.")
]
Size = Annotated[int | None, _option(TRAINING, "N", "Chosen from the data if unset.")]


@dataclass(frozen=True)
class Limits:
    """A field for each criterion, under its name. Only `sweep` takes several values."""

    demographic_parity: Annotated[
        Words, _limit("--max-dp", "the demographic parity gap")
    ] = None
    equalized_odds: Annotated[
        Words,
        _limit("--max-eo", "the equalized odds gap"),
    ] = None
    attacker_accuracy: Annotated[
        Words, _limit("--max-attack", "an attacker's balanced accuracy; 0.5 is chance")
    ] = None
    impact_ratio: Annotated[
        Words,
        _limit(
            "--min-ratio", "the lowest group's rate of --pos-label over the highest's"
        ),
    ] = None
    equal_opportunity: Annotated[
        Words,
        _limit("--max-opportunity", "the gap in the true positive rate of --pos-label"),
    ] = None


@dataclass(frozen=True)
class Grouping:
    """Which groups the limits compare."""

    separately: Annotated[
        bool,
        _option(
            LIMITS,
            None,
            "Compare each column on its own, not their combinations.",
            "--separately",
        ),
    ] = False
    min_group_size: Annotated[
        int | None,
        _option(
            LIMITS,
            "N",
            "Measure and name smaller groups, and leave them out of the claim.",
        ),
    ] = None


@dataclass(frozen=True)
class AuditLimits(Limits):
    attacker_auc: Annotated[Words, _limit("--max-auc", "an attacker's AUC")] = None


@dataclass(frozen=True)
class Weights:
    """A published method's weights. Only `sweep` takes several values."""

    alpha: Weight = None
    beta: Weight = None
    beta1: Weight = None
    beta2: Weight = None
    beta3: Weight = None
    gamma: Weight = None
    mmd: Weight = None


@dataclass(frozen=True)
class Roles:
    """What the columns of a table are."""

    target: Annotated[
        Words,
        _option(COLUMNS, "COL", "What to predict. An encoder takes it several times."),
    ] = None
    sensitive: Annotated[
        Words, _option(COLUMNS, "COL...", "The groups to be fair to.")
    ] = None
    private: Annotated[Words, _option(COLUMNS, "COL...", "What to hide.")] = None
    person: Id = None
    distinct_people: DistinctPeople = False
    types: Annotated[
        Words,
        _option(
            COLUMNS,
            "COL=TYPE...",
            "number, category, date or a date format; for an attribute, also cut "
            "points such as age=25,40,65.",
            "--type",
        ),
    ] = None


@dataclass(frozen=True)
class Training:
    """The estimator. Most fields are its settings, under the same names."""

    classifier: Annotated[
        bool,
        _option(
            TRAINING,
            None,
            "Fit a classifier, for `predict`, in place of an encoder.",
            "--classifier",
        ),
    ] = False
    regressor: Annotated[
        bool,
        _option(
            TRAINING,
            None,
            "Fit a regressor or a risk score, for `predict`.",
            "--regressor",
        ),
    ] = False
    scores: Annotated[
        Words,
        _option(
            TRAINING,
            "COL...",
            "Work from your own model's scores. It must not have seen these rows.",
        ),
    ] = None
    selection_rate: Annotated[
        float | None,
        _option(
            TRAINING, "X", "The share of people whom a classifier gives --pos-label."
        ),
    ] = None
    class_weight: Annotated[
        Words,
        _option(
            TRAINING,
            "CLASS=X...",
            "What a wrong decision costs for a true class, if not 1; or balanced.",
        ),
    ] = None
    preserve: Annotated[
        Words,
        _option(
            TRAINING,
            "COL[=X]...",
            "The columns that a release is to keep first, each with a weight if not 1.",
        ),
    ] = None
    reads_sensitive: Annotated[
        bool,
        _option(
            TRAINING,
            None,
            "Let the model read the sensitive columns. New rows then need them too.",
            "--reads-sensitive",
        ),
    ] = False
    latent_dim: Size = None
    batch_size: Size = None
    max_epochs: Size = None
    device: Annotated[str, _option(TRAINING, "NAME", "auto, cpu or cuda.")] = "auto"
    backbone: Annotated[
        str | None,
        _option(IMAGES, "NAME", "A timm name or folder; by default DINOv2-small."),
    ] = None
    image_size: Annotated[int | None, _option(IMAGES, "N", "The side in pixels.")] = (
        None
    )
    fine_tune: Annotated[
        bool,
        _option(
            IMAGES, None, "Train the backbone too. Run again to resume.", "--fine-tune"
        ),
    ] = False
    work_dir: Annotated[
        Path | None, _option(IMAGES, "DIR", "Keep embeddings here for later runs.")
    ] = None


@dataclass(frozen=True)
class Reading:
    """How files are written."""

    encoding: Annotated[str, _option(FILES, "NAME", "The encoding of text files.")] = (
        "utf-8"
    )
    names: Annotated[
        str | None,
        _option(FILES, "A,B,...", "The column names of a file with no header."),
    ] = None
    no_header: Annotated[
        bool,
        _option(
            FILES,
            None,
            "The file has no header; call its columns 1, 2, ...",
            "--no-header",
        ),
    ] = False
    decimal: Annotated[
        str | None,
        _option(FILES, "MARK", "The decimal mark, if the file leaves it in doubt."),
    ] = None
    sheet: Annotated[
        str | None, _option(FILES, "NAME", "The sheet of an Excel file.")
    ] = None


@dataclass(frozen=True)
class Statement:
    """The user's own words, under the names that Python takes."""

    intended_use: Annotated[
        str, _option(REPORT, "TEXT", "What the model is for, and what it is not for.")
    ] = ""
    data_source: Annotated[
        str, _option(REPORT, "TEXT", "Where the rows come from.")
    ] = ""


@dataclass(frozen=True)
class Audited:
    """The columns that only an audit reads, beside the one or more that it audits."""

    scores: Annotated[
        str | None,
        _option(
            COLUMNS,
            "COL",
            "With --decisions: the score of --pos-label, for AUC and calibration.",
        ),
    ] = None
    by: Annotated[
        str | None,
        _option(
            COLUMNS, "COL", "Audit each period or site too. A limit must be met in all."
        ),
    ] = None
    per: Annotated[
        str | None,
        _option(
            COLUMNS, "SPAN", "If --by holds dates: day, week, month, quarter or year."
        ),
    ] = None
