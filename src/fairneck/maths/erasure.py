"""Linear concept erasure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Eraser:
    """x - (x - centre) @ read @ write. Both factors have the rank of the concept."""

    centre: NDArray[np.float64]
    read: NDArray[np.float64]
    write: NDArray[np.float64]

    def __call__(self, rows: Matrix) -> NDArray[np.float32]:
        return np.asarray(
            rows - (rows - self.centre) @ self.read @ self.write, dtype=np.float32
        )


def leace(rows: Matrix, concept: Matrix) -> Eraser:
    """The least change to `rows` that leaves them uncorrelated with `concept`.

    This is LEACE (Belrose et al. 2023).
    """
    centre = rows.mean(axis=0, dtype=np.float64)
    centred = rows - centre
    spectrum, basis = np.linalg.eigh(centred.T @ centred / len(rows))
    kept = spectrum > 1e-9 * spectrum.max(initial=0)
    basis, scale = basis[:, kept], np.sqrt(spectrum[kept])
    whitened = (
        (basis / scale).T
        @ (centred.T @ (concept - concept.mean(axis=0, dtype=np.float64)))
        / len(rows)
    )
    directions, strengths, _ = np.linalg.svd(whitened, full_matrices=False)
    directions = directions[:, strengths > 1e-6 * strengths.max(initial=0)]
    return Eraser(
        centre, (basis / scale) @ directions, directions.T @ (basis * scale).T
    )
