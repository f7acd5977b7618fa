"""Release noise. It comes from the operating system or from the user's secret key, never from a seed."""

import hmac
import os

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairneck.errors import InputError
from fairneck.maths.ciphers import BLOCK, cmacs, expanded

LEAST_KEY_BYTES = 16


def fresh_noise(n_rows: int, width: int) -> Tensor:
    # AES stretches a fresh key faster than the operating system draws bytes.
    blocks = expanded(
        os.urandom(32), np.zeros((1, BLOCK), np.uint8), -(-n_rows * width // 2)
    )
    return _gaussian(blocks.view("<u8")[0, : n_rows * width].reshape(n_rows, width))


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
) -> Tensor:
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


def _gaussian(bits: NDArray[np.uint64]) -> Tensor:
    """(width, rows). 52 bits a draw, far finer than the float32 released, so its low bits tell nothing."""
    uniform = (
        torch.from_numpy((bits >> np.uint64(12)).view(np.int64))
        .double()
        .add_(0.5)
        .mul_(2.0**-51)
        .sub_(1)
    )
    return uniform.erfinv_().mul_(2**0.5).T
