"""Fine-tune a backbone for a budget, on people who do not certify."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fairneck.budget.missing_cells import incomplete_groups
from fairneck.budget.planning import Plan
from fairneck.criteria import ODDS
from fairneck.data.contrasts import Contrast
from fairneck.data.images import Pixels
from fairneck.data.problem import Problem, Shares
from fairneck.data.sample import Rows
from fairneck.data.splits import Part
from fairneck.data.variables import UNKNOWN
from fairneck.models.readers import Reader
from fairneck.objectives.methods import CFB, CPF, VIB
from fairneck.objectives.settings import Method, Objective
from fairneck.options import Options

# Just enough reconstruction to keep a backbone's features informative.
_LIGHT_RECONSTRUCTION = 0.01
# A limit needs half of the people to aim its rule. With no number promised, this share
# is enough, if it is this many people.
_KEPT_FOR_LOWEST = 0.2
_LEAST_KEPT = 500
# Images move by this range of multiples of a difference between groups, so that the
# backbone sees every class well beyond both groups.
_SHIFTS = (-1.0, 2.0)
# A mean of this many images has no face left in it.
_MOST_AVERAGED = 2000
# Images are handled this many at a time, so that memory stays flat.
_CHUNK = 256


@dataclass(frozen=True)
class Tuned:
    """The budget is not to be fitted on the first `spent` of the people."""

    reader: Reader
    spent: float


def tune_backbone(
    plan: Plan, shares: Shares, reader: Reader, options: Options, validating: float
) -> Tuned:
    """A backbone knows its own rows too well, so some people are kept for the budget.

    Some of those choose the epoch: up to `validating` of all who do not certify.
    """
    from fairneck.neural.published import fit_methods

    learning = 1 - max(shares)
    kept = 0.5
    if not (plan.limits or plan.is_release):
        enough = _LEAST_KEPT / (learning * len(plan.cohort.people))
        kept = min(kept, max(_KEPT_FOR_LOWEST, enough))
    tuning = learning * (1 - kept)
    checking = learning * min(kept, validating)
    problem = Problem.before_embedding(
        plan.cohort, checking / (tuning + checking), 1 - tuning - checking
    )
    spent = len(problem.fitting.one_each) / len(plan.cohort.people)
    method = _method(plan)
    if ODDS in plan.budget.criteria:
        contrast = plan.cohort.contrasts[ODDS]
        incomplete = incomplete_groups(contrast.take(problem.fitting.rows))
        if incomplete.any():
            problem = _without_the_shortcut(problem, contrast, incomplete, options)
            # With the shortcut gone, compression would only cost accuracy.
            method = Objective(alpha=0, beta2=1)
    (member,) = fit_methods(
        [method], [options.seed], problem, options, reader, fine_tune=True
    )
    return Tuned(member.reader, spent)


def _method(plan: Plan) -> Method:
    sample = plan.cohort.sample
    if sample.y is None:
        return CPF(_LIGHT_RECONSTRUCTION)
    return VIB() if sample.sensitive is None else CFB()


def _without_the_shortcut(
    problem: Problem,
    contrast: Contrast,
    incomplete: NDArray[np.bool_],
    options: Options,
) -> Problem:
    """Groups that lack a class teach nothing but how they look, whatever the class."""
    groups = contrast.groups.codes
    is_incomplete = (groups != UNKNOWN) & incomplete[groups]

    def complete(part: Part) -> Part:
        return Part(
            part.rows[~is_incomplete[part.rows]],
            part.one_each[~is_incomplete[part.one_each]],
        )

    sample = problem.cohort.sample
    assert sample.images is not None
    rows = problem.fitting.rows
    differences = _differences(
        sample.images.take(rows), contrast.take(rows), incomplete
    )
    fitting = complete(problem.fitting)
    images = _shifted(sample.images, fitting.rows, differences, options)
    return replace(
        problem,
        cohort=replace(problem.cohort, sample=replace(sample, images=images)),
        fitting=fitting,
        validation=complete(problem.validation),
    )


def _differences(
    images: Pixels, contrast: Contrast, incomplete: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Each incomplete group's mean image less the others', in its commonest class."""
    members = contrast.members()
    differences = []
    for group in np.flatnonzero(incomplete):
        cells = members[contrast.sizes[:, group].argmax()]
        others = np.concatenate([cells[at] for at in np.flatnonzero(~incomplete)])
        differences.append(_mean(images, cells[group]) - _mean(images, others))
    return np.stack(differences)


def _mean(images: Pixels, rows: Rows) -> NDArray[np.float32]:
    rows = rows[:: 1 + len(rows) // _MOST_AVERAGED]
    total = np.zeros(images.store.shape[1:], dtype=np.float32)
    for start in range(0, len(rows), _CHUNK):
        total += images[rows[start : start + _CHUNK]].sum(axis=0, dtype=np.float32)
    total /= len(rows)
    return total


def _shifted(
    images: Pixels, rows: Rows, differences: NDArray[np.float32], options: Options
) -> Pixels:
    """A copy in which each of the `rows` has moved along one of the `differences`."""
    copy = images.copy(options.work_dir)
    rng = np.random.default_rng(options.seed)
    for row in rows:
        multiple = rng.uniform(*_SHIFTS)
        copy.shift(row, multiple * differences[rng.integers(len(differences))])
    return copy
