"""Release noise: from the operating system or the user's secret key, never a seed."""

import hmac
import math
import os
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fairneck.data.schema import Table, float_words
from fairneck.errors import InputError
from fairneck.maths.ciphers import BLOCK, cmacs, expanded
from fairneck.models.protocol import Noise

# 128 bits are beyond any search.
LEAST_KEY_BYTES = 16
_AES_KEY_BYTES = 32
# A draw takes 8 bytes of AES's output.
_DRAWS_PER_BLOCK = BLOCK // 8


def fresh_noise(rows: slice, width: int) -> NDArray[np.float64]:
    n_draws = (rows.stop - rows.start) * width
    # AES stretches a fresh key faster than the operating system draws bytes.
    seed = np.zeros((1, BLOCK), np.uint8)
    return _gaussian(os.urandom(_AES_KEY_BYTES), seed, n_draws).reshape(-1, width)


def seeded_noise(rng: np.random.Generator) -> Noise:
    """For measuring only: whoever knows the seed can take this noise off."""
    return lambda rows, width: rng.standard_normal((rows.stop - rows.start, width))


def noise_by_person(key: bytes, fingerprint: str, ids: pa.Array, table: Table) -> Noise:
    """The same for the same key, model, person and row."""

    def noise(rows: slice, width: int) -> NDArray[np.float64]:
        part = table.take(rows)
        words = part.words()
        if part.sensitive is not None:
            words = np.hstack([words, float_words(part.sensitive)])
        return keyed_noise(key, fingerprint, ids[rows], words, width)

    return noise


def noise_by_z(key: bytes, fingerprint: str, ids: pa.Array, z: NDArray[Any]) -> Noise:
    """For a decoder: the same for the same key, model, person and Z.

    It reads nothing of the row, and its AES keys are not those of Z's own noise.
    """
    words = float_words(z.astype(np.float32))
    return lambda rows, width: keyed_noise(
        key, f"{fingerprint} decoder", ids[rows], words[rows], width
    )


def check_key(key: object, has_ids: bool) -> None:
    if key is None:
        if has_ids:
            raise InputError(
                "ids make the noise repeatable only with a secret key. Pass key= "
                "(--key-file) too."
            )
    elif not has_ids:
        raise InputError(
            "A key needs ids: noise from a row's values alone would let an attacker "
            "look frequent rows up. Pass ids= (--id)."
        )
    elif not isinstance(key, bytes | bytearray) or len(key) < LEAST_KEY_BYTES:
        raise InputError(
            f"The key must be at least {LEAST_KEY_BYTES} secret bytes, such as "
            "secrets.token_bytes(32)."
        )


def keyed_noise(
    key: bytes, fingerprint: str, ids: pa.Array, words: NDArray[np.uint32], width: int
) -> NDArray[np.float64]:
    """The AES-CMAC of the row's values and the id, stretched by AES.

    The values are `words`, whose length is fixed for a model. Both AES keys derive from
    `key` and the model's `fingerprint`.
    """
    keys = hmac.digest(key, fingerprint.encode(), "sha512")
    values = np.ascontiguousarray(words, dtype="<u4").view(np.uint8)
    _, offset_buffer, text_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[ids.offset :][: len(ids) + 1]
    text = np.frombuffer(text_buffer, np.uint8)
    lengths = np.diff(offsets)
    tags = np.empty((len(ids), BLOCK), dtype=np.uint8)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        people = np.lib.stride_tricks.sliding_window_view(text, length)[offsets[rows]]
        tags[rows] = cmacs(keys[:_AES_KEY_BYTES], np.hstack([values[rows], people]))
    return _gaussian(keys[_AES_KEY_BYTES:], tags, width)


def _gaussian(key: bytes, seeds: NDArray[np.uint8], width: int) -> NDArray[np.float64]:
    """`width` standard normal draws for each seed.

    A draw has 52 bits, far finer than the float32 released, so low bits tell nothing.
    """
    from scipy.special import ndtri  # Slow to load.

    blocks = expanded(key, seeds, math.ceil(width / _DRAWS_PER_BLOCK))
    bits = blocks.view("<u8")[:, :width] >> np.uint64(64 - 52)
    return np.asarray(ndtri((bits.view(np.int64) + 0.5) * 2.0**-52))
