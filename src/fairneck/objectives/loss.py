"""The one loss, for every member of a stack at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairneck.data.roles import ATTACK, ODDS, PARITY
from fairneck.maths.leak import leaks, squared_mmd
from fairneck.maths.renyi import orders, renyi_terms
from fairneck.networks.image_decoder import ImageDecoder
from fairneck.networks.predictor import Predictor, averaging
from fairneck.networks.stack import Stack
from fairneck.objectives.settings import Objective

_CAPACITY_STIFFNESS = 0.15
LEAK_WEIGHTS = {PARITY: "parity", ODDS: "odds", ATTACK: "privacy"}

# Tensors with rows on the first axis. `training.stacks` lists the names.
Batch = dict[str, Tensor]


class Loss:
    """The members' objectives as tensors. They must agree on the switches, and may differ in the numbers."""

    def __init__(
        self, objectives: Sequence[Objective], contrasts: dict[str, tuple[int, int]], device: torch.device
    ) -> None:
        """`contrasts` gives the (strata, groups) of each column of the batch's "cells"."""
        self.objectives, self.contrasts, self.device = list(objectives), contrasts, device

        def column(name: str) -> Tensor:
            return torch.tensor([float(getattr(each, name)) for each in objectives], device=device)

        alpha = torch.tensor([float(each.alpha) for each in objectives], dtype=torch.float64)[:, None, None]
        self.alpha, self.complement = (each.to(device) for each in orders(alpha, torch.float32))
        self.beta1, self.beta2, self.beta3, self.mmd = map(column, ("beta1", "beta2", "beta3", "mmd"))
        self.adversary = column("adversary")
        self.capacity = column("capacity") if any(each.capacity for each in objectives) else None
        self.has_mmd = any(each.mmd for each in objectives)
        weights = [column(LEAK_WEIGHTS[field]) for field in contrasts]
        self.leak_weights = torch.stack(weights, dim=1) if weights else torch.zeros(len(objectives), 0)
        self.has_leak = bool(self.leak_weights.any())

    def select(self, members: Sequence[int]) -> "Loss":
        loss = Loss([self.objectives[member] for member in members], self.contrasts, self.device)
        loss.leak_weights = self.leak_weights[list(members)]
        return loss

    def __call__(self, stack: Stack, batch: Batch, noise: Tensor, leak_share: float = 1.0) -> tuple[Tensor, Tensor]:
        """Each member's loss, and the part of it that measures usefulness. `noise` is (latent, rows)."""
        inputs, weights = batch["inputs"], batch.get("weights")
        channel = stack(inputs if stack.trunk is None else torch.cat([stack.trunk(batch["pixels"]), inputs], dim=1))
        z = channel.sample(noise)
        mean, counted = channel.mean, weights
        if stack.prior is not None:
            mean = mean - stack.prior(batch["y_features"].nan_to_num())
            counted = ~batch["y_features"][:, 0].isnan() * (1.0 if weights is None else weights)
        divergence = renyi_terms(mean, channel.log_variance, self.alpha, self.complement)
        compression = (
            divergence.sum((1, 2)) / len(inputs) if counted is None else divergence.sum(1) @ averaging(counted)
        )
        errors = torch.zeros_like(self.beta1)
        for head, beta, given in (
            (stack.head, self.beta1, None),
            (stack.fair_head, self.beta2, batch.get("sensitive")),
        ):
            if head is not None:
                errors = errors + beta * head(z, batch["y_numbers"], batch["y_codes"], given, weights)
        if stack.decoder is not None:
            x = [batch["pixels"]] if isinstance(stack.decoder, ImageDecoder) else [batch["x_numbers"], batch["x_codes"]]
            errors = errors + self.beta3 * stack.decoder(z, *x, batch.get("given"), weights)
        total = errors + (compression.square() if self.objectives[0].squared else compression)
        if self.capacity is not None:
            # Each nat over costs a share of all the errors, so the cap binds whatever their scale.
            excess = (compression - self.capacity).relu() * (self.capacity > 0)
            total = total + _CAPACITY_STIFFNESS * errors.detach().abs() * excess.square() / (1 + excess)
        if stack.adversary is not None:
            total = total + self._adversary_term(stack.adversary, z, batch, leak_share)
        if self.has_leak:
            points = z[..., : _n_points(z.shape[1])]
            terms = leaks(channel, points, batch["cells"], list(self.contrasts.values()))
            total = total + leak_share * (self.leak_weights * terms).sum(1)
        if self.has_mmd:
            groups = batch["cells"][:, list(self.contrasts).index(PARITY)]
            total = total + self.mmd * squared_mmd(z, groups, self.contrasts[PARITY][1])
        return total, errors

    def _adversary_term(self, adversary: Predictor, z: Tensor, batch: Batch, share: float) -> Tensor:
        """Zero in value. Its gradient trains the adversary and, reversed, trains the encoder against it."""
        # Standardised, so that the encoder cannot win by inflating Z.
        z = (z - z.mean(-1, keepdim=True)) / (z.var(-1, correction=0, keepdim=True) + 1e-6).sqrt()
        reversed_z = z.detach() - share * self.adversary[:, None, None] * (z - z.detach())
        errors: Tensor = adversary(reversed_z, batch["inputs"][:, :0], batch["s_codes"], batch.get("y_features"))
        return errors - errors.detach()


def _n_points(latent: int) -> int:
    """How many draws of Z the leak is read at. More dimensions need more to cover them."""
    return 64 if latent <= 2 else 128
