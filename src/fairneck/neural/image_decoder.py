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

_PAINTED_ROWS = 256
_HIDDEN = 256
_FIRST_CHANNELS = 32
# Each stage's output channels, and how much it enlarges the image.
_STAGES = ((32, 2), (16, 2), (3, 4))


class ImageDecoder(nn.Module):
    """Two linear layers and three convolutions, as in the thesis. Convolving before enlarging keeps it cheap."""

    def __init__(self, latent: int, outputs: Outputs, seeds: Sequence[int]) -> None:
        super().__init__()
        self.size, self.first_size = (
            outputs.image_size,
            math.ceil(outputs.image_size / 16),
        )
        self.layers = StackedMLP(
            [latent + outputs.n_given, _HIDDEN, _FIRST_CHANNELS * self.first_size**2],
            seeds,
        )
        inputs = [_FIRST_CHANNELS, *(channels for channels, _ in _STAGES)]
        self.stages = nn.ModuleList(
            StackedMLP(
                [9 * inputs[at], channels * factor**2],
                [seed + ((at + 1) << 40) for seed in seeds],
            )
            for at, (channels, factor) in enumerate(_STAGES)
        )
        with torch.no_grad():
            for stage, (_, factor) in zip(self.stages, _STAGES, strict=True):
                # The pixels that one cell becomes start out alike, or the picture shows a chequerboard.
                for values in (each for each in stage.parameters() if not each.is_meta):
                    values.copy_(
                        2 * values[:, :: factor**2].repeat_interleave(factor**2, dim=1)
                    )

    def logits(self, z: Tensor, given: Tensor | None) -> Tensor:
        """From (models, latent, rows) to (models, rows, size, size, 3)."""
        images = []
        for member, values in enumerate(
            self.layers(with_given(z, None if given is None else given.nan_to_num())).mT
        ):
            values = values.reshape(
                -1, self.first_size, self.first_size, _FIRST_CHANNELS
            ).permute(0, 3, 1, 2)
            for stage, (_, factor) in zip(self.stages, _STAGES, strict=True):
                weight, bias = (each[member] for each in stage.parameters())
                values = pixel_shuffle(
                    conv2d(
                        values.relu(),
                        weight.view(len(weight), -1, 3, 3),
                        bias[:, 0],
                        padding=1,
                    ),
                    factor,
                )
            images.append(values.permute(0, 2, 3, 1)[:, : self.size, : self.size])
        return torch.stack(images)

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
        logits, pixels = self.logits(z, batch.get("decoder.given")), batch["pixels"]
        losses = binary_cross_entropy_with_logits(
            logits, (pixels / 255).expand_as(logits), reduction="none"
        )
        return losses.sum((2, 3, 4)) @ batch["decoder.weights"]
