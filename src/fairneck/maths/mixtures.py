"""How far apart the groups' laws of Z are. Each law is the mixture of its rows' Gaussians."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fairneck.neural.channel import LOG2_E, Channel, statistics

# One block of the (points, rows) kernel at a time: it stays in cache, and memory stays flat.
_BLOCK = 1 << 18
_BLOCK_ROWS = 2048
_LARGEST_LOG_VOLUME = 300


@dataclass(frozen=True)
class Separation:
    """Monte Carlo estimates. The total variation and its draws' variance are (models, groups, groups)."""

    total_variation: Tensor
    variance: Tensor
    information: Tensor


def log_density(
    channel: Channel, points: Tensor, weights: Tensor | None = None
) -> Tensor:
    """The mixture's log density at (models, latent, points), up to a constant that all mixtures share."""
    models, _, n_rows = channel.mean.shape
    block = _BLOCK * (256 if points.is_cuda else 1)
    n_points = max(32, block // (models * min(n_rows, _BLOCK_ROWS)))
    # Then no density overflows, and one that underflows is nothing beside that of the row which made the point.
    volume = float(channel.log_variance.abs().sum(1).max()) + channel.mean.shape[1]
    in_range = points.dtype == torch.float64 and volume < _LARGEST_LOG_VOLUME
    chunks = statistics(points).split(n_points, dim=1)
    buffer = points.new_empty(models * chunks[0].shape[1] * min(n_rows, _BLOCK_ROWS))
    total = torch.full_like(points[:, 0], -torch.inf)
    for start in range(0, n_rows, _BLOCK_ROWS):
        parameters = channel.take(
            slice(start, start + _BLOCK_ROWS)
        ).natural_parameters()
        if weights is not None:
            parameters[:, -1] -= (
                2
                * (weights / weights.mean())[start : start + _BLOCK_ROWS]
                .clamp(min=1e-30)
                .log()
            )
        sums = []
        for chunk in chunks:
            # One buffer for every block: fresh memory would cost more than the arithmetic.
            shape = (models, chunk.shape[1], parameters.shape[2])
            sums.append(
                _log2_sum(
                    torch.bmm(
                        chunk, parameters, out=buffer[: math.prod(shape)].view(shape)
                    ),
                    in_range,
                )
            )
        total = torch.logaddexp2(total, torch.cat(sums, dim=1))
    return (total - total.new_tensor(n_rows).log2()) / LOG2_E


def _log2_sum(kernel: Tensor, in_range: bool) -> Tensor:
    if in_range:
        return kernel.exp2_().sum(-1).log2_()
    top = kernel.amax(-1, keepdim=True)
    return kernel.sub_(top).exp2_().sum(-1).log2_() + top[..., 0]


def separation(
    groups: list[Channel],
    n_draws: int,
    generator: torch.Generator,
    weights: list[Tensor] | None = None,
) -> Separation:
    """Draw `n_draws` values of Z from each group, and compare the groups' densities there.

    TV(p, q) is the mean of tanh(|log p - log q| / 2) under (p + q) / 2. Each group's draws are paired with
    the other's, so that a pair of groups has `n_draws` independent values in [0, 1].
    """
    weighted = [
        (group, None if weights is None else weights[at])
        for at, group in enumerate(groups)
    ]
    points = torch.cat(
        [_draw(group, n_draws, generator, own) for group, own in weighted], dim=-1
    )
    densities = torch.stack(
        [log_density(group, points, own) for group, own in weighted], dim=1
    )
    densities = densities.unflatten(
        -1, (len(groups), n_draws)
    )  # models, mixture, source, draws
    own = densities.diagonal(dim1=1, dim2=2).mT
    one_sided = ((densities - own[:, None]).abs_() / 2).tanh_()
    variance, mean = torch.var_mean((one_sided + one_sided.transpose(1, 2)) / 2, dim=-1)
    sizes = own.new_tensor([group.mean.shape[-1] for group in groups])
    shares = sizes / sizes.sum()
    pooled = (densities + shares.log()[:, None, None]).logsumexp(1)
    return Separation(mean, variance, ((own - pooled).mean(-1) @ shares).clamp(min=0))


def held_out_gaps(
    known: list[Channel], unknown: list[Channel], generator: torch.Generator
) -> Tensor:
    """The gaps that an attacker who has the `known` rows' mixtures gets on one draw for each `unknown` row."""
    wins = []
    for own, rows in enumerate(unknown):
        points = rows.sample(
            torch.randn(rows.mean.shape, generator=generator).to(rows.mean)
        )
        densities = torch.cat([log_density(group, points) for group in known])
        wins.append((densities[own] > densities).double().mean(-1))
    return torch.stack(wins) + torch.stack(wins).T - 1


def _draw(
    group: Channel, n_draws: int, generator: torch.Generator, weights: Tensor | None
) -> Tensor:
    _, latent, n_rows = group.mean.shape
    if weights is None:
        rows = torch.randint(n_rows, (n_draws,), generator=generator)
    else:
        rows = torch.multinomial(
            weights + 1e-300, n_draws, replacement=True, generator=generator
        )
    noise = torch.randn(latent, n_draws, generator=generator).to(group.mean)
    return group.take(rows.to(group.mean.device)).sample(noise)
