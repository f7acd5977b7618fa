"""Frozen features of images, to use as a table."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairneck.data.images import image_table
from fairneck.data.sample import gather
from fairneck.estimators.checks import options_of
from fairneck.estimators.encoder import FairEncoder
from fairneck.neural.freezing import pretrained_reader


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
    options = options_of(settings)
    reader = pretrained_reader(
        backbone, image_size, gather(image_table(images)).X.iloc[:, 0]
    )
    return np.array(reader.tabulate(reader.gather(images, (), options), options).X)
