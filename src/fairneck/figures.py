"""The report's figures, as plain matplotlib functions. Each draws on `ax`, or on a new figure, and returns it."""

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

# Okabe and Ito's colours stay apart under colour blindness. Shapes and dashes repeat them for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX<>ph*"
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")
_GREY = "#595959"
_LEAST_GROUP = 30
LABELS = {
    "accuracy": "Accuracy",
    "r2": "R²",
    "demographic_parity_gap": "Parity gap",
    "equalized_odds_gap": "Equalized odds gap",
    "equal_opportunity_gap": "Equal opportunity gap",
    "accuracy_gap": "Accuracy gap",
    "min_group_accuracy": "Worst group's accuracy",
    "min_cell_accuracy": "Worst cell's accuracy",
    "discrimination": "Gap in mean probability",
    "mean_prediction_gap": "Gap in mean prediction (SD)",
    "attacker_auc": "Attacker's AUC",
    "certified_demographic_parity": "Certified parity gap",
    "attacker_accuracy": "Attacker's balanced accuracy",
    "kept": "Share of X kept",
}


def frontier(
    table: pd.DataFrame,
    x: str = "demographic_parity_gap",
    y: str = "accuracy",
    ax: Axes | None = None,
) -> Axes:
    """A table from `Frontier.evaluate`: a marker per method, the Pareto front, and a ring on the chosen row."""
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
    if "chosen" in table and (chosen := table[table["chosen"]]).size:
        ax.scatter(
            chosen[x],
            chosen[y],
            s=190,
            facecolors="none",
            edgecolors="black",
            label="Chosen",
            zorder=4,
        )
    return _with_legend(ax)


def attackers(
    leakage: Leakage, bound: float = math.nan, ax: Axes | None = None
) -> Axes:
    """Balanced accuracy with 95% intervals, beside chance and the certified bound."""
    ax = _axes(ax, "Balanced accuracy", "")
    names = list(
        dict.fromkeys(each.attacker for each in (*leakage.attacks, *leakage.from_raw))
    )
    series = [("On the output", leakage.attacks), ("On raw X", leakage.from_raw)]
    for at, (label, attacks) in enumerate(each for each in series if each[1]):
        values, lows, highs = np.array(
            [[(e := each.balanced_accuracy).value, e.low, e.high] for each in attacks]
        ).T
        places = [
            names.index(each.attacker) + 0.14 * (2 * at - 1) * bool(leakage.from_raw)
            for each in attacks
        ]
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
    """A budget's candidates, from the estimator's `history_`."""
    distance, usefulness = (
        history["candidate_distance"],
        history["candidate_usefulness"].clip(0),
    )
    usefulness, chosen = (
        usefulness / max(usefulness.max(), 1e-9),
        history["candidate_chosen"] > 0,
    )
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
    ax.scatter(
        distance[chosen],
        usefulness[chosen],
        s=190,
        facecolors="none",
        edgecolors="black",
        label="Chosen",
        zorder=4,
    )
    ax.set_ylim(0, 1.08)
    return _with_legend(ax)


def alpha_curves(
    table: pd.DataFrame, metric: str = "accuracy", ax: Axes | None = None
) -> Axes:
    """A metric over alpha: a line for each setting of the betas, with the range over seeds shaded."""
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
    ax = _axes(ax, "Epoch", "Loss")
    for at, name in enumerate(("training", "validation")):
        if np.isfinite(losses := history.get(f"{name}_loss", np.empty(0))).any():
            ax.plot(
                np.arange(1, len(losses) + 1),
                losses,
                _DASHES[at],
                color=COLOURS[at],
                label=name.capitalize(),
            )
    return _with_legend(ax)


def project(z: NDArray[Any], random_state: int = 0) -> NDArray[np.float64]:
    """Two coordinates per row: Z itself if it has two, or else its t-SNE."""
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
    """Contours around 50% and 90% of each label's rows. Single rows are drawn only with `show_rows`."""
    ax, labels = _axes(ax, "", ""), pd.Series(np.asarray(labels, dtype=object))
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    edges = np.linspace(
        low - 0.2 * (high - low) - 1e-6, high + 0.2 * (high - low) + 1e-6, 81
    ).T
    counts, handles = labels.value_counts(), []
    for at, label in enumerate(
        sorted(
            counts[counts >= (1 if show_rows else _LEAST_GROUP)].index[: len(COLOURS)]
        )
    ):
        own, style = points[(labels == label).to_numpy()], _DASHES[at % len(_DASHES)]
        handles.append(
            Line2D([], [], color=COLOURS[at], linestyle=style, label=_text(label))
        )
        if show_rows:
            ax.scatter(
                own[:, 0],
                own[:, 1],
                s=6,
                color=COLOURS[at],
                marker=_MARKERS[at],
                alpha=0.6,
                linewidths=0,
            )
            continue
        density = gaussian_filter(
            np.histogram2d(own[:, 0], own[:, 1], list(edges))[0], 3.5
        )
        ranked = np.sort(density, axis=None)
        levels = np.unique(
            ranked[
                np.searchsorted(ranked.cumsum(), np.array([0.1, 0.5]) * ranked.sum())
            ]
        )
        ax.contour(
            edges[0, :-1],
            edges[1, :-1],
            density.T,
            levels,
            colors=COLOURS[at],
            linestyles=style,
            linewidths=[1, 2],
        )
    ax.set(xticks=[], yticks=[])
    return _with_legend(ax, handles)


def image_grid(rows: dict[str, NDArray[np.uint8]], ax: Axes | None = None) -> Axes:
    """A labelled row of images per entry, such as the originals and their reconstructions under each P."""
    n_images, size = next(iter(rows.values())).shape[:2]
    ax = (
        ax
        or Figure(
            figsize=(4.8, 0.2 + 3.9 * len(rows) / n_images),
            dpi=160,
            layout="constrained",
        ).add_subplot()
    )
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


def _axes(ax: Axes | None, x: str, y: str, height: float = 3.5) -> Axes:
    ax = ax or Figure(figsize=(4.8, height), layout="constrained").add_subplot()
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    return ax


def _with_legend(ax: Axes, handles: list[Line2D] | None = None) -> Axes:
    shown: list[Any] = ax.get_legend_handles_labels()[0] if handles is None else handles
    if shown:
        columns = 2 if max(len(each.get_label()) for each in shown) > 15 else 3
        ax.legend(
            handles=shown[:14],
            loc="lower center",
            bbox_to_anchor=(0.45, 1),
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
    return ax


def _text(label: object) -> str:
    """A user's label as plain text: matplotlib reads dollars as mathematics, and hides a leading underscore."""
    text = "".join(each for each in str(label) if each.isprintable())
    text = text if len(text) <= 28 else text[:27] + "…"
    return (" " * text.startswith("_") + text).replace("$", r"\$")
