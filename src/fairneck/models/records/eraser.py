"""An eraser and its moves."""

from fairneck.maths.flows import Bumps, Flow
from fairneck.maths.transport import Transport
from fairneck.models.eraser import Erasure, Guesser, Stage
from fairneck.models.records.base import Array, Record


class BumpsRecord(Record, frozen=True, tag="bumps"):
    stands_for = Bumps
    stretch: Array
    centres: Array


class GuesserRecord(Record, frozen=True, tag="guesser"):
    stands_for = Guesser
    bumps: BumpsRecord
    weight: Array
    bump_weight: Array
    bias: Array


class TransportRecord(Record, frozen=True, tag="transport"):
    stands_for = Transport
    shifts: Array
    maps: Array


class FlowRecord(Record, frozen=True, tag="flow"):
    stands_for = Flow
    bumps: BumpsRecord
    heights: Array
    shifts: Array


class StageRecord(Record, frozen=True, tag="stage"):
    stands_for = Stage
    transport: TransportRecord
    flows: list[FlowRecord]
    reads_sensitive: bool


class ErasureRecord(Record, frozen=True, tag="erasure"):
    stands_for = Erasure
    names: list[str]
    scales: Array
    guesser: GuesserRecord
    read: Array
    stages: list[StageRecord]
    write: Array
    offset: Array
