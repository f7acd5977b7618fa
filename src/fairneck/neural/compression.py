"""The compression term where it has no closed form: under a VampPrior, and with noise inside the encoder."""

import math

import torch
from torch import Tensor

from fairneck.neural.channel import LOG2_E, Channel, statistics
from fairneck.neural.stack import Stack

# Draws of the inner noise per row and step. The encoder can be credited with at most the logarithm of this.
INNER_DRAWS = 8


def vamp_divergence(channel: Channel, z: Tensor, prior: Channel) -> Tensor:
    """One-sample estimates of KL(K(.|x) || the mixture of `prior`'s rows), as (models, rows)."""
    components = statistics(z) @ prior.natural_parameters() / LOG2_E
    negative_entropy = (channel.log_variance + 1).sum(1) / -2
    return negative_entropy - components.logsumexp(-1) + math.log(components.shape[-1])


def inner_information(
    stack: Stack, inputs: Tensor, channel: Channel, z: Tensor, others: Tensor
) -> Tensor:
    """The nats that Z holds about its inner noise, not about X: (models, rows). On average it is a lower bound.

    `channel` made `z`, and `others` is (draws, n_inner, rows) of unrelated noise. The divergence of `channel`
    less this still bounds I(Z; X) from above.
    """
    densities = torch.stack(
        [
            channel.log_density(z),
            *(stack(inputs, inner).log_density(z) for inner in others),
        ]
    )
    return densities[0] - densities.logsumexp(0) + math.log(len(densities))
