"""Frozen features of images, to use as a table."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairneck.data.images import Pixels, image_table
from fairneck.data.sample import gather
from fairneck.estimators.checks import options_of
from fairneck.estimators.encoder import FairEncoder
from fairneck.neural.backbone import pretrained
from fairneck.neural.embedding import embedded


def embed(
    images: Any,
    backbone: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    *,
    device: str = "auto",
    work_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> NDArray[np.float32]:
    """A pretrained backbone's features, as (images, features). They hide nothing: they are an X, not a Z."""
    settings = FairEncoder(
        image_size=image_size, device=device, work_dir=work_dir, progress=progress
    ).get_params()
    options, sample = options_of(settings), gather(image_table(images))
    network = pretrained(backbone, image_size, sample.X.iloc[0, 0])
    pixels = Pixels.decode(
        sample.X.iloc[:, 0], network.architecture.size, options.work_dir, progress
    )
    return np.array(embedded(replace(sample, images=pixels), network, options).X)
