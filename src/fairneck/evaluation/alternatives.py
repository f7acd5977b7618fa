"""What a user would try instead, on the same rows: no mitigation, dropping the column, LEACE and fairlearn."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from fairneck.data.copies import withheld_columns
from fairneck.data.variables import UNKNOWN
from fairneck.evaluation.audit import Bench
from fairneck.evaluation.learners import Matrix, dense
from fairneck.evaluation.usefulness import Judge, Performance
from fairneck.maths.erasure import leace
from fairneck.openmp import lightgbm_threads, load_lightgbm

_FAIRLEARN_BOUNDS = (0.01, 0.05)


def alternatives(
    bench: Bench,
) -> Iterator[tuple[str, Performance | None, Matrix | None]]:
    """Each one's name, its decisions, and the representation that it would release."""
    rows, judge = bench.sides.training, bench.judge
    raw, groups = (
        dense(bench.sample.X, rows, withheld_columns(bench.sample)),
        next(iter(bench.groups.values())),
    )
    indicators = (groups.codes[:, None] == np.arange(len(groups.names))).astype(
        np.float32
    )
    known = rows[groups.codes[rows] != UNKNOWN]
    erased = leace(raw[known], indicators[known])(raw)
    for name, learner, inputs in (
        ("No mitigation", "boosted trees", np.hstack([raw, indicators])),
        ("Column dropped", "boosted trees", raw),
        ("LEACE, linear model", "linear", erased),
        ("LEACE, boosted trees", "boosted trees", erased),
    ):
        yield name, judge.train(name, learner, inputs) if judge else None, inputs
    if (
        judge
        and not judge.is_continuous
        and len(judge.target.combinations) == 2
        and find_spec("fairlearn")
    ):
        yield from ((each.model, each, None) for each in _fairlearn(judge, raw))


def _fairlearn(judge: Judge, raw: Matrix) -> Iterator[Performance]:
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import (
        DemographicParity,
        EqualizedOdds,
        ExponentiatedGradient,
    )

    (rows, truth), groups, scoring = (
        judge.labelled(),
        judge.groups.codes,
        judge.sides.scoring,
    )
    rows, truth = rows[groups[rows] != UNKNOWN], truth[groups[rows] != UNKNOWN]
    trees = load_lightgbm().LGBMClassifier(
        n_jobs=lightgbm_threads(1), verbosity=-1, random_state=judge.seed
    )
    for name, moment in (("parity", DemographicParity), ("odds", EqualizedOdds)):
        for bound in _FAIRLEARN_BOUNDS:
            model = ExponentiatedGradient(trees, moment(difference_bound=bound))
            model.fit(raw[rows], truth, sensitive_features=groups[rows])
            decisions = model.predict(raw[scoring], random_state=judge.seed)
            yield judge.score(
                f"ExponentiatedGradient, {name} {bound}", decisions.astype(np.intp)
            )
    # It needs both classes in every group, and a group that it has seen for every row that it decides.
    cells = np.bincount(2 * groups[rows] + truth, minlength=2 * len(judge.groups.names))
    if cells.all():
        model = ThresholdOptimizer(estimator=trees, predict_method="predict_proba")
        model.fit(raw[rows], truth, sensitive_features=groups[rows])
        decisions = model.predict(
            raw[scoring],
            sensitive_features=groups[scoring].clip(0),
            random_state=judge.seed,
        )
        yield judge.score("ThresholdOptimizer (reads S)", decisions.astype(np.intp))
