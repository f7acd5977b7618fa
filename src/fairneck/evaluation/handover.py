"""What a team gets that is handed a release in X's own columns.

Each figure is given for the release, and for the table with the attribute merely
dropped.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.certificates.evidence import total_variations
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast
from fairneck.data.pieces import LEAST_PEOPLE
from fairneck.data.roles import Roles
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Column, Schema, Table
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.learners import Matrix, dense, fit_classifier, fit_regressor
from fairneck.maths.margins import Floats
from fairneck.maths.shifts import share_moved
from fairneck.models.codebook import Codebook
from fairneck.models.decoder import TableDecoder
from fairneck.models.fitted import Fitted
from fairneck.models.noise import seeded_noise

# More rows would not move a figure in its second decimal.
_MOST_ROWS = 15_000
# With more bins, chance alone would make two histograms differ visibly.
_BINS = 10
# A guess is sure if, with the groups equally common, its chance is at least this.
_SURE = 0.9
_LEARNER = "boosted trees"


@dataclass(frozen=True)
class ColumnFigures:
    """One column, in one of the two tables.

    `kept` is its agreement with the true column: 1 if it is the same, and 0 if it is
    no closer than chance. That is Spearman's correlation for numbers, and Cohen's kappa
    for categories. `moved` is the share of the rows that would have to change bins to
    have the true distribution, and `gap` the same between the two groups that differ
    most. `shares` is its histogram.
    """

    kept: float
    moved: float
    gap: float
    shares: list[float]


@dataclass(frozen=True)
class HandedColumn:
    name: str
    kind: str
    bins: list[str]
    released: ColumnFigures
    dropped: ColumnFigures


@dataclass(frozen=True)
class HandedTarget:
    """The share of a column of y's variance that trees explain from each table."""

    name: str
    released: float
    dropped: float


@dataclass(frozen=True)
class Guess:
    """How often a model is sure of a group, and its mean recall over the groups."""

    sure: float
    right: float


@dataclass(frozen=True)
class Guesses:
    """Those of one model, which learned the `groups` from true rows."""

    groups: list[str]
    released: Guess
    dropped: Guess


@dataclass(frozen=True)
class Handover:
    """`n_levels` is None for a noisy Z. `left_out` says why for each such column."""

    n_rows: int
    n_levels: int | None
    columns: list[HandedColumn]
    targets: list[HandedTarget]
    guesses: list[Guesses]
    left_out: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        rows = {
            column.name: {
                f"{figure}{suffix}": getattr(figures, figure)
                for suffix, figures in (
                    ("", column.released),
                    ("_if_dropped", column.dropped),
                )
                for figure in ("kept", "moved", "gap")
            }
            for column in self.columns
        }
        return pd.DataFrame.from_dict(rows, orient="index")


def handover(fitted: Fitted, setup: Setup, z: pd.DataFrame) -> Handover | None:
    """None unless the encoder leads back to a table. `z` is for the setup's rows."""
    decoder = fitted.decoder
    if not isinstance(decoder, TableDecoder):
        return None
    schema = fitted.schema
    training = setup.sides.training[:_MOST_ROWS]
    rows = np.concatenate([training, setup.sides.scoring[:_MOST_ROWS]])
    learned = np.arange(len(training))
    scored = np.arange(len(training), len(rows))
    # Fitting, certifying and the report's Z draw from the seed and the two after it.
    noise = seeded_noise(np.random.default_rng(setup.seed + 3))
    frame = decoder(z.to_numpy(np.float64)[rows], noise)
    names = [column.name for column in schema.columns]
    released = schema.read(frame.reindex(columns=names))
    true = schema.read(setup.sample.X.take(rows))

    views = [
        groups.take(rows) for role in setup.contrasts for groups in setup.attacked(role)
    ]
    columns = _columns(
        schema, true.take(scored), released.take(scored), views, scored, decoder.names
    )
    tables = _Tables.of(true, released, learned, scored, setup.seed)
    targets = setup.sample.targets
    model = fitted.model
    return Handover(
        len(scored),
        len(model.values) if isinstance(model, Codebook) else None,
        sorted(columns, key=lambda column: -np.nan_to_num(column.released.kept)),
        [] if targets is None else tables.targets(targets.take(rows)),
        [tables.guesses(groups) for groups in views if len(groups.names) > 1],
        {
            column.name: column.note
            if column.kind == "ignored"
            else "has rare values only"
            for column in schema.columns
            if column.name not in decoder.names
        },
    )


def _columns(
    schema: Schema,
    true: Table,
    released: Table,
    views: list[Groups],
    scored: Rows,
    names: list[str],
) -> list[HandedColumn]:
    contrasts = [Contrast(groups.take(scored)) for groups in views]
    pairs = [
        *zip(schema.numbers, true.numbers.T, released.numbers.T, strict=True),
        *zip(schema.categories, true.codes.T, released.codes.T, strict=True),
    ]
    columns = []
    for column, own, given in pairs:
        if column.name not in names:
            continue
        is_category = column.kind == "category"
        binned = _by_class if is_category else _by_size
        labels, own_bins, bins = binned(column, own, given)
        agreement = _kappa if is_category else _rank_correlation
        wanted = np.bincount(own_bins, minlength=len(labels))
        figures = []
        for values, found in ((given, bins), (own, own_bins)):
            counts = np.bincount(found, minlength=len(labels))
            figures.append(
                ColumnFigures(
                    agreement(own, values),
                    share_moved(wanted, counts),
                    _gap(found, len(labels), contrasts),
                    (counts / counts.sum()).tolist(),
                )
            )
        columns.append(HandedColumn(column.name, column.kind, labels, *figures))
    return columns


def _by_size(
    column: Column, true: NDArray[Any], released: NDArray[Any]
) -> tuple[list[str], Rows, Rows]:
    """The bins' names, and each table's bins.

    The edges are released values, so that the report shows no one's own.
    """
    known = released[~np.isnan(released)]
    edges = np.empty(0)
    if len(known):
        # A spike counts as one bin's worth, so that the rest get bins too.
        values, counts = np.unique(known, return_counts=True)
        heights = np.minimum(counts, len(known) / _BINS).cumsum()
        marks = heights.searchsorted(np.arange(1, _BINS) / _BINS * heights[-1])
        edges = np.unique(values[marks[marks < len(values) - 1]])
    shown = [_written(column, edge) for edge in edges]
    labels = [f"then to {edge}" for edge in shown[1:]]
    labels = [f"up to {shown[0]}", *labels, f"over {shown[-1]}"] if shown else ["any"]
    bins = [
        np.where(np.isnan(values), len(labels), edges.searchsorted(values))
        for values in (true, released)
    ]
    if np.isnan(true).any() or len(known) < len(released):
        labels.append("empty")
    return labels, bins[0], bins[1]


def _written(column: Column, standardised: float) -> str:
    value = float(standardised) * column.scale + column.mean
    if column.kind == "date":
        return str(np.datetime64(round(value), "D"))
    # Standardising leaves dust far below the column's spread.
    decimals = max(0, 2 - math.floor(math.log10(column.scale)))
    return np.format_float_positional(round(value, decimals) + 0.0, trim="-")


def _by_class(
    column: Column, true: NDArray[Any], released: NDArray[Any]
) -> tuple[list[str], Rows, Rows]:
    """The commonest released categories, and one bin for all others."""
    counts = np.bincount(released, minlength=len(column.categories) + 1)[:-1]
    commonest = np.argsort(-counts, kind="stable")[:_BINS]
    commonest = commonest[counts[commonest] >= LEAST_PEOPLE]
    spellings = {code: text for text, code in reversed(column.spellings.items())}
    labels = [spellings.get(code, "empty") for code in commonest]
    bin_of = np.full(len(counts) + 1, len(commonest))
    bin_of[commonest] = np.arange(len(commonest))
    if max(bin_of[true].max(), bin_of[released].max()) == len(commonest):
        labels.append("other")
    return labels, bin_of[true], bin_of[released]


def _rank_correlation(true: NDArray[Any], released: NDArray[Any]) -> float:
    """An empty cell takes the middle rank."""
    ranks = [
        pd.Series(values).rank(pct=True).fillna(0.5).to_numpy()
        for values in (true, released)
    ]
    if not np.ptp(ranks[0]):
        return math.nan
    return float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks[1]) else 0.0


def _kappa(true: NDArray[Any], released: NDArray[Any]) -> float:
    n_classes = 1 + max(true.max(), released.max())
    shares = [
        np.bincount(each, minlength=n_classes) / len(each) for each in (true, released)
    ]
    by_chance = float(shares[0] @ shares[1])
    if by_chance == 1:
        return math.nan
    return float(((true == released).mean() - by_chance) / (1 - by_chance))


def _gap(bins: Rows, n_bins: int, contrasts: list[Contrast]) -> float:
    gaps = []
    for contrast in contrasts:
        counts = contrast.count(bins, n_bins)[0]
        counts = counts[counts.sum(axis=1) > 0]
        if len(counts) > 1:
            gaps.append(float(total_variations(counts).max()))
    return max(gaps, default=math.nan)


@dataclass(frozen=True)
class _Tables:
    """The two tables as a learner reads them, with the rows to learn and score on."""

    true: Matrix
    released: Matrix
    learned: Rows
    scored: Rows
    seed: int

    @classmethod
    def of(
        cls, true: Table, released: Table, learned: Rows, scored: Rows, seed: int
    ) -> Self:
        numbers = pd.DataFrame(np.vstack([true.numbers, released.numbers]))
        codes = pd.DataFrame(np.vstack([true.codes, released.codes])).astype("category")
        inputs = dense(pd.concat([numbers, codes], axis=1, ignore_index=True), learned)
        return cls(inputs[: len(true)], inputs[len(true) :], learned, scored, seed)

    def guesses(self, groups: Groups) -> Guesses:
        learned = self.learned[groups.codes[self.learned] >= 0]
        scored = self.scored[groups.codes[self.scored] >= 0]
        if not len(learned) or not len(scored):
            unknown = Guess(math.nan, math.nan)
            return Guesses(groups.names, unknown, unknown)
        n_groups = len(groups.names)
        truth = groups.codes[learned]
        model = fit_classifier(_LEARNER, self.true[learned], truth, n_groups, self.seed)
        sizes = np.bincount(truth, minlength=n_groups).clip(1)
        found = []
        for inputs in (self.released, self.true):
            odds = model(inputs[scored]) / sizes
            is_right = pd.Series(odds.argmax(axis=1) == groups.codes[scored])
            sure = (odds.max(axis=1) >= _SURE * odds.sum(axis=1)).mean()
            right = is_right.groupby(groups.codes[scored]).mean().mean()
            found.append(Guess(float(sure), float(right)))
        return Guesses(groups.names, *found)

    def targets(self, frame: pd.DataFrame) -> list[HandedTarget]:
        found = []
        for at, name in enumerate(frame.columns):
            y = frame.iloc[:, [at]]
            target = Roles.fit(Sample(y, y)).target
            assert target is not None
            truth = target.features(y).astype(np.float64)
            shares = [
                self._explained(each, truth) for each in (self.released, self.true)
            ]
            found.append(HandedTarget(str(name), *shares))
        return found

    def _explained(self, inputs: Matrix, truth: Floats) -> float:
        """`truth` is one column of numbers, or indicators of classes."""
        learned = self.learned[~np.isnan(truth[self.learned, 0])]
        scored = self.scored[~np.isnan(truth[self.scored, 0])]
        if min(len(learned), len(scored)) < 2 or not truth[scored].var(axis=0).any():
            return math.nan
        if truth.shape[1] == 1:
            model = fit_regressor(
                _LEARNER, inputs[learned], truth[learned, 0], self.seed
            )
        else:
            classes = truth[learned].argmax(axis=1)
            model = fit_classifier(
                _LEARNER, inputs[learned], classes, truth.shape[1], self.seed
            )
        errors = truth[scored] - model(inputs[scored]).reshape(len(scored), -1)
        left = np.square(errors).mean(axis=0).sum() / truth[scored].var(axis=0).sum()
        return float(1 - left)
