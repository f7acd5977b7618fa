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
    """Compute a pretrained backbone's features, to use as a table.

    They hide nothing: they are an X, not a Z.

    Parameters
    ----------
    images : sequence of paths, or uint8 array
        One image per row.
    backbone : str or path-like, optional
        A timm name, a folder with a timm model, or "pixels". By default it is
        DINOv2-small.
    image_size : int, optional
        The side, in pixels, to which images are resized.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where the backbone runs.
    work_dir : path-like, optional
        A folder in which to keep the features for later runs. They are personal data.
    progress : bool, default=True
        Whether to show progress.

    Returns
    -------
    ndarray of shape (images, features)
        The features, as float32.

    Examples
    --------
    >>> import fairneck as fn
    >>> import numpy as np
    >>> fn.embed(np.zeros((5, 8, 8, 3), dtype=np.uint8), "pixels").shape
    (5, 192)
    """
    settings = FairEncoder(
        image_size=image_size, device=device, work_dir=work_dir, progress=progress
    ).get_params()
    options = options_of(settings)
    sources = gather(image_table(images)).X.iloc[:, 0]
    reader = pretrained_reader(backbone, image_size, sources)
    sample = reader.gather(images, (), options)
    return np.array(reader.tabulate(sample, options).X)
