"""An encoder's output for some rows: one diagonal Gaussian for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Channel:
    """Both arrays are (..., rows, latent). Leading axes hold several models."""

    mean: NDArray[Any]
    log_variance: NDArray[Any]

    def __len__(self) -> int:
        return int(self.mean.shape[-2])

    def take(self, rows: NDArray[np.intp] | slice) -> "Channel":
        return Channel(self.mean[..., rows, :], self.log_variance[..., rows, :])

    def sample(self, noise: NDArray[Any]) -> NDArray[Any]:
        """One Z for each row, from standard normal `noise`."""
        return np.asarray(self.mean + np.exp(self.log_variance / 2) * noise)

    def information_bound(self) -> NDArray[Any]:
        """The bound of Gronowski's eq. 5.14 on I(Z; X), in nats.

        It is for the diagonal Gaussian prior that makes it least.
        """
        spread = self.mean.var(axis=-2) + np.exp(self.log_variance).mean(axis=-2)
        return np.asarray(
            (np.log(spread) - self.log_variance.mean(axis=-2)).sum(axis=-1) / 2
        )
