"""Find each member's leak weights during training, by dual ascent towards its aim."""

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

# The weights move this many times in a run, by a ratio to the power of the gain.
_UPDATES = 24
_GAIN = 0.6
_MOST_RATIO = 3
# The last tenth of the steps settles with the weights fixed.
_LAST_UPDATE = 0.9
# An aim that cannot be met must not push a weight up until Z collapses.
_MOST_GROWTH = 6.0
# A forecast runs many times, so it is kept small.
_FORECAST_ROWS = 24_000
_FORECAST_DRAWS = 192
_LEAST_DRAWS = 16


@dataclass(frozen=True)
class Forecast:
    """The distances that the certifying rows will show, judged on as many other rows.

    `members` lists each stratum's groups as positions in `inputs`. `sizes`, as (strata,
    groups), says how many to draw.
    """

    inputs: Tensor
    members: list[list[Rows]]
    sizes: Floats

    def __call__(
        self, stack: Stack, rng: np.random.Generator, n_draws: int = _FORECAST_DRAWS
    ) -> Floats:
        """(models, strata, groups, groups), with zero for a pair that lacks rows."""
        n_strata, n_groups = self.sizes.shape
        most_rows = _FORECAST_ROWS / min(n_groups * n_strata, 4)
        counts = np.ceil(self.sizes.clip(1, most_rows)).astype(int)
        distances = np.zeros((len(stack), n_strata, n_groups, n_groups))
        for stratum, members in enumerate(self.members):
            present = np.flatnonzero([len(rows) for rows in members])
            if len(present) < 2:
                continue
            channels = []
            for group in present:
                rows = rng.permutation(members[group])[: counts[stratum, group]]
                inputs = self.inputs[torch.from_numpy(rows)]
                channels.append(stack.encode(inputs).to_numpy())
            draws = max(_LEAST_DRAWS, n_draws // len(present))
            found = separation(channels, draws, rng).total_variation
            distances[:, stratum, present[:, None], present] = found
        return np.nan_to_num(distances, nan=1)


class DualAscent:
    """Raises a weight while its distance is above the aim, and else lowers it."""

    def __init__(
        self,
        forecasts: dict[Criterion, Forecast],
        aims: dict[Criterion, Floats],
        loss: Loss,
        rng: np.random.Generator,
    ) -> None:
        """Each criterion's aims are (models, strata, groups, groups)."""
        self.forecasts = forecasts
        self.aims = aims
        self.rng = rng
        self.first_weights = loss.leak_weights.clone()

    def __call__(
        self, step: int, n_steps: int, stack: Stack, loss: Loss, active: list[int]
    ) -> None:
        done = step / n_steps
        if step % max(1, n_steps // _UPDATES) or not LEAK_RAMP < done < _LAST_UPDATE:
            return
        ratios = []
        for criterion in loss.contrasts:
            distances = self.forecasts[criterion](stack, self.rng)
            aims = self.aims[criterion][active]
            ratios.append((distances / aims).max(axis=(1, 2, 3)))
        # The gain falls with the learning rate, so that chance averages out.
        gain = _GAIN * min(1, 2 - 2 * done)
        factors = np.column_stack(ratios).clip(1 / _MOST_RATIO, _MOST_RATIO) ** gain
        weights = loss.leak_weights * torch.from_numpy(factors).to(loss.leak_weights)
        loss.leak_weights = weights.minimum(_MOST_GROWTH * self.first_weights[active])
