"""Fit an eraser's parts to rows of numbers. docs/guides/embeddings.md says why."""

import math
import warnings
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV

from fairneck.errors import InputError
from fairneck.maths.erasure import Matrix, Moments, Projection, principal_axes
from fairneck.maths.flows import Bumps, Flow
from fairneck.maths.margins import Floats
from fairneck.maths.telling import without_telling
from fairneck.maths.transport import Transport
from fairneck.models.eraser import Guesser, Stage
from fairneck.progress import counted

# On sentences, this share of the variance kept half of the neighbours.
_LEAST_VARIANCE_KEPT = 0.8
# A group's covariance has an error in each entry, so the coordinates that the rows can
# even out grow with the root of their number. This factor kept half on faces too.
_COMPONENTS_PER_ROOT_ROW = 1.3
# With S at hand the means can be shifted instead, so dropping them must be this cheap.
_MOST_VARIANCE_IN_MEANS = 0.1
# Broad bumps come first. The rows are scaled to a total variance of one over these.
_SHARPNESSES = (1, 4, 16)
_MOST_STEPS_PER_SHARPNESS = 4
_FLOW_BUMPS = 400
_GUESSER_BUMPS = 200
# scikit-learn's C. A hesitant guess left less to read than a confident one.
_GUESSER_FIRMNESS = 1.0
# An output with less of the variance within groups than this is all but a constant.
_COLLAPSED_SHARE = 0.1
# A regression gains little from more rows than this.
_REGRESSION_ROWS = 20_000


@dataclass(frozen=True)
class Parts:
    """As in `Erasure`, for the rows as they are given here."""

    guesser: Guesser
    read: Floats
    stages: list[Stage]
    write: Floats
    offset: Floats
    collapsed: bool


@dataclass(frozen=True)
class Erasing:
    """`rows` is (rows, columns), centred, in random order and of total variance one.

    `members` is (rows, groups), with one 1 in each row. `target` is (rows, features)
    of what to keep, with NaN where it is not known.
    """

    rows: Matrix
    members: Matrix
    target: Matrix | None
    n_components: int | float | None
    rng: np.random.Generator
    progress: bool

    def fit(self, reads_sensitive: bool) -> Parts:
        moments = Moments.of(self.rows, self.members)
        guesser = self._guesser()
        dropped = moments.between
        # Moving a row by S marks it with its group's sampling error. So the guess goes
        # first even where S is at hand, and S mends what the guess has left.
        readings = [False, True] if reads_sensitive else [False]
        lost = np.trace(dropped.T @ moments.within @ dropped) / np.trace(moments.within)
        if reads_sensitive and lost > _MOST_VARIANCE_IN_MEANS:
            dropped = dropped[:, :0]
            readings = [True]
        projection = self._projection(moments, dropped)
        points = self.rows @ projection.read.astype(self.rows.dtype)
        stages = []
        for reads in readings:
            membership = self.members if reads else guesser(self.rows)
            stage, points = self._stage(points, membership, reads)
            stages.append(stage)
        harmless = without_telling(points, self.members, projection.write, self.rng)
        # Of all linear ways to write rows from what is left, this moves them least.
        centre = points.mean(axis=0, dtype=np.float64)
        left = (points - centre.astype(points.dtype)) @ harmless.astype(points.dtype)
        loadings = np.linalg.solve(left.T @ left, left.T @ self.rows)
        write = harmless @ loadings
        collapsed = np.square(loadings).sum() < _COLLAPSED_SHARE * np.trace(
            moments.within
        )
        return Parts(
            guesser, projection.read, stages, write, -centre @ write, bool(collapsed)
        )

    def _guesser(self) -> Guesser:
        width = self.rows.shape[1]
        bumps = Bumps.among(self.rows, np.ones(width), _GUESSER_BUMPS, self.rng)
        # Nyström's features, on which the penalty is the kernel's own norm.
        whitening = np.linalg.inv(np.linalg.cholesky(bumps.kernel)).T
        # A small group keeps all its rows, and the weights make up for that.
        sizes = self.members.sum(axis=0)
        places = (self.members.cumsum(axis=0) * self.members).sum(axis=1)
        most = _REGRESSION_ROWS // len(sizes)
        rows = self.rows[places <= most]
        groups = self.members[places <= most].argmax(axis=1)
        weights = (sizes / sizes.clip(max=most))[groups]
        features = np.hstack([rows, bumps(rows) @ whitening.astype(rows.dtype)])
        with warnings.catch_warnings():
            # A guess that stops short is only a little more hesitant.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=_GUESSER_FIRMNESS)
            model.fit(features, groups, sample_weight=weights)
        weight = model.coef_.T.astype(np.float64)
        bias = model.intercept_.astype(np.float64)
        if len(sizes) == 2:
            # There is then one logit, of the second group against the first.
            weight = np.hstack([np.zeros_like(weight), weight])
            bias = np.append(0, bias)
        return Guesser(bumps, weight[:width], whitening @ weight[width:], bias)

    def _projection(self, moments: Moments, dropped: Floats) -> Projection:
        variances, axes = principal_axes(moments, dropped)
        if not len(variances):
            raise InputError(
                "Nothing is left of X without the directions in which the groups "
                "differ. Give more columns, merge groups, or let the eraser read S "
                "(reads_sensitive=True)."
            )
        basis = axes[:, : self._rank(variances)]
        if self.target is not None:
            basis = np.hstack([basis, axes @ self._readouts(axes)])
        return Projection.onto(moments, basis)

    def _rank(self, variances: Floats) -> int:
        if isinstance(self.n_components, Integral):
            return int(self.n_components)
        share = self.n_components or _LEAST_VARIANCE_KEPT
        rank = int(np.searchsorted(variances.cumsum(), share * variances.sum())) + 1
        if self.n_components is not None:
            return rank
        smallest = np.sort(self.members.sum(axis=0))[:2]
        # As many rows in two equal groups would tell as much.
        n_rows = 4 / np.sum(1 / smallest)
        return max(rank, round(_COMPONENTS_PER_ROOT_ROW * math.sqrt(n_rows)))

    def _readouts(self, axes: Floats) -> Floats:
        """(axes, features of the target): the unit directions that best predict it."""
        assert self.target is not None
        known = np.flatnonzero(~np.isnan(self.target).any(axis=1))[:_REGRESSION_ROWS]
        ridge = RidgeCV(np.logspace(-4, 3, 8))
        ridge.fit(self.rows[known] @ axes, self.target[known])
        readouts = ridge.coef_.reshape(self.target.shape[1], -1).T
        lengths = np.linalg.norm(readouts, axis=0)
        return np.asarray(readouts[:, lengths > 0] / lengths[lengths > 0])

    def _stage(
        self, points: Matrix, membership: Matrix, reads_sensitive: bool
    ) -> tuple[Stage, Matrix]:
        transport = Transport.fit(points, self.members)
        points = transport(points, membership)
        # Half way to whitening, so that a narrow coordinate cannot hide a group.
        scales = points.std(axis=0, dtype=np.float64)
        stretch = 1 / np.sqrt(scales * scales.sum())
        flows = []
        for at in counted(len(_SHARPNESSES), "Evening out the groups", self.progress):
            sharpened = stretch * math.sqrt(_SHARPNESSES[at])
            for _ in range(_MOST_STEPS_PER_SHARPNESS):
                bumps = Bumps.among(points, sharpened, _FLOW_BUMPS, self.rng)
                step = Flow.fit(points, membership, bumps)
                if step is None:
                    break
                flow, points = step
                flows.append(flow)
        return Stage(transport, flows, reads_sensitive), points
