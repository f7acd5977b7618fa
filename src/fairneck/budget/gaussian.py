"""Noisy encoders, aimed at shares of the room that a budget's margins leave."""

import numpy as np

from fairneck.budget.located import Candidate, Located, View
from fairneck.certificates.evidence import channel_margins
from fairneck.maths.margins import Floats
from fairneck.models.codebook import network_inputs
from fairneck.neural.aimed import Aims, Lesson, train_towards
from fairneck.options import Options

# For a number, the members aim at these shares of the room that the margin leaves.
_ROOM_SHARES = np.array([0.3, 0.52, 0.7, 0.86, 1.02])
# Beside a "lowest" criterion the members differ in that one, and stay safe in the rest.
_SAFE_SHARE = 0.55
# Where the margin leaves no room, they aim at shares of this share of the limit.
_LEAST_ROOM = 0.05
# About what the test will add for computing the total variation.
_MONTE_CARLO_MARGIN = 0.002
# For "lowest", they aim this far beyond what chance alone shows.
_LOWEST_AIMS = np.array([0.0, 0.04, 0.1, 0.2, 0.4])
# Variances of extra noise, which fill the steps between the members.
_BLURS = [1.0, 0.3, 0.1, 0.03, 0.0]
# Chance fills a room of r margins with about this many times r² values of Z. The cap on
# what Z says of X is this many nats above that.
_VALUES_PER_SQUARED_ROOM = 7
_SPARE_NATS = 1.2


def noisy_encoders(located: Located, options: Options) -> list[Candidate]:
    scored = located.scored
    views = located.views
    lesson = Lesson(
        located.locator,
        network_inputs(scored.scores),
        located.points,
        scored.weights,
        [view.contrast for view in views],
    )
    margins = [
        channel_margins(view.certifying_sizes.clip(1), located.delta)[0]
        + _MONTE_CARLO_MARGIN
        for view in views
    ]
    blurs = _BLURS if located.has_limits else [0.0]
    members = train_towards(_aims(views, margins), blurs, lesson, options)
    return [
        Candidate(
            member.model,
            located.usefulness(member.model, member.z),
            member.distances,
            margins,
            member.training_loss,
        )
        for member in members
    ]


def _aims(views: list[View], margins: list[Floats]) -> Aims:
    has_lowest = any(view.is_lowest for view in views)
    distances = [
        _distances_aimed_at(view, margin, has_lowest)
        for view, margin in zip(views, margins, strict=True)
    ]
    rooms = [
        (own / margin.clip(max=1)).min(axis=(1, 2))
        for own, margin in zip(distances, margins, strict=True)
    ]
    return Aims(
        distances,
        [view.certifying_sizes[0] for view in views],
        [_capacity(room) for room in np.min(rooms, axis=0)],
    )


def _distances_aimed_at(view: View, margins: Floats, has_lowest: bool) -> Floats:
    """(members, groups, groups). A group is at any distance from itself."""
    aims = np.ones((len(_ROOM_SHARES), *margins.shape))
    if view.distance is not None:
        room = (view.distance - margins).clip(min=_LEAST_ROOM * view.distance)
        shares = _ROOM_SHARES.clip(max=_SAFE_SHARE) if has_lowest else _ROOM_SHARES
        aims = np.multiply.outer(shares, room)
    if view.is_lowest:
        aims = np.minimum(aims, np.add.outer(_LOWEST_AIMS, margins / 2))
    return np.where(np.eye(len(margins), dtype=bool), np.inf, aims)


def _capacity(room: float) -> float:
    """The nats about X that rows can vouch for, where the aim is `room` margins wide.

    Z with I nats has about exp(I) distinguishable values, and chance alone makes the
    groups differ in each. Far past this cap no two rows overlap, and the leak term has
    no gradient left.
    """
    return float(np.log1p(_VALUES_PER_SQUARED_ROOM * room**2) + _SPARE_NATS)
