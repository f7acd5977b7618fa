"""The sizes and the schedule of a published method, where the user states none."""

import math
from dataclasses import replace

import numpy as np

from fairneck.data.problem import Problem
from fairneck.neural.image_rows import ImageRows
from fairneck.neural.loop import Schedule
from fairneck.neural.preparation import THESIS_BATCH, Setup, schedule_for
from fairneck.objectives.structure import Structure
from fairneck.options import Options

# The widths of VFIB's encoder.
HIDDEN = (100,)
# The thesis's widths of Z for images, in its chapters 5 and 6.
_IMAGE_LATENT = 32
_DECODED_IMAGE_LATENT = 64
# A target needs few dimensions. A decoder needs more as the table gets wider.
_TABLE_LATENT = 8
_COLUMNS_PER_DIMENSION = 8
_WIDEST_TABLE_LATENT = 32

# A small table needs small batches to get enough steps from an epoch.
_TABLE_STEPS_PER_EPOCH = 48
_SMALLEST_BATCH = 32
_LARGEST_BATCH = 1024
# The caps on the steps keep the time of a fit from growing with the rows.
_TABLE_EPOCHS = 200
_MOST_TABLE_STEPS = 2000
_MOST_IMAGE_STEPS = 20_000
# A decoder of pixels starts from nothing, and a backbone from its pretraining.
_DECODER_EPOCHS = 20
_FINE_TUNING_EPOCHS = 5
# At the full rate a backbone loses its pretraining, and a transformer soonest.
_CONVOLUTIONAL_RATE_SHARE = 0.5
_TRANSFORMER_RATE_SHARE = 0.03


def latent(problem: Problem, structure: Structure) -> int:
    if problem.cohort.sample.images is not None:
        return _DECODED_IMAGE_LATENT if structure.has_decoder else _IMAGE_LATENT
    if not structure.has_decoder:
        return _TABLE_LATENT
    n_columns = problem.table.numbers.shape[1] + problem.table.codes.shape[1]
    wanted = n_columns // _COLUMNS_PER_DIMENSION
    return int(np.clip(wanted, _TABLE_LATENT, _WIDEST_TABLE_LATENT))


def schedule(setup: Setup, options: Options) -> Schedule:
    """What the user states is followed to the letter, as in the papers.

    Stated epochs run at a constant rate, and a stated rate is for the whole network.
    """
    n_rows = len(setup.fitting)
    if isinstance(setup.fitting, ImageRows):
        batch_size = THESIS_BATCH
        epochs = _DECODER_EPOCHS if setup.backbone is None else _FINE_TUNING_EPOCHS
        most_steps = _MOST_IMAGE_STEPS
    else:
        batch_size = _table_batch_size(setup)
        epochs = _TABLE_EPOCHS
        most_steps = _MOST_TABLE_STEPS
    n_steps = min(epochs * math.ceil(n_rows / batch_size), most_steps)
    return replace(
        schedule_for(options, n_rows, batch_size, n_steps),
        anneal=options.max_epochs is None,
        backbone_rate_share=_backbone_rate_share(setup, options),
    )


def _table_batch_size(setup: Setup) -> int:
    if setup.loss.contrasts:
        # Groups are compared within a batch, so each needs many rows in it.
        return _LARGEST_BATCH
    power_of_two = 2 ** round(math.log2(len(setup.fitting) / _TABLE_STEPS_PER_EPOCH))
    return int(np.clip(power_of_two, _SMALLEST_BATCH, _LARGEST_BATCH))


def _backbone_rate_share(setup: Setup, options: Options) -> float:
    if setup.backbone is None or options.learning_rate:
        return 1.0
    if setup.backbone.is_transformer:
        return _TRANSFORMER_RATE_SHARE
    return _CONVOLUTIONAL_RATE_SHARE
