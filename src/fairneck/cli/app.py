"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import fairneck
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
    from fairneck.cli import training

    training.demo(out)


@app.command()
def fit(
    data: o.Data,
    out: o.Folder,
    target: o.Target = None,
    sensitive: o.Sensitive = None,
    private: o.Private = None,
    person: o.Id = None,
    distinct_people: o.DistinctPeople = False,
    drop: o.Drop = None,
    types: o.Types = None,
    pos_label: o.PosLabel = None,
    test: o.Test = None,
    show_rows: o.ShowRows = False,
    max_dp: o.MaxDp = None,
    max_eo: o.MaxEo = None,
    max_attack: o.MaxAttack = None,
    confidence: o.Confidence = 0.95,
    method: o.Method = None,
    alpha: o.Weight = None,
    beta: o.Weight = None,
    beta1: o.Weight = None,
    beta2: o.Weight = None,
    beta3: o.Weight = None,
    gamma: o.Weight = None,
    mmd: o.Weight = None,
    pseudo_inputs: o.PseudoInputs = None,
    noise: o.Noise = None,
    classifier: o.Classifier = False,
    seed: o.Seed = 0,
    latent_dim: o.Size = None,
    batch_size: o.Size = None,
    max_epochs: o.Size = None,
    device: o.Device = "auto",
    images: o.Images = None,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    fine_tune: o.FineTune = False,
    work_dir: o.WorkDir = None,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Fit a model within limits, or by a published method, and report on it. A limit may be "lowest"."""
    from fairneck.cli import inputs, training

    weights = {
        "alpha": alpha,
        "beta": beta,
        "beta1": beta1,
        "beta2": beta2,
        "beta3": beta3,
        "gamma": gamma,
        "mmd": mmd,
    }
    columns = inputs.Columns(
        target, sensitive, private, person, drop, images, distinct_people
    )
    training.fit(
        inputs.Source(
            data,
            test,
            columns,
            inputs.dialect(encoding, names, no_header, decimal, sheet),
        ),
        training.varied(
            training.one_objective(
                method,
                weights,
                inputs.limits(
                    demographic_parity=max_dp,
                    equalized_odds=max_eo,
                    attacker_accuracy=max_attack,
                ),
                confidence,
                columns,
            ),
            pseudo_inputs=pseudo_inputs,
            noise=noise,
        ),
        training.estimator(
            classifier,
            types,
            seed,
            latent_dim=latent_dim,
            batch_size=batch_size,
            max_epochs=max_epochs,
            device=device,
            backbone=backbone,
            image_size=image_size,
            fine_tune=fine_tune,
            work_dir=work_dir,
        ),
        out,
        show_rows,
        pos_label,
    )


@app.command()
def transform(
    model: o.Model,
    data: o.Data,
    out: o.File,
    person: o.Id = None,
    key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="16 or more secret bytes. With --id, makes Z repeatable.",
        ),
    ] = None,
    keep: o.Keep = None,
    shuffle: o.Shuffle = False,
    cluster: o.Cluster = None,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Write one noisy draw of Z per row."""
    from fairneck.cli import applying, inputs

    dialect = inputs.dialect(encoding, names, no_header, decimal, sheet)
    applying.transform(
        model,
        data,
        out,
        id_column=person,
        key_file=key_file,
        keep=keep or [],
        shuffle=shuffle,
        dialect=dialect,
        cluster=cluster,
    )


@app.command()
def predict(
    model: o.Model,
    data: o.Data,
    out: o.File,
    keep: o.Keep = None,
    shuffle: o.Shuffle = False,
    cluster: o.Cluster = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column per class.")
    ] = False,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Write a classifier's decision for each row."""
    from fairneck.cli import applying, inputs

    dialect = inputs.dialect(encoding, names, no_header, decimal, sheet)
    applying.predict(
        model,
        data,
        out,
        probabilities=probabilities,
        keep=keep or [],
        shuffle=shuffle,
        dialect=dialect,
        cluster=cluster,
    )


@app.command()
def certify(
    model: o.Model,
    data: o.Data,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the certificate as JSON."),
    ] = None,
    target: o.Target = None,
    sensitive: o.Sensitive = None,
    private: o.Private = None,
    person: o.Id = None,
    distinct_people: o.DistinctPeople = False,
    types: o.Types = None,
    max_dp: o.MaxDp = None,
    max_eo: o.MaxEo = None,
    max_attack: o.MaxAttack = None,
    confidence: o.Confidence = 0.95,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Bound what a model reveals, from rows that it never saw. The columns default to those of fit."""
    from fairneck.cli import applying, inputs

    source = inputs.Source(
        data,
        None,
        inputs.Columns(
            target, sensitive, private, person, distinct_people=distinct_people
        ),
        inputs.dialect(encoding, names, no_header, decimal, sheet),
    )
    limits = inputs.numeric(
        inputs.limits(
            demographic_parity=max_dp,
            equalized_odds=max_eo,
            attacker_accuracy=max_attack,
        )
    )
    applying.certify(model, source, limits, inputs.column_types(types), confidence, out)


@app.command()
def audit(
    data: o.Data,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write report.html and report.json."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA",
            help="The same rows' target, attributes and raw columns, if DATA lacks them.",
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
    target: o.Target = None,
    sensitive: o.Sensitive = None,
    private: o.Private = None,
    person: o.Id = None,
    distinct_people: o.DistinctPeople = False,
    drop: o.Drop = None,
    types: o.Types = None,
    pos_label: o.PosLabel = None,
    max_dp: o.MaxDp = None,
    max_eo: o.MaxEo = None,
    max_attack: o.MaxAttack = None,
    max_auc: o.MaxAuc = None,
    seed: o.Seed = 0,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Attack and score any representation or column of decisions. Exits 3 unless every limit is shown to be met."""
    from fairneck.cli import inputs, measuring

    source = inputs.Source(
        data,
        labels,
        inputs.Columns(
            target, sensitive, private, person, drop, distinct_people=distinct_people
        ),
        inputs.dialect(encoding, names, no_header, decimal, sheet),
    )
    measuring.audit(
        source,
        columns,
        decisions,
        out,
        limits=inputs.numeric(
            inputs.limits(
                demographic_parity=max_dp,
                equalized_odds=max_eo,
                attacker_accuracy=max_attack,
                attacker_auc=max_auc,
            )
        ),
        pos_label=pos_label,
        column_types=inputs.column_types(types),
        random_state=seed,
    )


@app.command()
def sweep(
    data: o.Data,
    out: o.Folder,
    target: o.Target = None,
    sensitive: o.Sensitive = None,
    private: o.Private = None,
    person: o.Id = None,
    distinct_people: o.DistinctPeople = False,
    drop: o.Drop = None,
    types: o.Types = None,
    test: o.Test = None,
    max_dp: o.Limits = None,
    max_eo: o.Limits = None,
    max_attack: o.Limits = None,
    method: o.Method = None,
    alpha: o.Weights = None,
    beta: o.Weights = None,
    beta1: o.Weights = None,
    beta2: o.Weights = None,
    beta3: o.Weights = None,
    seeds: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N...",
            min=0,
            max=2**32 - 1,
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
    classifier: o.Classifier = False,
    seed: o.Seed = 0,
    latent_dim: o.Size = None,
    batch_size: o.Size = None,
    max_epochs: o.Size = None,
    device: o.Device = "auto",
    images: o.Images = None,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    fine_tune: o.FineTune = False,
    work_dir: o.WorkDir = None,
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Train a grid of settings and show the trade-off. Run it again to resume, or to choose a member."""
    from fairneck.cli import inputs, training

    weights = {
        "alpha": alpha,
        "beta": beta,
        "beta1": beta1,
        "beta2": beta2,
        "beta3": beta3,
    }
    training.sweep(
        inputs.Source(
            data,
            test,
            inputs.Columns(
                target, sensitive, private, person, drop, images, distinct_people
            ),
            inputs.dialect(encoding, names, no_header, decimal, sheet),
        ),
        training.many_objectives(
            method,
            weights,
            {
                "demographic_parity": max_dp,
                "equalized_odds": max_eo,
                "attacker_accuracy": max_attack,
            },
        ),
        training.estimator(
            classifier,
            types,
            seed,
            latent_dim=latent_dim,
            batch_size=batch_size,
            max_epochs=max_epochs,
            device=device,
            backbone=backbone,
            image_size=image_size,
            fine_tune=fine_tune,
            work_dir=work_dir,
        ),
        *(seeds, choose, alternatives, cluster, out),
    )


@app.command()
def export(
    model: o.Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
) -> None:
    """Write a model as ONNX, with its preprocessing."""
    from fairneck.cli import applying

    applying.export(model, out)


@app.command()
def skin_tone(
    data: o.Data,
    out: o.File,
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
    encoding: o.Encoding = "utf-8",
    names: o.Names = None,
    no_header: o.NoHeader = False,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
) -> None:
    """Add the Individual Typology Angle of each image to a table, as the column ita."""
    from fairneck.cli import inputs, measuring

    measuring.skin_tone(
        data,
        inputs.dialect(encoding, names, no_header, decimal, sheet),
        images,
        kind,
        scale,
        out,
    )


@app.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="vfib-adult, vfib-mnist, table-5.1 to 5.4 and 6.1 to 6.3, figure-5.3 and 6.2 to 6.5, open-ends.",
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
    """Run an experiment of the papers, with our method beside it. Run it again to resume."""
    from fairneck.cli import measuring

    measuring.reproduce(
        name, out, data=data, labels=labels, scale=scale, n_seeds=n_seeds
    )


def _one_value_per_option(words: list[str]) -> list[str]:
    """Typer wants `--drop a --drop b`; users write `--drop a b`."""
    lists = o.LISTS | (o.SWEEP_LISTS if words[:1] == ["sweep"] else set())
    expanded: list[str] = []
    option = None
    for word in words:
        if word.startswith("--"):
            option = word if word in lists else None
        elif option and expanded[-1] != option:
            expanded.append(option)
        expanded.append(word)
    return expanded


def main(words: list[str] | None = None) -> None:
    from fairneck.cli import terminal

    terminal.escape_what_cannot_be_shown()
    try:
        with terminal.plain_warnings():
            app(
                _one_value_per_option(sys.argv[1:] if words is None else words),
                prog_name="fairneck",
            )
    except (InputError, BudgetError) as error:
        terminal.complain(
            f"{'Error' if isinstance(error, InputError) else 'Budget not met'}: {error}"
        )
        sys.exit(2 if isinstance(error, InputError) else 3)
