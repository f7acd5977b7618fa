"""Classifiers, regressors and encoders."""

from typing import Literal

from fairneck.models.calibration import ByDecision, Curve, Tempering
from fairneck.models.codebook import Codebook, Locator
from fairneck.models.features import Features
from fairneck.models.gaussian import GaussianEncoder, Layer, Probe
from fairneck.models.records.base import (
    Array,
    Count,
    Figures,
    NotNegative,
    Positive,
    Record,
)
from fairneck.models.records.columns import VariableRecord
from fairneck.models.records.scores import ScorerRecord
from fairneck.models.regression import Regression
from fairneck.models.rule import GradedEncoder, Pricing, Rule


class PricingRecord(Record, frozen=True, tag="pricing"):
    stands_for = Pricing
    utility: Array
    offset: Array
    prices: dict[str, Array]


class CurveRecord(Record, frozen=True, tag="curve"):
    stands_for = Curve
    stakes: Positive
    knots: Array
    values: Array


class TemperingRecord(Record, frozen=True, tag="tempering"):
    stands_for = Tempering
    scale: Array
    shift: Array
    floor: NotNegative
    power: Positive


class ByDecisionRecord(Record, frozen=True, tag="by decision"):
    stands_for = ByDecision
    shares: Array


class RuleRecord(Record, frozen=True, tag="rule"):
    stands_for = Rule
    scorer: ScorerRecord
    pricing: PricingRecord
    calibration: CurveRecord | TemperingRecord | ByDecisionRecord
    unlimited: PricingRecord | None = None


class RegressionRecord(Record, frozen=True, tag="regression"):
    stands_for = Regression
    scorer: ScorerRecord
    pricing: PricingRecord
    edges: Array
    slopes: Array
    unlimited: PricingRecord


class GradedRecord(Record, frozen=True, tag="graded"):
    stands_for = GradedEncoder
    scorer: ScorerRecord
    pricing: PricingRecord
    values: Array


class FeaturesRecord(Record, frozen=True, tag="features"):
    stands_for = Features
    knots: list[list[float]]
    with_gaps: list[Count]
    class_counts: list[Count]
    clip: Positive


class LocatorRecord(Record, frozen=True, tag="locator"):
    stands_for = Locator
    inputs: FeaturesRecord
    weight: Array
    target_scales: Figures
    centre: Array
    scorer: ScorerRecord
    targets: list[VariableRecord]


class CodebookRecord(Record, frozen=True, tag="codebook"):
    stands_for = Codebook
    locator: LocatorRecord
    pricing: PricingRecord
    values: Array


class LayerRecord(Record, frozen=True, tag="layer"):
    stands_for = Layer
    weight: Array
    bias: Array


class GaussianRecord(Record, frozen=True, tag="gaussian"):
    stands_for = GaussianEncoder
    inputs: FeaturesRecord | LocatorRecord | ScorerRecord
    layers: list[LayerRecord]
    activation: Literal["relu", "tanh"]
    ceiling: float
    blur: NotNegative
    scale: Positive
    reads_sensitive: bool
    noise: Literal["gaussian", "additive", "propagated"]
    log_variance: Array | None
    input_noise: Array | None


class ProbeRecord(Record, frozen=True, tag="probe"):
    stands_for = Probe
    encoder: GaussianRecord
    weight: Array
    bias: Array
