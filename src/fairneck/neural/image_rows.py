"""Add images to training, for a backbone that is fine-tuned or a decoder of pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from fairneck.data.images import Pixels
from fairneck.data.problem import Problem
from fairneck.data.splits import Part
from fairneck.neural.backbone import Backbone
from fairneck.neural.memory import free_bytes
from fairneck.neural.preparation import Setup
from fairneck.neural.rows import Batch, TrainingRows

# The rest of a GPU's free memory is left to the backbone's activations.
_GPU_SHARE_FOR_IMAGES = 0.25


@dataclass(frozen=True)
class ImageRows(TrainingRows):
    """Rows whose batches also hold "pixels", from a GPU's memory or from disk."""

    images: Tensor | Pixels

    has_slow_epochs: ClassVar[bool] = True

    def to(self, device: torch.device) -> Self:
        rows = super().to(device)
        if isinstance(self.images, Pixels) and _fit_on_gpu(self.images, device):
            return replace(rows, images=torch.from_numpy(self.images[:]).to(device))
        return rows

    def take(self, chosen: Tensor) -> Self:
        rows = super().take(chosen)
        if isinstance(self.images, Pixels):
            return replace(rows, images=self.images.take(chosen.cpu().numpy()))
        return replace(rows, images=self.images[chosen])

    def evaluation_size(self, batch_size: int) -> int:
        return batch_size

    def batches(self, positions: Sequence[Tensor]) -> Iterator[Batch]:
        # All are sent at once, since each transfer stops the host.
        sent = torch.cat(list(positions)).to(self.device)
        for chosen in sent.split_with_sizes([len(each) for each in positions]):
            rows = self.take(chosen)
            pixels = torch.as_tensor(rows.images[:], device=self.device)
            yield rows.columns | {"pixels": pixels}


def with_images(
    setup: Setup, problem: Problem, backbone: Backbone | None = None
) -> Setup:
    """The set-up with each row's image. A `backbone` is trained with the encoder."""
    all_images = problem.cohort.sample.images
    assert all_images is not None

    def attached(rows: TrainingRows, part: Part) -> ImageRows:
        return ImageRows(rows.columns, all_images.take(part.rows))

    setup = replace(setup, fitting=attached(setup.fitting, problem.fitting))
    if setup.validation is not None:
        validation = attached(setup.validation, problem.validation)
        setup = replace(setup, validation=validation)
    if backbone is None:
        return setup
    shape = replace(setup.shape, n_inputs=setup.shape.n_inputs + backbone.width)
    return replace(setup, shape=shape, backbone=backbone)


def _fit_on_gpu(images: Pixels, device: torch.device) -> bool:
    if device.type == "cpu":
        return False
    n_bytes: int = len(images) * images.store[0].nbytes
    return n_bytes < _GPU_SHARE_FOR_IMAGES * free_bytes(device)
