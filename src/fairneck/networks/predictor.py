"""A head or decoder: from Z to the likelihood of some columns, each by its type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairneck.networks.layers import StackedMLP

# Without a floor, a column that is nearly always one value would earn unbounded likelihood.
_LEAST_VARIANCE = 0.02
_LARGEST_LOGIT = 30.0


@dataclass(frozen=True)
class Outputs:
    """The columns or the image to predict, and the width of what is given beside Z.

    With `brier`, one column of classes is scored by squared error, which cares less about rows that are clear cases.
    """

    n_numbers: int
    class_counts: list[int]
    n_given: int = 0
    image_size: int = 0
    brier: bool = False


class Predictor(nn.Module):
    """Numbers are Gaussian with a learned variance per column. Categories are softmax."""

    column_of_class: Tensor
    first_class: Tensor

    def __init__(self, latent: int, hidden: Sequence[int], outputs: Outputs, seeds: Sequence[int]) -> None:
        super().__init__()
        self.outputs = outputs
        counts = torch.tensor(outputs.class_counts, dtype=torch.long)
        width = outputs.n_numbers + sum(outputs.class_counts)
        self.layers = StackedMLP([latent + outputs.n_given, *hidden, width], seeds)
        if outputs.n_numbers:
            self.log_variance = nn.Parameter(torch.zeros(len(seeds), outputs.n_numbers, 1))
        self.register_buffer(
            "column_of_class", torch.repeat_interleave(counts, output_size=sum(outputs.class_counts)), persistent=False
        )
        self.register_buffer("first_class", (counts.cumsum(0) - counts)[:, None], persistent=False)

    def forward(
        self, z: Tensor, numbers: Tensor, codes: Tensor, given: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """The negative log-likelihood, summed over columns and averaged over the rows that have them.

        `z` is (models, latent, rows); the rest are (rows, columns), with NaN or -1 where missing.
        """
        usable = z.new_ones(z.shape[-1]) if weights is None else weights
        usable = usable if given is None else usable * ~given.sum(1).isnan()
        predicted, n_numbers = self.layers(with_given(z, given)), self.outputs.n_numbers
        if n_numbers and self.outputs.class_counts:
            means, logits = predicted.split([n_numbers, predicted.shape[1] - n_numbers], dim=1)
            return self._gaussian(means, numbers.T, usable) + self._categorical(logits, codes.T, usable)
        if n_numbers:
            return self._gaussian(predicted, numbers.T, usable)
        return self._categorical(predicted, codes.T, usable)

    def _gaussian(self, means: Tensor, numbers: Tensor, usable: Tensor) -> Tensor:
        weights = averaging(usable * ~numbers.isnan())
        variance = self.log_variance[..., 0].exp() + _LEAST_VARIANCE
        squares = ((means - numbers.nan_to_num()).square() * weights).sum(-1)
        return (squares / variance + (2 * math.pi * variance).log() * weights.sum(-1)).sum(1) / 2

    def _categorical(self, logits: Tensor, codes: Tensor, usable: Tensor) -> Tensor:
        chosen = (codes.clamp(min=0) + self.first_class).expand(len(logits), -1, -1)
        if self.outputs.brier:
            probabilities = logits.softmax(1)
            losses = 1 - 2 * probabilities.gather(1, chosen) + probabilities.square().sum(1, keepdim=True)
        elif len(codes) == 1:
            losses = -logits.log_softmax(1).gather(1, chosen)
        else:
            logits = logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
            totals = logits.new_zeros(chosen.shape).index_add(1, self.column_of_class, logits.exp())
            losses = totals.log() - logits.gather(1, chosen)
        return (losses * averaging(usable * (codes >= 0))).sum((1, 2))


def with_given(z: Tensor, given: Tensor | None) -> Tensor:
    return z if given is None else torch.cat([z, given.T.nan_to_num().expand(len(z), -1, -1)], dim=1)


def averaging(weights: Tensor) -> Tensor:
    """Weights that sum to one over the rows, or are all zero."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)
