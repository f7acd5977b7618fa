"""Differentiable measures of how a batch's Z differs between groups."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fairneck.neural.channel import Channel, statistics

# A cell with few rows in the batch has a noisy density; its say grows as n / (n + this).
_HALF_SAY_ROWS = 8.0
_MMD_ROWS = 512


def leaks(
    channel: Channel, points: Tensor, cells: Tensor, shapes: list[tuple[int, int]]
) -> Tensor:
    """The chi-squared divergence of each group's mixture from the groups' average: (models, contrasts).

    `points` (models, latent, points) are draws of Z from random rows of the batch. Column k of `cells` is
    stratum * groups + group for `shapes[k]` = (strata, groups), or -1. Strata are compared each within itself.
    The points are held fixed and weighted by importance, so the gradient reaches every row evenly.
    """
    kernel = statistics(points.detach()) @ channel.natural_parameters()
    kernel = (kernel - kernel.detach().amax(-1, keepdim=True)).clamp(min=-40).exp2()
    pooled = kernel.detach().mean(-1)[..., None, None]
    members = [
        memberships(codes, strata * groups)
        for codes, (strata, groups) in zip(cells.T, shapes, strict=True)
    ]
    sums = (kernel @ torch.cat(members, dim=1)).split(
        [each.shape[1] for each in members], dim=-1
    )
    divergences = []
    for total, member, shape in zip(sums, members, shapes, strict=True):
        sizes = member.sum(0).view(shape)
        density = total.unflatten(-1, shape) / (sizes.clamp(min=1) * pooled)
        say = sizes / (sizes + _HALF_SAY_ROWS)
        average = (density * say).sum(-1, keepdim=True) / say.sum(
            -1, keepdim=True
        ).clamp(min=1e-6)
        divergence = (
            (say * (density - average).square() / (average + 1e-4)).sum((2, 3)).mean(1)
        )
        # Groups that no longer overlap give it no gradient, so past half its maximum their centres are pulled too.
        apartness = (
            divergence.detach() - (say.sum(-1) - 1).relu().sum().clamp(min=0.5)
        ).relu()
        if apartness.any():
            pull = apartness * _spread_of_centres(channel.mean, member, say)
            divergence = divergence + pull - pull.detach()
        divergences.append(divergence)
    return torch.stack(divergences, dim=1)


def _spread_of_centres(mean: Tensor, member: Tensor, say: Tensor) -> Tensor:
    centres = (mean @ member / member.sum(0).clamp(min=1)).unflatten(-1, say.shape)
    middle = (centres * say).sum(-1, keepdim=True) / say.sum(-1, keepdim=True).clamp(
        min=1e-6
    )
    spread: Tensor = (say * (centres - middle).square()).sum((1, 2, 3))
    return spread


def squared_mmd(z: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Squared maximum mean discrepancy with a Gaussian kernel, averaged over pairs of groups: (models,)."""
    z, member = z[..., :_MMD_ROWS], memberships(groups[:_MMD_ROWS], n_groups)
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
    return one_hot(codes + 1, n_cells + 1)[:, 1:].float()
