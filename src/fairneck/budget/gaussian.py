"""A budget's candidate encoders: one stack whose members aim at different leaks."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from fairneck.budget.boosting import fit_scorer
from fairneck.budget.planning import Plan
from fairneck.budget.search import Candidate
from fairneck.criteria import Criterion
from fairneck.data.problem import Problem
from fairneck.maths.margins import Floats
from fairneck.models.features import Features
from fairneck.models.scores import Scorer
from fairneck.neural.dual_ascent import Gauge, Steering
from fairneck.neural.freezing import frozen_encoder
from fairneck.neural.loop import evaluate, train
from fairneck.neural.loss import LEAK_WEIGHTS
from fairneck.neural.preparation import Setup, schedule_for, set_up
from fairneck.neural.stack import Stack
from fairneck.objectives.settings import Objective
from fairneck.options import Options

# For a number, shares of the room that the margin leaves. For "lowest", distances beyond chance.
_ROOM_SHARES = np.array([0.3, 0.52, 0.7, 0.86, 1.02])
_LOWEST_AIMS = np.array([0.0, 0.04, 0.1, 0.2, 0.4])
# The safest member, with this much more noise, stands in if chance makes it fail on the certifying rows.
_BLURS = [1.0, 0.3, 0.08]
_BLIND = 1e-4
_TARGET_WEIGHT = 400.0
_RECONSTRUCTION_WEIGHT = 4.0


def encoder_ladder(plan: Plan, problem: Problem, options: Options) -> list[Candidate]:
    fields, target = plan.budget.criteria, problem.cohort.roles.target
    share = len(problem.certifying.one_each) / len(problem.cohort.people)
    aims = {field: _aims(field, plan, problem, share) for field in fields}
    n_rows = len(problem.fitting.rows)
    inputs: Features | Scorer
    if target:
        inputs, folds = fit_scorer(problem, fields, options.seed, options.progress)
        dense, base = (
            inputs.features(problem.table.take(problem.seen.rows), folds),
            Objective(beta1=_TARGET_WEIGHT, brier=True),
        )
        n_classes = 2 if target.variables[0].is_continuous else len(target.combinations)
        hidden, latent = [16, 16], int(np.clip(n_classes - 1, 2, 8))
        schedule = schedule_for(
            options, n_rows, batch_size=1024, n_steps=400, rate=0.02
        )
    else:
        table = problem.table.take(problem.seen.rows)
        inputs = Features.fit(problem.schema, table)
        given = "private" if problem.cohort.roles.private else "sensitive"
        dense, base = (
            inputs.features(table),
            Objective(beta3=_RECONSTRUCTION_WEIGHT, decoder_given=given),
        )  # type: ignore[arg-type]
        hidden, latent = [64], 8
        schedule = schedule_for(
            options,
            n_rows,
            batch_size=1024,
            n_steps=int(np.clip(n_rows // 10, 250, 800)),
            rate=0.01,
        )
    objectives = [
        replace(
            base,
            **{
                LEAK_WEIGHTS[field]: _first_weight(base, aims[field][rung])
                for field in fields
            },
        )  # type: ignore[arg-type]
        for rung in range(len(_ROOM_SHARES) + 1)
    ]
    if not target:
        objectives = [
            replace(each, capacity=_capacity(aims, rung, plan, problem, share))
            for rung, each in enumerate(objectives)
        ]
    # One more member compresses everything away. Its errors are what knowing nothing costs.
    objectives.append(
        replace(base, beta1=base.beta1 * _BLIND, beta3=base.beta3 * _BLIND)
    )
    setup = set_up(objectives, problem, dense, options, hidden, latent, "tanh")
    positions = np.searchsorted(problem.fitting.rows, problem.fitting.one_each)
    contrasts = {
        field: problem.cohort.contrasts[field].take(problem.fitting.one_each)
        for field in fields
    }
    gauges = {
        field: Gauge(
            setup.fitting["inputs"],
            [[positions[rows] for rows in stratum] for stratum in contrast.members()],
            plan.expected_sizes(
                field,
                share if field in plan.limits else 1,
                problem.seen.one_each,
            ),
        )
        for field, contrast in contrasts.items()
    }
    schedule = replace(schedule, patience=None, anneal=True)
    steering = Steering(gauges, aims, setup.loss, options.seed)
    trained = train(
        setup.stack(),
        setup.loss,
        setup.fitting,
        None,
        schedule,
        options.seed,
        options.progress,
        steering,
        _alike(setup),
    )
    blurs = _BLURS if plan.limits else []
    members = [0] * len(blurs) + list(range(len(objectives)))
    stack = trained.stack.select(members)
    stack.blurs[: len(blurs)] = blurs
    usefulness = _usefulness(
        stack,
        replace(setup, loss=setup.loss.select(members)),
        schedule.batch_size,
        options.seed,
    )
    usefulness[trained.diverged[members]] = 0
    distances = {
        field: gauge(stack, steering.rng, n_draws=512)
        for field, gauge in gauges.items()
    }
    stack = stack.cpu()
    return [
        Candidate(
            frozen_encoder(stack, rung, inputs, base),
            float(usefulness[rung]),
            {field: distances[field][rung] for field in fields},
            {"training_loss": trained.training_loss[member]},
        )
        for rung, member in enumerate(members[:-1])
    ]


def _aims(field: Criterion, plan: Plan, problem: Problem, share: float) -> Floats:
    """(rungs, strata, groups, groups). The last two members have no limit."""
    limits = plan.limits
    if field in limits:
        distance = field.distance(limits[field])
        room = (
            distance - plan.margins(field, share, problem.seen.one_each) - 0.002
        ).clip(min=0.05 * distance)
        # Beside a "lowest" field the ladder is about that field, and this one stays safe throughout.
        shares = (
            _ROOM_SHARES
            if len(limits) == len(plan.budget.criteria)
            else _ROOM_SHARES.clip(max=0.55)
        )
        aims = np.multiply.outer(shares, room)
    else:
        aims = np.add.outer(
            _LOWEST_AIMS,
            (0.8 * plan.margins(field, 1, problem.seen.one_each)).clip(0.004, 1),
        )
    aims[..., np.eye(aims.shape[-1], dtype=bool)] = 1
    return np.concatenate([aims, np.full_like(aims[:2], np.inf)])


def _capacity(
    aims: dict[Criterion, Floats], rung: int, plan: Plan, problem: Problem, share: float
) -> float:
    """The nats about X that the certifying rows can vouch for.

    Z with I nats has about exp(I) distinguishable values, and chance alone makes the groups differ in each.
    Far past this cap no two rows overlap, and the leak term has no gradient left.
    """
    ratios = [
        aim[min(rung, len(_ROOM_SHARES) - 1)]
        / plan.margins(field, share, problem.seen.one_each).clip(1e-3, 1)
        for field, aim in aims.items()
    ]
    return float(np.log1p(10 * min(map(np.min, ratios)) ** 2) + 1.2)


def _first_weight(base: Objective, aims: Floats) -> float:
    """The leak term is about 2 TV², so the weight that holds a distance falls as one over it."""
    return float(
        (base.beta1 + base.beta3) * (0.065 if base.beta1 else 0.7) / aims.min()
    )


def _alike(setup: Setup) -> torch.Tensor:
    """The fitting rows by cell, and within a cell in the order of a k-d tree's leaves."""
    inputs, cells = (setup.fitting[name].cpu().numpy() for name in ("inputs", "cells"))
    order = np.lexsort([np.argsort(KDTree(inputs, leafsize=4).indices), *cells.T])
    return torch.from_numpy(order).to(setup.fitting["inputs"].device)


def _usefulness(stack: Stack, setup: Setup, batch_size: int, seed: int) -> Floats:
    """What each member gains per validation row over the last, less what luck could give."""
    rows = setup.validation or setup.fitting
    n_rows = len(rows["inputs"])
    # Few rows are read several times, so that the noise of Z does not decide.
    repeated = (
        torch.arange(n_rows * (1 + 8192 // n_rows), device=rows["inputs"].device)
        % n_rows
    )
    errors = evaluate(stack, setup.loss, rows.take(repeated), batch_size, seed)[1]
    errors /= [objective.beta1 + objective.beta3 for objective in setup.loss.objectives]
    return np.asarray(errors[-1] - errors - 2 / n_rows)
