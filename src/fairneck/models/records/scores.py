"""Boosted scores, and the user's own."""

from typing import Literal

from fairneck.models.own.made_up_rows import MadeUpColumn
from fairneck.models.own.score import OwnScore, ScoreMap
from fairneck.models.own.sources import OwnEstimator, ScoreColumns
from fairneck.models.records.base import Array, ClassCount, Record
from fairneck.models.scores import Booster, Score, Scorer
from fairneck.models.trees import Trees


class TreesRecord(Record, frozen=True, tag="trees"):
    stands_for = Trees
    feature: Array
    low: Array
    high: Array
    rules_out: Array
    leaf_value: Array
    n_outputs: ClassCount
    leaf_rows: Array | None = None


class BoosterRecord(Record, frozen=True, tag="booster"):
    stands_for = Booster
    weight: Array
    bias: Array
    trees: TreesRecord
    encodings: list[Array] | None
    centre: Array | None = None


class ScoreRecord(Record, frozen=True, tag="score"):
    stands_for = Score
    name: str
    is_continuous: bool
    n_given_classes: ClassCount
    boosters: list[BoosterRecord]


class MadeUpColumnRecord(Record, frozen=True, tag="made-up column"):
    stands_for = MadeUpColumn
    name: str
    dtype: str
    cells: list[bool | int | float | str | None]


class OwnEstimatorRecord(Record, frozen=True, tag="own estimator"):
    stands_for = OwnEstimator
    kind: str
    is_frozen: bool
    columns: list[MadeUpColumnRecord]
    takes_array: bool
    has_names: bool
    method: Literal["predict_proba", "decision_function", "predict"]
    outputs: list[int]
    output_labels: list[str]
    answers: Array | None


class ScoreColumnsRecord(Record, frozen=True, tag="score columns"):
    stands_for = ScoreColumns
    names: list[str]
    stands_in_for: OwnEstimatorRecord | None


class ScoreMapRecord(Record, frozen=True, tag="score map"):
    stands_for = ScoreMap
    knots: Array
    values: Array
    shift: Array
    centre: float


class OwnScoreRecord(Record, frozen=True, tag="own score"):
    stands_for = OwnScore
    source: ScoreColumnsRecord | OwnEstimatorRecord
    calibrations: list[ScoreMapRecord]
    is_continuous: bool


class ScorerRecord(Record, frozen=True, tag="scorer"):
    stands_for = Scorer
    scores: list[ScoreRecord | OwnScoreRecord]
    reads_sensitive: bool
    is_routed: bool
    group_shares: Array | None = None
