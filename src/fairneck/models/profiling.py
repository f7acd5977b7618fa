"""Keep a profile of a model's rows and answers, for `drift` to compare with."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.histograms import Histograms, Profile
from fairneck.data.sample import Rows, Sample
from fairneck.data.schema import Table
from fairneck.models.fitted import Fitted, sensitive_input
from fairneck.models.noise import seeded_noise
from fairneck.models.own.attaching import own_estimator

# So many rows place a share to within a point, and take little time to answer.
_MOST_ROWS = 10_000
# With fewer rows than this kept aside, the answers on the fitted rows say more.
_LEAST_HELD_OUT = 100


def profile_of(
    fitted: Fitted, sample: Sample, table: Table, people: Rows, held_out: Rows
) -> Profile:
    """`table` is the sample as the schema reads it. `people` has each row's person.

    A model is surer of the rows that it was fitted on, so its answers are taken on
    those `held_out`.
    """
    rng = np.random.default_rng(fitted.seed)
    # Rows that augmentation added stand after the people's own.
    rows = rng.permutation(len(people))[:_MOST_ROWS]
    inputs = Histograms.of(table.take(rows), _one_each(people[rows]))
    if len(held_out) >= _LEAST_HELD_OUT:
        rows = rng.permutation(held_out)[:_MOST_ROWS]
    groups = None if sample.sensitive is None else sample.sensitive.take(rows)
    answers = answers_to(fitted, table.take(rows), groups, rng)
    if answers is None:
        return Profile(inputs, None)
    return Profile(inputs, Histograms.of(answers, _one_each(people[rows])))


def answers_to(
    fitted: Fitted,
    table: Table,
    sensitive: pd.DataFrame | None,
    rng: np.random.Generator,
) -> Table | None:
    """The model's output as a table, or None if it lacks S or the user's estimator.

    A classifier's has its decisions, and the probabilities of all classes but the
    first. The noise of a Z is seeded, as only counts of it are handed out.
    """
    if lacks_estimator(fitted):
        return None
    attribute = fitted.roles.sensitive
    if fitted.model.reads_sensitive and attribute is not None:
        if sensitive is None:
            return None
        groups = sensitive_input(fitted.model, attribute, sensitive)
        table = replace(table, sensitive=groups)
    if not fitted.model.decides:
        numbers = fitted.model.apply(table, seeded_noise(rng)).astype(np.float32)
        return Table(numbers, np.empty((len(table), 0), dtype=np.int32))
    decisions, probabilities = fitted.decide(table)
    return Table(
        probabilities[:, 1:].astype(np.float32), decisions[:, None].astype(np.int32)
    )


def lacks_estimator(fitted: Fitted) -> bool:
    """Whether it was fitted around the user's estimator, and loaded without it."""
    source = own_estimator(fitted.model)
    return source is not None and source.estimator is None


def _one_each(people: Rows) -> NDArray[np.intp]:
    return np.unique(people, return_index=True)[1]
