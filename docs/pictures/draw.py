"""Run the tutorial, and renew its printed output and its pictures.

Usage: python docs/pictures/draw.py. The picture of the report needs `chromium`.
"""

import contextlib
import io
import re
import subprocess
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

PICTURES = Path(__file__).resolve().parent
TUTORIAL = PICTURES.parent / "tutorial.md"
# A block of code, and the block of its output if it has one.
EXAMPLE = re.compile(r"(```python\n(.*?)```)(\n\n```text\n.*?```)?", re.DOTALL)
# Longer lines of output would scroll sideways.
OUTPUT_COLUMNS = 80
# Blue and orange stay apart for colour-blind readers.
GROUPS = {"Female": ("Women", "#e69f00"), "Male": ("Men", "#0072b2")}
BAR_WIDTH = 0.38
REPORT_WINDOW = "1000,900"
# A palette makes a file several times smaller, and these pictures have few colours.
N_COLOURS = 64


def run_tutorial():
    """Give the tutorial's variables, and write its output into the page."""
    names = {}

    def with_output(example):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example[2], names)
        lines = [
            textwrap.fill(line, OUTPUT_COLUMNS, subsequent_indent="  ")
            for line in printed.getvalue().splitlines()
        ]
        if not lines:
            return example[1]
        return "\n".join([example[1], "", "```text", *lines, "```"])

    page = EXAMPLE.sub(with_output, TUTORIAL.read_text(encoding="utf-8"))
    TUTORIAL.write_text(page, encoding="utf-8")
    return names


def new_axes():
    ax = Figure(figsize=(6.4, 2.8), dpi=110, layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shares_by_sex(shares, y_label):
    """Draw a pair of bars for each row of a table with a column for each sex."""
    ax = new_axes()
    places = np.arange(len(shares))
    for side, (sex, (label, colour)) in zip((-1, 1), GROUPS.items(), strict=True):
        centres = places + side * BAR_WIDTH / 2
        bars = ax.bar(centres, shares[sex], BAR_WIDTH, color=colour, label=label)
        ax.bar_label(bars, fmt="{:.1%}", fontsize=8)
    ax.set_xticks(places, shares.index)
    ax.set_ylabel(y_label)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.margins(y=0.1)
    ax.legend(frameon=False)
    return ax


def draw_gap(names):
    rates = {
        "From the table, without sex": names["rates_before"],
        "From Z": names["rates_after"],
    }
    return shares_by_sex(pd.DataFrame(rates).T, "Picked as a high earner")


def draw_levels(names):
    levels = names["new_Z"][:, 0]
    shares = pd.crosstab(levels, names["new_people"]["sex"], normalize="columns")
    shares.index = [f"{level:.1f}" for level in shares.index]
    ax = shares_by_sex(shares, "Share of the group")
    ax.set_xlabel("Level of Z")
    return ax


def draw_margin(names):
    certificates = names["bounds"]
    labels = [f"{n_people:,} people" for n_people in certificates]
    measured = [each.observed["demographic_parity"] for each in certificates.values()]
    bounds = [each.demographic_parity for each in certificates.values()]
    margins = np.subtract(bounds, measured)
    ax = new_axes()
    ax.barh(labels, measured, color="#444444", label="Measured gap")
    bars = ax.barh(labels, margins, left=measured, color="#bbbbbb", label="Margin")
    ax.bar_label(bars, [f"{bound:.3f}" for bound in bounds], padding=3)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlabel("The parity gap that these people can certify")
    ax.legend(frameon=False, loc="lower right")
    return ax


def photograph(page, picture):
    command = [
        "chromium",
        "--headless",
        # Its sandbox does not start in most containers, and the page is our own.
        "--no-sandbox",
        "--hide-scrollbars",
        f"--window-size={REPORT_WINDOW}",
        f"--screenshot={picture}",
        page.resolve().as_uri(),
    ]
    subprocess.run(command, check=True, capture_output=True)


def main():
    drawings = {"gap": draw_gap, "levels": draw_levels, "margin": draw_margin}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        names = run_tutorial()
        for name, draw in drawings.items():
            draw(names).figure.savefig(f"{name}.png")
        photograph(Path("report.html"), Path(folder, "report.png"))
        for path in Path(folder).glob("*.png"):
            with Image.open(path) as picture:
                small = picture.convert("RGB").quantize(
                    N_COLOURS, Image.Quantize.MAXCOVERAGE
                )
            small.save(PICTURES / path.name, optimize=True)


if __name__ == "__main__":
    main()
