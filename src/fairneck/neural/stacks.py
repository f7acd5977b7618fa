"""Build the tensors, the network and the schedule for some objectives, and train them as one stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairneck.criteria import PARITY, Criterion
from fairneck.data.attributes import Attribute
from fairneck.data.images import Pixels
from fairneck.data.problem import Problem
from fairneck.data.sample import Rows
from fairneck.errors import InputError
from fairneck.models.features import CLIP
from fairneck.models.gaussian import with_sensitive
from fairneck.neural.backbone import Backbone
from fairneck.neural.devices import device_named
from fairneck.neural.loop import Schedule
from fairneck.neural.loss import LEAK_WEIGHTS, Loss, prepared
from fairneck.neural.memory import free_bytes
from fairneck.neural.predictor import Batch, Outputs
from fairneck.neural.renyi import log_variance_ceiling
from fairneck.neural.stack import Shape, Stack
from fairneck.objectives.settings import Objective
from fairneck.options import Options


def schedule_for(
    options: Options,
    n_rows: int,
    batch_size: int,
    n_steps: int,
    rate: float | None = None,
) -> Schedule:
    """The arguments are the defaults. Without `rate`, it is the thesis's 0.001 at batch 64, scaled."""
    batch_size = options.batch_size or min(batch_size, n_rows)
    epochs = options.max_epochs or max(
        2, math.ceil(n_steps / math.ceil(n_rows / batch_size))
    )
    rate = options.learning_rate or rate or 1e-3 * math.sqrt(min(batch_size, 1024) / 64)
    return Schedule(batch_size, epochs, rate, options.patience)


@dataclass(frozen=True)
class Setup:
    """All that training takes but the weights, which may be too many to hold for all members at once."""

    shape: Shape
    seeds: list[int]
    trunk: Backbone | None
    loss: Loss
    fitting: Batch
    validation: Batch | None

    def stack(self, members: Sequence[int] | None = None) -> Stack:
        """With first weights. By default, of all members."""
        members = range(len(self.seeds)) if members is None else members
        ceilings = [
            log_variance_ceiling(self.loss.objectives[each].alpha) for each in members
        ]
        stack = Stack(self.shape, [self.seeds[each] for each in members], ceilings)
        stack.trunk = self.trunk
        return stack.to(self.loss.device)


def switches(objective: Objective) -> tuple[object, ...]:
    """Objectives that agree on these can share a stack."""
    decoder = objective.decoder_given if objective.beta3 else None
    compares = any(getattr(objective, name) for name in (*LEAK_WEIGHTS.values(), "mmd"))
    return (
        decoder,
        objective.reads_sensitive,
        objective.squared,
        objective.class_prior,
        compares,
        bool(objective.adversary),
        objective.augment,
        objective.brier,
        objective.one_hot,
        objective.pseudo_inputs,
        objective.noise,
    )


def check_needs(objective: Objective, problem: Problem, name: str) -> None:
    roles = problem.cohort.roles
    reads = objective.reads_sensitive or (
        objective.beta3 and objective.decoder_given == "sensitive"
    )
    hides = objective.privacy or (
        objective.beta3 and objective.decoder_given == "private"
    )
    if not (objective.beta1 or objective.beta2 or objective.beta3):
        raise InputError(
            f"{name} would keep nothing. Set beta1, beta2 or beta3 above 0."
        )
    if not roles.target and (
        objective.beta1
        or objective.beta2
        or objective.odds
        or objective.class_prior
        or objective.augment
    ):
        raise InputError(
            f"{name} requires y to be passed, but the target y is None. Pass y (--target)."
        )
    if not roles.sensitive and (
        reads
        or objective.beta2
        or objective.parity
        or objective.odds
        or objective.mmd
        or objective.adversary
        or objective.augment
    ):
        raise InputError(
            f"{name} needs a sensitive attribute. Pass sensitive_features= (--sensitive)."
        )
    if hides and not (roles.private or roles.sensitive):
        raise InputError(
            f"{name} needs a private attribute. Pass private_features= (--private)."
        )


def set_up(
    objectives: Sequence[Objective],
    problem: Problem,
    inputs: NDArray[np.float32],
    options: Options,
    hidden: Sequence[int],
    latent: int,
    activation: str,
    seeds: Sequence[int] | None = None,
    trunk: Backbone | None = None,
    decodes_images: bool = False,
) -> Setup:
    """`inputs` has a row for each of `problem.seen.rows`. The sizes and `activation` are the defaults."""
    first, images = objectives[0], problem.cohort.sample.images
    image_size = (
        images.store.shape[1]
        if images is not None and decodes_images and first.beta3
        else 0
    )
    arrays, shapes = _arrays(objectives, problem, inputs, decodes_table=not image_size)

    def head(weight: str, n_given: int) -> Outputs | None:
        if not any(getattr(each, weight) for each in objectives):
            return None
        classes = [arrays["y_features"].shape[1]] * arrays["y_codes"].shape[1]
        return Outputs(
            arrays["y_numbers"].shape[1], classes, n_given, brier=first.brier
        )

    def width(name: str) -> int:
        return int(arrays[name].shape[1]) if name in arrays else 0

    shape = Shape(
        width("inputs") + (0 if trunk is None else trunk.width),
        list(hidden if options.hidden is None else options.hidden),
        options.latent_dim or latent,
        options.activation or activation,
        list(options.head_hidden),
        head=head("beta1", 0),
        fair_head=head("beta2", width("sensitive")),
        decoder=Outputs(
            width("x_numbers"), problem.schema.class_counts, width("given"), image_size
        )
        if first.beta3
        else None,
        n_prior_inputs=width("y_features") if first.class_prior else 0,
        adversary=Outputs(
            0, [problem.cohort.contrasts[PARITY].shape[1]], width("y_features")
        )
        if first.adversary
        else None,
        n_pseudo_inputs=int(first.pseudo_inputs),
        noise=first.noise,
    )

    one = Stack(shape, [0], [0])

    def batch(rows: Rows) -> Batch:
        at = np.searchsorted(problem.seen.rows, rows)
        tensors: dict[str, Any] = {
            name: torch.from_numpy(values[at]).to(device_named(options.device))
            for name, values in arrays.items()
        }
        if images is not None and (image_size or trunk is not None):
            tensors["pixels"] = _pixel_rows(
                images.take(rows), device_named(options.device)
            )
        return prepared(one, tensors)

    validation = (
        batch(problem.validation.rows) if len(problem.validation.rows) else None
    )
    loss, own_seeds = (
        Loss(objectives, shapes, device_named(options.device)),
        list(seeds or [options.seed] * len(objectives)),
    )
    return Setup(shape, own_seeds, trunk, loss, batch(problem.fitting.rows), validation)


@dataclass(frozen=True)
class _MappedPixels:
    """Stands in for a tensor of images that stays on disk."""

    pixels: Pixels

    def index_select(self, axis: int, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.pixels[rows.cpu().numpy()]).to(rows.device)


def _pixel_rows(pixels: Pixels, device: torch.device) -> Tensor | _MappedPixels:
    fits = (
        device.type == "cuda"
        and len(pixels) * pixels.store[0].nbytes < free_bytes(device) / 4
    )
    return torch.from_numpy(pixels[:]).to(device) if fits else _MappedPixels(pixels)


def _arrays(
    objectives: Sequence[Objective],
    problem: Problem,
    inputs: NDArray[np.float32],
    decodes_table: bool,
) -> tuple[dict[str, NDArray[np.generic]], dict[Criterion, tuple[int, int]]]:
    """The batch's arrays over the seen rows, and the shapes of the contrasts in its "cells"."""
    first, roles, sample, rows = (
        objectives[0],
        problem.cohort.roles,
        problem.cohort.sample,
        problem.seen.rows,
    )

    def coded(attribute: Attribute, values: Any) -> NDArray[np.float32]:
        return attribute.features(values)[rows] * (
            first.one_hot | ~attribute.first_groups
        )

    sensitive = coded(roles.sensitive, sample.sensitive) if roles.sensitive else None
    arrays: dict[str, NDArray[np.generic]] = {
        "inputs": with_sensitive(inputs, sensitive if first.reads_sensitive else None)
    }
    if sensitive is not None and any(each.beta2 for each in objectives):
        arrays["sensitive"] = sensitive
    if roles.target and (
        first.class_prior or any(each.beta1 or each.beta2 for each in objectives)
    ):
        is_number = int(roles.target.variables[0].is_continuous)
        arrays["y_features"] = roles.target.features(sample.y)[rows]
        arrays["y_numbers"] = arrays["y_features"][:, :is_number]
        arrays["y_codes"] = roles.target.groups(sample.y).codes[rows, None][
            :, is_number:
        ]
    if sample.weights is not None:
        arrays["weights"] = sample.row_weights[rows].astype(np.float32)
    if first.adversary:
        arrays["s_codes"] = problem.cohort.contrasts[PARITY].groups.codes[rows, None]
    if first.beta3 and decodes_table:
        arrays["x_numbers"] = problem.table.numbers[rows].clip(-CLIP, CLIP)
        arrays["x_codes"] = problem.table.codes[rows].astype(np.int64)
    if first.beta3:
        if first.decoder_given == "private" and roles.private:
            arrays["given"] = coded(roles.private, sample.private)
        elif first.decoder_given != "nothing" and sensitive is not None:
            arrays["given"] = sensitive
    contrasts = {
        field: problem.cohort.contrasts[field]
        for field, weight in LEAK_WEIGHTS.items()
        if any(
            getattr(each, weight) or (each.mmd and field == PARITY)
            for each in objectives
        )
    }
    if contrasts:
        arrays["cells"] = np.column_stack(
            [contrast.cells.codes[rows] for contrast in contrasts.values()]
        )
    return arrays, {field: contrast.shape for field, contrast in contrasts.items()}
