"""Release noise. It comes from the operating system or from the user's secret key, never from a seed."""

import hashlib
import os

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairneck.errors import InputError

LEAST_KEY_BYTES = 16


def fresh_noise(n_rows: int, latent: int) -> Tensor:
    return _gaussian(os.urandom(8 * n_rows * latent), latent)


def check_key(key: object, has_ids: bool) -> None:
    if key is None and has_ids:
        raise InputError("ids make the noise repeatable only with a secret key. Pass key= (--key-file) too.")
    if key is not None and not has_ids:
        raise InputError(
            "A key needs ids: noise from a row's values alone would let an attacker look frequent rows up. "
            "Pass ids= (--id)."
        )
    if key is not None and not (isinstance(key, bytes | bytearray) and len(key) >= LEAST_KEY_BYTES):
        raise InputError(f"The key must be at least {LEAST_KEY_BYTES} secret bytes, such as secrets.token_bytes(32).")


def keyed_noise(
    key: bytes, fingerprint: str, ids: NDArray[np.object_], words: NDArray[np.uint32], latent: int
) -> Tensor:
    """SHAKE-256 of the key, the model, the row's values (`words`, of fixed length per model) and the id."""
    prefix = hashlib.sha256(key).digest() + fingerprint.encode()
    values, width = words.astype("<u4").tobytes(), 4 * words.shape[1]
    digests = [
        hashlib.shake_256(prefix + values[row * width : (row + 1) * width] + person.encode()).digest(8 * latent)
        for row, person in enumerate(ids)
    ]
    return _gaussian(b"".join(digests), latent)


def _gaussian(random_bytes: bytes, latent: int) -> Tensor:
    """(latent, rows). 52 bits a draw, far finer than the float32 released, so its low bits tell nothing."""
    uniform = ((np.frombuffer(random_bytes, "<u8") >> np.uint64(12)) + 0.5) / 2.0**52
    noise: Tensor = torch.special.ndtri(torch.from_numpy(uniform))
    return noise.view(-1, latent).T
