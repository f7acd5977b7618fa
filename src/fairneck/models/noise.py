"""Release noise. It comes from the operating system or from the user's secret key, never from a seed."""

import hmac
import os

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fairneck.data.schema import Table
from fairneck.errors import InputError
from fairneck.maths.ciphers import BLOCK, cmacs, expanded
from fairneck.models.protocol import Noise

LEAST_KEY_BYTES = 16


def fresh_noise(rows: slice, width: int) -> NDArray[np.float64]:
    n_draws = (rows.stop - rows.start) * width
    # AES stretches a fresh key faster than the operating system draws bytes.
    blocks = expanded(os.urandom(32), np.zeros((1, BLOCK), np.uint8), -(-n_draws // 2))
    return _gaussian(blocks.view("<u8")[0, :n_draws].reshape(-1, width))


def seeded_noise(rng: np.random.Generator) -> Noise:
    """For measuring only: whoever knows the seed can take this noise off."""
    return lambda rows, width: rng.standard_normal((rows.stop - rows.start, width))


def noise_by_person(key: bytes, fingerprint: str, ids: pa.Array, table: Table) -> Noise:
    """The same for the same key, model, person and row."""

    def noise(rows: slice, width: int) -> NDArray[np.float64]:
        part = table.take(rows)
        words = part.words()
        if part.sensitive is not None:
            words = np.hstack([words, Table(part.sensitive, part.codes[:, :0]).words()])
        return keyed_noise(key, fingerprint, ids[rows], words, width)

    return noise


def check_key(key: object, has_ids: bool) -> None:
    if key is None and has_ids:
        raise InputError(
            "ids make the noise repeatable only with a secret key. Pass key= (--key-file) too."
        )
    if key is not None and not has_ids:
        raise InputError(
            "A key needs ids: noise from a row's values alone would let an attacker look frequent rows up. "
            "Pass ids= (--id)."
        )
    if key is not None and not (
        isinstance(key, bytes | bytearray) and len(key) >= LEAST_KEY_BYTES
    ):
        raise InputError(
            f"The key must be at least {LEAST_KEY_BYTES} secret bytes, such as secrets.token_bytes(32)."
        )


def keyed_noise(
    key: bytes, fingerprint: str, ids: pa.Array, words: NDArray[np.uint32], width: int
) -> NDArray[np.float64]:
    """The AES-CMAC of the row's values (`words`, of fixed length per model) and the id, stretched by AES.

    Both keys derive from `key` and the model's `fingerprint`.
    """
    keys = hmac.digest(key, fingerprint.encode(), "sha512")
    values = np.ascontiguousarray(words, dtype="<u4").view(np.uint8)
    ends = np.frombuffer(ids.buffers()[1], np.int64)[
        ids.offset : ids.offset + len(ids) + 1
    ]
    text, lengths = np.frombuffer(ids.buffers()[2], np.uint8), np.diff(ends)
    tags = np.empty((len(ids), BLOCK), dtype=np.uint8)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        people = np.lib.stride_tricks.sliding_window_view(text, length)[ends[rows]]
        tags[rows] = cmacs(keys[:32], np.hstack([values[rows], people]))
    return _gaussian(expanded(keys[32:], tags, -(-width // 2)).view("<u8")[:, :width])


def _gaussian(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    """52 bits a draw, far finer than the float32 released, so its low bits tell nothing."""
    from scipy.special import ndtri  # Slow to load.

    return np.asarray(ndtri(((bits >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52))
