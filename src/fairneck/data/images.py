"""Images as uint8 squares, decoded once and in parallel into a memory-mapped file."""

import hashlib
import math
import os
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fairneck.data.routing import linear_hash
from fairneck.errors import InputError
from fairneck.progress import counted

# A small file can unpack to a huge image. This many pixels take 240 MB, per thread.
MAX_PIXELS = 80_000_000
# A square of this side takes 3 MB in the store.
MAX_SIZE = 1024
# Images are handed to the threads this many at a time, so that progress can be shown.
_CHUNK = 256
# Grey, RGB and RGBA.
_CHANNELS = (1, 3, 4)
_HASH_WORDS = 4
# What Pillow raises for a file that it cannot read.
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Pixels:
    """Some rows of a (images, size, size, 3) store.

    `identity` has four words of each image's SHA-256, then its linear hash.
    """

    store: NDArray[np.uint8]
    rows: NDArray[np.intp]
    identity: NDArray[np.uint32]

    @classmethod
    def decode(
        cls,
        sources: pd.Series,
        size: int,
        folder: Path | None = None,
        progress: bool = False,
    ) -> Self:
        """`sources` holds paths or arrays."""
        store = new_store(len(sources), size, folder)
        identity = np.empty((len(sources), _HASH_WORDS + 1), dtype=np.uint32)

        def decode_one(row: int, source: Any) -> None:
            square = read_square(source, size)
            store[row] = square
            identity[row] = identify(square)

        for_each_image(sources, decode_one, progress)
        return cls(store, np.arange(len(sources)), identity)

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        return np.asarray(self.store[self.rows[rows]])

    def take(self, rows: NDArray[Any]) -> "Pixels":
        return Pixels(self.store, self.rows[rows], self.identity[rows])


def new_store(n_images: int, size: int, folder: Path | None) -> NDArray[np.uint8]:
    """A nameless file in `folder`, so no picture outlives the process."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.uint8, "w+", shape=(n_images, size, size, 3))


def identify(square: NDArray[np.uint8]) -> list[int]:
    digest = hashlib.sha256(square.tobytes()).digest()
    words = np.frombuffer(digest, "<u4", count=_HASH_WORDS)
    return [*words.tolist(), int(linear_hash(square.reshape(1, -1))[0])]


def for_each_image(
    sources: pd.Series, work: Callable[[int, Any], None], progress: bool = False
) -> None:
    """Call `work` with each position and source, in parallel.

    All the unreadable ones are then refused at once.
    """
    cells = sources.tolist()

    def failure_at(row: int) -> str | None:
        try:
            work(row, cells[row])
        except _UNREADABLE as error:
            # Pillow's messages end with the quoted path, which is given already.
            cause = getattr(error, "strerror", None) or str(error).split(" '")[0]
            path = "" if isinstance(cells[row], np.ndarray) else f", {cells[row]}"
            return f"row {sources.index[row]}{path}: {cause}"
        return None

    failures: list[str] = []
    n_chunks = math.ceil(len(cells) / _CHUNK)
    with warnings.catch_warnings(), ThreadPoolExecutor(os.cpu_count()) as pool:
        # `open_image` refuses oversized images itself, and a spoilt EXIF block does
        # not harm the pixels.
        warnings.filterwarnings("ignore", module="PIL")
        for chunk in counted(n_chunks, "Decoding batches of images", progress):
            rows = range(len(cells))[chunk * _CHUNK : (chunk + 1) * _CHUNK]
            failures += filter(None, pool.map(failure_at, rows))
    if failures:
        raise InputError(
            f"{len(failures):,} image(s) cannot be used. "
            "Replace them, or remove their rows:\n" + "\n".join(failures)
        )


def looks_like_images(X: Any) -> bool:
    if getattr(X, "ndim", 1) != 1:
        return bool(X.ndim > 2)
    if not isinstance(X, list | tuple | pd.Series | np.ndarray):
        return False
    first = next(iter(X), None)
    if isinstance(first, str):
        return Path(first).suffix.lower() in Image.registered_extensions()
    return isinstance(first, os.PathLike) or getattr(first, "ndim", 0) > 1


def image_sources(X: Any) -> pd.Series:
    """One path or (height, width[, channels]) array per row."""
    if isinstance(X, pd.DataFrame):
        if X.shape[1] != 1:
            raise InputError(
                "For images, X is the column of paths, such as table['file'], "
                "or a uint8 array."
            )
        return X.iloc[:, 0]
    if isinstance(X, pd.Series):
        return X
    if isinstance(X, str | os.PathLike):
        raise InputError("X must hold one image per row. For one image, pass [path].")
    if hasattr(X, "ndim") and X.ndim > 1:
        X = np.asarray(X)
        has_channels = X.ndim == 4 and {X.shape[1], X.shape[3]} & set(_CHANNELS)
        if X.ndim != 3 and not has_channels:
            raise InputError(
                "An array of images is [N, H, W], [N, H, W, C] or [N, C, H, W], "
                f"not {list(X.shape)}."
            )
    cells = np.empty(len(X), dtype=object)
    for row, source in enumerate(X):
        cells[row] = source
    return pd.Series(cells, dtype=object)


def image_table(X: Any) -> pd.DataFrame | NDArray[np.object_]:
    """The sources as one column, with an index for y to match only if X had one."""
    table = image_sources(X).to_frame()
    return table if isinstance(X, pd.Series | pd.DataFrame) else table.to_numpy()


def open_image(source: Any, least_size: int) -> Image.Image:
    """Upright RGB on white. A JPEG is decoded smaller if `least_size` allows."""
    if isinstance(source, np.ndarray):
        return _as_rgb(_from_array(source))
    if not isinstance(source, str | os.PathLike) or not str(source):
        raise ValueError("the cell holds no path")
    with Image.open(Path(source)) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"it has {image.width} x {image.height} pixels, "
                f"and the limit is {MAX_PIXELS:,} in all"
            )
        image.draft("RGB", (least_size, least_size))
        return _as_rgb(ImageOps.exif_transpose(image))


def _from_array(values: NDArray[Any]) -> Image.Image:
    if values.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"Image arrays must be uint8, not {values.dtype}. "
            "Scale them to 0-255 and convert."
        )
    if values.ndim == 3 and values.shape[2] not in _CHANNELS:
        values = np.moveaxis(values, 0, 2)
    has_channels = values.ndim == 3 and values.shape[2] in _CHANNELS
    if values.ndim != 2 and not has_channels:
        raise ValueError(f"an image cannot have the shape {values.shape}")
    if values.dtype == np.uint16:
        values = (values >> 8).astype(np.uint8)
    if values.shape[2:] == (1,):
        values = values[..., 0]
    return Image.fromarray(values)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError(
            "its floating-point pixels have no fixed scale; save it with 8 or 16 bits"
        )
    if image.mode.startswith("I"):
        # Pillow would clip 16 bits at 255, and turn the image white.
        image = Image.fromarray(
            (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    return image if image.mode == "RGB" else image.convert("RGB")


def read_square(source: Any, size: int) -> NDArray[np.uint8]:
    """Resized so that the shorter side is `size`, and cropped in the centre."""
    return np.asarray(ImageOps.fit(open_image(source, size), (size, size)))
