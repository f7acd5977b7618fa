"""Codebooks of ever more levels, laid out without the certifying rows.

This is Lloyd's algorithm, with prices. A row takes the nearest centre, less a price for
each group that it is likely to be in; the prices make the groups alike on every level;
and each centre moves to the mean of its rows. A codebook grows by splitting its widest
levels (Linde, Buzo and Gray, 1980).

Chance makes the groups differ a little on every level, and the test must charge for
that. So the certifying rows set how many levels there can be.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf

from fairneck.budget.constraints import Constraints
from fairneck.budget.located import Candidate, Located, View
from fairneck.budget.pricing import Pricer
from fairneck.budget.scored import level_sums
from fairneck.criteria import MOST_OUTCOMES_IN_SETS
from fairneck.data.pieces import LEAST_PEOPLE
from fairneck.data.variables import UNKNOWN
from fairneck.maths.margins import (
    Floats,
    inverse_sums,
    sampling_margin,
    standard_errors_charged,
)
from fairneck.models.codebook import Codebook
from fairneck.models.rule import Pricing

# More levels would take long to price, and a noisy Z serves where rows allow more.
_MOST_LEVELS = 128
# A centre that rests on fewer scored rows is mostly their luck.
_ROWS_PER_LEVEL = 4 * LEAST_PEOPLE
# The sizes that are tried, as shares of the one at which chance fills the limit.
_SIZE_SHARES = (0.02, 0.04, 0.08, 0.15, 0.26, 0.4, 0.52, 0.64, 0.76, 0.88, 1.0)
_LLOYD_STEPS = 3
# The largest few codebooks are tried with looser prices too: with gaps of these
# multiples of the room that they leave. Few levels use all of theirs.
_LOOSENED_SIZES = 3
_LOOSENINGS = (0.5, 0.8, 1.1, 1.5, 2.2)
# Candidates that are foreseen to use this much of a limit have no chance.
_HOPELESS_USE = 1.08
# The utility is this many times one level's standard error. The pricer's ridge then
# leaves gaps of about a standard error, which cost much to close and little to keep.
_UTILITY_PER_ERROR = 500.0
# If a limit is then out of reach, and the gaps are this many times those of chance, the
# utility counts for less beside the prices: by this factor, and at most by that one.
_OPEN_GAPS = 1.2
_FIRMER = 4.0
_FIRMEST = 16.0
# The true groups count at least this much beside the scores, in a level's rates.
_LEAST_TRUST = 0.3
# Prices follow the scored rows' luck. It adds this share of their variance to a gap.
_LUCK_PRICED_IN = 0.8
# A normal variable's mean size, in standard deviations.
_MEAN_SIZE = math.sqrt(2 / math.pi)
_WIDTH_OF_Z = 8

Levels = NDArray[np.intp]


def codebooks(located: Located, width: int | None) -> list[Candidate]:
    """`width` is that of Z."""
    grower = _Grower(located, width)
    views = located.views
    candidates = []
    with_room = []
    state = grower.first()
    for size in grower.sizes():
        n_before = len(state.centres)
        state = grower.grown(state, size)
        # Rows that are all alike cannot be split further.
        if len(state.centres) <= n_before:
            break
        candidates.append(grower.candidate(state))
        while candidates[-1].use(views) > 1 and grower.can_firm(state, candidates[-1]):
            grower = replace(grower, firmness=grower.firmness * _FIRMER)
            state = grower.settled(state)
            candidates.append(grower.candidate(state))
        if candidates[-1].use(views) > _HOPELESS_USE:
            break
        if candidates[-1].use(views) < 1:
            with_room.append((grower, state))
    if not all(view.is_lowest for view in views):
        for grower, state in with_room[::-2][:_LOOSENED_SIZES]:
            candidates += grower.loosened(state)
    return candidates


def affordable_levels(located: Located) -> float:
    """With so many, chance and the margin alone fill the tightest limit."""
    counts = []
    for view in located.views:
        room = view.planned_distance - _margins(view, _MOST_LEVELS, located.delta)
        by_chance = _MEAN_SIZE * np.sqrt(_variances(view)) / 2
        is_pair = ~np.eye(len(room), dtype=bool)
        counts.append(1 + float((room.clip(0) / by_chance)[is_pair].min()) ** 2)
    return min(counts)


@dataclass(frozen=True)
class _Smoothed(Constraints):
    """With many levels, each has few rows of a group. The scores foresee its rates more
    steadily, so the true groups count only as far as they show the scores to be off.

    `chances` is (rows, groups), with zeros for a row that is in no group.
    """

    chances: Floats

    def counts(self, levels: Levels) -> NDArray[Any]:
        (found,) = super().counts(levels)
        n_levels = found.shape[1]
        foreseen = level_sums(self.chances, levels, n_levels).T
        foreseen *= (found.sum(axis=1) / foreseen.sum(axis=1).clip(1e-9))[:, None]
        noise = level_sums(self.chances * (1 - self.chances), levels, n_levels).T
        misfits = (np.square(found - foreseen) / (noise + 1)).sum(axis=1, keepdims=True)
        # As James and Stein shrink.
        trust = (1 - n_levels / misfits.clip(1e-9)).clip(_LEAST_TRUST, 1)
        return np.asarray(foreseen + trust * (found - foreseen))[None]


@dataclass(frozen=True)
class _State:
    """`multipliers` has an array for each view, whose last axis is the levels.

    `levels` are the scored rows' under the `pricing`, and `centres` their means.
    """

    centres: Floats
    multipliers: list[Floats]
    pricing: Pricing
    levels: Levels

    @property
    def shares(self) -> Floats:
        return np.bincount(self.levels, minlength=len(self.centres)) / len(self.levels)


@dataclass(frozen=True)
class _Grower:
    located: Located
    width: int | None
    firmness: float = 1.0

    def sizes(self) -> list[int]:
        """The numbers of levels to try, in order."""
        located = self.located
        by_rows = len(located.points) / _ROWS_PER_LEVEL
        most = min(affordable_levels(located), _MOST_LEVELS, by_rows)
        if not located.has_limits:
            most = max(most, min(MOST_OUTCOMES_IN_SETS, by_rows))
        sizes = {max(2, round(most * share)) for share in _SIZE_SHARES}
        if most < MOST_OUTCOMES_IN_SETS:
            # The test of so few levels is exact, and allows more than was foreseen.
            sizes |= set(range(2, min(MOST_OUTCOMES_IN_SETS, int(most) + 2) + 1))
        return sorted(sizes | {2})

    def first(self) -> _State:
        """One level for all."""
        points = self.located.points
        centres = points.mean(axis=0, keepdims=True)
        return _State(
            centres,
            [np.zeros(self._constraints(view, 1).shape) for view in self.located.views],
            Pricing(centres.T, np.zeros(1), {}),
            np.zeros(len(points), dtype=np.intp),
        )

    def grown(self, state: _State, size: int) -> _State:
        for _ in range(math.ceil(math.log2(size / len(state.centres)))):
            state = self.settled(self._split(state, size))
        return state

    def settled(self, state: _State) -> _State:
        """With the groups about alike on each level."""
        for _ in range(_LLOYD_STEPS):
            state = self._stepped(state, 0)
        return state

    def can_firm(self, state: _State, candidate: Candidate) -> bool:
        """Whether gaps that prices have left open are what stands in the way."""
        at = int(np.argmax(candidate.uses(self.located.views)))
        by_chance = _by_chance(self.located.views[at], state.shares).max()
        is_open = candidate.distances[at].max() > _OPEN_GAPS * by_chance
        return bool(is_open and self.firmness < _FIRMEST)

    def loosened(self, state: _State) -> Iterator[Candidate]:
        """The same levels, with ever lower prices, until the limit is out of reach."""
        for looseness in _LOOSENINGS:
            for _ in range(_LLOYD_STEPS - 1):
                state = self._stepped(state, looseness)
            candidate = self.candidate(state)
            yield candidate
            is_free = not any(each.any() for each in state.multipliers)
            if is_free or candidate.use(self.located.views) > 1:
                return

    def candidate(self, state: _State) -> Candidate:
        located = self.located
        n_levels = len(state.centres)
        model = Codebook(located.locator, state.pricing, self._values(state))
        return Candidate(
            model,
            located.usefulness(model, model.values[state.levels]),
            [self._foreseen(view, state) for view in located.views],
            [_margins(view, n_levels, located.delta) for view in located.views],
        )

    def _stepped(self, state: _State, looseness: float) -> _State:
        """Price the levels, and move each centre to the mean of its rows."""
        if len(state.centres) < 2:
            return state
        located = self.located
        views = located.views
        n_levels = len(state.centres)
        error = math.sqrt(min(_variances(view).max() for view in views) / n_levels)
        scale = _UTILITY_PER_ERROR * error / self.firmness
        offset = -scale * np.square(state.centres).sum(axis=1)
        free = Pricing(2 * scale * state.centres.T, offset, {})
        constraints = [self._constraints(view, n_levels) for view in views]
        aims = [looseness * self._room(view, state.shares) for view in views]
        start = scale * np.concatenate([each.ravel() for each in state.multipliers])
        solution = Pricer(located.scored, free, constraints).solve(
            aims, start, n_rounds=1
        )

        ends = np.cumsum([each.size for each in state.multipliers])[:-1]
        multipliers = [
            flat.reshape(each.shape) / scale
            for flat, each in zip(
                np.split(solution.multipliers, ends), constraints, strict=True
            )
        ]
        return self._recentred(solution.pricing, multipliers, solution.levels)

    def _recentred(
        self, pricing: Pricing, multipliers: list[Floats], levels: Levels
    ) -> _State:
        """A level of too few people is dropped, and they take their next best."""
        located = self.located
        sizes = np.bincount(levels, minlength=len(pricing.offset))
        is_kept = sizes >= min(LEAST_PEOPLE, sizes.max())
        if not is_kept.all():
            pricing = Pricing(
                pricing.utility[:, is_kept],
                pricing.offset[is_kept],
                {name: own[..., is_kept] for name, own in pricing.prices.items()},
            )
            multipliers = [each[..., is_kept] for each in multipliers]
            levels = located.scored.levels(pricing)
        weights = located.scored.weights[:, None] + 1e-12
        n_levels = len(pricing.offset)
        sums = level_sums(weights * located.points, levels, n_levels)
        centres = sums / level_sums(weights, levels, n_levels)
        return _State(centres, multipliers, pricing, levels)

    def _split(self, state: _State, size: int) -> _State:
        """Towards `size` levels, by halving those that gain most from it."""
        centres = state.centres.copy()
        levels = state.levels.copy()
        members = [np.flatnonzero(levels == at) for at in range(len(centres))]
        halves = [self._halves(rows) for rows in members]
        gains = np.array([gain for gain, _, _ in halves])
        parents = np.argsort(-gains, kind="stable")[: size - len(centres)]
        parents = parents[gains[parents] > 0]
        children = centres[parents]
        for child, parent in enumerate(parents):
            _, is_upper, apart = halves[parent]
            levels[members[parent][is_upper]] = len(centres) + child
            children[child] += apart * (1 - is_upper.mean())
            centres[parent] -= apart * is_upper.mean()
        multipliers = [
            np.concatenate([each, each[..., parents]], axis=-1)
            for each in state.multipliers
        ]
        return replace(
            state,
            centres=np.vstack([centres, children]),
            multipliers=multipliers,
            levels=levels,
        )

    def _halves(self, rows: Levels) -> tuple[float, NDArray[np.bool_], Floats]:
        """What a split of these rows gains, who is in its upper half, and the step from
        the lower half's mean to theirs.

        What the groups explain is left aside, since prices would undo a split along it.
        """
        points = self.located.points[rows]
        groups = self._group_scores[rows]
        ridge = np.diag([1e-9, *[1e-3 * len(rows)] * (groups.shape[1] - 1)])
        fit = np.linalg.solve(groups.T @ groups + ridge, groups.T @ points)
        rest = points - groups @ fit
        weights = self.located.scored.weights[rows]
        along = rest @ np.linalg.eigh((rest.T * weights) @ rest)[1][:, -1]
        order = np.argsort(along)
        # Between two halves of n and m rows, the sum of squares is this.
        n_lower = np.arange(1, len(rows))
        gains = np.square(along[order].cumsum()[:-1]) * len(rows)
        gains /= n_lower * (len(rows) - n_lower)
        gains[np.minimum(n_lower, n_lower[::-1]) < 2 * LEAST_PEOPLE] = 0
        if not len(gains) or gains.max() < 1e-9:
            return 0.0, np.zeros(len(rows), dtype=bool), np.zeros(points.shape[1])
        is_upper = np.zeros(len(rows), dtype=bool)
        is_upper[order[gains.argmax() + 1 :]] = True
        apart = rest[is_upper].mean(axis=0) - rest[~is_upper].mean(axis=0)
        return float(gains.max() * weights.mean()), is_upper, apart

    @cached_property
    def _group_scores(self) -> Floats:
        """After a column of ones."""
        scores = self.located.scored.scores
        parts = [scores[view.score][:, 0, 1:] for view in self.located.views]
        return np.hstack([np.ones((len(parts[0]), 1)), *parts])

    def _constraints(self, view: View, n_levels: int) -> Constraints:
        is_known = view.contrast.groups.codes != UNKNOWN
        return _Smoothed(
            view.criteria[0],
            view.number,
            view.score,
            np.ones((1, 1)),
            np.eye(view.contrast.shape[1]),
            view.contrast,
            np.eye(n_levels),
            "sets",
            view.certifying_sizes,
            self.located.scored.scores[view.score][:, 0] * is_known[:, None],
        )

    def _room(self, view: View, shares: Floats) -> Floats:
        """The gap that each level may have, as (1, groups, groups, levels), if the
        levels have these `shares`. A true gap and chance add as squares do."""
        room = view.planned_distance - _margins(view, len(shares), self.located.delta)
        by_chance = _by_chance(view, shares)
        left = np.sqrt((room.clip(0) ** 2 - by_chance**2).clip(0))
        return np.asarray(2 * left[None, :, :, None] * shares * (not view.is_lowest))

    def _foreseen(self, view: View, state: _State) -> Floats:
        """The mean total variation that the certifying rows will show."""
        n_levels = len(state.centres)
        (rates,) = self._constraints(view, n_levels).rates(state.levels)
        gaps = rates[:, None] - rates
        errors = np.sqrt(_variances(view))[..., None] * _spread(state.shares).clip(1e-9)
        # The mean of a folded normal law.
        ratios = gaps / errors / math.sqrt(2)
        sizes = errors * _MEAN_SIZE * np.exp(-np.square(ratios)) + gaps * erf(ratios)
        return np.asarray(sizes.sum(axis=-1) / 2 * ~np.eye(len(rates), dtype=bool))

    def _values(self, state: _State) -> NDArray[np.float32]:
        """Each level's Z: its centre, along the centres' widest directions.

        A stated width beyond those is filled up with indicators of the levels.
        """
        shares = state.shares
        centred = state.centres - shares @ state.centres
        _, spreads, axes = np.linalg.svd(centred * np.sqrt(shares)[:, None], False)
        n_axes = max(1, int((spreads > 1e-6 * spreads[0]).sum()))
        width = self.width or min(_WIDTH_OF_Z, n_axes)
        z = centred @ axes[: min(width, n_axes)].T / (spreads[0] or 1)
        return np.hstack([z, np.eye(len(z), width - z.shape[1])]).astype(np.float32)


def _variances(view: View) -> Floats:
    """Of a gap that the certifying rows show, for each unit of a level's variance."""
    scored = inverse_sums(view.contrast.sizes[0].clip(1))
    return view.inverse_sizes + _LUCK_PRICED_IN * scored


def _by_chance(view: View, shares: Floats) -> Floats:
    """The total variation that like groups will show, as (groups, groups)."""
    distances = _MEAN_SIZE * np.sqrt(_variances(view)) * _spread(shares).sum() / 2
    return np.asarray(distances * ~np.eye(len(distances), dtype=bool))


def _spread(shares: Floats) -> Floats:
    return np.asarray(np.sqrt(shares * (1 - shares)))


def _margins(view: View, n_levels: int, delta: float) -> Floats:
    if n_levels > MOST_OUTCOMES_IN_SETS:
        return sampling_margin(view.certifying_sizes[0].clip(1), delta)
    return np.asarray(standard_errors_charged(delta) * np.sqrt(view.inverse_sizes) / 2)
