"""What real attackers achieve.

They learn on some rows, are chosen on others, and are scored on a third set.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fairneck.criteria import Comparison
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.sample import Rows
from fairneck.data.variables import UNKNOWN
from fairneck.evaluation.counting import worst_of
from fairneck.evaluation.exposure import Exposure
from fairneck.evaluation.learners import Matrix, fit_classifier
from fairneck.maths.margins import Floats
from fairneck.maths.rates import CONFIDENCE, Estimate

ATTACKERS = (
    "linear",
    "boosted trees",
    "nearest neighbours",
    "neural network",
    "single column",
    "text",
    "kernel",
)

# An interval reaches this many standard errors to each side.
STANDARD_ERRORS = float(ndtri((1 + CONFIDENCE) / 2))
# These bound the cost of trying cuts of every column.
_CUT_ROWS = 20_000
_CUTS = 32


@dataclass(frozen=True)
class Sides:
    """Rows in random order, with each person on one side.

    `choosing` and `scoring` have one row per person.
    """

    learning: Rows
    choosing: Rows
    scoring: Rows

    @property
    def training(self) -> Rows:
        return np.concatenate([self.learning, self.choosing])


@dataclass(frozen=True)
class Attack:
    """One attacker on the two groups that it tells apart best.

    Chance is 0.5 on both measures. `promise` is the low end of its AUC on the choosing
    rows, by which attackers are ranked.
    """

    attacker: str
    groups: list[str]
    auc: Estimate
    balanced_accuracy: Estimate
    promise: float


@dataclass(frozen=True)
class _Trial:
    """An attack on one pair of groups, with each group's rows and how many of them it
    took for the first group.
    """

    attack: Attack
    flagged: tuple[int, int]
    sizes: tuple[int, int]


@dataclass(frozen=True)
class Attackers:
    """Every attacker, on every pair of groups."""

    exposure: Exposure
    sides: Sides
    seed: int
    names: tuple[str, ...] = ATTACKERS
    _done: dict[bytes, list[_Trial]] = field(default_factory=dict)

    def on(self, *groupings: Groups) -> list[Attack]:
        """The strongest comes first.

        It is picked without the scoring rows, so its figures are not inflated.
        """
        attacks = sorted(
            (trial.attack for groups in groupings for trial in self._trials(groups)),
            key=lambda each: -each.promise,
        )
        if not attacks:
            reason = "fewer than two groups have rows to learn from and to score on"
            undefined = Estimate(math.nan, undefined=reason)
            return [
                Attack(name, [], undefined, undefined, math.nan)
                for name in self._usable
            ]
        best: dict[str, Attack] = {}
        for attack in attacks:
            best.setdefault(attack.attacker, attack)
        return list(best.values())

    def worst_gap(
        self, contrast: Contrast, comparison: Comparison, n_looks: int = 1
    ) -> Estimate:
        """The largest gap in the rate of any attacker's answer, between any two groups
        of a stratum. The low end pays for `n_looks` such gaps.
        """
        trials = [
            trial for groups in _comparisons(contrast) for trial in self._trials(groups)
        ]
        gap = Estimate(math.nan)
        if trials:
            flagged = np.array([each.flagged for each in trials]).T
            sizes = np.array([each.sizes for each in trials]).T
            if not comparison.is_within_total_variation:
                # The two answers differ by as much, but not in the same ratio.
                flagged = np.hstack([flagged, sizes - flagged])
                sizes = np.hstack([sizes, sizes])
            gap = comparison.estimate(flagged, sizes, n_looks * flagged.size)
        return replace(gap, undefined=self._why_incomplete(contrast))

    def worst_auc(self, contrast: Contrast) -> Estimate:
        """The low end is that of the attack chosen beforehand, since the best of many
        looks good by chance.
        """
        chosen = worst_of([self.on(groups)[0].auc for groups in _comparisons(contrast)])
        every = worst_of(
            [
                trial.attack.auc
                for groups in _comparisons(contrast)
                for trial in self._trials(groups)
            ]
        )
        return Estimate(
            every.value, chosen.low, every.high, self._why_incomplete(contrast)
        )

    @property
    def _usable(self) -> list[str]:
        applies = {
            "text": self.exposure.text is not None,
            # It is slow, and leads only where many columns each tell a little.
            "kernel": self.exposure.is_embedding,
        }
        return [name for name in self.names if applies.get(name, True)]

    def _is_on_all_sides(self, groups: Groups) -> NDArray[np.bool_]:
        sides = (self.sides.learning, self.sides.choosing, self.sides.scoring)
        return np.asarray(np.all([groups.take(rows).sizes for rows in sides], axis=0))

    def _why_incomplete(self, contrast: Contrast) -> str:
        cells = [view.cells for view in contrast.views]
        unseen = [
            each.names[at]
            for each in cells
            for at in np.flatnonzero(~self._is_on_all_sides(each))
        ]
        return contrast.why_undefined() or (
            f"{'; '.join(unseen[:5])} has too few rows to attack" if unseen else ""
        )

    def _trials(self, groups: Groups) -> list[_Trial]:
        key = groups.codes.tobytes() + repr(groups.names).encode()
        if key not in self._done:
            present = np.flatnonzero(self._is_on_all_sides(groups)).tolist()
            names = self._usable if len(present) > 1 else []
            self._done[key] = [
                trial for name in names for trial in self._attack(name, groups, present)
            ]
        return self._done[key]

    def _attack(self, name: str, groups: Groups, present: list[int]) -> list[_Trial]:
        predict = self._learn(name, groups)

        def scores_by_group(rows: Rows) -> dict[int, Floats]:
            rows = rows[groups.codes[rows] != UNKNOWN]
            scores = np.log(predict(rows) + 1e-12)
            return {group: scores[groups.codes[rows] == group] for group in present}

        choosing = scores_by_group(self.sides.choosing)
        scoring = scores_by_group(self.sides.scoring)
        trials = []
        for a, b in combinations(present, 2):
            seen = [choosing[group][:, a] - choosing[group][:, b] for group in (a, b)]
            new = [scoring[group][:, a] - scoring[group][:, b] for group in (a, b)]
            trials.append(_trial(name, [groups.names[a], groups.names[b]], seen, new))
        return trials

    def _learn(self, name: str, groups: Groups) -> Callable[[Rows], Floats]:
        rows = self.sides.learning[groups.codes[self.sides.learning] != UNKNOWN]
        inputs = self.exposure.text if name == "text" else self.exposure.numbers
        if name == "single column":
            inputs = _best_cuts(inputs, groups, rows[:_CUT_ROWS])
        learner = "linear" if name in ("text", "single column") else name
        predict = fit_classifier(
            learner, inputs[rows], groups.codes[rows], len(groups.names), self.seed
        )
        return lambda chosen: predict(inputs[chosen])


def _comparisons(contrast: Contrast) -> list[Groups]:
    """The groups of each stratum of each view, with all other rows unknown."""
    if contrast.strata is None:
        return [view.groups for view in contrast.views]
    return [
        Groups(
            np.where(contrast.strata.codes == stratum, view.groups.codes, UNKNOWN),
            view.groups.names,
        )
        for view in contrast.views
        for stratum in range(contrast.shape[0])
    ]


def _best_cuts(inputs: Matrix, groups: Groups, rows: Rows) -> Matrix:
    """For each group, the one cut of one column that best sets it apart.

    Many idle columns cannot hide that one.
    """
    if not inputs.shape[1]:
        return inputs
    learning = inputs[rows]
    members = groups.take(rows).indicators.T
    sizes = members.sum(axis=1, keepdims=True)
    n_others = len(rows) - sizes
    own_less_others = members / sizes.clip(1) - (1 - members) / n_others.clip(1)
    ranks = np.linspace(0, len(rows) - 1, _CUTS, endpoint=False).astype(np.intp)
    cuts = np.sort(learning, axis=0)[ranks]
    gaps = np.stack(
        [abs(own_less_others @ (learning > cut).astype(np.float32)) for cut in cuts],
        axis=1,
    )
    levels, columns = np.unravel_index(
        gaps.reshape(len(gaps), -1).argmax(axis=1), cuts.shape
    )
    return np.asarray(inputs[:, columns] > cuts[levels, columns], dtype=np.float32)


def _trial(
    attacker: str, names: list[str], seen: list[Floats], new: list[Floats]
) -> _Trial:
    """The two groups' scores on the choosing rows set the direction and the threshold
    for the scoring rows.
    """
    chosen = auc(*seen)
    # An attacker far below chance has only to swap its answers.
    sign = 1 if chosen.value >= 0.5 else -1
    promise = chosen.low if sign == 1 else 1 - chosen.high
    threshold, is_above = _best_threshold(*seen)
    first, second = ((scores > threshold) == is_above for scores in new)
    variance = (first.var() / len(first) + second.var() / len(second)) / 4
    balanced_accuracy = _wilson(
        float(1 + first.mean() - second.mean()) / 2, variance, len(first), len(second)
    )
    attack = Attack(
        attacker, names, auc(sign * new[0], sign * new[1]), balanced_accuracy, promise
    )
    return _Trial(
        attack, (int(first.sum()), int(second.sum())), (len(first), len(second))
    )


def auc(first: Floats, second: Floats) -> Estimate:
    """The chance that a score of `first` tops one of `second`, with DeLong's variance
    in a Wilson interval.
    """
    first = np.sort(first)
    second = np.sort(second)
    above = _share_below(second, first)
    below = _share_below(first, second)
    return _wilson(
        float(above.mean()),
        above.var() / len(first) + below.var() / len(second),
        len(first),
        len(second),
    )


def _share_below(ranked: Floats, scores: Floats) -> Floats:
    """A tie counts half."""
    return (
        ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")
    ) / (2 * len(ranked))


def _wilson(value: float, variance: float, n_first: int, n_second: int) -> Estimate:
    # A few rows can show no variance by luck, so they never count for more than their
    # number allows.
    most = 3 / (1 / n_first + 1 / n_second)
    size = min(most, value * (1 - value) / variance) if variance > 0 else most / 3
    pull = STANDARD_ERRORS**2 / size
    centre = (value + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return Estimate(value, max(0.0, centre - reach), min(1.0, centre + reach))


def _best_threshold(first: Floats, second: Floats) -> tuple[float, bool]:
    """Where the groups' shares differ most, and whether it is the first group that lies
    above.
    """
    cuts = np.unique(np.concatenate([first, second]))
    shares = [
        np.sort(scores).searchsorted(cuts, "right") / len(scores)
        for scores in (first, second)
    ]
    leads = shares[1] - shares[0]
    best = int(abs(leads).argmax())
    return float(cuts[best : best + 2].mean()), bool(leads[best] >= 0)
