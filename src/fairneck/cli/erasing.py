"""The command erase. It imports what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fairneck as fn
from fairneck.cli import groups
from fairneck.cli import options as o
from fairneck.errors import InputError

# The audit's attackers learn on these people too, so they are more than `fit` keeps.
_HELD_OUT = 0.4


@groups.spread
def erase(
    data: o.Data,
    out: o.Folder,
    *,
    sensitive: Annotated[
        list[str],
        Option(metavar="COL...", help="What to erase.", rich_help_panel=o.COLUMNS),
    ],
    target: Annotated[
        str | None,
        Option(metavar="COL", help="What to keep.", rich_help_panel=o.COLUMNS),
    ] = None,
    person: o.Id = None,
    distinct_people: o.DistinctPeople = False,
    drop: o.Drop = None,
    types: Annotated[
        list[str] | None,
        Option(
            "--type",
            metavar="COL=TYPE...",
            help="category, number or cut points such as age=25,40,65.",
            rich_help_panel=o.COLUMNS,
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="DATA",
            help="The same rows' attribute, target and ids, if DATA lacks them.",
        ),
    ] = None,
    test: o.Test = None,
    reads_sensitive: Annotated[
        bool,
        Option(
            "--reads-sensitive",
            help="Let the eraser read the attribute. New rows then need it too.",
            rich_help_panel=o.TRAINING,
        ),
    ] = False,
    components: Annotated[
        float | None,
        Option(
            metavar="X",
            help="The directions to keep; under 1, the share of the variance.",
            rich_help_panel=o.TRAINING,
        ),
    ] = None,
    seed: o.Seed = 0,
    reading: groups.Reading,
) -> None:
    """Fit an eraser, which takes an attribute out of embeddings, and audit it.

    The result is measured, not proven. Apply the eraser with transform. Exits 3 if
    almost nothing is left.
    """
    from fairneck.cli import inputs, terminal, training
    from fairneck.io.atomic import check_outputs

    if labels and test:
        raise InputError(
            "Give --labels or --test, not both. For --test, put the labels in both "
            "tables."
        )
    outputs = [out / name for name in (training.MODEL, *inputs.REPORTS)]
    check_outputs(outputs, [data, labels, test])
    is_count = components is not None and components.is_integer()
    eraser = fn.Eraser(
        reads_sensitive=reads_sensitive,
        n_components=int(components) if components and is_count else components,
        audit_fraction=None if test else _HELD_OUT,
        column_types=inputs.column_types(types),
        random_state=seed,
    )
    eraser.check_settings()
    targets = [target] if target else None
    roles = groups.Roles(
        target=targets,
        sensitive=sensitive,
        person=person,
        distinct_people=distinct_people,
    )
    source = inputs.Source.of(data, labels or test, roles, reading, drop)
    if labels:
        embeddings, arguments = source.paired(source.tables())
        arguments["X"] = embeddings
        held_out = None
    else:
        arguments, held_out = source.read()
    report = training.fit_and_write(eraser, arguments, held_out, out)
    terminal.exit_by(report.verdict)
