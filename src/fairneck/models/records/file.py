"""The whole file, with its certificate."""

from typing import Any, Literal

import msgspec

from fairneck.certificates.certificate import Certificate
from fairneck.models.fitted import Fitted
from fairneck.models.records.base import Array, Count, Figures, NotNegative, Record
from fairneck.models.records.columns import (
    ImageReaderRecord,
    ProfileRecord,
    RolesRecord,
    SchemaRecord,
    SketchRecord,
    TableReaderRecord,
)
from fairneck.models.records.decoders import (
    ImageAveragerRecord,
    PainterRecord,
    TableDecoderRecord,
)
from fairneck.models.records.eraser import ErasureRecord
from fairneck.models.records.models import (
    CodebookRecord,
    GaussianRecord,
    GradedRecord,
    ProbeRecord,
    RegressionRecord,
    RuleRecord,
)


class CertificateRecord(Record, frozen=True, tag="certificate"):
    stands_for = Certificate
    bounds: Figures
    confidence: float
    covers: Literal["representation", "decisions", "predictions"]
    n_rows: Count
    limits: Figures
    undefined: dict[str, str]
    observed: Figures
    fitted_rows: Figures
    group_sizes: dict[str, dict[str, Count]]
    left_out: dict[str, Count]
    information: Figures
    any_threshold: Figures
    attributes: dict[str, str]
    at_least: Figures
    weighted: Figures
    n_repeats: Count
    covers_probabilities: bool
    n_classes: Count
    pos_label: str = ""
    selection_rate: float | None = None
    selected: float | None = None
    class_weight: Figures = msgspec.field(default_factory=dict)
    small_groups: dict[str, Figures] = msgspec.field(default_factory=dict)
    conditions: list[str] = msgspec.field(default_factory=list)


class FittedRecord(Record, frozen=True, tag="fitted"):
    stands_for = Fitted
    reader: TableReaderRecord | ImageReaderRecord
    schema: SchemaRecord
    roles: RolesRecord
    model: (
        GaussianRecord
        | ProbeRecord
        | RuleRecord
        | GradedRecord
        | RegressionRecord
        | ErasureRecord
        | CodebookRecord
    )
    painter: PainterRecord | None
    fingerprint: str
    id_column: str | None
    certificate: CertificateRecord | None
    sketch: SketchRecord
    seed: Count
    rows: dict[str, Count]
    collapsed: bool
    history: dict[str, Array]
    certifying_shares: list[NotNegative]
    choosing_sketch: SketchRecord | None
    profile: ProfileRecord | None = None
    decoder: TableDecoderRecord | ImageAveragerRecord | None = None


class FileRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`parameters` are the estimator's public settings.

    An objective is its own settings, with its name as "type".
    """

    parameters: dict[str, Any]
    fitted: FittedRecord
