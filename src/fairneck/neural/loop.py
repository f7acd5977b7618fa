"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save_file
from torch import Tensor

from fairneck.io.atomic import replacing
from fairneck.neural import ranks
from fairneck.neural.adam import Adam
from fairneck.neural.loss import Loss, draw_noise
from fairneck.neural.predictor import Batch
from fairneck.neural.stack import Stack
from fairneck.progress import counted

# A leak term at full weight from the first step collapses the encoder.
_FIRST_LEAK_SHARE = 0.01
LEAK_RAMP = 0.4
_LONGEST_LEAK_RAMP = 300
_GATHERED_VALUES = 1 << 19


@dataclass(frozen=True)
class Schedule:
    """With `anneal`, the learning rate falls to zero over the second half of the steps.

    A backbone that is fine-tuned learns at `trunk_rate_share` of the rate.
    """

    batch_size: int
    max_epochs: int
    learning_rate: float
    patience: int | None
    anneal: bool = False
    trunk_rate_share: float = 1.0


@dataclass(frozen=True)
class Trained:
    """The losses are (models, epochs), with NaN after a member has stopped."""

    stack: Stack
    training_loss: NDArray[np.float64]
    validation_loss: NDArray[np.float64]
    diverged: NDArray[np.bool_]


# Called before each step with the step, the number of steps, and the members that are still training.
Steer = Callable[[int, int, Stack, Loss, list[int]], None]


def train(
    stack: Stack,
    loss: Loss,
    rows: Batch,
    validation: Batch | None,
    schedule: Schedule,
    seed: int,
    progress: bool = False,
    steer: Steer | None = None,
    alike: Tensor | None = None,
    checkpoint: Path | None = None,
) -> Trained:
    """Train each member as it would train alone: the batches and noise depend on `seed` only.

    A member leaves the stack when it runs out of patience or diverges. Its best weights are returned; with no
    patience, its last finite ones. `alike` orders the rows so that neighbours resemble each other.
    A stack of one can keep a `checkpoint` of each epoch, and resumes from it if it exists.
    """
    n_rows, device = len(rows["inputs"]), rows["inputs"].device
    generator = torch.Generator(device).manual_seed(seed)
    n_batches = math.ceil(n_rows / schedule.batch_size)
    n_steps = n_batches * schedule.max_epochs
    history = np.full((2, len(stack), schedule.max_epochs), np.nan)
    best_loss, best_epoch = np.full(len(stack), np.inf), np.zeros(len(stack), dtype=int)
    diverged = np.zeros(len(stack), dtype=bool)
    active = np.arange(len(stack))
    best = stack.select(active.tolist())
    # Leak weights grow during training, and Adam must forget the smaller gradients or it overshoots.
    optimiser = Adam(
        stack, 0.95 if loss.contrasts else 0.999, schedule.trunk_rate_share
    )

    def state() -> list[Tensor]:
        counters = map(torch.from_numpy, (history, best_loss, best_epoch))
        return [
            *counters,
            *stack.state_dict().values(),
            *best.state_dict().values(),
            *optimiser.state(),
        ]

    # Under torchrun the ranks hold the same weights, and follow the first one wherever they could disagree.
    is_shared = stack.trunk is not None and stack.trunk.is_shared
    agreed: Callable[[Any], Any] = (
        ranks.from_first if is_shared else lambda value: value
    )
    # The file is read and not mapped, since Windows will neither replace nor delete a mapped file.
    if saved := agreed(
        load(checkpoint.read_bytes()) if checkpoint and checkpoint.exists() else None
    ):
        _restore(saved, state(), generator)
    done = int((~np.isnan(history[0, 0])).sum())
    epoch = done - 1
    for later in counted(
        schedule.max_epochs - done, "Training epochs", progress and "pixels" not in rows
    ):
        epoch = done + later
        stack.train()
        total = torch.zeros(len(stack), device=device)
        batches = _gathered(rows, _batches(n_rows, n_batches, alike, generator))
        for at in counted(
            n_batches, f"Epoch {epoch + 1}, batches", progress and "pixels" in rows
        ):
            step, batch = epoch * n_batches + at, next(batches)
            if steer is not None:
                steer(step, n_steps, stack, loss, active.tolist())
            noise = draw_noise(stack, batch["inputs"].shape[0], generator)
            leak_share = _FIRST_LEAK_SHARE ** max(
                0, 1 - step / min(LEAK_RAMP * n_steps, _LONGEST_LEAK_RAMP)
            )
            losses, _ = loss(stack, batch, noise, leak_share)
            gradients = optimiser.gradients(losses)
            if is_shared:
                ranks.average(gradients)
            optimiser.step(
                gradients,
                schedule.learning_rate
                * (min(1, 2 - 2 * step / n_steps) if schedule.anneal else 1),
            )
            total += losses.detach()
        latest = history[0, active, epoch] = agreed(total.cpu().numpy() / n_batches)
        finite = np.isfinite(latest) & _has_finite_weights(stack)
        improved = finite
        if validation is not None and schedule.patience is not None:
            latest = history[1, active, epoch] = agreed(
                evaluate(stack, loss, validation, schedule.batch_size, seed)[0]
            )
            improved = finite & (latest < best_loss[active])
        best_loss[active[improved]], best_epoch[active[improved]] = (
            latest[improved],
            epoch,
        )
        best.copy_from(
            stack, np.flatnonzero(improved).tolist(), active[improved].tolist()
        )
        diverged[active[~finite]] = True
        staying = np.flatnonzero(
            finite & (epoch - best_epoch[active] < (schedule.patience or math.inf))
        ).tolist()
        if not staying:
            break
        if len(staying) < len(active):
            active, stack, loss = (
                active[staying],
                stack.select(staying),
                loss.select(staying),
            )
            optimiser.keep(stack, staying)
        if checkpoint:
            _save(checkpoint, state(), generator)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return Trained(
        best.eval(), history[0, :, : epoch + 1], history[1, :, : epoch + 1], diverged
    )


def _batches(
    n_rows: int, n_batches: int, alike: Tensor | None, generator: torch.Generator
) -> Sequence[Tensor]:
    device = generator.device
    if alike is None:
        return torch.randperm(n_rows, generator=generator, device=device).tensor_split(
            n_batches
        )
    # Neighbours are dealt out one to each batch, so a batch's groups differ as the table's do, not by chance.
    n_runs = math.ceil(n_rows / n_batches)
    within = torch.rand(n_runs, n_batches, generator=generator, device=device).argsort(
        dim=1
    )
    dealt = (
        within
        + n_batches
        * torch.randperm(n_runs, generator=generator, device=device)[:, None]
    )
    return [alike[places[places < n_rows]] for places in dealt.T]


def _gathered(rows: Batch, batches: Sequence[Tensor]) -> Iterator[Batch]:
    """Small batches are gathered several at a time, as a call costs more than the copy does."""
    together = (
        1
        if "pixels" in rows
        else max(
            1, _GATHERED_VALUES // (len(batches[0]) * (1 + rows["inputs"].shape[1]))
        )
    )
    for start in range(0, len(batches), together):
        some = list(batches[start : start + together])
        sizes = [each.shape[0] for each in some]
        parts = [
            values.split_with_sizes(sizes)
            for values in take(rows, torch.cat(some)).values()
        ]
        yield from (
            dict(zip(rows, part, strict=True)) for part in zip(*parts, strict=True)
        )


@torch.no_grad()
def evaluate(
    stack: Stack, loss: Loss, rows: Batch, batch_size: int, seed: int
) -> NDArray[np.float64]:
    """Both outputs of the loss, as (2, models). The noise is the same at each call, so calls compare."""
    n_rows, device = len(rows["inputs"]), rows["inputs"].device
    generator = torch.Generator(device).manual_seed(seed)
    # Terms that compare groups depend on the batch size, and images fill memory; the rest may take more.
    size = batch_size if loss.contrasts or "pixels" in rows else max(batch_size, 1024)
    stack.eval()
    results = []
    for chosen in torch.randperm(
        n_rows, generator=generator, device=device
    ).tensor_split(math.ceil(n_rows / size)):
        noise = draw_noise(stack, len(chosen), generator)
        results.append(torch.stack(loss(stack, take(rows, chosen), noise)))
    return torch.stack(results).mean(0).double().cpu().numpy()


def _has_finite_weights(stack: Stack) -> NDArray[np.bool_]:
    totals = torch.stack(
        [values.detach().flatten(1).sum(1) for values in stack.member_parameters()]
    )
    return totals.sum(0).isfinite().cpu().numpy()


def take(rows: Batch, chosen: Tensor) -> Batch:
    return {name: values.index_select(0, chosen) for name, values in rows.items()}


def _save(path: Path, state: list[Tensor], generator: torch.Generator) -> None:
    with replacing(path) as draft:
        save_file(
            {
                str(at): values.contiguous()
                for at, values in enumerate([generator.get_state(), *state])
            },
            draft,
        )


def _restore(
    saved: dict[str, Tensor], state: list[Tensor], generator: torch.Generator
) -> None:
    generator.set_state(saved["0"])
    for at, values in enumerate(state, start=1):
        values.copy_(saved[str(at)])
