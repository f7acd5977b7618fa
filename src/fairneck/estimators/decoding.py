"""Fit the decoder of an encoder, on people who do not certify.

A table that is drawn from P(X | Z) has X's distribution, but doubles the error of the
best guess. The best guess itself has too little spread, and ties every column to
every other. So each column is drawn close to the best guess, under the constraint that
its distribution and its strongest ties to other columns are those of X. That is optimal
transport with a little entropy, and it is solved by iterative proportional fitting.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fairneck.data.domains import Domain, Numbers, domain_of
from fairneck.data.images import Pixels
from fairneck.data.pieces import LEAST_PEOPLE, Positions
from fairneck.data.problem import Problem
from fairneck.data.schema import Column
from fairneck.maths.margins import Floats
from fairneck.models.codebook import basis_for
from fairneck.models.decoder import (
    Decoder,
    DrawnColumn,
    ImageAverager,
    Link,
    MeanColumns,
    TableDecoder,
)
from fairneck.models.features import CLIP
from fairneck.models.noise import seeded_noise
from fairneck.models.protocol import Model
from fairneck.models.readout import Basis

# More people would hardly move a distribution, or a mean image.
_MOST_PEOPLE = 50_000
_MOST_IMAGES = 10_000
# The proportions are fitted on this many draws of Z. Few people are each used again.
_MOST_DRAWS = 8192
_LEAST_DRAWS = 2048
# A mean of many images has no finer detail than this many pixels a side.
_LARGEST_IMAGE = 64
# With more columns of measurements than this, they are taken for an embedding.
_MOST_DRAWN_MEASUREMENTS = 64
# 1 would draw from P(X | Z). Beyond these, a row gets little closer to its source.
_PLACE_SHARPNESS = 8.0
_CHANCE_SHARPNESS = 3.0
# They are reached once Z explains this share of a column. Sharpening mere chance
# would tie columns to each other that have nothing in common.
_WELL_EXPLAINED = 0.4
# Keeps the sharpness finite for a column that Z gives exactly.
_LEAST_UNEXPLAINED = 0.05
_MOST_LINKS = 4
# A column may be linked to the best kept columns, and to those just before it.
_SOURCES_OF_EACH_KIND = 16
# A link is added if the misfit is this many times what chance would give.
_NOTABLE_MISFIT = 1.5
# So is one for a rank correlation that is off by this much.
_NOTABLE_TREND = 0.05
_FIRST_SWEEPS = 100
_SWEEPS_A_LINK = 8
# In logits. Links can ask for more than can be had at once, and must not then drown Z.
_LARGEST_FACTOR = 4.0
# A pair of values that no one has is ruled out even against Z, by any link.
# If the links leave no value, the strongest has its way.
_NEVER = -250.0
_SELDOM = -120.0
# In a misfit, a draw of such a pair counts this much more, since any reader sees it.
_COST_OF_A_NEVER = 50.0


def fit_decoder(model: Model, problem: Problem, seed: int) -> Decoder | None:
    """None if no column can be released."""
    sample = problem.cohort.sample
    rows = problem.seen.one_each[: _MOST_IMAGES if sample.images else _MOST_PEOPLE]
    rng = np.random.default_rng([seed, 0xDEC0DE])
    z = model.apply(problem.table.take(rows), seeded_noise(rng)).astype(np.float64)
    basis = basis_for(model, z)
    if sample.images is not None:
        return _image_averager(basis, z, sample.images.take(rows))
    # The products are thin, and handing them to threads costs more than they take.
    with threadpool_limits(1, "blas"):
        return _table_decoder(
            basis, z, sample.X.take(rows), problem.schema.columns, rng
        )


def _image_averager(basis: Basis, z: Floats, images: Pixels) -> ImageAverager:
    from PIL import Image

    size = min(_LARGEST_IMAGE, images[0].shape[0])
    pixels = np.empty((len(images), size, size, 3), dtype=np.float32)
    for at in range(len(images)):
        pixels[at] = np.asarray(Image.fromarray(images[at]).resize((size, size)))
    weight = basis.regress(z, pixels.reshape(len(pixels), -1))
    return ImageAverager(basis, weight.reshape(-1, size, size, 3).astype(np.float16))


def _table_decoder(
    basis: Basis,
    z: Floats,
    X: pd.DataFrame,
    readings: list[Column],
    rng: np.random.Generator,
) -> TableDecoder | None:
    X = X.set_axis([reading.name for reading in readings], axis=1)
    means = _mean_columns(basis, z, X, readings)
    released = set(means.names if means else ())
    lessons = [
        _Lesson.of(basis, z, *found)
        for reading in readings
        if reading.name not in released
        and (found := domain_of(X[reading.name], reading))
    ]
    # What Z says least about comes last, and so gives way to the rest.
    lessons.sort(key=lambda lesson: lesson.unexplained)
    released |= {lesson.column.domain.name for lesson in lessons}
    if not released:
        return None

    n_draws = int(np.clip(len(z), _LEAST_DRAWS, _MOST_DRAWS))
    terms = basis(z[np.arange(n_draws) % len(z)])
    columns = []
    drawn: list[Positions] = []
    for at, lesson in enumerate(lessons):
        columns.append(_Proportions(lesson, terms).fitted(lessons[:at], drawn))
        drawn.append(columns[-1].draw_bins(terms, drawn, rng.random(n_draws)))
    names = [name for name in X.columns if name in released]
    return TableDecoder(basis, names, columns, means)


def _mean_columns(
    basis: Basis, z: Floats, X: pd.DataFrame, readings: list[Column]
) -> MeanColumns | None:
    full = [each for each in readings if each.kind == "number" and not each.has_gaps]
    if len(full) <= _MOST_DRAWN_MEASUREMENTS or len(X) < LEAST_PEOPLE:
        return None
    values = np.column_stack([each.values(X[each.name]) for each in full])
    ordered = np.sort(values, axis=0)
    # No value of a measurement is common, so there is none that it must keep to.
    is_common = ordered[LEAST_PEOPLE - 1 :] == ordered[: 1 - LEAST_PEOPLE]
    is_measured = (is_common.mean(axis=0) < 0.5) & (values % 1).any(axis=0)
    if is_measured.sum() <= _MOST_DRAWN_MEASUREMENTS:
        return None
    names = [each.name for each, kept in zip(full, is_measured, strict=True) if kept]
    # Outliers are cut back, or they would show in a mean.
    low = ordered[LEAST_PEOPLE // 2 - 1 : LEAST_PEOPLE, is_measured].mean(axis=0)
    high = ordered[::-1][LEAST_PEOPLE // 2 - 1 : LEAST_PEOPLE, is_measured].mean(axis=0)
    weight = basis.regress(z, values[:, is_measured].clip(low, high))
    dtypes = [str(each) if each.kind == "f" else "float64" for each in X[names].dtypes]
    return MeanColumns(names, dtypes, weight, low, high)


@dataclass(frozen=True)
class _Lesson:
    """A column with no bias or links yet, and each person's true bin or -1.

    `unexplained` is the share of its variance that Z leaves.
    """

    column: DrawnColumn
    bins: Positions
    unexplained: float

    @classmethod
    def of(cls, basis: Basis, z: Floats, domain: Domain, bins: Positions) -> "_Lesson":
        n_bins = len(domain.pieces.bin_shares)
        truth = np.eye(n_bins, dtype=np.float32)[bins[bins >= 0]]
        weight = basis.regress(z[bins >= 0], truth)
        values: Floats = truth[:_MOST_DRAWS].astype(np.float64)
        errors = values - basis(z[bins >= 0][:_MOST_DRAWS]) @ weight
        places = _places(domain) if isinstance(domain, Numbers) else np.empty(0)
        if len(places) > 1:
            values = values[:, : len(places)] @ places
            errors = errors[:, : len(places)] @ places
        unexplained = float(
            errors.var(axis=0).sum() / (values.var(axis=0).sum() + 1e-9)
        )
        by_chance = len(weight) / len(bins)
        ramp = float(np.clip((1 - unexplained - by_chance) / _WELL_EXPLAINED, 0, 1))
        place_sharpness = 1 + ramp * (_PLACE_SHARPNESS - 1)
        column = DrawnColumn(
            domain,
            weight,
            places,
            place_sharpness / max(unexplained, _LEAST_UNEXPLAINED),
            1 + ramp * (_CHANCE_SHARPNESS - 1),
            np.zeros(n_bins),
            [],
        )
        return cls(column, bins, unexplained)

    @property
    def shares(self) -> Floats:
        return self.column.domain.pieces.bin_shares


def _places(domain: Numbers) -> Floats:
    """Half way between a bin's rank and its value, so that neither a long tail nor a
    spike takes all the room. They are standardised."""
    pieces = domain.pieces
    n_known = len(pieces.bin_shares) - pieces.has_gaps
    shares = pieces.bin_shares[:n_known] / pieces.bin_shares[:n_known].sum()

    values = _standardised(pieces.bin_means[:n_known], shares).clip(-CLIP, CLIP)
    return _standardised(values + _ranks(shares), shares)


@dataclass(frozen=True)
class _Margin:
    """A table that the draws must match: `wanted` counts, as (a source's bins, bins).

    `members` is a sparse (the source's bins, draws) of the bins that it was given.
    """

    source: int
    given: Positions
    members: NDArray[np.float64]
    wanted: Floats
    is_ruled_out: NDArray[np.bool_]

    @classmethod
    def of(cls, source: int, given: Positions, chances: Floats) -> "_Margin":
        from scipy.sparse import csc_array  # Slow to load.

        shape = (len(chances), len(given))
        members = csc_array(
            (np.ones(len(given)), given, np.arange(shape[1] + 1)), shape
        )
        sizes = np.bincount(given, minlength=len(chances))
        return cls(source, given, members, sizes[:, None] * chances, chances == 0)

    def misfit(self, chances: Floats) -> float:
        """The Freeman-Tukey statistic, less what chance alone would soon give."""
        found = self.members @ chances
        statistic = 4 * np.square(np.sqrt(found) - np.sqrt(self.wanted)).sum()
        statistic += _COST_OF_A_NEVER * found[self.is_ruled_out].sum()
        by_chance = np.minimum(4 * found, 1).sum()
        # A false trend is spread thinly over a large table, and so is judged alone.
        trend = (
            _ranks(self.wanted.sum(axis=1))
            @ (found - self.wanted)
            @ _ranks(self.wanted.sum(axis=0))
        )
        if abs(trend) > _NOTABLE_TREND * len(self.given):
            statistic += _NOTABLE_MISFIT * by_chance + trend**2 / len(self.given)
        return float(statistic - _NOTABLE_MISFIT * by_chance)


def _ranks(counts: Floats) -> Floats:
    """Each bin's rank, standardised over the rows."""
    shares = counts / counts.sum()
    return _standardised(shares.cumsum() - shares / 2, shares)


def _standardised(values: Floats, shares: Floats) -> Floats:
    centred = values - shares @ values
    return np.asarray(centred / (np.sqrt(shares @ centred**2) or 1))


class _Proportions:
    """One column's chances on the draws of Z, while they are fitted to margins."""

    def __init__(self, lesson: _Lesson, terms: Floats) -> None:
        self.lesson = lesson
        # Starting from the distribution saves sweeps where Z says little.
        self.bias = np.log(lesson.shares)
        self.chances = np.exp(lesson.column.closeness(terms) + self.bias)
        self.chances /= self.chances.sum(axis=1, keepdims=True)

    def fitted(self, earlier: list[_Lesson], drawn: list[Positions]) -> DrawnColumn:
        """Link it to the columns that it fits worst, one at a time."""
        self._match_distribution(_FIRST_SWEEPS)
        unlinked = [
            _Margin.of(at, drawn[at], _safe_chances(earlier[at], self.lesson))
            for at in range(len(earlier))
            if not _SOURCES_OF_EACH_KIND <= at < len(earlier) - _SOURCES_OF_EACH_KIND
        ]
        linked: list[tuple[_Margin, Floats]] = []
        while unlinked and len(linked) < _MOST_LINKS:
            misfits = [margin.misfit(self.chances) for margin in unlinked]
            if max(misfits) <= 0:
                break
            margin = unlinked.pop(int(np.argmax(misfits)))
            log_factors = np.zeros_like(margin.wanted)
            log_factors[margin.is_ruled_out] = _SELDOM if linked else _NEVER
            self._scale(np.exp(log_factors)[margin.given])
            linked.append((margin, log_factors))
            for _ in range(_SWEEPS_A_LINK):
                # The strongest link has the last word.
                for margin, log_factors in reversed(linked):
                    self._match(margin, log_factors)
        self._match_distribution(_SWEEPS_A_LINK)
        links = [Link(margin.source, log_factors) for margin, log_factors in linked]
        return replace(self.lesson.column, bias=self.bias, links=links)

    def _match_distribution(self, n_sweeps: int) -> None:
        factors = np.ones_like(self.bias)
        for _ in range(n_sweeps):
            found = (1 / (self.chances @ factors)) @ self.chances / len(self.chances)
            factors = self.lesson.shares / found.clip(1e-100)
        self.bias = self.bias + np.log(factors)
        self._scale(factors)

    def _match(self, margin: _Margin, log_factors: Floats) -> None:
        """It moves `log_factors` too."""
        found = margin.members @ self.chances
        step = np.log(margin.wanted.clip(1e-100)) - np.log(found.clip(1e-100))
        moved = (log_factors + step).clip(-_LARGEST_FACTOR, _LARGEST_FACTOR)
        moved = np.where(margin.wanted > 0, moved, log_factors)
        self._scale(np.exp(moved - log_factors)[margin.given])
        log_factors[:] = moved

    def _scale(self, factors: Floats) -> None:
        self.chances *= factors
        self.chances /= (self.chances @ np.ones(self.chances.shape[1]))[:, None]


def _safe_chances(source: _Lesson, own: _Lesson) -> Floats:
    """P(own bin | the source's bin), with nothing of the pairs that few people have.

    Within each row, those people are spread over its rare pairs as the column is. So a
    pair stays impossible if all of the row's people are in common ones.
    """
    shape = (len(source.shares), len(own.shares))
    known = (source.bins >= 0) & (own.bins >= 0)
    pairs = source.bins[known] * shape[1] + own.bins[known]
    counts = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
    is_rare = counts < LEAST_PEOPLE
    spread = is_rare * own.shares
    spread /= spread.sum(axis=1, keepdims=True).clip(1e-12)
    n_rare = (counts * is_rare).sum(axis=1, keepdims=True)
    is_empty = counts.sum(axis=1, keepdims=True) == 0
    smoothed = np.where(is_rare, (n_rare + is_empty) * spread, counts)
    return np.asarray(smoothed / smoothed.sum(axis=1, keepdims=True))
