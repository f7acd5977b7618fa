"""What a report holds, apart from how it is written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Verdict
from fairneck.evaluation.audit import Findings, Leakage


@dataclass(frozen=True)
class ZSample:
    """Some scoring rows' Z and labels, for the pictures. They are never written."""

    z: NDArray[Any]
    labels: dict[str, NDArray[np.object_]]

    @property
    def has_levels(self) -> bool:
        """One column is kept only if it has few values. It gets bars, not a map."""
        return bool(self.z.shape[1] == 1)


@dataclass(frozen=True)
class Gallery:
    """Images by the attribute value that the decoder was given.

    Reconstructions show real people.
    """

    generated: dict[str, NDArray[np.uint8]]
    reconstructed: dict[str, NDArray[np.uint8]]


@dataclass(frozen=True, repr=False)
class Contents:
    """The fields of `Report`, which describes them."""

    title: str
    verdict: Verdict
    provenance: dict[str, Any]
    findings: Findings | None = None
    certificate: Certificate | None = None
    table: pd.DataFrame | None = None
    columns: dict[str, str] = field(default_factory=dict)
    history: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    z_sample: ZSample | None = None
    gallery: Gallery | None = None

    @property
    def leakages(self) -> dict[str, Leakage]:
        """What attackers achieved, by role: "sensitive" and "private"."""
        return self.findings.leakages if self.findings else {}
