"""What a model's outputs on some rows prove about the difference between groups."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fairneck.data.contrasts import Contrast
from fairneck.data.roles import ATTACK
from fairneck.errors import InputError
from fairneck.maths.margins import (
    Floats,
    monte_carlo_margin,
    rate_gap_bound,
    sampling_margin,
)
from fairneck.maths.mixtures import held_out_gaps, separation
from fairneck.maths.rates import CONFIDENCE, largest_gap
from fairneck.neural.channel import Channel

MONTE_CARLO_SHARE = 0.1
_FIRST_LOOK_SHARE = 0.2
_DRAWS = 24_000
# Rows per group that an attacker learns from and is scored on, when a breach is to be shown.
_ATTACK_ROWS = 2000
MOST_CLASSES_FOR_ATTACK = 8


@dataclass(frozen=True)
class Finding:
    """Distances between the groups that differ most: on these very rows, and in their population."""

    observed: float
    at_least: float
    bound: float
    information: float = math.nan


class Evidence(Protocol):
    """About one view of a contrast, whose every cell must have rows."""

    def find(self, field: str, contrast: Contrast, delta: float) -> Finding:
        """The bound fails with probability at most `delta`, if the model never saw these rows."""

    def shows(
        self, field: str, contrast: Contrast, delta: float, distance: float
    ) -> bool:
        """If the groups are farther apart than `distance`, this is true with probability at most `delta`."""

    def on_these_rows(
        self,
        field: str,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        """The most that can be done with one of these rows, fitted or not, drawn evenly or by the `weights`."""


@dataclass(frozen=True)
class ChannelEvidence:
    """Bounds on total variation, which cover every function of sampled Z. `channel` is one model, in float64."""

    channel: Channel
    seed: int
    _estimates: dict[tuple[Contrast, int], tuple[Floats, Floats, float]] = (
        dataclasses.field(default_factory=dict)
    )

    def find(self, field: str, contrast: Contrast, delta: float) -> Finding:
        observed, error, information = self._estimate(
            contrast, _n_draws(contrast, _DRAWS), MONTE_CARLO_SHARE * delta
        )
        bound = _largest(observed + error + _margins(contrast, delta))
        return Finding(
            _largest(observed),
            min(self._at_least(contrast), _largest(observed)),
            bound,
            information,
        )

    def shows(
        self, field: str, contrast: Contrast, delta: float, distance: float
    ) -> bool:
        """A few draws settle a clear case. The two looks share the error allowed for Monte Carlo."""
        n_draws, margins = _n_draws(contrast, _DRAWS), _margins(contrast, delta)
        for draws, share in (
            (max(512, n_draws // 10), _FIRST_LOOK_SHARE),
            (n_draws, 1 - _FIRST_LOOK_SHARE),
        ):
            observed, error, _ = self._estimate(
                contrast, draws, share * MONTE_CARLO_SHARE * delta
            )
            if _largest(observed + error + margins) <= distance:
                return True
            if _largest(observed + margins) > distance + _largest(error) / 2:
                break
        return False

    def on_these_rows(
        self,
        field: str,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        n_draws = _n_draws(contrast, _DRAWS // 4)
        observed, variance, _ = self._simulate(contrast, n_draws, weights)
        return _largest(observed + monte_carlo_margin(variance, n_draws, delta))

    def _at_least(self, contrast: Contrast) -> float:
        """The observed distance is biased upward, so a breach is shown by a real attack on half of the rows."""
        n_strata, n_groups = contrast.shape
        delta = (1 - CONFIDENCE) / (n_strata * math.comb(n_groups, 2))
        generator = self._generator()
        at_least = 0.0
        for stratum, sizes in zip(contrast.members(), contrast.sizes, strict=True):
            if sizes.min() > 1:
                known = [self._take(rows[0::2][:_ATTACK_ROWS]) for rows in stratum]
                unknown = [self._take(rows[1::2][:_ATTACK_ROWS]) for rows in stratum]
                margins = sampling_margin(np.minimum(sizes // 2, _ATTACK_ROWS), delta)
                at_least = max(
                    at_least,
                    float(
                        (
                            held_out_gaps(known, unknown, generator).numpy() - margins
                        ).max()
                    ),
                )
        return at_least

    def _take(self, rows: NDArray[np.intp]) -> Channel:
        return self.channel.take(torch.from_numpy(rows))

    def _generator(self) -> torch.Generator:
        # Not the training seed itself, whose numbers the model has seen.
        return torch.Generator().manual_seed(self.seed ^ 0x5EED5EED)

    def _estimate(
        self, contrast: Contrast, n_draws: int, delta: float
    ) -> tuple[Floats, Floats, float]:
        if (key := (contrast, n_draws)) not in self._estimates:
            self._estimates[key] = self._simulate(contrast, n_draws)
        observed, variance, information = self._estimates[key]
        return observed, monte_carlo_margin(variance, n_draws, delta), information

    def _simulate(
        self, contrast: Contrast, n_draws: int, weights: Floats | None = None
    ) -> tuple[Floats, Floats, float]:
        generator = self._generator()
        strata = []
        for stratum in contrast.members():
            own = (
                None
                if weights is None
                else [torch.from_numpy(weights[rows]) for rows in stratum]
            )
            strata.append(
                separation(
                    [self._take(rows) for rows in stratum], n_draws, generator, own
                )
            )
        variance = torch.cat([each.variance for each in strata]).cpu().numpy()
        observed = torch.cat([each.total_variation for each in strata]).cpu().numpy()
        information = np.average(
            [float(each.information) for each in strata],
            weights=contrast.sizes.sum(axis=1),
        )
        return observed, variance, float(information)


def _n_draws(contrast: Contrast, in_all: int) -> int:
    """Small groups have a wide margin anyway, and gain nothing from many draws."""
    return int(
        np.clip(4 * contrast.sizes.min(), 1024, max(1024, in_all // contrast.shape[1]))
    )


def _margins(contrast: Contrast, delta: float) -> Floats:
    return np.stack(
        [
            sampling_margin(sizes, (1 - MONTE_CARLO_SHARE) * delta)
            for sizes in contrast.sizes
        ]
    )


def _largest(pairs: Floats) -> float:
    # A NaN must not pass for a small distance; 1 is always true.
    return float(
        np.nan_to_num(pairs[:, ~np.eye(pairs.shape[-1], dtype=bool)], nan=1)
        .max()
        .clip(max=1)
    )


@dataclass(frozen=True)
class DecisionEvidence:
    """Bounds on the gaps of a classifier's own decisions. `probabilities` is (rows, classes)."""

    probabilities: Floats

    def find(self, field: str, contrast: Contrast, delta: float) -> Finding:
        hits = self._hits(field, contrast)
        bound = observed = self.on_these_rows(field, contrast, delta)
        for by_event, sizes in zip(hits, contrast.sizes, strict=True):
            for event in by_event.T:
                bound = rate_gap_bound(event, sizes, delta, floor=bound)
        by_group = hits.transpose(1, 0, 2).reshape(contrast.shape[1], -1)
        at_least = largest_gap(
            by_group, np.repeat(contrast.sizes.T, hits.shape[-1], axis=1)
        ).low
        return Finding(observed, at_least, bound)

    def shows(
        self, field: str, contrast: Contrast, delta: float, distance: float
    ) -> bool:
        return self.find(field, contrast, delta).bound <= distance

    def on_these_rows(
        self,
        field: str,
        contrast: Contrast,
        delta: float,
        weights: Floats | None = None,
    ) -> float:
        n_classes = self.probabilities.shape[1]
        counts = contrast.count(self.probabilities.argmax(axis=1), n_classes, weights)
        with np.errstate(invalid="ignore"):
            rates = (
                counts @ events(field, n_classes).T / counts.sum(axis=-1, keepdims=True)
            )
        return float(np.ptp(rates, axis=1).max())

    def over_all_thresholds(self, contrast: Contrast, delta: float) -> float:
        """A bound on the gap at every threshold on every class's probability."""
        bounds = []
        for stratum, sizes in zip(contrast.members(), contrast.sizes, strict=True):
            for scores in self.probabilities.T:
                ranked = [np.sort(scores[rows]) for rows in stratum]
                # One group's share at or under a threshold leads another's most at one of its own scores.
                leads = np.array(
                    [
                        [
                            (_share_up_to(own, own) - _share_up_to(other, own)).max()
                            for other in ranked
                        ]
                        for own in ranked
                    ]
                )
                bounds.append(leads + sampling_margin(sizes, delta))
        return _largest(np.stack(bounds))

    def _hits(self, field: str, contrast: Contrast) -> NDArray[np.int64]:
        n_classes = self.probabilities.shape[1]
        return np.asarray(
            contrast.count(self.probabilities.argmax(axis=1), n_classes)
            @ events(field, n_classes).T
        )


def _share_up_to(ranked: Floats, thresholds: Floats) -> Floats:
    return np.searchsorted(ranked, thresholds, side="right") / len(ranked)


def events(field: str, n_classes: int) -> NDArray[np.int64]:
    """The sets of classes whose rates `field` compares, as (events, classes). An attacker may use any set."""
    if n_classes > 2 and field != ATTACK:
        return np.eye(n_classes, dtype=np.int64)
    if n_classes > MOST_CLASSES_FOR_ATTACK:
        raise InputError(
            f"A classifier's attacker_accuracy is bounded for up to {MOST_CLASSES_FOR_ATTACK} classes, not "
            f"{n_classes}. Merge classes, or use FairEncoder."
        )
    return (np.arange(2, max(3, 2**n_classes), 2)[:, None] >> np.arange(n_classes)) & 1
