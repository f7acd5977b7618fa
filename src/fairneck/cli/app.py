"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import fairneck
from fairneck.cli import erasing, groups, monitoring, reviewing
from fairneck.cli import options as o
from fairneck.errors import BudgetError, InputError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _show_version(asked: bool) -> None:
    if asked:
        print(fairneck.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version."),
    ] = False,
) -> None:
    """Fair and private representations, with a certificate of how much is left.

    Exit codes: 0 done, 2 bad input, 3 a limit not shown to be met.
    """


@app.command()
def demo(out: o.Folder = Path("fairneck-demo")) -> None:
    """Certify a parity gap of at most 0.05 on the Adult census table."""
    from fairneck.cli import demonstration

    demonstration.demo(out)


@app.command()
@groups.spread
def fit(
    data: o.Data,
    out: o.Folder,
    *,
    roles: groups.Roles,
    drop: o.Drop = None,
    pos_label: o.PosLabel = None,
    test: o.Test = None,
    show_rows: Annotated[
        bool,
        typer.Option(
            "--show-rows", help="Let the report show single rows and people's pictures."
        ),
    ] = False,
    statement: groups.Statement,
    limits: groups.Limits,
    grouping: groups.Grouping,
    confidence: o.Confidence = 0.95,
    method: o.Method = None,
    weights: groups.Weights,
    pseudo_inputs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Use a VampPrior with this many components.",
            rich_help_panel=o.METHOD,
        ),
    ] = None,
    noise: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="The encoder's: gaussian, additive or propagated.",
            rich_help_panel=o.METHOD,
        ),
    ] = None,
    neural_estimates: o.NeuralEstimates = False,
    seed: o.Seed = 0,
    images: o.Images = None,
    settings: groups.Training,
    reading: groups.Reading,
) -> None:
    """Fit a model within limits, or by a published method, and report on it.

    A limit may be "lowest".
    """
    from fairneck.cli import inputs, objectives, training

    source = inputs.Source.of(data, test, roles, reading, drop, images)
    objective = objectives.one(method, weights, limits, grouping, confidence, roles)
    objective = objectives.varied(
        objective,
        pseudo_inputs=pseudo_inputs,
        noise=noise,
        neural_estimates=neural_estimates or None,
    )
    model = training.estimator(settings, source.columns, roles.types, seed, pos_label)
    training.fit(source, objective, model, out, show_rows, vars(statement))


@app.command()
@groups.spread
def transform(
    model: o.Model,
    data: o.Data,
    out: o.File,
    *,
    person: o.Id = None,
    key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="16 or more secret bytes. With --id, makes Z repeatable.",
        ),
    ] = None,
    original_columns: Annotated[
        bool,
        typer.Option(
            "--original-columns",
            help="Write a table in the data's own columns, made from Z alone.",
        ),
    ] = False,
    keep: o.Keep = None,
    shuffle: o.Shuffle = False,
    cluster: o.Cluster = None,
    scores: o.Scores = None,
    reading: groups.Reading,
) -> None:
    """Write Z for each row. Where Z has noise, that is one draw."""
    from fairneck.cli import inputs, terminal

    n_rows = fairneck.transform_file(
        model,
        data,
        out,
        id_column=person,
        key_file=key_file,
        original_columns=original_columns,
        scores=scores,
        keep=keep or [],
        shuffle=shuffle,
        dialect=inputs.dialect(reading),
        cluster=cluster,
    )
    terminal.say(f"Wrote {n_rows:,} rows to {out}.")


@app.command()
@groups.spread
def predict(
    model: o.Model,
    data: o.Data,
    out: o.File,
    *,
    keep: o.Keep = None,
    shuffle: o.Shuffle = False,
    cluster: o.Cluster = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column per class.")
    ] = False,
    reasons: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Name the N columns that did most for each decision."
        ),
    ] = None,
    scores: o.Scores = None,
    reading: groups.Reading,
) -> None:
    """Write a classifier's decision, or a regressor's number, for each row."""
    from fairneck.cli import inputs, terminal

    n_rows = fairneck.predict_file(
        model,
        data,
        out,
        probabilities=probabilities,
        reasons=reasons,
        scores=scores,
        keep=keep or [],
        shuffle=shuffle,
        dialect=inputs.dialect(reading),
        cluster=cluster,
    )
    terminal.say(f"Wrote {n_rows:,} rows to {out}.")


@app.command()
@groups.spread
def certify(
    model: o.Model,
    data: o.Data,
    *,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the certificate as JSON."),
    ] = None,
    roles: groups.Roles,
    limits: groups.Limits,
    confidence: o.Confidence = 0.95,
    scores: o.Scores = None,
    reading: groups.Reading,
) -> None:
    """Bound what a model reveals, from rows that it never saw.

    The columns default to those of fit.
    """
    from fairneck.cli import applying, inputs

    source = inputs.Source.of(data, None, roles, reading)
    types = inputs.column_types(roles.types)
    applying.certify(
        model, source, inputs.numeric_limits(limits), types, confidence, out, scores
    )


app.command()(reviewing.report)
app.command()(monitoring.drift)
app.command()(erasing.erase)


@app.command()
@groups.spread
def audit(
    data: o.Data,
    *,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write report.html and report.json."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA",
            help="The same rows' target, attributes and raw columns, "
            "if DATA lacks them.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL...",
            help="The columns to audit; the rest count as raw. By default, all.",
        ),
    ] = None,
    decisions: Annotated[
        str | None,
        typer.Option(
            metavar="COL",
            help="Count this column of decisions on all rows, and fit nothing.",
        ),
    ] = None,
    roles: groups.Roles,
    drop: o.Drop = None,
    pos_label: o.PosLabel = None,
    further: groups.Audited,
    limits: groups.AuditLimits,
    grouping: groups.Grouping,
    statement: groups.Statement,
    seed: o.Seed = 0,
    reading: groups.Reading,
) -> None:
    """Attack and score any representation or column of decisions.

    Exits 3 unless every limit is shown to be met.
    """
    from fairneck.cli import inputs, measuring

    measuring.audit(
        inputs.Source.of(data, labels, roles, reading, drop),
        columns,
        decisions,
        out,
        further,
        **vars(grouping),
        **vars(statement),
        limits=inputs.numeric_limits(limits),
        pos_label=pos_label,
        column_types=inputs.column_types(roles.types),
        random_state=seed,
    )


@app.command()
@groups.spread
def sweep(
    data: o.Data,
    out: o.Folder,
    *,
    roles: groups.Roles,
    drop: o.Drop = None,
    pos_label: o.PosLabel = None,
    test: o.Test = None,
    limits: groups.Limits,
    grouping: groups.Grouping,
    method: o.Method = None,
    weights: groups.Weights,
    neural_estimates: o.NeuralEstimates = False,
    seeds: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N...",
            min=0,
            max=o.MAX_SEED,
            help="Repeat each setting with these seeds.",
        ),
    ] = None,
    choose: Annotated[
        int | None,
        typer.Option(metavar="N", help="Save this member as DIR/model.fairneck."),
    ] = None,
    alternatives: Annotated[
        bool,
        typer.Option(
            help="Compare with no mitigation, dropping the column, LEACE and fairlearn."
        ),
    ] = True,
    cluster: o.Cluster = None,
    seed: o.Seed = 0,
    images: o.Images = None,
    settings: groups.Training,
    reading: groups.Reading,
) -> None:
    """Train a grid of settings and show the trade-off.

    Each limit and weight takes several values, such as --max-dp 0.05 0.1.
    Run it again to resume, or to choose a member.
    """
    from fairneck.cli import inputs, objectives, training

    source = inputs.Source.of(data, test, roles, reading, drop, images)
    grid = objectives.many(method, weights, limits, grouping, roles)
    if neural_estimates:
        grid = [objectives.varied(each, neural_estimates=True) for each in grid]
    model = training.estimator(settings, source.columns, roles.types, seed, pos_label)
    training.sweep(source, grid, model, seeds, choose, alternatives, cluster, out)


@app.command()
def export(
    model: o.Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    scores: o.Scores = None,
) -> None:
    """Write a model as ONNX, with its preprocessing."""
    from fairneck.cli import applying

    applying.export(model, out, scores)


@app.command()
@groups.spread
def skin_tone(
    data: o.Data,
    out: o.File,
    *,
    images: Annotated[
        str, typer.Option(metavar="COL", help="Paths of images, relative to DATA.")
    ],
    kind: Annotated[str, typer.Option(help="face or retina.")] = "face",
    scale: Annotated[
        str,
        typer.Option(
            help="cie is the true angle; thesis is its 8-bit scale, and adds dark_skin."
        ),
    ] = "cie",
    reading: groups.Reading,
) -> None:
    """Add each image's Individual Typology Angle to a table, as the column ita."""
    from fairneck.cli import inputs, measuring

    measuring.skin_tone(data, inputs.dialect(reading), images, kind, scale, out)


@app.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="vfib-adult, vfib-mnist, table-5.1 to 5.4 and 6.1 to 6.3, "
            "figure-5.3 and 6.2 to 6.5, open-ends.",
        ),
    ],
    out: o.Folder,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The data set's folder.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="For table-5.2: image and ethnicity."),
    ] = None,
    scale: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="full is the paper's settings; reduced suits a CPU."
        ),
    ] = "full",
    n_seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="By default 5 for tables of data, 3 for images."
        ),
    ] = None,
) -> None:
    """Run an experiment of the papers, with our method beside it.

    Run it again to resume.
    """
    from fairneck.cli import measuring

    measuring.reproduce(
        name, out, data=data, labels=labels, scale=scale, n_seeds=n_seeds
    )


def one_value_per_option(words: list[str]) -> list[str]:
    """Typer wants `--drop a --drop b`; users write `--drop a b`."""
    lists = _lists_of(words[0]) if words else set()
    expanded: list[str] = []
    option = None
    for word in words:
        if word.startswith("--"):
            option = word if word in lists else None
        elif option and expanded[-1] != option:
            expanded.append(option)
        expanded.append(word)
    return expanded


def _lists_of(name: str) -> set[str]:
    """The command's options that take all the words up to the next option.

    They are those whose help shows dots, and in `sweep` all that may be repeated.
    """
    group: Any = typer.main.get_command(app)
    options = group.commands[name].params if name in group.commands else []
    return {
        flag
        for option in options
        if option.multiple and (name == "sweep" or option.metavar.endswith("..."))
        for flag in option.opts
    }


def main(words: list[str] | None = None) -> None:
    from fairneck.cli import terminal

    words = sys.argv[1:] if words is None else words
    terminal.escape_what_cannot_be_shown()
    try:
        with terminal.plain_warnings():
            app(one_value_per_option(words), prog_name="fairneck")
    except InputError as error:
        terminal.complain(f"Error: {error}")
        sys.exit(terminal.BAD_INPUT)
    except BudgetError as error:
        terminal.complain(f"Budget not met: {error}")
        sys.exit(terminal.NOT_MET)
