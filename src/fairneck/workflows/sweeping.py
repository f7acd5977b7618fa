"""Train many settings at once, and compare them with each other and with the alternatives."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import fairneck
from fairneck.certificates.certificate import Certificate
from fairneck.certificates.verdict import Verdict
from fairneck.cores import is_under_torchrun
from fairneck.criteria import CRITERIA
from fairneck.data.sample import Sample
from fairneck.errors import BudgetError, InputError
from fairneck.estimators.base import FairEstimator, adopt, fitted_of, fitter_for
from fairneck.estimators.checks import objective_for
from fairneck.estimators.fitting import Fitter, Outcome, certifying_rows
from fairneck.estimators.loading import load
from fairneck.evaluation.alternatives import alternatives as fit_alternatives
from fairneck.evaluation.audit import Bench
from fairneck.evaluation.tradeoffs import axes_of, measure, pareto_front
from fairneck.figures import LABELS
from fairneck.models.fitted import Fitted
from fairneck.models.readers import TableReader
from fairneck.objectives.budget import Budget
from fairneck.objectives.settings import Method
from fairneck.progress import counted
from fairneck.report.result import Report, provenance
from fairneck.workflows.cluster import connected, n_workers, results

# Members per stack. It is also the most work that an interruption can lose.
_STACK, _CUDA_STACK = 64, 256
MAX_MEMBERS = 5000


@dataclass(frozen=True, repr=False)
class Frontier:
    """`encoders` are fitted, in the order given. Budgets that could not be met are in `refusals` instead."""

    encoders: list[FairEstimator]
    seeds: list[int | None]
    sample: Sample
    refusals: list[tuple[Budget, BudgetError]] = field(default_factory=list)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        private_features: Any = None,
        ids: Any = None,
        certify: bool = True,
        attack: bool = True,
        alternatives: bool = False,
    ) -> pd.DataFrame:
        """A row per encoder, measured on these new rows. Its bounds allow for picking any one of the encoders.

        A linear model on sampled Z makes the decisions. Without `attack`, only a linear attacker is tried.
        `alternatives` adds rows for no mitigation, dropping
        the column, LEACE and, if it is installed, fairlearn.
        """
        first = fitted_of(self.encoders[0])
        new = first.gather(X, y, sensitive_features, private_features, ids)
        first.read_unseen(new)
        sample = first.tabulate(self.sample).followed_by(first.tabulate(new))
        bench = Bench.of(
            sample, first.seed, len(self.sample) + np.arange(len(new)), first.roles
        )
        if not bench.groups:
            raise InputError(
                "A trade-off needs an attribute. Pass sensitive_features= or private_features= to sweep."
            )
        rows = []
        for member in counted(
            len(self.encoders), "Evaluating", self.encoders[0].progress
        ):
            estimator = self.encoders[member]
            row = {
                "member": member,
                **_describe(estimator, self.seeds[member]),
                **_measure(estimator, bench, [self.sample, new], attack),
            }
            if certify:
                row |= _bounds(
                    fitted_of(estimator).certify(new, n_candidates=len(self.encoders))
                )
            rows.append(row)
        for name, performance, released in (
            fit_alternatives(bench) if alternatives else ()
        ):
            names = {
                "method": name.split(",")[0].split(" (")[0],
                "model": name,
                "collapsed": False,
            }
            rows.append(names | measure(bench, performance, released))
        table = pd.DataFrame(rows)
        table.attrs |= {"n_rows": len(new), "test_sha256": new.digest()}
        return table.assign(pareto=pareto_front(table))

    def report(self, table: pd.DataFrame, chosen: int | None = None) -> Report:
        """A page for a table from `evaluate`, with member `chosen` marked."""
        if chosen is not None and not 0 <= chosen < len(self.encoders):
            raise InputError(
                f"The members are numbered 0 to {len(self.encoders) - 1}; there is no {chosen}."
            )
        table, (cost, worth) = (
            table.assign(chosen=table["member"] == chosen),
            axes_of(table),
        )
        front, first = table[table["pareto"]].sort_values(cost), self.encoders[0]

        def sentence(title: str, row: Any) -> str:
            return f"{title}: {row['model']}. {LABELS[worth]} {row[worth]:.3f}, {LABELS[cost].lower()} {row[cost]:.3f}."

        sentences = [
            sentence("Chosen", row) for _, row in table[table["chosen"]].iterrows()
        ]
        if chosen is not None:
            cost_paid = table[worth].max() - table[worth][table["chosen"]].iloc[0]
            sentences.append(
                f"It gives up {cost_paid:.3f} against the most useful model here."
            )
        if len(front):
            sentences += [
                sentence("Fairest on the front", front.iloc[0]),
                sentence("Most useful", front.iloc[-1]),
            ]
        sentences += [
            f"{budget!r} was refused. {error}" for budget, error in self.refusals
        ]
        ours, others = (
            int(front["member"].notna().sum()),
            int(table["member"].isna().sum()),
        )
        headline = (
            f"{ours} of the {len(self.encoders)} models trained are on the Pareto front"
        )
        headline += (
            f", beside {len(front) - ours} of {others} alternatives." if others else "."
        )
        settings = {
            name: value
            for name, value in first.get_params(deep=False).items()
            if name != "objective"
        }
        origin = provenance(
            self.sample,
            first.fitted_.seed,
            {"test": table.attrs.get("n_rows", 0)},
            settings,
        )
        origin |= {
            name: value for name, value in table.attrs.items() if name == "test_sha256"
        }
        certificate = None if chosen is None else self.encoders[chosen].certificate_
        return Report(
            "Sweep",
            Verdict("measured", headline, sentences),
            origin,
            certificate=certificate,
            table=table,
            columns=first.columns_,
        )

    def __repr__(self) -> str:
        return f"Frontier of {len(self.encoders)} fitted models and {len(self.refusals)} refusals"


def grid(kind: type[Method] | type[Budget], **values: Iterable[Any]) -> list[Any]:
    """Every combination of the values: `grid(RFIB, alpha=[0.2, 0.8], beta2=[10, 30])`."""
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
    """Fit a copy of `encoder` for each objective. Published objectives train together, each as it would alone.

    Args:
        seeds: Repeats each objective. Members of a stack share their rows and batches, so there a seed sets
            the first weights; a budget also gets its own split.
        checkpoint: A folder for the fitted members. The same call then resumes where it was stopped.
        cluster: A Dask client or a scheduler's address, to share the members among its workers.
    """
    if encoder.fine_tune and is_under_torchrun():
        raise InputError(
            "torchrun shares one fit among its ranks. Share a sweep with cluster= (--cluster) instead."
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
    sample, resolved = (
        fitter.sample,
        [
            objective_for(each.objective, fitter.sample, each.decides)
            for each in members
        ],
    )
    paths = _checkpoints(checkpoint, members, member_seeds, sample, fitter.options.seed)

    # A frozen backbone is the same for every member, so the checkpoints leave it out.
    def with_reader(fitted: Fitted) -> Fitted:
        return fitted if fitter.fine_tune else replace(fitted, reader=fitter.reader)

    done = {at for at, path in enumerate(paths) if path.exists()}
    for at in done:
        fitted = load(paths[at]).fitted_
        adopt(
            members[at], Outcome(with_reader(fitted), certifying_rows(fitted, sample))
        )
    waiting = [at for at in range(len(members)) if at not in done]
    # Any member with a certificate of its own may be the one that is picked, so they all share the error.
    n_certified = sum(
        bool(fitter.certify_fraction) or isinstance(each, Budget) for each in resolved
    )
    own_seeds, refused = (
        [fitter.options.seed if seed is None else seed for seed in member_seeds],
        {},
    )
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
    if stacked and not fitter.fine_tune:
        from fairneck.neural.devices import device_named

        most = (
            _CUDA_STACK
            if device_named(fitter.options.device).type == "cuda"
            else _STACK
        )
    size = max(1, min(most, -(-len(stacked) // n_workers)))
    stacks = [stacked[start : start + size] for start in range(0, len(stacked), size)]
    return stacks + [[at] for at in waiting if isinstance(objectives[at], Budget)]


def _fit_job(
    fitter: Fitter, task: tuple[list[Any], list[int], int]
) -> list[Outcome] | BudgetError:
    """A frozen backbone is left out of the outcomes."""
    objectives, seeds, n_certified = task
    if isinstance(objectives[0], Budget):
        try:
            outcomes = [
                replace(fitter, options=replace(fitter.options, seed=seeds[0])).budget(
                    objectives[0], n_certified
                )
            ]
        except BudgetError as error:
            return error
    else:
        outcomes = fitter.methods(objectives, seeds, n_certified)
    return (
        outcomes
        if fitter.fine_tune
        else [
            replace(each, fitted=replace(each.fitted, reader=TableReader()))
            for each in outcomes
        ]
    )


def _checkpoints(
    folder: str | os.PathLike[str] | None,
    members: list[FairEstimator],
    seeds: list[int | None],
    sample: Sample,
    seed: int,
) -> list[Path]:
    """A file name holds a hash of all that the member depends on, so a stale file is never taken up."""
    if folder is None:
        return []
    if not isinstance(members[0].random_state, int):
        raise InputError(
            "A sweep can resume only with a fixed split. Give the encoder a whole number as random_state."
        )
    shared = (fairneck.__version__, sample.digest(), seed, len(members))
    keys = [
        repr(
            (
                shared,
                type(each).__name__,
                type(each.objective).__name__,
                each.get_params(),
                own,
            )
        )
        for each, own in zip(members, seeds, strict=True)
    ]
    return [
        Path(folder, f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.member")
        for key in keys
    ]


def _describe(estimator: FairEstimator, seed: int | None) -> dict[str, Any]:
    objective = estimator.objective
    method, values = (
        type(objective).__name__,
        {} if objective is None else objective.get_params(),
    )
    values = {
        f"limit_{name}" if name in CRITERIA else name: value
        for name, value in values.items()
        if value is not None and name != "base"
    }
    shown = [
        f"{name.removeprefix('limit_')}={value:{'g' * isinstance(value, float)}}"
        for name, value in values.items()
        if (name, value) not in (("gamma", 1), ("confidence", 0.95))
    ]
    title = f"{method}({', '.join(shown)})" + ("" if seed is None else f", seed {seed}")
    return {
        "method": method,
        "model": title,
        **values,
        "seed": seed,
        "collapsed": estimator.collapsed_,
    }


def _measure(
    estimator: FairEstimator, bench: Bench, parts: list[Sample], attack: bool
) -> dict[str, Any]:
    rng, judge = np.random.default_rng(bench.seed + 2), bench.judge
    output = np.concatenate(
        [fitted_of(estimator).output_to_measure(part, rng) for part in parts]
    )
    released = bench.standardised(output)
    if judge and estimator.decides:
        decisions = judge.target.variables[0].codes(
            pd.Series(output[bench.sides.scoring])
        )
        return measure(bench, judge.score("", decisions), released, attack)
    return measure(
        bench, judge.train("", "linear", released) if judge else None, released, attack
    )


def _bounds(certificate: Certificate) -> dict[str, float]:
    return {
        f"certified_{name}": getattr(certificate, name)
        for name in certificate.group_sizes
    }
