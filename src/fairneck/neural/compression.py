"""Compression with no closed form: under a VampPrior, or with noise in the encoder."""

import math

import torch
from torch import Tensor

from fairneck.neural.channel import LOG2_E, Channel, statistics
from fairneck.neural.stack import Stack

# Draws of the inner noise per row and step. Each costs a pass through the encoder,
# which can be credited with at most the logarithm of their number.
INNER_DRAWS = 8


def vamp_divergence(channel: Channel, z: Tensor, prior: Channel) -> Tensor:
    """One-sample estimates of KL(K(.|x) || mixture of `prior`), as (models, rows)."""
    components = statistics(z) @ prior.natural_parameters() / LOG2_E
    negative_entropy = (channel.log_variance + 1).sum(1) / -2
    return negative_entropy - components.logsumexp(-1) + math.log(components.shape[-1])


def inner_information(
    stack: Stack, inputs: Tensor, channel: Channel, z: Tensor, others: Tensor
) -> Tensor:
    """The nats that Z holds about its inner noise, not about X: (models, rows).

    `channel` made `z`, and `others` is (draws, n_inner, rows) of unrelated noise. On
    average this is a lower bound, so the divergence of `channel` less this still
    bounds I(Z; X) from above.
    """
    channels = [channel] + [stack(inputs, inner) for inner in others]
    densities = torch.stack([each.log_density(z) for each in channels])
    return densities[0] - densities.logsumexp(0) + math.log(len(densities))
