"""IA: fill the rare cells of target and group with real rows that a conditional decoder moved to the group."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fairneck.criteria import ODDS
from fairneck.data.images import Pixels, identify, new_store
from fairneck.data.problem import Problem
from fairneck.data.sample import Rows
from fairneck.data.schema import Table
from fairneck.data.splits import Part
from fairneck.models.features import Features
from fairneck.neural.image_decoder import ImageDecoder
from fairneck.neural.image_rows import with_images
from fairneck.neural.loop import train
from fairneck.neural.predictor import Predictor, with_given
from fairneck.neural.preparation import schedule_for, set_up
from fairneck.objectives.settings import Objective
from fairneck.options import Options

_THUMBNAIL = 16
_CHUNK = 256


def augmented(
    problem: Problem, features: Features, options: Options, in_pixels: bool
) -> Problem:
    """A new row is a real one plus the decoder's change from its own group to the other, so it stays sharp.

    `in_pixels` says that training reads the images, as input or as a decoder's target, so they are moved too.
    """
    cohort = problem.cohort
    sources, donors = _pairs(problem, np.random.default_rng(options.seed))
    if (
        not len(sources)
        or cohort.roles.sensitive is None
        or cohort.sample.sensitive is None
    ):
        return problem
    groups = torch.from_numpy(cohort.roles.sensitive.features(cohort.sample.sensitive))
    n_rows = len(problem.table)
    rows = np.concatenate([np.arange(n_rows), sources])
    table = problem.table.take(rows)
    sample = cohort.sample.take(rows)
    sample = replace(
        sample,
        sensitive=cohort.sample.sensitive.take(
            np.concatenate([np.arange(n_rows), donors])
        ),
    )

    # While a backbone is being fine-tuned, the table has no columns. That of a frozen one holds its embeddings.
    if problem.schema.columns:
        decoder, z = _fit_decoder(
            problem,
            features.features(problem.table.take(problem.seen.rows)),
            sources,
            options,
        )
        assert isinstance(decoder, Predictor)
        _move_rows(
            decoder, z, groups[sources], groups[donors], table.take(slice(n_rows, None))
        )
    if in_pixels and (images := cohort.sample.images) is not None:
        thumbnails = _thumbnails(images.take(problem.seen.rows))
        decoder, z = _fit_decoder(
            problem, thumbnails, sources, options, image_size=images.store.shape[1]
        )
        assert isinstance(decoder, ImageDecoder)
        moved = _moved_images(
            decoder, z, groups[sources], groups[donors], images.take(rows), options
        )
        sample = replace(sample, images=moved)

    added = n_rows + np.arange(len(sources))
    fitting, seen = (
        Part(np.concatenate([part.rows, added]), part.one_each)
        for part in (problem.fitting, problem.seen)
    )
    cohort = replace(cohort, sample=sample, contrasts=cohort.roles.contrasts(sample))
    return replace(problem, cohort=cohort, table=table, fitting=fitting, seen=seen)


def _fit_decoder(
    problem: Problem,
    inputs: NDArray[np.float32],
    sources: Rows,
    options: Options,
    image_size: int | None = None,
) -> tuple[Predictor | ImageDecoder | None, Tensor]:
    """A decoder that is given the group, and the Z of `sources`. With an `image_size` it draws the images."""
    # Strong compression leaves the group to the decoder's other input.
    objective = Objective(
        beta3=60 / image_size**2 if image_size else 1.0,
        decoder_given="sensitive",
        odds=30,
    )
    own = replace(
        options,
        latent_dim=None,
        hidden=None,
        batch_size=None,
        max_epochs=None,
        learning_rate=None,
        patience=None,
    )
    setup = set_up(
        [objective],
        _balanced(problem),
        inputs,
        own,
        [100],
        16,
        "relu",
        decoded_size=image_size or 0,
    )
    if image_size:
        setup = with_images(setup, _balanced(problem))
    schedule = replace(
        schedule_for(
            own, len(setup.fitting["inputs"]), 64 if image_size else 256, 400, 3e-3
        ),
        anneal=True,
    )
    stack = train(
        setup.stack(),
        setup.loss,
        setup.fitting,
        None,
        schedule,
        options.seed,
        options.progress,
    ).stack.cpu()
    z = stack.encode(
        torch.from_numpy(inputs[np.searchsorted(problem.seen.rows, sources)])
    ).mean
    return stack.decoder, z


def _pairs(problem: Problem, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Rows to move, and a row of the group that each moves to, so that all groups share the best mix of classes."""
    contrast = problem.cohort.contrasts[ODDS].take(problem.fitting.rows)
    members, sizes = contrast.members(), contrast.sizes
    model = int(sizes.min(axis=0).argmax())
    sources, donors = [np.empty(0, dtype=np.intp)], [np.empty(0, dtype=np.intp)]
    for group in np.flatnonzero(sizes.sum(axis=0)):
        scale = (sizes[:, group] / sizes[:, model].clip(1)).max()
        for stratum in np.flatnonzero(sizes[:, model]):
            count = int(min(scale, 1) * sizes[stratum, model] - sizes[stratum, group])
            sources.append(
                rng.choice(members[stratum][model], max(0, count), replace=False)
            )
            donors.append(
                rng.choice(
                    np.flatnonzero(contrast.groups.codes == group), max(0, count)
                )
            )
    return problem.fitting.rows[np.concatenate(sources)], problem.fitting.rows[
        np.concatenate(donors)
    ]


def _balanced(problem: Problem) -> Problem:
    """Rows in which the group says nothing of the class, or the decoder would change the class with the group."""
    contrast, rng = (
        problem.cohort.contrasts[ODDS].take(problem.fitting.rows),
        np.random.default_rng(0),
    )
    sizes = contrast.sizes
    is_shared = sizes[:, sizes.any(axis=0)].all(axis=1)
    if not is_shared.any():
        return problem
    shares = sizes[is_shared].sum(axis=0) / sizes[is_shared].sum()
    drawn = [
        rng.choice(rows, round(share * sizes[stratum].sum()))
        for stratum in np.flatnonzero(is_shared)
        for rows, share in zip(contrast.members()[stratum], shares, strict=True)
    ]
    return replace(
        problem,
        fitting=replace(
            problem.fitting, rows=problem.fitting.rows[np.concatenate(drawn)]
        ),
    )


def _thumbnails(images: Pixels) -> NDArray[np.float32]:
    chunks = (
        torch.from_numpy(images[start : start + _CHUNK])
        for start in range(0, len(images), _CHUNK)
    )
    return torch.cat(
        [
            adaptive_avg_pool2d(chunk.permute(0, 3, 1, 2) / 64 - 2, _THUMBNAIL).flatten(
                1
            )
            for chunk in chunks
        ]
    ).numpy()


@torch.no_grad()
def _move_rows(
    decoder: Predictor, z: Tensor, own: Tensor, other: Tensor, table: Table
) -> None:
    widths = [decoder.outputs.n_numbers, *decoder.outputs.class_counts]
    before, after = (
        decoder.layers(with_given(z, given.nan_to_num()))[0].T.split(widths, dim=1)
        for given in (own, other)
    )
    table.numbers[:] += (after[0] - before[0]).numpy()
    for codes, old, new in zip(table.codes.T, before[1:], after[1:], strict=True):
        codes[:] = np.where(old.argmax(1) == new.argmax(1), codes, new.argmax(1))


@torch.no_grad()
def _moved_images(
    decoder: ImageDecoder,
    z: Tensor,
    own: Tensor,
    other: Tensor,
    images: Pixels,
    options: Options,
) -> Pixels:
    """A copy of `images` whose last rows are moved."""
    store = new_store(len(images), images.store.shape[1], options.work_dir)
    for start in range(0, len(images), _CHUNK):
        store[start : start + _CHUNK] = images[start : start + _CHUNK]
    moved, identity = store[-len(own) :], images.identity.copy()
    for start in range(0, len(own), _CHUNK):
        rows = slice(start, start + _CHUNK)
        before, after = (
            decoder.logits(z[..., rows], given[rows])[0].sigmoid().numpy()
            for given in (own, other)
        )
        moved[rows] = (moved[rows] + 255 * (after - before)).round().clip(0, 255)
    # The moved images must not be taken for their originals by the cache of embeddings.
    identity[-len(own) :] = [identify(square) for square in moved]
    return Pixels(store, np.arange(len(store)), identity)
