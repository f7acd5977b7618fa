"""What real attackers achieve. They learn on some rows, are chosen on others, and are scored on a third set."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from fairneck.data.attributes import UNKNOWN, Groups
from fairneck.data.sample import Rows
from fairneck.evaluation.confusion import CONFIDENCE, Estimate
from fairneck.evaluation.learners import ATTACKERS, Floats, Matrix, fit_classifier

_ALL_PAIRS_AMONG = 8
_Z = float(ndtri((1 + CONFIDENCE) / 2))


@dataclass(frozen=True)
class Sides:
    """Rows in random order, with each person on one side. `choosing` and `scoring` have one row per person."""

    learning: Rows
    choosing: Rows
    scoring: Rows

    @property
    def training(self) -> Rows:
        return np.concatenate([self.learning, self.choosing])


@dataclass(frozen=True)
class Attack:
    """One attacker on the two groups that it tells apart best. Chance is 0.5 on both measures."""

    attacker: str
    groups: list[str]
    auc: Estimate
    balanced_accuracy: Estimate
    promise: float


def attack(
    inputs: Matrix, groups: Groups, sides: Sides, seed: int, attackers: tuple[str, ...] = ATTACKERS
) -> list[Attack]:
    """The strongest comes first. It is picked without the scoring rows, so its figures are not inflated."""
    learning, choosing, scoring = (
        rows[groups.codes[rows] != UNKNOWN] for rows in (sides.learning, sides.choosing, sides.scoring)
    )
    on_all_sides = np.min([groups.take(rows).sizes for rows in (learning, choosing, scoring)], axis=0) > 0
    by_size = [int(group) for group in np.argsort(-groups.sizes, kind="stable") if on_all_sides[group]]
    pairs = [
        *combinations(by_size[:_ALL_PAIRS_AMONG], 2),
        *((by_size[0], group) for group in by_size[_ALL_PAIRS_AMONG:]),
    ]
    if not pairs:
        undefined = Estimate(math.nan, undefined="fewer than two groups have rows to learn from and to score on")
        return [Attack(name, [], undefined, undefined, math.nan) for name in attackers]
    attacks = []
    for name in attackers:
        predict = fit_classifier(name, inputs[learning], groups.codes[learning], len(groups.names), seed)
        choice, score = ((np.log(predict(inputs[rows]) + 1e-12), groups.codes[rows]) for rows in (choosing, scoring))
        # An attacker far below chance has only to swap its answers, so each pair is tried both ways.
        promise, pair, sign = max(
            (auc(*_scores(*choice, pair, sign)).low, pair, sign) for pair in pairs for sign in (1, -1)
        )
        first, second = _scores(*score, pair, sign)
        threshold = _best_threshold(*_scores(*choice, pair, sign))
        names = [groups.names[group] for group in pair]
        attacks.append(
            Attack(name, names, auc(first, second), _balanced_accuracy(first > threshold, second <= threshold), promise)
        )
    return sorted(attacks, key=lambda each: -each.promise)


def _scores(log_probabilities: Floats, codes: Rows, pair: tuple[int, int], sign: int) -> tuple[Floats, Floats]:
    odds = sign * (log_probabilities[:, pair[0]] - log_probabilities[:, pair[1]])
    return odds[codes == pair[0]], odds[codes == pair[1]]


def auc(first: Floats, second: Floats) -> Estimate:
    """The chance that a score of `first` tops one of `second`, with DeLong's variance in a Wilson interval."""
    ranks = rankdata(np.concatenate([first, second]))
    above = (ranks[: len(first)] - rankdata(first)) / len(second)
    below = (ranks[len(first) :] - rankdata(second)) / len(first)
    return _wilson(float(above.mean()), above.var() / len(first) + below.var() / len(second), len(first), len(second))


def _balanced_accuracy(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> Estimate:
    variance = (first.var() / len(first) + second.var() / len(second)) / 4
    return _wilson(float(first.mean() + second.mean()) / 2, variance, len(first), len(second))


def _wilson(value: float, variance: float, n_first: int, n_second: int) -> Estimate:
    # A few rows can show no variance by luck, so they never count for more than their number allows.
    most = 3 / (1 / n_first + 1 / n_second)
    size = min(most, value * (1 - value) / variance) if variance > 0 else most / 3
    centre = (value + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * math.sqrt(value * (1 - value) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return Estimate(value, max(0.0, centre - reach), min(1.0, centre + reach))


def _best_threshold(first: Floats, second: Floats) -> float:
    cuts = np.unique(np.concatenate([first, second]))
    shares = [np.searchsorted(np.sort(scores), cuts, side="right") / len(scores) for scores in (first, second)]
    best = int((shares[1] - shares[0]).argmax())
    return float(cuts[best : best + 2].mean())
