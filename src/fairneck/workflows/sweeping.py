"""Train many settings at once."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from sklearn.base import clone

import fairneck
from fairneck.cores import is_under_torchrun
from fairneck.data.sample import Sample
from fairneck.errors import BudgetError, InputError
from fairneck.estimators.base import FairEstimator, adopt, fitter_for
from fairneck.estimators.checks import objective_for
from fairneck.estimators.eraser import Eraser
from fairneck.estimators.fitting import Fitter, Outcome
from fairneck.estimators.loading import load
from fairneck.models.fitted import Fitted
from fairneck.models.readers import TableReader
from fairneck.objectives.budget import Budget
from fairneck.objectives.settings import Method
from fairneck.workflows.cluster import connected, n_workers, results
from fairneck.workflows.frontier import Frontier

# Members per stack. It is also the most work that an interruption can lose.
_STACK = 64
_CUDA_STACK = 256
# Every member stays in memory, and a larger grid is more likely a slip.
MAX_MEMBERS = 5000


def grid(kind: type[Method] | type[Budget], **values: Iterable[Any]) -> list[Any]:
    """Make an objective for every combination of some settings.

    Parameters
    ----------
    kind : type
        `Budget`, or a published method such as `RFIB`.
    **values : iterable
        For each setting, the values to try.

    Returns
    -------
    list
        The objectives, for `sweep`.

    Examples
    --------
    >>> import fairneck as fn
    >>> objectives = fn.grid(fn.RFIB, alpha=[0.2, 0.8], beta2=[10, 30])
    >>> [(each.alpha, each.beta2) for each in objectives]
    [(0.2, 10), (0.2, 30), (0.8, 10), (0.8, 30)]
    """
    return [
        kind(**dict(zip(values, combination, strict=True)))
        for combination in product(*values.values())
    ]


def sweep(
    encoder: FairEstimator,
    objectives: Iterable[Method | Budget],
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    private_features: Any = None,
    ids: Any = None,
    seeds: Sequence[int] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    cluster: Any = None,
) -> Frontier:
    """Fit a copy of an estimator for each objective.

    Published objectives train together, each as it would alone.

    Parameters
    ----------
    encoder : FairEncoder or FairClassifier
        The settings that all members share.
    objectives : iterable
        Budgets or published methods, as from `grid`.
    X, y, sensitive_features, private_features, ids
        As in `fit`.
    seeds : sequence of int, optional
        Repeats each objective. Members that train together share their rows and
        batches, so there a seed sets the first weights. A budget gets its own split.
    checkpoint : path-like, optional
        A folder for the fitted members. The same call then resumes where it stopped.
    cluster : Client or str, optional
        A Dask client or a scheduler's address, to share the members among workers.

    Returns
    -------
    Frontier

    Raises
    ------
    BudgetError
        Every objective was a budget that could not be met.
    """
    if isinstance(encoder, Eraser):
        raise InputError(
            "An Eraser has no objective to sweep. Fit one for each n_components."
        )
    if encoder.fine_tune and is_under_torchrun():
        raise InputError(
            "torchrun shares one fit among its ranks. Share a sweep with cluster= "
            "(--cluster) instead."
        )
    settings = list(product(objectives, [None] if seeds is None else seeds))
    if not 0 < len(settings) <= MAX_MEMBERS:
        raise InputError(
            f"A sweep takes 1 to {MAX_MEMBERS:,} models, not {len(settings):,}."
        )
    members = [
        clone(encoder).set_params(objective=clone(objective, safe=False))
        for objective, _ in settings
    ]
    member_seeds = [seed for _, seed in settings]
    fitter = fitter_for(members[0], X, y, sensitive_features, private_features, ids)
    sample = fitter.sample
    resolved = [objective_for(each.objective, sample, each.decides) for each in members]
    paths = _checkpoints(checkpoint, members, member_seeds, sample, fitter.options.seed)

    # A frozen backbone is the same for every member, so the checkpoints leave it out.
    def with_reader(fitted: Fitted) -> Fitted:
        return fitted if fitter.fine_tune else replace(fitted, reader=fitter.reader)

    done = {at for at, path in enumerate(paths) if path.exists()}
    for at in done:
        fitted = load(paths[at]).fitted_
        adopt(members[at], Outcome.resumed(with_reader(fitted), sample))
    waiting = [at for at in range(len(members)) if at not in done]
    # Any member with a certificate of its own may be the one that is picked, so they
    # all share the error.
    n_certified = sum(
        bool(fitter.certify_fraction) or isinstance(each, Budget) for each in resolved
    )
    own_seeds = [fitter.options.seed if seed is None else seed for seed in member_seeds]
    refused = {}
    with connected(cluster) as client:
        jobs = _jobs(waiting, resolved, fitter, n_workers(client))
        tasks = [
            ([resolved[at] for at in job], [own_seeds[at] for at in job], n_certified)
            for job in jobs
        ]
        for number, outcomes in results(client, _fit_job, fitter, tasks):
            if isinstance(outcomes, BudgetError):
                refused[jobs[number][0]] = outcomes
                continue
            for at, outcome in zip(jobs[number], outcomes, strict=True):
                if paths:
                    members[at].fitted_ = outcome.fitted
                    members[at].save(paths[at])
                adopt(members[at], replace(outcome, fitted=with_reader(outcome.fitted)))
            done.update(jobs[number])
    refusals = [
        (budget, refused[at])
        for at, budget in enumerate(resolved)
        if at in refused and isinstance(budget, Budget)
    ]
    if not done:
        raise refusals[-1][1]
    return Frontier(
        [members[at] for at in sorted(done)],
        [member_seeds[at] for at in sorted(done)],
        sample,
        refusals,
    )


def _jobs(
    waiting: list[int],
    objectives: list[Method | Budget],
    fitter: Fitter,
    n_workers: int,
) -> list[list[int]]:
    """The members that train together."""
    stacked = [at for at in waiting if isinstance(objectives[at], Method)]
    most = 1 if fitter.fine_tune else _STACK
    if len(stacked) > _STACK and not fitter.fine_tune:
        from fairneck.neural.devices import device_named

        if device_named(fitter.options.device).type == "cuda":
            most = _CUDA_STACK
    size = max(1, min(most, math.ceil(len(stacked) / n_workers)))
    stacks = [stacked[start : start + size] for start in range(0, len(stacked), size)]
    return stacks + [[at] for at in waiting if isinstance(objectives[at], Budget)]


def _fit_job(
    fitter: Fitter, task: tuple[list[Any], list[int], int]
) -> list[Outcome] | BudgetError:
    """A frozen backbone is left out of the outcomes."""
    objectives, seeds, n_certified = task
    if isinstance(objectives[0], Budget):
        seeded = replace(fitter, options=replace(fitter.options, seed=seeds[0]))
        try:
            outcomes = [seeded.budget(objectives[0], n_certified)]
        except BudgetError as error:
            return error
    else:
        outcomes = fitter.methods(objectives, seeds, n_certified)
    if fitter.fine_tune:
        return outcomes
    return [
        replace(each, fitted=replace(each.fitted, reader=TableReader()))
        for each in outcomes
    ]


def _checkpoints(
    folder: str | os.PathLike[str] | None,
    members: list[FairEstimator],
    seeds: list[int | None],
    sample: Sample,
    seed: int,
) -> list[Path]:
    """A file name holds a hash of all that the member depends on, so a stale file is
    never taken up.
    """
    if folder is None:
        return []
    if hasattr(members[0].estimator, "fit"):
        raise InputError(
            "A checkpoint holds no code, and so cannot hold your estimator. Leave out "
            "checkpoint=, or sweep on a column of its scores."
        )
    if not isinstance(members[0].random_state, int):
        raise InputError(
            "A sweep can resume only with a fixed split. Give the encoder a whole "
            "number as random_state."
        )
    shared = (fairneck.__version__, sample.digest(), seed, len(members))
    paths = []
    for member, own_seed in zip(members, seeds, strict=True):
        kind = type(member).__name__
        method = type(member.objective).__name__
        key = repr((shared, kind, method, member.get_params(), own_seed))
        digest = hashlib.sha256(key.encode()).hexdigest()
        paths.append(Path(folder, f"{digest[:20]}.member"))
    return paths
