"""The one loss, for every member of a stack at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairneck.criteria import ATTACK, ODDS, PARITY, Criterion
from fairneck.neural.compression import INNER_DRAWS, inner_information, vamp_divergence
from fairneck.neural.image_decoder import ImageDecoder
from fairneck.neural.leak import leaks, squared_mmd
from fairneck.neural.predictor import Predictor, unit_mean
from fairneck.neural.renyi import Orders, renyi_sums
from fairneck.neural.rows import Batch
from fairneck.neural.stack import Stack
from fairneck.objectives.settings import Objective

_CAPACITY_STIFFNESS = 0.15
LEAK_WEIGHTS = {PARITY: "parity", ODDS: "odds", ATTACK: "privacy"}


class Loss:
    """The members' objectives as tensors. They must agree on the switches, and may differ in the numbers."""

    def __init__(
        self,
        objectives: Sequence[Objective],
        contrasts: dict[Criterion, tuple[int, int]],
        device: torch.device,
    ) -> None:
        """`contrasts` gives the (strata, groups) of each column of the batch's "cells"."""
        self.objectives, self.contrasts, self.device = (
            list(objectives),
            contrasts,
            device,
        )

        def column(name: str) -> Tensor:
            return torch.tensor(
                [float(getattr(each, name)) for each in objectives], device=device
            )

        alpha = torch.tensor(
            [float(each.alpha) for each in objectives], dtype=torch.float64
        )[:, None, None]
        self.orders, self._zeros = (
            Orders.of(alpha.to(device), torch.float32),
            torch.zeros(len(objectives), device=device),
        )
        self.beta1, self.beta2, self.beta3, self.mmd = map(
            column, ("beta1", "beta2", "beta3", "mmd")
        )
        self.adversary = column("adversary")
        self.capacity = (
            column("capacity") if any(each.capacity for each in objectives) else None
        )
        self.has_mmd = any(each.mmd for each in objectives)
        weights = [column(LEAK_WEIGHTS[field]) for field in contrasts]
        self.leak_weights = (
            torch.stack(weights, dim=1) if weights else torch.zeros(len(objectives), 0)
        )
        self.has_leak = bool(self.leak_weights.any())

    def select(self, members: Sequence[int]) -> "Loss":
        loss = Loss(
            [self.objectives[member] for member in members], self.contrasts, self.device
        )
        loss.leak_weights = self.leak_weights[list(members)]
        return loss

    def __call__(
        self, stack: Stack, batch: Batch, noise: Tensor, leak_share: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Each member's loss, and the part of it that measures usefulness.

        `batch` is some rows of `prepared`, and `noise` is from `draw_noise`.
        """
        shape = stack.shape
        inputs = stack.inputs_of(batch)
        inner = (
            noise[shape.latent :].unflatten(0, (INNER_DRAWS, -1))
            if shape.n_inner
            else None
        )
        channel = stack(inputs, None if inner is None else inner[0])
        z = channel.sample(noise if inner is None else noise[: shape.latent])
        if shape.n_pseudo_inputs:
            divergence = vamp_divergence(channel, z, stack.vamp_prior())
        else:
            mean = (
                channel.mean
                if stack.prior is None
                else channel.mean - stack.prior(batch["prior.given"])
            )
            divergence = renyi_sums(mean, channel.log_variance, self.orders, axis=1)
        if inner is not None:
            divergence = divergence - inner_information(
                stack, inputs, channel, z, inner[1:]
            )
        compression = (
            divergence * batch["weights"] if "weights" in batch else divergence
        ).mean(1)
        errors = self._zeros
        for part, beta in (
            (stack.head, self.beta1),
            (stack.fair_head, self.beta2),
            (stack.decoder, self.beta3),
        ):
            if part is not None:
                errors = torch.addcmul(
                    errors, part(z, batch), beta, value=1 / inputs.shape[0]
                )
        total = errors + (
            compression.square() if self.objectives[0].squared else compression
        )
        if self.capacity is not None:
            # Each nat over costs a share of all the errors, so the cap binds whatever their scale.
            excess = (compression - self.capacity).relu() * (self.capacity > 0)
            total = (
                total
                + _CAPACITY_STIFFNESS
                * errors.detach().abs()
                * excess.square()
                / (1 + excess)
            )
        if stack.adversary is not None:
            total = total + self._adversary_term(stack.adversary, z, batch, leak_share)
        if self.has_leak:
            points = z[..., : _n_points(z.shape[1])]
            terms = leaks(
                channel, points, batch["cells"], list(self.contrasts.values())
            )
            total = total + leak_share * (self.leak_weights * terms).sum(1)
        if self.has_mmd:
            groups = batch["cells"][:, list(self.contrasts).index(PARITY)]
            total = total + self.mmd * squared_mmd(z, groups, self.contrasts[PARITY][1])
        return total, errors

    def _adversary_term(
        self, adversary: Predictor, z: Tensor, batch: Batch, share: float
    ) -> Tensor:
        """Zero in value. Its gradient trains the adversary and, reversed, trains the encoder against it."""
        # Standardised, so that the encoder cannot win by inflating Z.
        z = (z - z.mean(-1, keepdim=True)) / (
            z.var(-1, correction=0, keepdim=True) + 1e-6
        ).sqrt()
        reversed_z = z.detach() - share * self.adversary[:, None, None] * (
            z - z.detach()
        )
        errors: Tensor = adversary(reversed_z, batch) / z.shape[-1]
        return errors - errors.detach()


def prepared(stack: Stack, columns: Batch) -> Batch:
    """What the loss reads of these rows. `training.stacks` lists the names of `columns`."""
    inputs = columns["inputs"]
    weights = columns.get("weights", inputs.new_ones(len(inputs)))
    batch: Batch = {
        name: columns[name] for name in ("inputs", "cells", "pixels") if name in columns
    }
    for head, given in (
        (stack.head, None),
        (stack.fair_head, columns.get("sensitive")),
    ):
        if head is not None:
            batch |= head.targets(
                columns["y_numbers"], columns["y_codes"], given, weights
            )
    if isinstance(stack.decoder, ImageDecoder):
        batch |= stack.decoder.targets(columns.get("given"), weights)
    elif stack.decoder is not None:
        batch |= stack.decoder.targets(
            columns["x_numbers"], columns["x_codes"], columns.get("given"), weights
        )
    if stack.adversary is not None:
        batch |= stack.adversary.targets(
            inputs,
            columns["s_codes"],
            columns.get("y_features"),
            torch.ones_like(weights),
        )
    if stack.prior is not None:
        target = columns["y_features"]
        batch |= {
            "prior.given": target.nan_to_num(),
            "weights": unit_mean(weights * ~target[:, 0].isnan()),
        }
    elif "weights" in columns:
        batch["weights"] = unit_mean(weights)
    return batch


def draw_noise(stack: Stack, n_rows: int, generator: torch.Generator) -> Tensor:
    width = stack.shape.latent + INNER_DRAWS * stack.shape.n_inner
    return torch.randn(width, n_rows, generator=generator, device=generator.device)


def _n_points(latent: int) -> int:
    """How many draws of Z the leak is read at. More dimensions need more to cover them."""
    return 64 if latent <= 2 else 128
