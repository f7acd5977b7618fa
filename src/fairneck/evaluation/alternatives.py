"""What a user would try instead, on the same rows: no mitigation, dropping the column,
LEACE and fairlearn.
"""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from fairneck.data.variables import UNKNOWN
from fairneck.evaluation.audit import Setup
from fairneck.evaluation.learners import Matrix
from fairneck.evaluation.usefulness import Performance, Scorer
from fairneck.maths.erasure import leace
from fairneck.openmp import lightgbm_threads, load_lightgbm

# fairlearn's default bound, and a looser one.
_FAIRLEARN_BOUNDS = (0.01, 0.05)


def alternatives(
    setup: Setup,
) -> Iterator[tuple[str, Performance | None, Matrix | None]]:
    """Each one's name, its decisions, and the representation that it would release."""
    rows = setup.sides.training
    scorer = setup.scorer
    raw, _ = setup.raw()
    groups = next(iter(setup.groups.values()))
    indicators = groups.indicators
    known = rows[groups.codes[rows] != UNKNOWN]
    erased = leace(raw[known], indicators[known])(raw)
    for name, learner, inputs in (
        ("No mitigation", "boosted trees", np.hstack([raw, indicators])),
        ("Column dropped", "boosted trees", raw),
        ("LEACE, linear model", "linear", erased),
        ("LEACE, boosted trees", "boosted trees", erased),
    ):
        yield name, scorer.train(name, learner, inputs) if scorer else None, inputs
    if (
        scorer
        and not scorer.is_continuous
        and len(scorer.target.combinations) == 2
        and find_spec("fairlearn")
    ):
        yield from ((each.model, each, None) for each in _fairlearn(scorer, raw))


def _fairlearn(scorer: Scorer, raw: Matrix) -> Iterator[Performance]:
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import (
        DemographicParity,
        EqualizedOdds,
        ExponentiatedGradient,
    )

    groups = scorer.groups.codes
    scoring = scorer.sides.scoring
    rows, truth = scorer.labelled()
    has_group = groups[rows] != UNKNOWN
    rows = rows[has_group]
    truth = truth[has_group]
    trees = load_lightgbm().LGBMClassifier(
        n_jobs=lightgbm_threads(1), verbosity=-1, random_state=scorer.seed
    )
    for name, moment in (("parity", DemographicParity), ("odds", EqualizedOdds)):
        for bound in _FAIRLEARN_BOUNDS:
            model = ExponentiatedGradient(trees, moment(difference_bound=bound))
            model.fit(raw[rows], truth, sensitive_features=groups[rows])
            decisions = model.predict(raw[scoring], random_state=scorer.seed)
            yield scorer.score(
                f"ExponentiatedGradient, {name} {bound}", decisions.astype(np.intp)
            )
    # It needs both classes in every group, and a group that it has seen for every row
    # that it decides.
    cells = np.bincount(
        2 * groups[rows] + truth, minlength=2 * len(scorer.groups.names)
    )
    if cells.all():
        model = ThresholdOptimizer(estimator=trees, predict_method="predict_proba")
        model.fit(raw[rows], truth, sensitive_features=groups[rows])
        decisions = model.predict(
            raw[scoring],
            sensitive_features=groups[scoring].clip(0),
            random_state=scorer.seed,
        )
        yield scorer.score("ThresholdOptimizer (reads S)", decisions.astype(np.intp))
