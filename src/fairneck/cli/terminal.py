"""Printing. Users' text is shown as text: no markup, and no control characters."""

import io
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fairneck.errors import FairneckWarning

if TYPE_CHECKING:
    from fairneck.certificates.verdict import Verdict
    from fairneck.evaluation.findings import Findings
    from fairneck.maths.rates import Estimate
    from fairneck.report.result import Report

# Exit codes.
BAD_INPUT = 2
NOT_MET = 3

# Embeddings have hundreds of columns, whose names would fill the screen.
_MOST_NAMES = 25
# A log has no width of its own, and Rich's default of 80 would fold the cells.
_WIDTH_IN_LOGS = 130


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
        sys.exit(NOT_MET)


def say(text: object) -> None:
    print(printable(text))


def wrote(paths: Iterable[object]) -> None:
    """For two or more files."""
    *first, last = map(str, paths)
    say(f"\nWrote {', '.join(first)} and {last}.")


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
            Column(printable(name), justify="right" if at else "left", overflow="fold")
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
        width=None if sys.stdout.isatty() else _WIDTH_IN_LOGS,
    ).print(grid)


def columns(understood: dict[str, str]) -> None:
    say("Columns (change with --type or --drop):")
    for kind in dict.fromkeys(understood.values()):
        names = [name for name in understood if understood[name] == kind]
        listed = ", ".join(names[:_MOST_NAMES])
        if len(names) > _MOST_NAMES:
            listed += f" and {len(names) - _MOST_NAMES:,} more"
        say(f"  {kind}: {listed}")


def report(result: "Report") -> None:
    if findings := result.findings:
        _selections(findings)
        _periods(findings)
        _performances(findings)
    say(result)
    if result.certificate:
        say(f"\n{result.certificate}")


def _selections(findings: "Findings") -> None:
    for selection in findings.selections:
        if not selection.is_favourable:
            continue
        rows = []
        for breakdown in selection.breakdowns:
            for each in breakdown.with_unknown:
                name = each.group
                if each is breakdown.unknown:
                    name = f"{breakdown.attribute}: unknown"
                ratio = str(each.metrics.get("impact_ratio", ""))
                rows.append(
                    [
                        f"{name} (left out)" if each.is_left_out else name,
                        f"{each.n_people:,}",
                        _value(each.metrics["selection_rate"]),
                        "highest" if each.group == breakdown.highest else ratio,
                    ]
                )
        table(["", "People", f"Given {selection.title}", "Impact ratio"], rows)


def _periods(findings: "Findings") -> None:
    from fairneck.evaluation.labels import title_of
    from fairneck.report.tables import period_metrics

    names = period_metrics(findings.periods)
    rows = [
        [
            each.name,
            f"{each.n_people:,}",
            *(_value(each.metrics.get(name)) for name in names),
            each.status,
        ]
        for each in findings.periods
    ]
    if rows:
        table(["Period", "People", *map(title_of, names), "Verdict"], rows)


def _performances(findings: "Findings") -> None:
    from fairneck.evaluation.labels import LABELS, main_metrics

    if not findings.performances:
        return
    known = findings.performances[0].metrics
    names = main_metrics(known)
    if "min_group_accuracy" in known:
        names.append("min_group_accuracy")
    rows = [
        [
            each.model,
            *(_value(each.metrics.get(name)) for name in names),
            f"{each.n_rows:,}",
        ]
        for each in findings.performances
    ]
    table(["", *(LABELS[name] for name in names), "Rows"], rows)


def _value(estimate: "Estimate | None") -> str:
    # An estimate's first word is its value, or "undefined".
    return "" if estimate is None else str(estimate).split()[0]
