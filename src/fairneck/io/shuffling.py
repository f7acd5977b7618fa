"""Put rows in an order that nobody can retrace, however many they are."""

import os
import pickle
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# What is shuffled in memory at once.
_BATCH_BYTES = 1 << 25
# One pass over the disk then serves 2 GB, and two passes 130 GB.
_N_PILES = 64


def shuffled(chunks: Iterable[pd.DataFrame], scratch: Path) -> Iterator[pd.DataFrame]:
    """The rows in a uniformly random order. `scratch` is an empty, private folder."""
    return _batches(_shuffled_piles(chunks, scratch / "pile"))


def _shuffled_piles(
    chunks: Iterable[pd.DataFrame], stem: Path
) -> Iterator[pd.DataFrame]:
    """Rows beyond one batch are dealt at random into piles on disk, each shuffled."""
    batches = _batches(chunks)
    start = list(islice(batches, 2))
    if len(start) < 2:
        for table in start:
            yield table.take(_random_numbers(len(table)).argsort())
        return
    piles = [stem.with_name(f"{stem.name}-{at}") for at in range(_N_PILES)]
    for table in chain(start, batches):
        for at, rows in table.groupby(_random_numbers(len(table)) % _N_PILES):
            with piles[at].open("ab") as file:
                pickle.dump(rows, file)
    start.clear()
    for pile in filter(Path.exists, piles):
        yield from _shuffled_piles(_emptied(pile), pile)


def _emptied(pile: Path) -> Iterator[pd.DataFrame]:
    with pile.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    pile.unlink()


def _batches(chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Small tables, joined."""
    waiting: list[pd.DataFrame] = []
    n_bytes = 0
    for table in chunks:
        waiting.append(table)
        n_bytes += table.memory_usage(deep=True).sum()
        if n_bytes >= _BATCH_BYTES:
            yield pd.concat(waiting)
            waiting = []
            n_bytes = 0
    if waiting:
        yield pd.concat(waiting)


def _random_numbers(n_rows: int) -> NDArray[np.int64]:
    return np.frombuffer(os.urandom(8 * n_rows), np.int64)
