"""Figures of a Z: what attackers read from it, and what it looks like."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from sklearn.manifold import TSNE

from fairneck.evaluation.findings import Leakage
from fairneck.figures.style import (
    COLOURS,
    DASHES,
    GREY,
    MARKERS,
    WIDTH,
    labelled_axes,
    plain_text,
    with_legend,
)

# The picture of a smaller group would show single people.
_LEAST_GROUP = 30
# The cells along each side of a map, and how many of them its blur spans.
_MAP_CELLS = 80
_MAP_BLUR = 3.5


def attackers(
    leakage: Leakage, bound: float = math.nan, ax: Axes | None = None
) -> Axes:
    """Draw each attacker's balanced accuracy with its 95% interval, beside chance.

    Parameters
    ----------
    leakage : Leakage
        A report's `leakage`.
    bound : float, optional
        A certified bound on the balanced accuracy for the same attribute.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    ax = labelled_axes(ax, "Balanced accuracy", "")
    names = list(
        dict.fromkeys(each.attacker for each in (*leakage.attacks, *leakage.from_raw))
    )
    series = [("On the output", leakage.attacks), ("On raw X", leakage.from_raw)]
    for at, (label, attacks) in enumerate(each for each in series if each[1]):
        estimates = [each.balanced_accuracy for each in attacks]
        values, lows, highs = np.array(
            [[each.value, each.low, each.high] for each in estimates]
        ).T
        # Two series share a line, one a little above it and one below.
        shift = (-0.14, 0.14)[at] if leakage.from_raw else 0
        places = [names.index(each.attacker) + shift for each in attacks]
        errors = np.abs([values - lows, highs - values])
        ax.errorbar(
            values,
            places,
            xerr=errors,
            fmt=MARKERS[at],
            color=COLOURS[at],
            label=label,
            capsize=2,
        )
    ax.axvline(leakage.chance, color=GREY, linestyle=":", label="Chance")
    if leakage.from_target:
        ax.axvline(
            leakage.from_target.balanced_accuracy.value,
            color=COLOURS[2],
            linestyle="--",
            label="From Y alone",
        )
    if not math.isnan(bound):
        ax.axvline(bound, color="black", label="Certified bound")
    ax.set_yticks(
        range(len(names)), [name.capitalize().replace(" ", "\n") for name in names]
    )
    ax.set(xlim=(min(0.45, ax.get_xlim()[0]), 1.01), ylim=(len(names) - 0.5, -0.5))
    return with_legend(ax)


def project(z: NDArray[Any], random_state: int = 0) -> NDArray[np.float64]:
    """Give each row two coordinates, for `embedding`.

    Parameters
    ----------
    z : array of shape (rows, columns)
        Two columns are kept as they are. Any other number goes through t-SNE.
    random_state : int, default=0
        The seed of t-SNE.

    Returns
    -------
    array of shape (rows, 2)
    """
    if z.shape[1] == 2:
        return np.asarray(z, dtype=np.float64)
    tsne = TSNE(
        perplexity=min(30, len(z) / 4),
        max_iter=350,
        init="random",
        random_state=random_state,
    )
    return np.asarray(tsne.fit_transform(z), dtype=np.float64)


def embedding(
    points: NDArray[np.float64],
    labels: Any,
    show_rows: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw contours around half and nine tenths of each label's rows.

    Parameters
    ----------
    points : array of shape (rows, 2)
        From `project`.
    labels : array-like
        One per row. The 7 commonest are drawn, if they have 30 rows.
    show_rows : bool, default=False
        Whether to draw single rows in place of the contours.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    ax = labelled_axes(ax, "", "")
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    margin = 0.2 * (high - low) + 1e-6
    edges = np.linspace(low - margin, high + margin, _MAP_CELLS + 1).T
    handles = []
    members = _members(labels, 1 if show_rows else _LEAST_GROUP)
    for at, (label, rows) in enumerate(members.items()):
        x, y = points[rows].T
        colour = COLOURS[at]
        dashes = DASHES[at % len(DASHES)]
        if show_rows:
            marker = MARKERS[at]
            handles.append(
                Line2D([], [], color=colour, marker=marker, lw=0, label=label)
            )
            ax.scatter(x, y, s=6, color=colour, marker=marker, alpha=0.6, lw=0)
            continue
        handles.append(Line2D([], [], color=colour, linestyle=dashes, label=label))
        density = gaussian_filter(np.histogram2d(x, y, list(edges))[0], _MAP_BLUR)
        ranked = np.sort(density, axis=None)
        outside = np.array([0.1, 0.5]) * ranked.sum()
        levels = np.unique(ranked[np.searchsorted(ranked.cumsum(), outside)])
        ax.contour(
            edges[0, :-1],
            edges[1, :-1],
            density.T,
            levels,
            colors=colour,
            linestyles=dashes,
            linewidths=[1, 2],
        )
    ax.set(xticks=[], yticks=[])
    return with_legend(ax, handles)


def level_shares(z: Any, labels: Any, ax: Axes | None = None) -> Axes:
    """Draw each label's share of each level, for a Z of one column with few values.

    Parameters
    ----------
    z : array-like of shape (rows,)
        Each row's level, as a number.
    labels : array-like
        One per row. The 7 commonest are drawn, if they have 30 rows.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import fairneck as fn
    >>> ax = fn.figures.level_shares([0, 1, 1, 1] * 10, ["a"] * 40)
    >>> [float(bar.get_height()) for bar in ax.patches]
    [0.25, 0.75]
    """
    ax = labelled_axes(ax, "Level of Z", "Share of the group")
    levels, codes = np.unique(np.ravel(z), return_inverse=True)
    places = np.arange(len(levels))
    members = _members(labels, _LEAST_GROUP)
    for at, (label, rows) in enumerate(members.items()):
        shares = np.bincount(codes[rows], minlength=len(levels)) / rows.sum()
        width = 0.8 / len(members)
        centres = places - 0.4 + width * (at + 0.5)
        ax.bar(centres, shares, width, color=COLOURS[at], label=label, zorder=3)
    names = ["none" if np.isnan(level) else f"{level:.3g}" for level in levels]
    is_crowded = len("  ".join(names)) > 50
    ax.set_xticks(places, names, rotation=90 if is_crowded else 0)
    ax.grid(visible=False, axis="x")
    return with_legend(ax)


def image_grid(rows: dict[str, NDArray[np.uint8]], ax: Axes | None = None) -> Axes:
    """Draw a labelled row of images for each entry.

    Parameters
    ----------
    rows : dict
        By label, a uint8 array of shape (images, height, width, 3), such as the
        originals and their reconstructions.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    n_images, size = next(iter(rows.values())).shape[:2]
    if ax is None:
        height = 0.2 + 3.9 * len(rows) / n_images
        ax = Figure((WIDTH, height), dpi=160, layout="constrained").add_subplot()
    framed = [
        np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255)
        for images in rows.values()
    ]
    ax.imshow(np.vstack([np.hstack(list(images)) for images in framed]))
    labels = [plain_text(name).replace(" = ", " =\n") for name in rows]
    ax.set_yticks((np.arange(len(rows)) + 0.5) * (size + 2), labels, fontsize=9)
    ax.set(xticks=[], frame_on=False)
    ax.tick_params(length=0)
    return ax


def _members(labels: Any, least: int) -> dict[str, NDArray[np.bool_]]:
    """Which rows have each of the commonest labels, of those with `least` rows."""
    labels = pd.Series(np.asarray(labels, dtype=object))
    counts = labels.value_counts()
    members: dict[str, NDArray[np.bool_]] = {}
    for label in sorted(counts[counts >= least].index[: len(COLOURS)]):
        text = plain_text(label)
        # Long labels may be cut to the same text.
        while text in members:
            text += " "
        members[text] = (labels == label).to_numpy()
    return members
