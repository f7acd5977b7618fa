"""A finished study as results.csv, figures and a page."""

import base64
import re

import pandas as pd

from fairneck.experiments.published import published
from fairneck.experiments.study import Study
from fairneck.io.atomic import replace_together
from fairneck.io.output import csv_bytes
from fairneck.report.page import templates
from fairneck.report.result import origin

_SECTIONS = {
    "What a linear model on Z decides": (
        "accuracy_y",
        "accuracy_gap",
        "min_group_accuracy",
        "cai_0.5",
        "cai_0.75",
        "discrimination",
        "demographic_parity_gap",
        "equalized_odds_gap",
    ),
    "What Z reveals": (
        "accuracy_s",
        "attacker_accuracy_s",
        "certified_accuracy_s",
        "accuracy_p",
        "attacker_accuracy_p",
        "certified_accuracy_p",
        "certified_demographic_parity_gap",
        "certified_equalized_odds_gap",
        "tone_follows_p",
    ),
}


def write(study: Study, name: str, title: str) -> pd.DataFrame:
    table = _summary(study, name)
    files = {
        study.out / "results.csv": csv_bytes(table),
        study.out / "report.html": _page(study, title, table).encode(),
    }
    for label, (_, picture) in study.pictures.items():
        stem = re.sub(r"[^a-z0-9.]+", "-", label.lower()).strip("-")
        files[study.out / f"{stem}.png"] = base64.b64decode(picture)
    replace_together(files)
    return table


def _summary(study: Study, name: str) -> pd.DataFrame:
    """Each method's metrics over the seeds, beside the published figures."""
    rows = [
        (method, metric, value)
        for method, metrics in study.runs
        for metric, value in metrics.items()
    ]
    values = pd.DataFrame(rows, columns=["method", "metric", "value"])
    grouped = values.groupby(["method", "metric"], sort=False)["value"]
    table = grouped.agg(mean=lambda each: each.mean(skipna=False), sd="std")
    theirs = published(name)
    table["published"] = [theirs.get(key, float("nan")) for key in table.index]
    return table.reset_index()


def _page(study: Study, title: str, table: pd.DataFrame) -> str:
    measured = set(table["metric"])
    sections = {
        heading: [name for name in names if name in measured]
        for heading, names in _SECTIONS.items()
    }
    template = templates().get_template("reproduction.html")
    return template.render(
        title=title,
        study=study,
        origin=origin(),
        cells={(row["method"], row["metric"]): row for row in table.to_dict("records")},
        methods=table["method"].unique(),
        sections=sections,
    )
