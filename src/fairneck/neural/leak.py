"""Differentiable measures of how a batch's Z differs between groups."""

import torch
from torch import Tensor

from fairneck.neural.channel import Channel, statistics

# A cell with few rows in the batch has a noisy density, so it weighs n / (n + this).
_HALF_WEIGHT_ROWS = 8.0
# The kernel's floor, in base 2. Subnormal numbers would slow the products down.
_LEAST_LOG_KERNEL = -40
# Keeps a point that no group of a stratum reaches from dividing by zero.
_LEAST_DENSITY = 1e-4
# MMD compares every pair of rows, so it reads only this many of a batch.
_MMD_ROWS = 512


def leaks(
    channel: Channel, points: Tensor, cells: Tensor, shapes: list[tuple[int, int]]
) -> Tensor:
    """The chi-squared divergence of each group's mixture from the groups' average.

    The result is (models, contrasts). `points` (models, latent, points) are draws of Z
    from random rows of the batch. They are held fixed and weighted by importance, so
    the gradient reaches every row evenly.

    With `shapes[k]` = (strata, groups), column k of `cells` is
    stratum * groups + group, or -1. Groups are compared within each stratum.
    """
    log_kernel = statistics(points.detach()) @ channel.natural_parameters()
    log_kernel = log_kernel - log_kernel.detach().amax(-1, keepdim=True)
    kernel = log_kernel.clamp(min=_LEAST_LOG_KERNEL).exp2()  # (models, points, rows)
    pooled = kernel.detach().mean(-1)[..., None, None]
    members = [
        memberships(codes, strata * groups)
        for codes, (strata, groups) in zip(cells.T, shapes, strict=True)
    ]
    n_cells = [member.shape[1] for member in members]
    sums = (kernel @ torch.cat(members, dim=1)).split(n_cells, dim=-1)
    divergences = []
    for total, member, shape in zip(sums, members, shapes, strict=True):
        sizes = member.sum(0).view(shape)
        weights = sizes / (sizes + _HALF_WEIGHT_ROWS)
        density = total.unflatten(-1, shape) / (sizes.clamp(min=1) * pooled)
        average = _over_groups(density, weights)
        terms = weights * (density - average).square() / (average + _LEAST_DENSITY)
        divergence = terms.sum((2, 3)).mean(1)
        # Groups that no longer overlap give no gradient. So past about half of the
        # largest divergence their centres are pulled too, which adds no value.
        half_largest = (weights.sum(-1) - 1).relu().sum().clamp(min=0.5)
        excess = (divergence.detach() - half_largest).relu()
        # A CPU saves work by asking. A GPU would have to stop for the answer.
        if not excess.is_cpu or excess.any():
            pull = excess * _spread_of_centres(channel.mean, member, weights)
            divergence = divergence + pull - pull.detach()
        divergences.append(divergence)
    return torch.stack(divergences, dim=1)


def _over_groups(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean over the last axis, or zero where a stratum has no rows."""
    total = weights.sum(-1, keepdim=True).clamp(min=1e-6)
    return (values * weights).sum(-1, keepdim=True) / total


def _spread_of_centres(mean: Tensor, member: Tensor, weights: Tensor) -> Tensor:
    centres = (mean @ member / member.sum(0).clamp(min=1)).unflatten(-1, weights.shape)
    offsets = centres - _over_groups(centres, weights)
    spread: Tensor = (weights * offsets.square()).sum((1, 2, 3))
    return spread


def squared_mmd(z: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Each model's squared maximum mean discrepancy, averaged over pairs of groups.

    `z` is (models, latent, rows). The kernel is Gaussian, with `latent` as variance.
    """
    z = z[..., :_MMD_ROWS]
    member = memberships(groups[:_MMD_ROWS], n_groups)
    norms = z.square().sum(1, keepdim=True)
    kernel = ((2 * z.mT @ z - norms - norms.mT) / (2 * z.shape[1])).exp()
    present = (member.sum(0) > 0).float()
    weights = member / member.sum(0).clamp(min=1)
    inner = weights.T @ kernel @ weights
    own = inner.diagonal(dim1=1, dim2=2)
    distances = (
        (own[:, :, None] + own[:, None] - 2 * inner) * present * present[:, None]
    )
    return distances.sum((1, 2)) / (present.sum() * (present.sum() - 1)).clamp(min=1)


def memberships(codes: Tensor, n_cells: int) -> Tensor:
    """(rows, cells). A row with code -1 is in no cell."""
    # `one_hot` would read the codes to check them.
    return (codes[:, None] == torch.arange(n_cells, device=codes.device)).float()
