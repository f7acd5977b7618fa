"""Eraser."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.problem import MOST_CERTIFYING, Cohort, Problem
from fairneck.data.roles import ColumnTypes
from fairneck.data.sample import Rows, gather
from fairneck.data.variables import UNKNOWN
from fairneck.errors import FairneckWarning, InputError
from fairneck.estimators.base import FairTransformer, adopt, fitted_of
from fairneck.estimators.checks import check_count, check_fraction, seed_from
from fairneck.estimators.erasing import Erasing, Parts
from fairneck.estimators.fitting import (
    Outcome,
    id_column_of,
    sketch_of,
    warn_of_ignored,
)
from fairneck.io.cells import holds_numbers, read_numbers
from fairneck.maths.flows import ROWS_PER_CENTRE
from fairneck.maths.margins import Floats
from fairneck.models import model_file
from fairneck.models.eraser import NO_CERTIFICATE, Erasure, check_complete
from fairneck.models.fitted import Fitted
from fairneck.models.readers import TableReader

# With fewer, a group's mean would be mostly error, and would give its people away.
_LEAST_PEOPLE_IN_A_GROUP = ROWS_PER_CENTRE


class Eraser(FairTransformer):
    """Take an attribute out of embeddings, and leave them in their own space.

    It evens out the groups' means, their covariances and what a Gaussian kernel can
    still tell, and drops the narrow directions that the rows are too few to even out.
    The result is measured, never proven: see what is left with `report_on`.

    Parameters
    ----------
    reads_sensitive : bool, default=False
        Whether `transform` may read each row's group. Otherwise it goes by a guess
        from the row. That does about as well where the group is easy to guess.
    n_components : int or float, optional
        How many directions to keep, or what share of the variance. Fewer leave less to
        read, and keep fewer of each row's neighbours. By default it is 80% of the
        variance, or more if there are rows enough.
    audit_fraction : float, optional
        The share of people kept aside for `report_on`, at most 0.5.
    column_types : mapping, optional
        How to read the attribute and the target, as in `FairEncoder`.
    progress : bool, default=True
        Whether to show a bar in a terminal, or elsewhere a line every ten seconds.
    random_state : int or RandomState, optional
        The seed of fitting and evaluation. `transform` draws nothing.

    Attributes
    ----------
    representative_rows_ : ndarray
        The positions in X of the rows that `fit` kept aside. They are not saved.

    Examples
    --------
    >>> import numpy as np
    >>> import fairneck as fn
    >>> rng = np.random.default_rng(0)
    >>> group = rng.integers(2, size=400)
    >>> E = rng.normal(size=(400, 8)) + 2 * group[:, None]
    >>> erased = fn.Eraser(random_state=0).fit_transform(E, sensitive_features=group)
    >>> erased.shape
    (400, 8)
    >>> print(abs(erased[group == 0].mean() - erased[group == 1].mean()) < 0.01)
    True
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "ids": True}
    __metadata_request__transform: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        *,
        reads_sensitive: bool = False,
        n_components: int | float | None = None,
        audit_fraction: float | None = None,
        column_types: ColumnTypes | None = None,
        progress: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.reads_sensitive = reads_sensitive
        self.n_components = n_components
        self.audit_fraction = audit_fraction
        self.column_types = column_types
        self.progress = progress
        self.random_state = random_state

    def fit(  # type: ignore[override]
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, ids: Any = None
    ) -> Self:
        """Learn how the groups differ.

        Parameters
        ----------
        X : table or array
            Embeddings, with no missing numbers. Columns that hold `y`, the attribute or
            the ids are left out, of the output too.
        y : array-like, optional
            A target to keep: the directions that predict it are never dropped for being
            narrow. Rows may lack it. What it shares with the attribute is still erased.
        sensitive_features : array-like or table
            The attribute to erase. Several columns mean their combinations. Rows that
            lack it are not learned from.
        ids : array-like, optional
            Who each row is about. One row of each person is learned from, and a
            person's rows stay on one side of the split.

        Returns
        -------
        self
        """
        # A refusal must not leave an earlier model standing behind the new settings.
        self.__dict__.pop("fitted_", None)
        self.check_settings()
        if sensitive_features is None:
            raise InputError(
                "An eraser needs the attribute to erase. Pass sensitive_features= "
                "(--sensitive)."
            )
        sample = gather(X, y, sensitive_features, ids=ids)
        seed = seed_from(self.random_state)
        cohort = Cohort.of(sample, seed, False, self.column_types)
        problem = Problem.of(
            cohort, 0, [self.audit_fraction or 0], self.column_types or {}
        )
        _check_columns(problem)
        parts = self._parts(problem, np.random.default_rng(seed))
        if parts.collapsed:
            warnings.warn(
                "The eraser has collapsed: almost nothing of X is left. Raise "
                "n_components, merge groups, or bring more rows.",
                FairneckWarning,
                stacklevel=2,
            )
        model = _in_columns(parts, problem)
        fitted = Fitted(
            reader=TableReader(),
            schema=problem.schema,
            roles=cohort.roles,
            model=model,
            painter=None,
            fingerprint=model_file.fingerprint(problem.schema.digest, model),
            id_column=id_column_of(sample),
            certificate=None,
            sketch=sketch_of(problem, problem.seen.rows),
            seed=seed,
            rows={"given": len(sample), "fitted": len(problem.seen.one_each)},
            collapsed=parts.collapsed,
            history={},
            certifying_shares=list(problem.shares),
            choosing_sketch=None,
        )
        adopt(self, Outcome.profiled(fitted, cohort, sample, problem.table))
        return self

    def transform(
        self, X: Any, *, sensitive_features: Any = None
    ) -> NDArray[np.float32]:
        """Erase the attribute from each row. The rows do not keep their lengths.

        Parameters
        ----------
        X : table or array
            Rows with the columns that `fit` used.
        sensitive_features : array-like or table, optional
            Needed only with `reads_sensitive`. Where a row lacks it, a guess stands in.

        Returns
        -------
        ndarray of shape (rows, columns)
        """
        fitted = fitted_of(self)
        sample = fitted.gather(X, sensitive=sensitive_features)
        return fitted.apply(sample, fitted.read_new(sample))

    def fit_transform(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, ids: Any = None
    ) -> NDArray[np.float32]:
        """Fit the eraser, and erase the same rows.

        Parameters
        ----------
        X, y, sensitive_features, ids
            As in `fit`.

        Returns
        -------
        ndarray of shape (rows, columns)
        """
        self.fit(X, y, sensitive_features=sensitive_features, ids=ids)
        return self.transform(X, sensitive_features=sensitive_features)

    def certify(self, *arguments: Any, **named: Any) -> NoReturn:
        """Refuse, since no certificate can cover an eraser. Use `report_on`."""
        raise InputError(NO_CERTIFICATE)

    @staticmethod
    def _saved_settings() -> list[str]:
        return list(Eraser().get_params())

    def check_settings(self) -> None:
        """Raise an `InputError` if a setting is out of range."""
        share = self.n_components
        if isinstance(share, Integral):
            check_count("n_components", share)
        elif share is not None and not (isinstance(share, Real) and 0 < share < 1):
            raise InputError(
                "n_components must be a number of directions, or a share of the "
                f"variance between 0 and 1, not {share!r}."
            )
        check_fraction("audit_fraction", self.audit_fraction, MOST_CERTIFYING)

    @property
    def n_components_(self) -> int:
        """How many directions the output spans."""
        model = self.fitted_.model
        assert isinstance(model, Erasure)
        return int(np.linalg.matrix_rank(model.write))

    def _parts(self, problem: Problem, rng: np.random.Generator) -> Parts:
        members = _members(problem)
        scales, _ = _geometry(problem)
        # A person's other rows would pass for evidence of how the groups differ.
        rows = rng.permutation(problem.seen.one_each)
        rows = rows[members[rows].any(axis=1)]
        embeddings = problem.table.numbers[rows]
        embeddings *= scales.astype(np.float32)
        erasing = Erasing(
            embeddings,
            members[rows],
            _target(problem, rows),
            self.n_components,
            rng,
            self.progress,
        )
        return erasing.fit(self.reads_sensitive)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.input_tags.string = False
        tags.input_tags.categorical = False
        return tags


def _check_columns(problem: Problem) -> None:
    columns = problem.schema.columns
    if others := [each.name for each in columns if each.kind in ("category", "date")]:
        raise InputError(
            f"An eraser takes numbers alone, and {others[:10]} are not. Drop those "
            "columns (--drop), or embed them first."
        )
    X = problem.cohort.sample.X
    for at, column in enumerate(columns):
        is_constant = column.note == "is constant"
        if column.has_gaps or (is_constant and not _is_full(X.iloc[:, at])):
            raise InputError(
                f"Column {column.name!r} does not hold a number in every row. Fill it "
                "in, leave those rows out, or drop it (--drop)."
            )
    check_complete(problem.table)
    warn_of_ignored(problem.schema, "Left out, of the output too")


def _is_full(values: pd.Series) -> bool:
    return holds_numbers(values) and not np.isnan(read_numbers(values)).any()


def _geometry(problem: Problem) -> tuple[Floats, float]:
    """Each column's scale as a share of the rows' whole spread, and that spread.

    The table is standardised, and an embedding's geometry is in its own units.
    """
    scales = np.array([column.scale for column in problem.schema.numbers])
    spread = float(np.linalg.norm(scales))
    return scales / spread, spread


def _in_columns(parts: Parts, problem: Problem) -> Erasure:
    """The parts as a model that writes X's own columns, in their own units."""
    scales, spread = _geometry(problem)
    first_row = problem.cohort.sample.X.iloc[problem.seen.rows[:1]]
    names = []
    means = []
    is_number = []
    for at, column in enumerate(problem.schema.columns):
        if column.kind == "number":
            means.append(column.mean)
        elif column.note == "is constant":
            # Some encoders have a dead unit. It keeps its place, so the space does.
            means.append(read_numbers(first_row.iloc[:, at])[0])
        else:
            continue
        names.append(column.name)
        is_number.append(column.kind == "number")
    write = np.zeros((len(parts.write), len(names)))
    write[:, is_number] = spread * parts.write
    offset = np.array(means)
    offset[is_number] += spread * parts.offset
    return Erasure(
        names, scales, parts.guesser, parts.read, parts.stages, write, offset
    )


def _members(problem: Problem) -> NDArray[np.float32]:
    """(rows, groups), with 1 where the row is in the group."""
    attribute = problem.cohort.roles.sensitive
    assert attribute is not None
    groups = attribute.groups(problem.cohort.sample.sensitive)
    sizes = groups.take(problem.seen.one_each).sizes
    if len(sizes) < 2:
        raise InputError(
            f"The attribute has one group ({groups.names[0]}), so there is nothing to "
            "erase. Give at least two."
        )
    if sizes.min() < _LEAST_PEOPLE_IN_A_GROUP:
        raise InputError(
            f"An eraser needs at least {_LEAST_PEOPLE_IN_A_GROUP} people of each group "
            f"to fit on, and {groups.names[sizes.argmin()]} has {sizes.min()}. Merge "
            "small groups, or bring more rows."
        )
    return groups.indicators


def _target(problem: Problem, rows: Rows) -> NDArray[np.float32] | None:
    """The target's features for these rows, and NaN where it is not known."""
    target = problem.cohort.roles.target
    if target is None:
        return None
    assert problem.cohort.sample.y is not None
    y = problem.cohort.sample.y.take(rows)
    is_known = target.groups(y).codes != UNKNOWN
    if is_known.sum() < _LEAST_PEOPLE_IN_A_GROUP:
        raise InputError(
            f"Only {is_known.sum()} rows have both the target and the attribute. Label "
            "more, or pass no target."
        )
    return np.where(is_known[:, None], target.features(y), np.float32(np.nan))
