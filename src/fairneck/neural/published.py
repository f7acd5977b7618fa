"""Fit objectives whose weights the user has chosen."""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from fairneck.cores import is_under_torchrun
from fairneck.data.problem import Problem
from fairneck.data.roles import Roles
from fairneck.data.schema import FARTHEST, Schema
from fairneck.maths.margins import Floats
from fairneck.models.features import Features
from fairneck.models.gaussian import GaussianEncoder, Probe
from fairneck.models.images import ImageReader, Painter
from fairneck.models.linear import class_scores
from fairneck.models.readers import Reader
from fairneck.neural.augmentation import augmented
from fairneck.neural.backbone import Backbone
from fairneck.neural.devices import device_named
from fairneck.neural.embedding import embedded
from fairneck.neural.freezing import frozen_encoder, frozen_painter, frozen_reader
from fairneck.neural.loop import Schedule, Trained, train
from fairneck.neural.memory import members_that_fit
from fairneck.neural.stack import Stack
from fairneck.neural.stacks import Setup, check_needs, schedule_for, set_up, switches
from fairneck.objectives.settings import Method, Objective
from fairneck.options import Options

_SAMPLE_ROWS = 20_000
# Below this many nats about X, no model can use Z.
_COLLAPSED_INFORMATION = 0.005


@dataclass(frozen=True)
class Member:
    """`problem` is the one that it was trained on: with any added rows, and its own backbone's embeddings."""

    encoder: GaussianEncoder
    painter: Painter | None
    reader: Reader
    problem: Problem
    collapsed: bool
    diverged: bool
    history: dict[str, Floats]


def fit_methods(
    methods: Sequence[Method],
    seeds: Sequence[int],
    problem: Problem,
    options: Options,
    reader: Reader,
    fine_tune: bool,
) -> list[Member]:
    """One encoder per method, with first weights from its seed. Methods of one structure train as one stack."""
    objectives = [method.terms() for method in methods]
    alike: dict[object, list[int]] = defaultdict(list)
    for at, objective in enumerate(objectives):
        check_needs(objective, problem, repr(methods[at]))
        alike[at if fine_tune else switches(objective)].append(at)
    members: dict[int, Member] = {}
    for positions in alike.values():
        chosen, own_seeds = (
            [objectives[at] for at in positions],
            [seeds[at] for at in positions],
        )
        members |= zip(
            positions,
            _fit_stack(chosen, own_seeds, problem, options, reader, fine_tune),
            strict=True,
        )
    return [members[at] for at in range(len(methods))]


def _fit_stack(
    objectives: list[Objective],
    seeds: list[int],
    problem: Problem,
    options: Options,
    reader: Reader,
    fine_tune: bool,
) -> list[Member]:
    backbone = reader.backbone if isinstance(reader, ImageReader) else None
    first, trunk, checkpoint = objectives[0], None, None
    features = (
        Features([], [], [], clip=FARTHEST)
        if fine_tune
        else Features.fit(problem.schema, problem.table.take(problem.seen.rows))
    )
    if backbone is not None and fine_tune:
        trunk = Backbone(backbone.architecture, copy.deepcopy(backbone.network))
        trunk.is_shared = is_under_torchrun()
        run = (
            objectives,
            seeds,
            replace(options, progress=False, work_dir=None),
            len(problem.fitting.rows),
            backbone.digest,
            problem.cohort.sample.digest(),
        )
        checkpoint = (
            options.work_dir
            and options.work_dir
            / f"epoch-{hashlib.sha256(repr(run).encode()).hexdigest()[:20]}.safetensors"
        )
    if first.augment:
        problem = augmented(
            problem,
            features,
            options,
            in_pixels=fine_tune or (backbone is not None and first.beta3 > 0),
        )
    inputs = features.features(problem.table.take(problem.seen.rows))
    latent = (
        default_latent(problem, first)
        if backbone is None
        else 64
        if first.beta3
        else 32
    )
    setup = set_up(
        objectives,
        problem,
        inputs,
        options,
        [] if fine_tune else [100],
        latent,
        "relu",
        seeds,
        trunk,
        decodes_images=True,
    )
    schedule = _schedule(setup, options, fine_tune)
    size, members = (
        members_that_fit(
            setup.shape, schedule.batch_size, device_named(options.device)
        ),
        [],
    )
    for start in range(0, len(objectives), size):
        some = range(start, min(start + size, len(objectives)))
        trained = train(
            setup.stack(some),
            setup.loss.select(some),
            setup.fitting,
            setup.validation,
            schedule,
            options.seed,
            options.progress,
            checkpoint=checkpoint,
        )
        members += _members(
            trained,
            objectives[start : start + size],
            setup,
            features,
            problem,
            options,
            reader,
        )
    return members


def _members(
    trained: Trained,
    objectives: list[Objective],
    setup: Setup,
    features: Features,
    problem: Problem,
    options: Options,
    reader: Reader,
) -> list[Member]:
    stack = trained.stack.cpu()
    inputs = setup.fitting["inputs"].cpu().numpy()
    roles = problem.cohort.roles
    if not objectives[0].one_hot:
        _ignore_first_groups(stack, objectives[0], roles)
    if stack.trunk is not None and isinstance(reader, ImageReader):
        backbone = stack.trunk
        stack.trunk = None
        sample = embedded(
            problem.cohort.sample, backbone, replace(options, work_dir=None)
        )
        backbone.is_shared = False
        reader = frozen_reader(backbone, reader.column)
        schema = Schema.unscaled(sample.X.shape[1])
        table = schema.table(sample)
        problem = replace(
            problem,
            cohort=replace(problem.cohort, sample=sample),
            schema=schema,
            table=table,
        )
        inputs = np.hstack([problem.table.numbers[problem.fitting.rows], inputs])
    some_rows = torch.from_numpy(inputs[:: 1 + len(inputs) // 2048])
    with np.errstate(all="ignore"):
        information = stack.encode(some_rows).to_numpy().information_bound()
    members = []
    for at, objective in enumerate(objectives):
        ran = ~np.isnan(trained.training_loss[at])
        members.append(
            Member(
                frozen_encoder(stack, at, features, objective),
                frozen_painter(stack, at, objective, roles),
                reader,
                problem,
                collapsed=not information[at] > _COLLAPSED_INFORMATION,
                diverged=bool(trained.diverged[at]),
                history={
                    "training_loss": trained.training_loss[at, ran],
                    "validation_loss": trained.validation_loss[at, ran],
                },
            )
        )
    return members


@torch.no_grad()
def _ignore_first_groups(stack: Stack, objective: Objective, roles: Roles) -> None:
    """Those inputs were zero in training. With zero weights, the fitted model takes the usual features."""
    given = (
        roles.private
        if roles.private and objective.decoder_given == "private"
        else roles.sensitive
    )
    readers = [
        (
            stack.encoder,
            roles.sensitive,
            objective.reads_sensitive,
            stack.shape.n_inputs,
        )
    ]
    if (
        stack.decoder is not None
        and stack.shape.decoder
        and (width := stack.shape.decoder.n_given)
    ):
        readers.append((stack.decoder.layers, given, True, stack.shape.latent + width))
    for layers, attribute, reads, end in readers:
        if reads and attribute:
            next(layers.parameters())[
                ..., end - len(marks := attribute.first_groups) + np.flatnonzero(marks)
            ] = 0


def _schedule(setup: Setup, options: Options, fine_tune: bool) -> Schedule:
    n_rows = len(setup.fitting["inputs"])
    if "pixels" in setup.fitting:
        schedule = schedule_for(
            options,
            n_rows,
            64,
            n_steps=min((5 if fine_tune else 20) * -(-n_rows // 64), 20_000),
        )
    else:
        # Comparing groups takes large batches; otherwise small tables need small ones to get enough steps.
        batch_size = (
            1024
            if setup.loss.contrasts
            else int(np.clip(2 ** round(np.log2(n_rows / 48)), 32, 1024))
        )
        schedule = schedule_for(
            options,
            n_rows,
            batch_size,
            n_steps=min(200 * -(-n_rows // batch_size), 2000),
        )
    # What the user states is followed to the letter: a constant rate, for the whole network, as in the papers.
    share = (
        1.0
        if options.learning_rate or not fine_tune
        else 0.03
        if setup.trunk and setup.trunk.is_transformer
        else 0.5
    )
    return replace(schedule, anneal=options.max_epochs is None, trunk_rate_share=share)


def default_latent(problem: Problem, objective: Objective) -> int:
    n_columns = problem.table.numbers.shape[1] + problem.table.codes.shape[1]
    return int(np.clip(n_columns // 8, 8, 32)) if objective.beta3 else 8


def fit_probe(encoder: GaussianEncoder, problem: Problem, seed: int) -> Probe:
    """Fitted on sampled Z, where the objective placed the classes; it then reads the means."""
    target = problem.cohort.roles.target
    assert target is not None
    labels = target.groups(problem.cohort.sample.y).codes
    rows = problem.fitting.rows[labels[problem.fitting.rows] >= 0]
    channel = encoder.channel(problem.table.take(rows))
    draws = int(np.clip(_SAMPLE_ROWS // max(1, len(rows)), 1, 20))
    noise = np.random.default_rng(seed).standard_normal((draws, *channel.mean.shape))
    z = channel.sample(noise).reshape(-1, encoder.n_outputs)
    n_classes, weights = (
        len(target.combinations),
        problem.cohort.sample.row_weights[rows],
    )
    if len(present := np.unique(labels[rows])) < 2:
        return Probe(
            encoder,
            np.zeros((z.shape[1], n_classes)),
            np.where(np.isin(np.arange(n_classes), present), 50.0, 0),
        )
    regression = LogisticRegression(max_iter=1000).fit(
        z / z.std(), np.tile(labels[rows], draws), np.tile(weights, draws)
    )
    weight, bias = class_scores(regression, n_classes)
    return Probe(encoder, weight / z.std(), bias)
