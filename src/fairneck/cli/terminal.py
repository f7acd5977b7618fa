"""Printing. Users' text is shown as text: no markup, and no control characters."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fairneck.errors import FairneckWarning

if TYPE_CHECKING:
    from fairneck.certificates.verdict import Verdict
    from fairneck.report.result import Report

_MOST_NAMES = 25


def printable(text: object) -> str:
    return "".join(
        each if each.isprintable() or each == "\n" else repr(each)[1:-1]
        for each in str(text)
    )


def escape_what_cannot_be_shown() -> None:
    """A name that the terminal's encoding lacks must not end the command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def exit_by(verdict: "Verdict") -> None:
    if not verdict.passes:
        complain(verdict.headline)
        sys.exit(3)


def say(text: object = "") -> None:
    print(printable(text))


def complain(text: object) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        complain(f"Note: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("default", FairneckWarning)
        warnings.showwarning = show
        yield


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    grid = Table(
        *(
            Column(name, justify="right" if at else "left", overflow="fold")
            for at, name in enumerate(header)
        ),
        box=SIMPLE_HEAD,
    )
    for row in rows:
        grid.add_row(*map(printable, row))
    Console(
        markup=False,
        emoji=False,
        highlight=False,
        width=None if sys.stdout.isatty() else 130,
    ).print(grid)


def columns(understood: dict[str, str]) -> None:
    say("Columns (change with --type or --drop):")
    for kind in dict.fromkeys(understood.values()):
        names = [name for name in understood if understood[name] == kind]
        more = (
            f" and {len(names) - _MOST_NAMES:,} more"
            if len(names) > _MOST_NAMES
            else ""
        )
        say(f"  {kind}: {', '.join(names[:_MOST_NAMES])}{more}")


def report(result: "Report") -> None:
    from fairneck.figures import LABELS

    if result.findings and (performances := result.findings.performances):
        wanted = (
            "accuracy",
            "r2",
            "demographic_parity_gap",
            "mean_prediction_gap",
            "equalized_odds_gap",
            "min_group_accuracy",
        )
        names = [name for name in wanted if name in performances[0].metrics]
        rows = [
            [each.model, *(str(each.metrics[name]).split()[0] for name in names)]
            for each in performances
        ]
        rows = [
            [*row, f"{each.n_rows:,}"]
            for row, each in zip(rows, performances, strict=True)
        ]
        table(["", *(LABELS[name] for name in names), "Rows"], rows)
    say(result)
    if result.certificate:
        say(f"\n{result.certificate}")
