"""The ways back from Z to a table or an image."""

from typing import Annotated, Literal

import msgspec

from fairneck.data.domains import Grid, Labels, Numbers
from fairneck.data.pieces import Pieces
from fairneck.models.decoder import (
    DrawnColumn,
    ImageAverager,
    Link,
    MeanColumns,
    TableDecoder,
)
from fairneck.models.images import Painter
from fairneck.models.readout import Curves, Levels
from fairneck.models.records.base import Array, Count, Positive, Record


class LevelsRecord(Record, frozen=True, tag="levels"):
    stands_for = Levels
    values: Array


class CurvesRecord(Record, frozen=True, tag="curves"):
    stands_for = Curves
    centre: Array
    whitening: Array


class PiecesRecord(Record, frozen=True, tag="pieces"):
    stands_for = Pieces
    low: Array
    high: Array
    shares: Array
    bins: Array


class LabelsRecord(Record, frozen=True, tag="labels"):
    stands_for = Labels
    name: str
    dtype: str
    pieces: PiecesRecord
    labels: list[bool | int | float | str | None]
    order: list[Count]
    is_ordered: bool


class GridRecord(Record, frozen=True, tag="grid"):
    stands_for = Grid
    decimals: Annotated[int, msgspec.Meta(ge=0, le=15)]
    origin: Count
    step: Count


class NumbersRecord(Record, frozen=True, tag="numbers"):
    stands_for = Numbers
    name: str
    dtype: str
    pieces: PiecesRecord
    grid: GridRecord
    date_format: str


class LinkRecord(Record, frozen=True, tag="link"):
    stands_for = Link
    source: Count
    log_factors: Array


class DrawnColumnRecord(Record, frozen=True, tag="drawn column"):
    stands_for = DrawnColumn
    domain: LabelsRecord | NumbersRecord
    weight: Array
    places: Array
    place_sharpness: Positive
    chance_sharpness: Positive
    bias: Array
    links: list[LinkRecord]


class MeanColumnsRecord(Record, frozen=True, tag="mean columns"):
    stands_for = MeanColumns
    names: list[str]
    dtypes: list[str]
    weight: Array
    low: Array
    high: Array


class TableDecoderRecord(Record, frozen=True, tag="table decoder"):
    stands_for = TableDecoder
    basis: LevelsRecord | CurvesRecord
    names: list[str]
    drawn: list[DrawnColumnRecord]
    means: MeanColumnsRecord | None


class ImageAveragerRecord(Record, frozen=True, tag="image averager"):
    stands_for = ImageAverager
    basis: LevelsRecord | CurvesRecord
    weight: Array


class PainterRecord(Record, frozen=True, tag="painter"):
    stands_for = Painter
    weights: dict[str, Array]
    latent: Count
    image_size: Count
    given: Literal["sensitive", "private", ""]
    n_given: Count
    pseudo_inputs: Array | None
