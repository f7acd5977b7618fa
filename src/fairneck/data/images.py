"""Images as uint8 squares, decoded once and in parallel into a memory-mapped file."""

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
from PIL import Image

from fairneck.cores import n_decoders
from fairneck.data.decoders import Decoders
from fairneck.data.squares import CHANNELS, IDENTITY_WORDS, identify, read_square
from fairneck.errors import InputError
from fairneck.progress import counted

# A square of this side takes 3 MB in the store.
MAX_SIZE = 1024
# A thread takes this many images at a time, or fewer so that each thread gets several
# turns and all end together.
_LARGEST_CHUNK = 32
_LEAST_TURNS = 4
# Threads share Python's lock. For this many images, processes repay their start.
_LEAST_FOR_PROCESSES = 1000
# What Pillow raises for a file that it cannot read.
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Pixels:
    """Some rows of a (images, size, size, 3) store, with what `identify` gives each."""

    store: NDArray[np.uint8]
    rows: NDArray[np.intp]
    identity: NDArray[np.uint32]

    @classmethod
    def blank(cls, n_images: int, size: int, folder: Path | None) -> Self:
        """The store is a nameless file, so no picture outlives the process."""
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            store = np.memmap(file, np.uint8, "w+", shape=(n_images, size, size, 3))
        identity = np.zeros((n_images, IDENTITY_WORDS), dtype=np.uint32)
        return cls(np.asarray(store), np.arange(n_images), identity)

    @classmethod
    def decode(
        cls,
        sources: pd.Series,
        size: int,
        folder: Path | None = None,
        progress: bool = False,
        meanwhile: Callable[["Pixels"], None] | None = None,
    ) -> Self:
        """`sources` holds paths or arrays.

        `meanwhile` is given each run of images that is ready, as the rest are decoded.
        """
        pixels = cls.blank(len(sources), size, folder)
        uses_processes = len(sources) >= _LEAST_FOR_PROCESSES and n_decoders() > 1

        def decode_one(row: int, source: Any) -> None:
            square = read_square(source, size)
            pixels.store[row] = square
            pixels.identity[row] = identify(square)

        def decode_elsewhere(rows: slice, cells: list[Any]) -> bool:
            decoded = decoders.decode(cells, size) if uses_processes else None
            if decoded is not None:
                pixels.store[rows], pixels.identity[rows] = decoded
            return decoded is not None

        def hand_over(rows: slice) -> None:
            if meanwhile is not None:
                meanwhile(pixels.take(rows))

        with Decoders() as decoders:
            for_each_image(sources, decode_one, progress, decode_elsewhere, hand_over)
        return pixels

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        return np.asarray(self.store[self.rows[rows]])

    def take(self, rows: NDArray[Any] | slice) -> "Pixels":
        return Pixels(self.store, self.rows[rows], self.identity[rows])

    def copy(self, folder: Path | None) -> "Pixels":
        """In a store of its own, which holds these rows alone and in order."""
        copy = Pixels.blank(len(self), self.store.shape[1], folder)
        copy.identity[:] = self.identity
        # In its default mode, `take` would go through a buffer of its own.
        self.store.take(self.rows, axis=0, out=copy.store, mode="clip")
        return copy

    def shift(self, row: int, change: NDArray[np.float32]) -> None:
        """In place. It is a new image, which no cache may take for the old one."""
        square = (self[row] + change).round().clip(0, 255).astype(np.uint8)
        self.store[self.rows[row]] = square
        self.identity[row] = identify(square)


def for_each_image(
    sources: pd.Series,
    work: Callable[[int, Any], None],
    progress: bool = False,
    shortcut: Callable[[slice, list[Any]], bool] = lambda *_: False,
    when_ready: Callable[[slice], None] = lambda _: None,
) -> None:
    """Call `work` with each position and source, in parallel.

    All the unreadable ones are then refused at once. `shortcut` is offered each chunk
    first, and says whether it did the work. `when_ready` is told of the chunks in
    order and in the calling thread, until an image fails.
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

    def failures_in(rows: slice) -> list[str]:
        if shortcut(rows, cells[rows]):
            return []
        return list(filter(None, map(failure_at, range(len(cells))[rows])))

    even_share = math.ceil(len(cells) / (n_decoders() * _LEAST_TURNS))
    size = max(1, min(even_share, _LARGEST_CHUNK))
    chunks = [slice(start, start + size) for start in range(0, len(cells), size)]
    failures: list[str] = []
    pool = ThreadPoolExecutor(n_decoders())
    with warnings.catch_warnings():
        # `open_image` refuses oversized images itself, and a spoilt EXIF block does
        # not harm the pixels.
        warnings.filterwarnings("ignore", module="PIL")
        try:
            results = pool.map(failures_in, chunks)
            for at in counted(len(chunks), "Decoding batches of images", progress):
                failures += next(results)
                if not failures:
                    when_ready(chunks[at])
        finally:
            # Ctrl-C must not wait for all the images.
            pool.shutdown(cancel_futures=True)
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
        has_channels = X.ndim == 4 and {X.shape[1], X.shape[3]} & set(CHANNELS)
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
