"""Render a report as one HTML page."""

import base64
import io
import math
import warnings
from typing import TYPE_CHECKING, Any

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairneck import figures
from fairneck.certificates.certificate import round_up
from fairneck.criteria import CRITERIA
from fairneck.evaluation.tradeoffs import axes_of

if TYPE_CHECKING:
    from fairneck.report.result import Report


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("fairneck.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"cell": cell, "round_up": round_up, "metric": metric_title}
    environment.tests["known"] = lambda value: not math.isnan(value)
    return environment


def render(report: "Report", show_rows: bool) -> str:
    with (
        warnings.catch_warnings(),
        matplotlib.rc_context({"svg.fonttype": "none", "font.family": "sans-serif"}),
    ):
        # The browser's fonts draw the labels, so it does not matter which glyphs matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = {
            name: _address(ax) for name, ax in _figures(report, show_rows).items()
        }
    template = templates().get_template("page.html")
    return template.render(
        report=report,
        pictures=pictures,
        labels=figures.LABELS,
        titles={name: criterion.title for name, criterion in CRITERIA.items()},
        show_rows=show_rows,
    )


def cell(value: Any) -> str:
    return (
        ""
        if pd.isna(value)
        else f"{value:.3f}"
        if isinstance(value, float)
        else str(value)
    )


def metric_title(name: str) -> str:
    """A metric for one class has that class in brackets."""
    metric, _, label = name.partition("[")
    return (
        f"{figures.LABELS[metric]}, class {label[:-1]}"
        if label
        else figures.LABELS[metric]
    )


def _figures(report: "Report", show_rows: bool) -> dict[str, Axes]:
    drawn, table = {}, report.table
    if table is not None:
        drawn["frontier"] = figures.frontier(table, *axes_of(table))
        if "alpha" in table and table["alpha"].nunique() > 1:
            curves = dict.fromkeys(
                [*axes_of(table)[::-1], "equalized_odds_gap", "attacker_auc"]
            )
            drawn |= {
                f"alpha {name}": figures.alpha_curves(table, name)
                for name in curves
                if name in table
            }
    if len(report.history.get("candidate_chosen", ())) > 1:
        drawn["candidates"] = figures.candidates(report.history)
    if "training_loss" in report.history:
        drawn["training"] = figures.training_curves(report.history)
    for role, leakage in report.leakages.items():
        if not math.isnan(leakage.auc):
            drawn[f"attack {role}"] = figures.attackers(
                leakage, _bound_on(role, report)
            )
    if report.glimpse:
        points = figures.project(report.glimpse.z)
        drawn |= {
            f"map {name}": figures.embedding(points, labels, show_rows)
            for name, labels in report.glimpse.labels.items()
        }
    if report.gallery:
        drawn["generated"] = figures.image_grid(report.gallery.generated)
        if show_rows:
            drawn["reconstructed"] = figures.image_grid(report.gallery.reconstructed)
    return drawn


def _bound_on(role: str, report: "Report") -> float:
    certificate = report.certificate
    if certificate is None:
        return math.nan
    if role == list(report.leakages)[-1]:
        return certificate.attacker_accuracy
    return (
        (1 + certificate.demographic_parity) / 2
        if certificate.covers == "representation"
        else math.nan
    )


def _address(ax: Axes) -> str:
    assert isinstance(ax.figure, Figure)
    ax.figure.savefig(
        picture := io.BytesIO(),
        format="svg",
        metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    )
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
