"""AES over many rows at once. A call per row would cost more than the encoder does."""

import math
from collections.abc import Callable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
BLOCK = 16
# CMAC pads a short block with a one bit and then zeros.
_PADDING = 0x80
# x^128 + x^7 + x^2 + x + 1, which defines CMAC's GF(2^128).
_POLYNOMIAL = 1 << 128 | 0x87


def cmacs(key: bytes, messages: Bytes) -> Bytes:
    """The AES-CMAC (NIST SP 800-38B) of each row of (rows, length), as (rows, 16)."""
    encrypt = _block_cipher(key)
    n_rows, length = messages.shape
    padded = np.zeros((n_rows, math.ceil(length / BLOCK) * BLOCK), dtype=np.uint8)
    padded[:, :length] = messages
    subkey = _doubled(encrypt(np.zeros(BLOCK, dtype=np.uint8)))
    if length % BLOCK:
        padded[:, length] = _PADDING
        subkey = _doubled(subkey)
    # As complex numbers, whole blocks are moved at a time.
    columns = np.ascontiguousarray(padded.view(np.complex128).T).view(np.uint8)
    columns[-1] ^= np.tile(subkey, n_rows)
    state = encrypt(columns[0])
    for column in columns[1:]:
        state = encrypt(state ^ column)
    return state.reshape(n_rows, BLOCK)


def expanded(key: bytes, seeds: Bytes, n_blocks: int) -> Bytes:
    """AES of each 16-byte seed XOR a little-endian counter, as (rows, 16 n_blocks)."""
    blocks = np.repeat(seeds.view("<u8"), n_blocks, axis=0)
    blocks[:, 0] ^= np.tile(np.arange(n_blocks, dtype="<u8"), len(seeds))
    return _block_cipher(key)(blocks.view(np.uint8).ravel()).reshape(len(seeds), -1)


def _block_cipher(key: bytes) -> Callable[[Bytes], Bytes]:
    # ECB is the bare block function, from which both constructions above are built.
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return lambda blocks: np.frombuffer(encryptor.update(blocks.data), np.uint8)


def _doubled(block: Bytes) -> Bytes:
    """In GF(2^128)."""
    value = int.from_bytes(block.tobytes()) << 1
    if value >> 128:
        value ^= _POLYNOMIAL
    return np.frombuffer(value.to_bytes(BLOCK), np.uint8)
