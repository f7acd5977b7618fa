"""The hash that sends a row to one fold's boosters. It is part of the model format.

It uses only integer arithmetic that cannot overflow, so that an exported model can
repeat it.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

PRIME = 2**31 - 1
OFFSET = 1_000_003
MOST_STEPS = 2**20


@cache
def factors(n_columns: int) -> NDArray[np.int64]:
    columns = np.arange(1, n_columns + 1, dtype=np.int64)
    return (columns * 48271 % PRIME) ** 2 % PRIME % 2**20 + 1


def linear_hash(integers: NDArray[Any]) -> NDArray[np.int64]:
    """From (rows, columns) of integers to a number below PRIME per row.

    The integers run from 0 to 2 * MOST_STEPS + 1.
    """
    total = (
        np.einsum("rc,c->r", integers, factors(integers.shape[1]), dtype=np.int64)
        % PRIME
    )
    return np.asarray((total + OFFSET) % PRIME * total % PRIME)


def steps_per_unit(n_numbers: int) -> int:
    """Many columns tell rows apart even when coarse.

    Coarse steps are seldom crossed by a rounding error.
    """
    return 1024 if n_numbers <= 32 else 16


def steps(numbers: NDArray[np.float32]) -> NDArray[np.int32]:
    """Standardised numbers as integers, with 0 for a missing one."""
    counted = np.floor(numbers * np.float32(steps_per_unit(numbers.shape[1]))).clip(
        -MOST_STEPS, MOST_STEPS
    ) + (MOST_STEPS + 1)
    return np.asarray(np.where(np.isnan(counted), 0, counted), dtype=np.int32)
