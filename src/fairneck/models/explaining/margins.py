"""From each column's part in the scores' log-odds to its part in a rule's margin.

The way runs through a softmax and then `Pricing.worth`. Each has a matrix of slopes
that carries the whole change, from the reference to the row, with nothing left over. So
parts that add up before a step add up after it (the rescale rule of Shrikumar et al.,
2017).
"""

from collections.abc import Callable

import numpy as np

from fairneck.maths.margins import Floats
from fairneck.models.explaining.coalitions import Coalitions, shapley_values
from fairneck.models.scores import Scores

# It keeps the logarithm of a probability finite.
_TINY = 1e-300


def margin_slopes(
    margin: Callable[[Scores], Floats], scores: Scores, reference: Scores
) -> Scores:
    """The margin's slope in each entry of each score.

    The margin is of degree two in the scores. So its gradient half way carries the
    whole change, and central differences give that gradient exactly.
    """
    middle = {name: (scores[name] + reference[name]) / 2 for name in scores}
    slopes = {name: np.empty_like(values) for name, values in middle.items()}
    for name, values in middle.items():
        for given, entry in np.ndindex(values.shape[1:]):
            step = np.zeros(values.shape[1:])
            step[given, entry] = 0.5
            above = margin(middle | {name: values + step})
            below = margin(middle | {name: values - step})
            slopes[name][:, given, entry] = above - below
    return slopes


def through_softmax(slopes: Floats, chances: Floats, reference: Floats) -> Floats:
    """From slopes in the probabilities to slopes in their log-odds, on the last axis.

    With w the logarithmic mean of a class's two probabilities, the change in its
    probability is w times the change in its logarithm. The changes add up to zero,
    which gives the change in the normaliser.
    """
    from scipy.special import exprel  # Slow to load.

    distance = abs(np.log(chances + _TINY) - np.log(reference + _TINY))
    w = np.maximum(chances, reference) * exprel(-distance)
    mean = (w * slopes).sum(axis=-1, keepdims=True) / w.sum(axis=-1, keepdims=True)
    return np.asarray(w * (slopes - mean))


def answer_slopes(
    answer: Callable[[Scores], Floats], raw: Scores, reference: Scores
) -> tuple[float, Scores]:
    """For an `answer` of any shape: its value at the reference, and slopes that carry
    the whole change. Each entry of `raw` carries its own Shapley value.

    `answer` takes any number of rows. `reference` has no axis of rows.
    """
    rows = np.hstack([each.reshape(len(each), -1) for each in raw.values()])
    start = np.concatenate([reference[name].ravel() for name in raw])
    ends = np.cumsum([reference[name].size for name in raw])

    def by_name(flat: Floats) -> Scores:
        parts = zip(raw, np.split(flat, ends[:-1], axis=1), strict=True)
        return {name: own.reshape(-1, *reference[name].shape) for name, own in parts}

    def on_coalitions(present: Coalitions) -> Floats:
        blends = np.concatenate(np.where(present[:, None], rows, start))
        return answer(by_name(blends)).reshape(len(present), len(rows), 1)

    (base,), (values,) = shapley_values(on_coalitions, len(start), len(rows))
    changes = rows - start
    slopes = np.divide(values.T, changes, np.zeros(rows.shape), where=changes != 0)
    return float(base), by_name(slopes)
