"""The drift command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fairneck.cli import groups, terminal
from fairneck.cli import options as o

# The largest shifts come first, and the file of --out has them all.
_MOST_ROWS_SHOWN = 20


@groups.spread
def drift(
    model: o.Model,
    data: o.Data,
    *,
    reference: Annotated[
        Path | None,
        Option(metavar="DATA", help="Compare with these rows, not with those of fit."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the figures as JSON.")
    ] = None,
    scores: o.Scores = None,
    reading: groups.Reading,
) -> None:
    """Measure how each column and the model's output have shifted since fit.

    Exits 3 if they have.
    """
    # They load NumPy and pandas, which --help does not need.
    from fairneck.cli import inputs
    from fairneck.io.atomic import check_outputs, replace_together
    from fairneck.report.plain import json_text
    from fairneck.workflows.monitoring import drift_of_file

    check_outputs([out] if out else [], [model, data, reference])
    found = drift_of_file(model, data, reference, inputs.dialect(reading), scores)
    rows = [
        [
            str(name),
            f"{each['psi']:.3f}",
            "yes" if each["shifted"] else "",
            each["rows"],
            f"{each['before']:.1%}",
            f"{each['now']:.1%}",
        ]
        for name, each in found.table[:_MOST_ROWS_SHOWN].iterrows()
    ]
    if rows:
        header = ["", "PSI", "Shifted", "Most changed: the share", "Before", "Now"]
        terminal.table(header, rows)
    terminal.say(found)
    if out:
        figures = {
            "n_rows": found.n_rows,
            "is_notable": found.is_notable,
            "not_measured": found.not_measured,
            "changed": dict(found),
            "columns": found.table.to_dict("index"),
        }
        replace_together({out: json_text(figures).encode()})
    # A gate must not pass on the part that could be measured.
    if found.not_measured:
        sys.exit(terminal.BAD_INPUT)
    if found.is_notable:
        sys.exit(terminal.NOT_MET)
