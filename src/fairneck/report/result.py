"""The result of an audit, a fit or a sweep."""

import dataclasses
import html
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Verdict
from fairneck.data.sample import Sample
from fairneck.evaluation.audit import Findings, Leakage
from fairneck.io.atomic import replacing


@dataclass(frozen=True)
class Glimpse:
    """Some scoring rows' Z and labels, kept in memory for the picture. They are never written."""

    z: NDArray[np.float32]
    labels: dict[str, NDArray[np.object_]]


@dataclass(frozen=True)
class Gallery:
    """Images by the attribute value that the decoder was given. Reconstructions show real people."""

    generated: dict[str, NDArray[np.uint8]]
    reconstructed: dict[str, NDArray[np.uint8]]


@dataclass(frozen=True, repr=False)
class Report:
    """What was measured (`findings`, `table`) is kept apart from what was proven (`certificate`)."""

    title: str
    verdict: Verdict
    provenance: dict[str, Any]
    findings: Findings | None = None
    certificate: Certificate | None = None
    table: pd.DataFrame | None = None
    columns: dict[str, str] = field(default_factory=dict)
    history: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    glimpse: Glimpse | None = None
    gallery: Gallery | None = None

    @property
    def leakages(self) -> dict[str, Leakage]:
        """By role: "sensitive" and "private"."""
        return self.findings.leakages if self.findings else {}

    @property
    def leakage(self) -> Leakage:
        """Of the attribute that leaks most."""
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
    def survival(self) -> pd.Series:
        """The share of each column of X that Z explains."""
        return pd.Series(self.findings.survival if self.findings else {}, dtype=float)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Everything but single rows. What is not known is null."""
        parts = {
            each.name: getattr(self, each.name)
            for each in dataclasses.fields(self)
            if each.name not in ("glimpse", "gallery")
        }
        return _written(json.dumps(plain(parts), indent=1, allow_nan=False), path)

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, show_rows: bool = False
    ) -> str:
        """One page that needs no network. It shows no person's row or picture unless `show_rows` is set."""
        from fairneck.report.page import (
            render,
        )  # Loads matplotlib, which only the page needs.

        return _written(render(self, show_rows), path)

    def __repr__(self) -> str:
        return "\n".join([self.verdict.headline, *self.verdict.sentences])

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        style = "width:100%;height:44rem;border:0"
        return f'<iframe sandbox title="fairneck report" srcdoc="{page}" style="{style}"></iframe>'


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
    settings: Mapping[str, Any] | None,
    pos_label: Any = None,
) -> dict[str, Any]:
    favourable = {} if pos_label is None else {"pos_label": str(pos_label)}
    return (
        origin()
        | favourable
        | {
            "data_sha256": sample.digest(),
            "rows": {"given": len(sample)}
            | {name: count for name, count in rows.items() if count},
            "settings": {
                name: repr(value)
                for name, value in (settings or {}).items()
                if value is not None
                and value is not False
                and value != ()
                and name not in ("progress", "work_dir")
            },
            "evaluation_seed": seed,
        }
    )


def plain(value: Any) -> Any:
    """`value` in the types of JSON."""
    if isinstance(value, Certificate):
        value = value.to_dict()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with replacing(Path(path)) as draft:
            draft.write_text(text, encoding="utf-8")
    return text
