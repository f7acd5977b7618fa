"""The report command."""

from fairneck.cli import groups, terminal
from fairneck.cli import options as o


@groups.spread
def report(
    model: o.Model,
    data: o.Data,
    out: o.Folder,
    *,
    roles: groups.Roles,
    pos_label: o.PosLabel = None,
    scores: o.Scores = None,
    limits: groups.AuditLimits,
    grouping: groups.Grouping,
    statement: groups.Statement,
    reading: groups.Reading,
) -> None:
    """Write the reviewer's report on a saved model, from rows that it never saw.

    The columns default to those of fit. Exits 3 if the rows refute its certificate, or
    do not show a limit that is given here.
    """
    # They load NumPy and pandas, which --help does not need.
    import fairneck as fn
    from fairneck.cli import applying, inputs
    from fairneck.io.atomic import check_outputs, replace_together

    check_outputs([out / name for name in inputs.REPORTS], [model, data])
    estimator = fn.load(model, estimator=scores)
    source = inputs.Source.of(data, None, roles, reading)
    result = fn.report_on(
        estimator,
        test=applying.new_rows(estimator.fitted_, source),
        limits=inputs.numeric_limits(limits),
        pos_label=pos_label,
        column_types=inputs.column_types(roles.types),
        **inputs.given(grouping),
        **vars(statement),
    )
    files = inputs.report_files(result, out)
    replace_together(files)
    terminal.report(result)
    terminal.wrote(files)
    terminal.exit_by(result.verdict)
