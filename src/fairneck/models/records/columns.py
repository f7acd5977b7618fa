"""How X, the target and the attributes are read, and what is kept of their rows."""

from typing import Any, Literal

import msgspec

from fairneck.data.attributes import Attribute
from fairneck.data.histograms import Histograms, Profile
from fairneck.data.overlap import Sketch
from fairneck.data.roles import Roles
from fairneck.data.schema import Column, Schema
from fairneck.data.variables import Variable
from fairneck.models.images import Architecture, ImageReader
from fairneck.models.readers import TableReader
from fairneck.models.records.base import (
    Array,
    ClassCount,
    Count,
    NotNegative,
    Positive,
    Record,
)


class ColumnRecord(Record, frozen=True, tag="column"):
    stands_for = Column
    name: str
    kind: Literal["number", "date", "category", "ignored"]
    note: str
    mean: float
    scale: Positive
    has_gaps: bool
    categories: list[str]
    reach: float
    rare_share: NotNegative
    spellings: dict[str, int]
    is_rounded: bool


class SchemaRecord(Record, frozen=True, tag="schema"):
    stands_for = Schema
    columns: list[ColumnRecord]
    has_names: bool


class VariableRecord(Record, frozen=True, tag="variable"):
    stands_for = Variable
    name: str
    keys: list[str]
    labels: list[bool | int | float | str]
    edges: list[float] | None
    mean: float
    scale: Positive


class AttributeRecord(Record, frozen=True, tag="attribute"):
    stands_for = Attribute
    variables: list[VariableRecord]
    combinations: list[list[int]]


class RolesRecord(Record, frozen=True, tag="roles"):
    stands_for = Roles
    target: AttributeRecord | None
    sensitive: AttributeRecord | None
    private: AttributeRecord | None
    favourable: ClassCount | None = None
    separately: bool = False
    small_groups: dict[str, list[str]] = msgspec.field(default_factory=dict)


class TableReaderRecord(Record, frozen=True, tag="table"):
    stands_for = TableReader


class ArchitectureRecord(Record, frozen=True, tag="architecture"):
    stands_for = Architecture
    name: str
    arguments: dict[str, Any]
    size: Count
    mean: list[float]
    scale: list[float]


class ImageReaderRecord(Record, frozen=True, tag="images"):
    stands_for = ImageReader
    architecture: ArchitectureRecord
    weights: dict[str, Array]
    column: str


class SketchRecord(Record, frozen=True, tag="sketch"):
    stands_for = Sketch
    counters: Array
    chance_rate: NotNegative


class HistogramsRecord(Record, frozen=True, tag="histograms"):
    stands_for = Histograms
    edges: Array
    codes: list[Array]
    number_counts: Array
    category_counts: list[Array]


class ProfileRecord(Record, frozen=True, tag="profile"):
    stands_for = Profile
    inputs: HistogramsRecord
    outputs: HistogramsRecord | None
