"""The report's figures, as plain matplotlib functions.

Each draws on `ax`, or on a new figure, and returns it.
"""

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

from fairneck.evaluation.audit import Leakage
from fairneck.evaluation.labels import LABELS

# Okabe and Ito's colours stay apart under colour blindness. Shapes and dashes repeat
# them for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX<>ph*"
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")
_GREY = "#595959"
# The picture of a smaller group would show single people.
_LEAST_GROUP = 30
# In inches. Two figures fit side by side on the page.
_WIDTH = 4.8
# The cells along each side of a map, and how many of them its blur spans.
_MAP_CELLS = 80
_MAP_BLUR = 3.5
# More than these would crowd out the figure itself.
_MOST_LEGEND_ENTRIES = 14
_LONGEST_LABEL = 28

__all__ = [
    "LABELS",
    "alpha_curves",
    "attackers",
    "candidates",
    "embedding",
    "frontier",
    "image_grid",
    "level_shares",
    "project",
    "training_curves",
]


def frontier(
    table: pd.DataFrame,
    x: str = "demographic_parity_gap",
    y: str = "accuracy",
    ax: Axes | None = None,
) -> Axes:
    """Draw a marker per model, the Pareto front, and a ring on the chosen model.

    Parameters
    ----------
    table : DataFrame
        From `Frontier.evaluate`.
    x, y : str
        The columns to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    ax = _axes(ax, LABELS.get(x, x), LABELS.get(y, y), height=4.2)
    for at, (method, rows) in enumerate(table.groupby("method", sort=False)):
        style: dict[str, Any] = {
            "color": COLOURS[at % len(COLOURS)],
            "marker": _MARKERS[at % len(_MARKERS)],
        }
        ax.scatter(rows[x], rows[y], s=34, label=_text(method), zorder=3, **style)
    if "pareto" in table:
        front = table[table["pareto"]].sort_values(x)
        ax.step(
            front[x],
            front[y],
            where="post",
            color=_GREY,
            linewidth=1,
            label="Pareto front",
        )
    if "chosen" in table and table["chosen"].any():
        chosen = table[table["chosen"]]
        _ring(ax, chosen[x], chosen[y])
    return _with_legend(ax)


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
    ax = _axes(ax, "Balanced accuracy", "")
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
            fmt=_MARKERS[at],
            color=COLOURS[at],
            label=label,
            capsize=2,
        )
    ax.axvline(leakage.chance, color=_GREY, linestyle=":", label="Chance")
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
    return _with_legend(ax)


def candidates(history: dict[str, NDArray[np.float64]], ax: Axes | None = None) -> Axes:
    """Draw the candidates that a budget chose from.

    Parameters
    ----------
    history : dict
        The estimator's `history_`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    distance = history["candidate_distance"]
    usefulness = history["candidate_usefulness"].clip(0)
    usefulness = usefulness / (usefulness.max() or 1)
    chosen = history["candidate_chosen"] > 0
    ax = _axes(ax, "Distance between groups", "Usefulness, as a share of the best")
    order = np.argsort(distance)
    ax.plot(
        distance[order],
        usefulness[order],
        "o-",
        color=COLOURS[0],
        label="Candidates",
        linewidth=1,
        markersize=4,
    )
    _ring(ax, distance[chosen], usefulness[chosen])
    ax.set_ylim(0, 1.08)
    return _with_legend(ax)


def alpha_curves(
    table: pd.DataFrame, metric: str = "accuracy", ax: Axes | None = None
) -> Axes:
    """Draw a metric over alpha, with a line for each setting of the other weights.

    Parameters
    ----------
    table : DataFrame
        From `Frontier.evaluate`. The range over its seeds is shaded.
    metric : str, default="accuracy"
        The column to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    ax = _axes(ax, "alpha", LABELS.get(metric, metric))
    table = table.dropna(subset="alpha")
    others = [
        name
        for name in ("method", "beta1", "beta2", "beta3", "gamma")
        if name in table and table[name].nunique() > 1
    ]
    for at, (key, rows) in enumerate(table.groupby(others or ["method"], dropna=False)):
        curve = rows.groupby("alpha")[metric].agg(["mean", "min", "max"])
        label = ", ".join(
            each if isinstance(each, str) else f"{name} {each:g}"
            for name, each in zip(others or ["method"], key, strict=True)
        )
        colour = COLOURS[at % len(COLOURS)]
        ax.plot(
            curve.index,
            curve["mean"],
            _DASHES[at % len(_DASHES)],
            color=colour,
            marker=".",
            label=label,
        )
        ax.fill_between(
            curve.index,
            curve["min"],
            curve["max"],
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
    return _with_legend(ax)


def training_curves(
    history: dict[str, NDArray[np.float64]], ax: Axes | None = None
) -> Axes:
    """Draw the loss in each epoch.

    Parameters
    ----------
    history : dict
        The estimator's `history_`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    ax = _axes(ax, "Epoch", "Loss")
    for at, name in enumerate(("training", "validation")):
        losses = history.get(f"{name}_loss", np.empty(0))
        if np.isfinite(losses).any():
            ax.plot(
                np.arange(1, len(losses) + 1),
                losses,
                _DASHES[at],
                color=COLOURS[at],
                label=name.capitalize(),
            )
    return _with_legend(ax)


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
    ax = _axes(ax, "", "")
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    margin = 0.2 * (high - low) + 1e-6
    edges = np.linspace(low - margin, high + margin, _MAP_CELLS + 1).T
    handles = []
    members = _members(labels, 1 if show_rows else _LEAST_GROUP)
    for at, (label, rows) in enumerate(members.items()):
        x, y = points[rows].T
        colour = COLOURS[at]
        dashes = _DASHES[at % len(_DASHES)]
        handles.append(Line2D([], [], color=colour, linestyle=dashes, label=label))
        if show_rows:
            ax.scatter(x, y, s=6, color=colour, marker=_MARKERS[at], alpha=0.6, lw=0)
            continue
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
    return _with_legend(ax, handles)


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
    ax = _axes(ax, "Level of Z", "Share of the group")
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
    return _with_legend(ax)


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
        ax = Figure((_WIDTH, height), dpi=160, layout="constrained").add_subplot()
    framed = [
        np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255)
        for images in rows.values()
    ]
    ax.imshow(np.vstack([np.hstack(list(images)) for images in framed]))
    labels = [_text(name).replace(" = ", " =\n") for name in rows]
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
        text = _text(label)
        # Long labels may be cut to the same text.
        while text in members:
            text += " "
        members[text] = (labels == label).to_numpy()
    return members


def _ring(ax: Axes, x: Any, y: Any) -> None:
    ax.scatter(x, y, 190, facecolors="none", edgecolors="k", label="Chosen", zorder=4)


def _axes(ax: Axes | None, x: str, y: str, height: float = 3.5) -> Axes:
    ax = ax or Figure(figsize=(_WIDTH, height), layout="constrained").add_subplot()
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    return ax


def _with_legend(ax: Axes, handles: list[Line2D] | None = None) -> Axes:
    shown: list[Any] = ax.get_legend_handles_labels()[0] if handles is None else handles
    if shown:
        columns = 2 if max(len(each.get_label()) for each in shown) > 15 else 3
        ax.legend(
            handles=shown[:_MOST_LEGEND_ENTRIES],
            loc="lower center",
            bbox_to_anchor=(0.45, 1),
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
    return ax


def _text(label: object) -> str:
    """A user's label as plain text: matplotlib reads dollars as mathematics, and hides
    a leading underscore.
    """
    text = "".join(each for each in str(label) if each.isprintable())
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 1] + "…"
    if text.startswith("_"):
        text = f" {text}"
    return text.replace("$", r"\$")
