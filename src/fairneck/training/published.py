"""Fit objectives whose weights the user has chosen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from fairneck.data.features import Features
from fairneck.maths.margins import Floats
from fairneck.networks.model import Encoder, Probe
from fairneck.objectives.settings import Method, Objective
from fairneck.training.loop import train
from fairneck.training.problem import Problem
from fairneck.training.stacks import Options, check_needs, set_up, switches

_SAMPLE_ROWS = 20_000
# Below this many nats about X, no model can use Z.
_COLLAPSED_INFORMATION = 0.005


@dataclass(frozen=True)
class Member:
    encoder: Encoder
    collapsed: bool
    diverged: bool = False
    history: dict[str, Floats] = field(default_factory=dict)


def fit_methods(methods: Sequence[Method], problem: Problem, options: Options, seeds: Sequence[int]) -> list[Member]:
    """One encoder per method, with first weights from its seed. Methods of one structure train as one stack."""
    objectives = [method.terms() for method in methods]
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for at, objective in enumerate(objectives):
        check_needs(objective, problem, repr(methods[at]))
        alike[switches(objective)].append(at)
    table = problem.table.take(problem.seen.rows)
    features = Features.fit(problem.schema, table)
    members: dict[int, Member] = {}
    for positions in alike.values():
        fitted = _fit_stack(
            [objectives[at] for at in positions], [seeds[at] for at in positions], problem, features, options
        )
        members |= zip(positions, fitted, strict=True)
    return [members[at] for at in range(len(methods))]


def _fit_stack(
    objectives: list[Objective], seeds: list[int], problem: Problem, features: Features, options: Options
) -> list[Member]:
    inputs = features(problem.table.take(problem.seen.rows))
    setup = set_up(objectives, problem, inputs, options, [100], default_latent(problem, objectives[0]), "relu", seeds)
    n_rows = len(problem.fitting.rows)
    # Comparing groups takes large batches; otherwise small tables need small ones to get enough steps.
    batch_size = 1024 if setup.loss.contrasts else int(np.clip(2 ** round(np.log2(n_rows / 48)), 32, 1024))
    schedule = options.schedule(n_rows, batch_size, n_steps=min(200 * -(-n_rows // batch_size), 4000))
    trained = train(setup.stack, setup.loss, setup.fitting, setup.validation, schedule, options.seed, options.progress)
    information = trained.stack.encode(setup.fitting["inputs"][:: 1 + n_rows // 2048]).information_bound()
    stack = trained.stack.cpu()
    members = []
    for at, objective in enumerate(objectives):
        ran = ~np.isnan(trained.training_loss[at])
        history = {"training_loss": trained.training_loss[at, ran], "validation_loss": trained.validation_loss[at, ran]}
        encoder = Encoder(features, stack.select([at]), objective.reads_sensitive, float(objective.gamma))
        collapsed = not information[at] > _COLLAPSED_INFORMATION
        members.append(Member(encoder, collapsed, bool(trained.diverged[at]), history))
    return members


def default_latent(problem: Problem, objective: Objective) -> int:
    n_columns = problem.table.numbers.shape[1] + problem.table.codes.shape[1]
    return int(np.clip(n_columns // 8, 8, 32)) if objective.beta3 else 8


def fit_probe(encoder: Encoder, problem: Problem, seed: int) -> Probe:
    """Fitted on sampled Z, where the objective placed the classes; it then reads the means."""
    target = problem.cohort.roles.target
    assert target is not None
    labels = target.groups(problem.cohort.sample.y).codes
    rows = problem.fitting.rows[labels[problem.fitting.rows] >= 0]
    channel = encoder.channel(problem.table.take(rows))
    draws = int(np.clip(_SAMPLE_ROWS // max(1, len(rows)), 1, 20))
    noise = torch.randn(draws, *channel.mean.shape[1:], generator=torch.Generator().manual_seed(seed))
    z = channel.sample(noise.double()).mT.flatten(0, 1).numpy()
    n_classes, present = len(target.combinations), np.unique(labels[rows])
    weight, bias = (np.zeros((z.shape[1], n_classes)), np.where(np.isin(np.arange(n_classes), present), 0, -50.0))
    if len(present) > 1:
        scale = z.std()
        regression = LogisticRegression(max_iter=1000).fit(z / scale, np.tile(labels[rows], draws))
        outputs = present[-len(regression.intercept_) :]
        weight[:, outputs], bias[outputs] = regression.coef_.T / scale, regression.intercept_
    return Probe(encoder, weight, bias)
