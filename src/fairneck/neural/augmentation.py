"""IA: fill the rare cells of target and group with rows moved from another group.

A new row is a real one, plus the change that a conditional decoder makes when it is
told the other group. So it stays as sharp as the real one.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fairneck.criteria import ODDS
from fairneck.data.attributes import Groups
from fairneck.data.images import Pixels
from fairneck.data.problem import Cohort, Problem
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Table
from fairneck.data.splits import Part
from fairneck.data.variables import UNKNOWN
from fairneck.models.features import Features
from fairneck.neural import defaults
from fairneck.neural.image_decoder import ImageDecoder
from fairneck.neural.image_rows import with_images
from fairneck.neural.loop import train
from fairneck.neural.predictor import Predictor, with_given
from fairneck.neural.preparation import THESIS_BATCH, schedule_for, set_up
from fairneck.neural.stack import Stack
from fairneck.objectives.settings import Objective
from fairneck.options import Options

# The autoencoder has only to learn how groups differ, so it is small and quick, and
# reads images as thumbnails.
_THUMBNAIL = 16
_LATENT = 16
_STEPS = 400
_RATE = 3e-3
_TABLE_BATCH = 256
# Strong compression and a leak term leave the group to the decoder's other input. An
# image's error is a sum over pixels, so its weight is divided among them.
_LEAK_WEIGHT = 30
_TABLE_WEIGHT = 1.0
_IMAGE_WEIGHT = 60
# Images are handled this many at a time, so that memory stays flat.
_CHUNK = 256


@dataclass(frozen=True)
class _Moves:
    """Each of the `sources` is copied into the group of one of the `donors`.

    The two groups' features are (moves, features).
    """

    sources: Rows
    donors: Rows
    own_group: Tensor
    new_group: Tensor


def augmented(
    problem: Problem, features: Features, options: Options, in_pixels: bool
) -> Problem:
    """The problem with the new rows at its end, and among its fitting rows.

    `in_pixels` says that training reads the images, as its input or as a decoder's
    target, so they are moved too.
    """
    cohort = problem.cohort
    moves = _moves(problem, np.random.default_rng(options.seed))
    if not len(moves.sources):
        return problem
    n_real = len(problem.table)
    rows = np.concatenate([np.arange(n_real), moves.sources])
    table = problem.table.take(rows)
    sample = _regrouped(cohort, rows, np.concatenate([rows[:n_real], moves.donors]))

    # While a backbone is being fine-tuned, the table has no columns.
    if problem.schema.columns:
        inputs = features.features(problem.table.take(problem.seen.rows))
        stack, z = _fit_autoencoder(problem, inputs, moves, options)
        assert isinstance(stack.decoder, Predictor)
        _move_rows(stack.decoder, z, moves, table.take(slice(n_real, None)))
    if in_pixels and sample.images is not None:
        inputs = _thumbnails(sample.images.take(problem.seen.rows))
        size = sample.images.store.shape[1]
        stack, z = _fit_autoencoder(problem, inputs, moves, options, size)
        assert isinstance(stack.decoder, ImageDecoder)
        images = _moved_images(stack.decoder, z, moves, sample.images, options)
        sample = replace(sample, images=images)

    def extended(part: Part) -> Part:
        added = np.arange(n_real, len(rows))
        return replace(part, rows=np.concatenate([part.rows, added]))

    return replace(
        problem,
        cohort=replace(cohort, sample=sample, contrasts=cohort.roles.contrasts(sample)),
        table=table,
        fitting=extended(problem.fitting),
        seen=extended(problem.seen),
    )


def _moves(problem: Problem, rng: np.random.Generator) -> _Moves:
    """Give each group the mix of classes of the one whose rarest class is largest."""
    cohort = problem.cohort
    fitting = problem.fitting.rows
    contrast = cohort.contrasts[ODDS].take(fitting)
    members = contrast.members()
    sizes = contrast.sizes
    best = int(sizes.min(axis=0).argmax())
    source_parts = [np.empty(0, dtype=np.intp)]
    donor_parts = [np.empty(0, dtype=np.intp)]
    for group in np.flatnonzero(sizes.sum(axis=0)):
        own_rows = np.flatnonzero(contrast.groups.codes == group)
        scale = min(1, (sizes[:, group] / sizes[:, best].clip(1)).max())
        for stratum in np.flatnonzero(sizes[:, best]):
            count = max(0, int(scale * sizes[stratum, best] - sizes[stratum, group]))
            source_parts.append(
                rng.choice(members[stratum][best], count, replace=False)
            )
            donor_parts.append(rng.choice(own_rows, count))
    sources = fitting[np.concatenate(source_parts)]
    donors = fitting[np.concatenate(donor_parts)]
    assert cohort.roles.sensitive is not None
    groups = torch.from_numpy(cohort.roles.sensitive.features(cohort.sample.sensitive))
    return _Moves(sources, donors, groups[sources], groups[donors])


def _regrouped(cohort: Cohort, rows: Rows, donors: Rows) -> Sample:
    """These rows, each with its donor's S and with as much of P as S settles."""
    real = cohort.sample
    assert real.sensitive is not None
    assert cohort.roles.sensitive is not None
    sample = real.take(rows)
    sensitive = real.sensitive.take(donors).set_axis(sample.X.index)
    if real.private is None or sample.private is None:
        return replace(sample, sensitive=sensitive)
    groups = cohort.roles.sensitive.groups(real.sensitive)
    private = sample.private.copy()
    for at, (_, column) in enumerate(real.private.items()):
        is_in_s = any(column.equals(each) for _, each in real.sensitive.items())
        if is_in_s or _follows_groups(column, groups):
            private.isetitem(at, column.array.take(donors))
    return replace(sample, sensitive=sensitive, private=private)


def _follows_groups(column: pd.Series, groups: Groups) -> bool:
    """Whether each group has one value, as when the column is S in other words."""
    known = groups.codes != UNKNOWN
    return bool(column[known].groupby(groups.codes[known]).nunique().max() <= 1)


def _fit_autoencoder(
    problem: Problem,
    inputs: NDArray[np.float32],
    moves: _Moves,
    options: Options,
    image_size: int = 0,
) -> tuple[Stack, Tensor]:
    """A stack whose decoder is given the group, and the Z of the rows to move.

    With an `image_size`, the decoder draws the images.
    """
    weight = _IMAGE_WEIGHT / image_size**2 if image_size else _TABLE_WEIGHT
    objective = Objective(beta3=weight, decoder_given="sensitive", odds=_LEAK_WEIGHT)
    # The user's sizes and schedule are for the encoder that comes afterwards.
    options = replace(
        options,
        latent_dim=None,
        hidden=None,
        batch_size=None,
        max_epochs=None,
        learning_rate=None,
        patience=None,
    )
    balanced = _balanced(problem)
    setup = set_up(
        [objective],
        balanced,
        inputs,
        options,
        defaults.HIDDEN,
        _LATENT,
        "relu",
        decoded_size=image_size,
    )
    if image_size:
        setup = with_images(setup, balanced)
    batch_size = THESIS_BATCH if image_size else _TABLE_BATCH
    schedule = schedule_for(options, len(setup.fitting), batch_size, _STEPS, _RATE)
    setup = setup.placed(schedule, options)
    trained = train(
        setup.stack(),
        setup.loss,
        setup.fitting,
        None,
        replace(schedule, anneal=True),
        options.seed,
        options.progress,
    )
    stack = trained.stack.cpu()
    source_inputs = inputs[np.searchsorted(problem.seen.rows, moves.sources)]
    return stack, stack.encode(torch.from_numpy(source_inputs)).mean


def _balanced(problem: Problem) -> Problem:
    """The problem with fitting rows in which the group says nothing of the class.

    Otherwise the decoder would change the class along with the group.
    """
    contrast = problem.cohort.contrasts[ODDS].take(problem.fitting.rows)
    sizes = contrast.sizes
    is_shared = sizes[:, sizes.any(axis=0)].all(axis=1)
    if not is_shared.any():
        return problem
    shares = sizes[is_shared].sum(axis=0) / sizes[is_shared].sum()
    rng = np.random.default_rng(0)
    drawn = [
        rng.choice(rows, round(share * sizes[stratum].sum()))
        for stratum in np.flatnonzero(is_shared)
        for rows, share in zip(contrast.members()[stratum], shares, strict=True)
    ]
    rows = problem.fitting.rows[np.concatenate(drawn)]
    return replace(problem, fitting=replace(problem.fitting, rows=rows))


def _thumbnails(images: Pixels) -> NDArray[np.float32]:
    """(images, values), from -2 to 2 like standardised columns."""
    parts = []
    for start in range(0, len(images), _CHUNK):
        pixels = torch.from_numpy(images[start : start + _CHUNK]).permute(0, 3, 1, 2)
        parts.append(adaptive_avg_pool2d(pixels / 64 - 2, _THUMBNAIL).flatten(1))
    return torch.cat(parts).numpy()


@torch.no_grad()
def _move_rows(decoder: Predictor, z: Tensor, moves: _Moves, table: Table) -> None:
    """In place. A category changes only where the decoder's best guess does."""
    widths = [decoder.outputs.n_numbers, *decoder.outputs.class_counts]

    def decoded(group: Tensor) -> tuple[Tensor, ...]:
        outputs = decoder.layers(with_given(z, group.nan_to_num()))[0]
        return tuple(outputs.T.split(widths, dim=1))

    old_numbers, *old_logits = decoded(moves.own_group)
    new_numbers, *new_logits = decoded(moves.new_group)
    table.numbers[:] += (new_numbers - old_numbers).numpy()
    for codes, old, new in zip(table.codes.T, old_logits, new_logits, strict=True):
        codes[:] = np.where(old.argmax(1) == new.argmax(1), codes, new.argmax(1))


@torch.no_grad()
def _moved_images(
    decoder: ImageDecoder, z: Tensor, moves: _Moves, images: Pixels, options: Options
) -> Pixels:
    """A copy of `images` whose last rows are moved."""
    copy = images.copy(options.work_dir)
    first_moved = len(images) - len(moves.sources)
    for start in range(0, len(moves.sources), _CHUNK):
        rows = slice(start, start + _CHUNK)
        before = decoder.logits(z[..., rows], moves.own_group[rows])[0].sigmoid()
        after = decoder.logits(z[..., rows], moves.new_group[rows])[0].sigmoid()
        changes = 255 * (after - before).numpy()
        for row, change in enumerate(changes, start=first_moved + start):
            copy.shift(row, change)
    return copy
