"""The one loss, for every member of a stack at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairneck.data.roles import ATTACK, ODDS, PARITY
from fairneck.maths.leak import leaks, squared_mmd
from fairneck.maths.renyi import orders, renyi_terms
from fairneck.networks.stack import Stack
from fairneck.objectives.settings import Objective

LEAK_WEIGHTS = {PARITY: "parity", ODDS: "odds", ATTACK: "privacy"}

# Tensors with rows on the first axis. `training.tensors` lists the names.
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
        channel = stack(batch["inputs"])
        z = channel.sample(noise)
        if stack.prior is None:
            divergence = renyi_terms(channel.mean, channel.log_variance, self.alpha, self.complement)
            compression = divergence.sum((1, 2)) / z.shape[-1]
        else:
            centred = channel.mean - stack.prior(batch["y_features"].nan_to_num())
            divergence = renyi_terms(centred, channel.log_variance, self.alpha, self.complement)
            labelled = ~batch["y_features"][:, 0].isnan()
            compression = (divergence * labelled).sum((1, 2)) / labelled.sum().clamp(min=1)
        errors = torch.zeros_like(self.beta1)
        if stack.head is not None:
            errors = errors + self.beta1 * stack.head(z, batch["y_numbers"], batch["y_codes"])
        if stack.fair_head is not None:
            errors = errors + self.beta2 * stack.fair_head(z, batch["y_numbers"], batch["y_codes"], batch["sensitive"])
        if stack.decoder is not None:
            errors = errors + self.beta3 * stack.decoder(z, batch["x_numbers"], batch["x_codes"], batch.get("given"))
        total = errors + (compression.square() if self.objectives[0].squared else compression)
        if self.has_leak:
            points = z[..., : _n_points(z.shape[1])]
            terms = leaks(channel, points, batch["cells"], list(self.contrasts.values()))
            total = total + leak_share * (self.leak_weights * terms).sum(1)
        if self.has_mmd:
            groups = batch["cells"][:, list(self.contrasts).index(PARITY)]
            total = total + self.mmd * squared_mmd(z, groups, self.contrasts[PARITY][1])
        return total, errors


def _n_points(latent: int) -> int:
    """How many draws of Z the leak is read at. More dimensions need more to cover them."""
    return 64 if latent <= 2 else 128
