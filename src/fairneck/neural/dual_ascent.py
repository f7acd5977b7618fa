"""Find each member's leak weights during training, by dual ascent towards its own aim."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairneck.criteria import Criterion
from fairneck.data.sample import Rows
from fairneck.maths.margins import Floats
from fairneck.maths.mixtures import separation
from fairneck.neural.loop import LEAK_RAMP
from fairneck.neural.loss import Loss
from fairneck.neural.stack import Stack

_UPDATES = 24
_GAIN = 0.6
_MOST_GROWTH = 6.0
_GAUGE_ROWS = 24_000
_GAUGE_DRAWS = 192


@dataclass(frozen=True)
class Gauge:
    """Foresees the distances that the certifying rows will show, chance included, on as many other rows.

    `members` lists each stratum's groups as positions in `inputs`; `sizes` (strata, groups) says how many to draw.
    """

    inputs: Tensor
    members: list[list[Rows]]
    sizes: Floats

    def __call__(
        self, stack: Stack, rng: np.random.Generator, n_draws: int = _GAUGE_DRAWS
    ) -> Floats:
        """(models, strata, groups, groups), with zero for a pair that lacks rows."""
        n_strata, n_groups = self.sizes.shape
        counts = np.ceil(
            self.sizes.clip(1, _GAUGE_ROWS / min(n_groups * n_strata, 4))
        ).astype(int)
        distances = np.zeros((len(stack), n_strata, n_groups, n_groups))
        for stratum, members in enumerate(self.members):
            present = np.flatnonzero([len(rows) for rows in members])
            if len(present) > 1:
                drawn = [
                    rng.permutation(members[group])[: counts[stratum, group]]
                    for group in present
                ]
                channels = [
                    stack.encode(self.inputs[torch.from_numpy(rows)]).to_numpy()
                    for rows in drawn
                ]
                found = separation(
                    channels, max(16, n_draws // len(present)), rng
                ).total_variation
                distances[:, stratum, present[:, None], present] = found
        return np.nan_to_num(distances, nan=1)


class Steering:
    """Raises a weight while its field's distance is above the member's aim, and lowers it while below."""

    def __init__(
        self,
        gauges: dict[Criterion, Gauge],
        aims: dict[Criterion, Floats],
        loss: Loss,
        seed: int,
    ) -> None:
        """Each field's aims are (models, strata, groups, groups)."""
        self.gauges, self.aims = gauges, aims
        self.rng = np.random.default_rng(seed)
        self.first_weights = loss.leak_weights.clone()

    def __call__(
        self, step: int, n_steps: int, stack: Stack, loss: Loss, active: list[int]
    ) -> None:
        done = step / n_steps
        if step % max(1, n_steps // _UPDATES) or not LEAK_RAMP < done < 0.9:
            return
        ratios = [
            (self.gauges[field](stack, self.rng) / self.aims[field][active]).max(
                axis=(1, 2, 3)
            )
            for field in loss.contrasts
        ]
        # The gain falls with the learning rate, so that the gauge's noise averages out.
        factors = np.column_stack(ratios).clip(1 / 3, 3) ** (
            _GAIN * min(1, 2 - 2 * done)
        )
        weights = loss.leak_weights * torch.from_numpy(factors).to(loss.leak_weights)
        loss.leak_weights = weights.minimum(_MOST_GROWTH * self.first_weights[active])
