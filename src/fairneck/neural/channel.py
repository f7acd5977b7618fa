"""The encoder's output for some rows: one diagonal Gaussian per model and row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fairneck.maths import channel as plain

LOG2_E = 1 / math.log(2)


@dataclass(frozen=True)
class Channel:
    """Both tensors are (models, latent, rows). With rows last, sums are vectorised."""

    mean: Tensor
    log_variance: Tensor

    def take(self, rows: Tensor | slice) -> "Channel":
        return Channel(self.mean[..., rows], self.log_variance[..., rows])

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, (self.log_variance / 2).exp(), noise)

    def log_density(self, z: Tensor) -> Tensor:
        """(models, rows): each row's Gaussian at that row's `z`, up to a constant."""
        squares = (z - self.mean).square() * (-self.log_variance).exp()
        return (squares + self.log_variance).sum(1) / -2

    def natural_parameters(self) -> Tensor:
        """(models, 2 latent + 1, rows).

        `statistics(z) @ this` is log2 K(z | row), up to a constant.
        """
        precision = (-self.log_variance).exp()
        pull = self.mean * precision
        offset = (pull * self.mean + self.log_variance).sum(1, keepdim=True)
        return torch.cat([precision, pull, offset], dim=1)

    def to_numpy(self) -> plain.Channel:
        """As (models, rows, latent) arrays."""
        return plain.Channel(
            self.mean.mT.cpu().numpy(), self.log_variance.mT.cpu().numpy()
        )


def statistics(points: Tensor) -> Tensor:
    """From (models, latent, points) to (models, points, 2 latent + 1).

    They are scaled for base 2, as exp2 is faster than exp.
    """
    parts = [-points.square() / 2, points, torch.full_like(points[:, :1], -0.5)]
    return (torch.cat(parts, dim=1) * LOG2_E).mT.contiguous()
