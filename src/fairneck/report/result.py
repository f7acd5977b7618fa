"""The result of an audit, a fit or a sweep."""

import html
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairneck.data.sample import Sample
from fairneck.evaluation.findings import Leakage
from fairneck.io.atomic import replacing
from fairneck.report.contents import Contents
from fairneck.report.plain import json_text
from fairneck.report.tables import period_table, with_intervals


@dataclass(frozen=True, repr=False)
class Report(Contents):
    """The result of `audit`, `audit_decisions`, `report_on` or a sweep.

    What was measured is kept apart from what was proven. `print` gives the verdict, and
    a notebook shows the whole page.

    Attributes
    ----------
    title : str
        The page's heading.
    verdict : Verdict
        Its `status` is "met", "failed", "inconclusive" or "measured", and its
        `headline` says why.
    provenance : dict
        Hashes of the data and the model, the settings and the versions.
    findings : Findings or None
        What was measured. `leakage`, `metrics`, `groups`, `cost`, `importance`,
        `periods` and `survival` give its parts.
    certificate : Certificate or None
        What was proven.
    table : DataFrame or None
        For a sweep, a row per model.
    columns : dict
        How each column of X was understood.
    history : dict
        The estimator's `history_`.
    statement : Statement
        The `intended_use` and the `data_source` that you gave.
    limits : dict
        The limits that the verdict is about.
    """

    @property
    def leakage(self) -> Leakage:
        """What attackers achieved on the attribute that leaks most."""
        if not self.leakages:
            raise AttributeError("This report holds no attack. Use audit to get one.")
        return max(
            self.leakages.values(),
            key=lambda each: np.nan_to_num(each.attacks[0].promise),
        )

    @property
    def metrics(self) -> pd.DataFrame:
        """A row per model and metric, with the 95% interval."""
        performances = self.findings.performances if self.findings else []
        rows = {
            (each.model, name): vars(estimate)
            for each in performances
            for name, estimate in each.metrics.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def groups(self) -> pd.DataFrame:
        """A row per outcome, attribute and group, with its rates and impact ratio.

        The ends of each 95% interval are in columns that end in `_low` and `_high`.
        People who lack the attribute are the group "Unknown".
        """
        rows = [
            {
                "outcome": selection.outcome,
                "attribute": breakdown.attribute,
                "group": each.group,
                "people": each.n_people,
                "selected": each.n_selected,
                "left_out": each.is_left_out,
                **with_intervals(each.metrics),
            }
            for selection in (self.findings.selections if self.findings else [])
            for breakdown in selection.breakdowns
            for each in breakdown.with_unknown
        ]
        return pd.DataFrame(rows)

    @property
    def cost(self) -> pd.DataFrame:
        """A row per metric: the same model with and without its limits."""
        cost = self.findings.cost if self.findings else None
        rows = {
            name: {"limited": each.limited, "unlimited": each.unlimited}
            | with_intervals({"difference": each.difference})
            for name, each in (cost.changes if cost else {}).items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def importance(self) -> pd.Series:
        """Each column's share of the contributions to the decisions, largest first."""
        importance = self.findings.importance if self.findings else None
        return pd.Series(importance.shares if importance else {}, dtype=float)

    @property
    def periods(self) -> pd.DataFrame:
        """For an audit with `by`, a row per period. Intervals are as in `groups`."""
        return period_table(self.findings.periods if self.findings else [])

    @property
    def survival(self) -> pd.Series:
        """The share of each column of X that Z explains."""
        return pd.Series(self.findings.survival if self.findings else {}, dtype=float)

    @property
    def release(self) -> pd.DataFrame:
        """For a release, a row per column of `inverse_transform`.

        `kept` is its agreement with the true column, `moved` the change in its
        distribution, and `gap` how far it differs between groups. The same follow for
        the table with the attribute merely dropped. `handover` has the rest.
        """
        return self.handover.table if self.handover else pd.DataFrame()

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write everything but single rows as JSON. What is not known is null.

        Parameters
        ----------
        path : path-like, optional
            A file to write the text to.

        Returns
        -------
        str
        """
        parts = {
            name: value
            for name, value in vars(self).items()
            if name not in ("z_sample", "gallery")
        }
        return _written(json_text(parts), path)

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, show_rows: bool = False
    ) -> str:
        """Write one page that needs no network.

        Parameters
        ----------
        path : path-like, optional
            A file to write the text to.
        show_rows : bool, default=False
            Whether the page may show single rows and people's pictures.

        Returns
        -------
        str
        """
        # It loads matplotlib, which only the page needs.
        from fairneck.report.page import render

        return _written(render(self, show_rows), path)

    def __repr__(self) -> str:
        return "\n".join([self.verdict.headline, *self.verdict.sentences])

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        style = "width:100%;height:44rem;border:0"
        attributes = f'sandbox title="fairneck report" srcdoc="{page}" style="{style}"'
        return f"<iframe {attributes}></iframe>"


def origin() -> dict[str, Any]:
    libraries = ("fairneck", "torch", "scikit-learn", "lightgbm", "numpy", "pandas")
    return {
        "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "versions": {name: version(name) for name in libraries},
    }


def provenance(
    sample: Sample,
    seed: int,
    rows: dict[str, int],
    settings: Mapping[str, Any],
    pos_label: Any = None,
) -> dict[str, Any]:
    record = origin()
    if pos_label is not None:
        record["pos_label"] = str(pos_label)
    counts = {name: count for name, count in rows.items() if count}
    return record | {
        "data_sha256": sample.digest(),
        "rows": {"given": len(sample)} | counts,
        "settings": {
            name: repr(value)
            for name, value in settings.items()
            if _shapes_the_result(name, value)
        },
        "evaluation_seed": seed,
    }


def _shapes_the_result(name: str, value: Any) -> bool:
    is_unset = value is None or value is False or value == ()
    return not is_unset and name not in ("progress", "work_dir")


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with replacing(Path(path)) as draft:
            draft.write_text(text, encoding="utf-8")
    return text
