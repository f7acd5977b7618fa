"""A finished study as results.csv, figures and a page."""

import base64
import re

import pandas as pd

from fairneck.experiments.published import published
from fairneck.experiments.study import Study
from fairneck.io.atomic import replacing
from fairneck.io.output import write_table
from fairneck.report.page import templates
from fairneck.report.result import origin

_SECTIONS = {
    "What a linear model on Z decides": (
        *(
            "accuracy_y",
            "accuracy_gap",
            "min_group_accuracy",
            "cai_0.5",
            "cai_0.75",
            "discrimination",
        ),
        *("demographic_parity_gap", "equalized_odds_gap"),
    ),
    "What Z reveals": (
        *(
            f"{reader}accuracy_{letter}"
            for letter in "sp"
            for reader in ("", "attacker_", "certified_")
        ),
        *(
            "certified_demographic_parity_gap",
            "certified_equalized_odds_gap",
            "tone_follows_p",
        ),
    ),
}


def write(study: Study, name: str, title: str) -> pd.DataFrame:
    values = pd.DataFrame(
        [(method, *each) for method, metrics in study.runs for each in metrics.items()]
    )
    table = values.groupby([0, 1], sort=False)[2].agg(
        mean=lambda each: each.mean(skipna=False), sd="std"
    )
    theirs = published(name)
    table["published"] = [theirs.get(key, float("nan")) for key in table.index]
    table = table.rename_axis(["method", "metric"]).reset_index()
    for label, (_, picture) in study.pictures.items():
        with replacing(
            study.out / f"{re.sub(r'[^a-z0-9.]+', '-', label.lower()).strip('-')}.png"
        ) as draft:
            draft.write_bytes(base64.b64decode(picture))
    page = (
        templates()
        .get_template("reproduction.html")
        .render(
            title=title,
            study=study,
            origin=origin(),
            cells={
                (row["method"], row["metric"]): row for row in table.to_dict("records")
            },
            methods=table["method"].unique(),
            sections={
                heading: [each for each in names if each in set(table["metric"])]
                for heading, names in _SECTIONS.items()
            },
        )
    )
    with replacing(study.out / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    write_table(table, study.out / "results.csv")
    return table
