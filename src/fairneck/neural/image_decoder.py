"""RFPIB's reconstruction network: from Z and the private attribute to an image."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, conv2d, pixel_shuffle

from fairneck.neural.layers import StackedMLP
from fairneck.neural.predictor import Outputs, unit_mean, usable_rows, with_given
from fairneck.neural.rows import Batch

# Images are drawn this many at a time, which bounds the activations' memory.
_PAINTED_ROWS = 256
# The widths are small, since a decoder sees only the few dimensions of Z.
_HIDDEN = 256
_FIRST_CHANNELS = 32
# Each stage's output channels, and how much it enlarges the image.
_STAGES = ((32, 2), (16, 2), (3, 4))
_ENLARGEMENT = math.prod(factor for _, factor in _STAGES)
_KERNEL = 3
# Far beyond any member's seed, so that no two layers start from the same one.
_STAGE_SEED_STEP = 1 << 40


class ImageDecoder(nn.Module):
    """Two linear layers and three convolutions, as in the thesis.

    Each stage convolves before it enlarges, which keeps it cheap.
    """

    def __init__(self, latent: int, outputs: Outputs, seeds: Sequence[int]) -> None:
        super().__init__()
        self.size = outputs.image_size
        self.first_size = math.ceil(self.size / _ENLARGEMENT)
        n_first = _FIRST_CHANNELS * self.first_size**2
        self.layers = StackedMLP([latent + outputs.n_given, _HIDDEN, n_first], seeds)
        self.stages = nn.ModuleList()
        n_inputs = _FIRST_CHANNELS
        for number, (channels, factor) in enumerate(_STAGES, start=1):
            own_seeds = [seed + number * _STAGE_SEED_STEP for seed in seeds]
            self.stages.append(_stage(n_inputs, channels, factor, own_seeds))
            n_inputs = channels

    def logits(self, z: Tensor, given: Tensor | None) -> Tensor:
        """From (models, latent, rows) to (models, rows, size, size, 3)."""
        if given is not None:
            given = given.nan_to_num()
        firsts = self.layers(with_given(z, given)).mT
        return torch.stack([self._enlarged(at, each) for at, each in enumerate(firsts)])

    def _enlarged(self, member: int, first: Tensor) -> Tensor:
        """One member's images, from (rows, the linear layers' outputs)."""
        values = first.reshape(-1, self.first_size, self.first_size, _FIRST_CHANNELS)
        values = values.permute(0, 3, 1, 2)
        for stage, (_, factor) in zip(self.stages, _STAGES, strict=True):
            weight, bias = stage.parameters()
            kernels = weight[member].unflatten(1, (-1, _KERNEL, _KERNEL))
            values = conv2d(values.relu(), kernels, bias[member, :, 0], padding=1)
            values = pixel_shuffle(values, factor)
        return values.permute(0, 2, 3, 1)[:, : self.size, : self.size]

    @torch.no_grad()
    def paint(
        self, z: NDArray[np.float32], given: NDArray[np.float32] | None
    ) -> NDArray[np.uint8]:
        """From (rows, latent) to (rows, size, size, 3), for a decoder of one model."""
        parts = []
        for start in range(0, len(z), _PAINTED_ROWS):
            rows = slice(start, start + _PAINTED_ROWS)
            own = None if given is None else torch.from_numpy(given[rows])
            parts.append(self.logits(torch.from_numpy(z[rows]).T[None], own)[0])
        return (255 * torch.cat(parts).sigmoid()).round().byte().numpy()

    def targets(self, given: Tensor | None, weights: Tensor) -> Batch:
        entries = {"decoder.weights": unit_mean(usable_rows(given, weights))}
        return entries if given is None else entries | {"decoder.given": given}

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        """Binary cross-entropy summed over pixels, channels and rows."""
        logits = self.logits(z, batch.get("decoder.given"))
        wanted = (batch["pixels"] / 255).expand_as(logits)
        losses = binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return losses.sum((2, 3, 4)) @ batch["decoder.weights"]


@torch.no_grad()
def _stage(n_inputs: int, channels: int, factor: int, seeds: list[int]) -> StackedMLP:
    """The weights of a convolution that makes `factor`² pixels of each cell."""
    n_pixels = factor**2
    stage = StackedMLP([_KERNEL**2 * n_inputs, channels * n_pixels], seeds)
    for values in stage.parameters():
        if not values.is_meta:
            # A cell's pixels start out alike, or the picture shows a chequerboard.
            values.copy_(2 * values[:, ::n_pixels].repeat_interleave(n_pixels, dim=1))
    return stage
