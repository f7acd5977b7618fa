"""The commands that need no model: audit, skin-tone and reproduce."""

from pathlib import Path
from typing import Any

import pandas as pd

import fairneck as fn
from fairneck.certificates.certificate import round_up
from fairneck.cli import inputs, terminal
from fairneck.cli.groups import Audited
from fairneck.errors import InputError
from fairneck.io.atomic import check_outputs, replace_together
from fairneck.io.cells import column_positions, name_key
from fairneck.io.files import Dialect, image_paths, read_table, select
from fairneck.io.output import check_suffix, write_table

# A curve has more rows than this, and only those that were attacked are shown.
_MOST_ROWS_SHOWN = 40


def audit(
    source: inputs.Source,
    audited: list[str] | None,
    decisions: str | None,
    out: Path | None,
    further: Audited,
    **settings: Any,
) -> None:
    check_outputs([out / name for name in inputs.REPORTS] if out else [], source.paths)
    if audited and decisions:
        raise InputError("Give --decisions or --columns, not both.")
    if further.scores and not decisions:
        raise InputError(
            "--scores goes with --decisions. To attack the scores themselves, name "
            "them with --columns."
        )
    tables = source.tables()
    named = [decisions] if decisions else audited
    if source.second is None:
        z, arguments = _from_one_file(source, named, tables[0])
    else:
        z, arguments = source.paired(tables, named)
    if further.by:
        arguments["by"] = _from_any(tables, further.by).set_axis(z.index)
        if not named:
            z = z.loc[:, z.columns.map(name_key) != name_key(further.by)]
    if further.scores:
        arguments["y_score"] = _from_any(tables, further.scores).set_axis(z.index)
    raw = arguments.pop("X")
    examine = fn.audit_decisions if decisions else fn.audit
    report = examine(
        z,
        arguments.pop("y", None),
        **arguments,
        X=raw if raw.shape[1] else None,
        per=further.per,
        **settings,
    )
    terminal.report(report)
    if out:
        files = inputs.report_files(report, out)
        replace_together(files)
        terminal.wrote(files)
    terminal.exit_by(report.verdict)


def _from_any(tables: list[pd.DataFrame], name: str) -> pd.DataFrame:
    """The column from DATA if it has it, or else from the labels."""
    is_in_data = name_key(name) in column_positions(tables[0])
    return select(tables[0] if is_in_data else tables[-1], [name])


def _from_one_file(
    source: inputs.Source, audited: list[str] | None, table: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The columns to audit, and the arguments that go with them."""
    arguments = source.columns.split(table, source.data)
    z = select(table, audited) if audited else arguments["X"]
    arguments["X"] = arguments["X"].drop(columns=z.columns, errors="ignore")
    return z, arguments


def skin_tone(
    data: Path, dialect: Dialect, images: str, kind: str, scale: str, out: Path
) -> None:
    from fairneck.data.skin_tone import DARK_UP_TO

    check_suffix(out)
    check_outputs([out], [data])
    table = read_table(data, dialect)
    names = ["ita", "dark_skin"] if scale == "thesis" else ["ita"]
    if clash := set(names) & set(column_positions(table)):
        raise InputError(
            f"{data} has a column {clash.pop()!r} already, which would be lost. "
            "Rename it."
        )
    table["ita"] = fn.skin_tone(image_paths(table, images, data), kind, scale).round(2)  # type: ignore[arg-type]
    if scale == "thesis":
        table["dark_skin"] = (
            (table["ita"] <= DARK_UP_TO[kind]).astype("Int8").mask(table["ita"].isna())
        )
    write_table(table, out)
    terminal.say(
        f"Wrote {len(table):,} rows to {out}, with {' and '.join(names)} added."
    )


def reproduce(name: str, out: Path, **settings: Any) -> None:
    results = fn.reproduce(name, out, **settings)
    letter = "p" if (results["metric"] == "accuracy_p").any() else "s"
    metrics = [
        "accuracy_y",
        "equalized_odds_gap",
        *(f"{each}accuracy_{letter}" for each in ("", "attacker_", "certified_")),
    ]
    rows = []
    for method, own in results.set_index("metric").groupby("method", sort=False):
        rows.append([method, *(_percent(own, metric) for metric in metrics)])
    if len(rows) >= _MOST_ROWS_SHOWN:
        rows = [row for row in rows if row[-1]]
    terminal.table(["In percent (published)", *metrics], rows)
    terminal.say(f"Wrote results.csv and report.html in {out}.")


def _percent(results: pd.DataFrame, metric: str) -> str:
    """One method's figure, with the published one in brackets."""
    if metric not in results.index:
        return ""
    value, published = results.loc[metric, ["mean", "published"]]
    if pd.isna(value):
        return "undefined"
    if metric.startswith("certified"):
        value = float(round_up(value))
    beside = "" if pd.isna(published) else f" ({100 * published:.1f})"
    return f"{100 * value:.1f}{beside}"
