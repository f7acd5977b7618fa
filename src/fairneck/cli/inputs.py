"""From the command line's words to tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from fairneck.cli import groups
from fairneck.data.sample import id_text
from fairneck.errors import InputError
from fairneck.io.cells import column_positions, name_key, typed_labels
from fairneck.io.files import Dialect, image_paths, read_table, select

if TYPE_CHECKING:
    from fairneck.report.result import Report

REPORTS = ("report.html", "report.json")


@dataclass(frozen=True)
class Columns:
    target: str | list[str] | None = None
    sensitive: list[str] | None = None
    private: list[str] | None = None
    person: str | None = None
    drop: list[str] | None = None
    images: str | None = None
    distinct_people: bool = False

    def split(
        self, table: pd.DataFrame, path: Path, is_test: bool = False
    ) -> dict[str, Any]:
        """The arguments of `fit`. A column with a role is never in X."""
        named = {
            "y": [self.target] if isinstance(self.target, str) else self.target,
            "sensitive_features": self.sensitive,
            "private_features": self.private,
            "ids": [self.person] if self.person else None,
        }
        roles = {
            name: select(table, columns) for name, columns in named.items() if columns
        }
        attributes = [column for name in roles if name != "y" for column in roles[name]]
        if both := [name for name in roles.get("y", []) if name in attributes]:
            raise InputError(
                f"{both[0]!r} cannot be both the target and an attribute or the id."
            )
        if self.person and self.distinct_people:
            raise InputError("Give --id or --distinct-people, not both.")
        taken = [column for frame in roles.values() for column in frame]
        if "y" in roles:
            roles["y"] = pd.concat(
                [typed_labels(y) for _, y in roles["y"].items()], axis=1
            )
        if self.distinct_people:
            roles["ids"] = pd.DataFrame(
                {0: [f"{path}:{row}" for row in range(len(table))]}, table.index
            )
        if self.images:
            return {"X": image_paths(table, self.images, path), **roles}
        dropped = [] if is_test else list(select(table, self.drop or []))
        return {"X": table.drop(columns=[*dropped, *taken]), **roles}


@dataclass(frozen=True)
class Source:
    """`second` is the file of --test, for `read`, or that of --labels, for `paired`."""

    data: Path
    second: Path | None
    columns: Columns
    dialect: Dialect

    @classmethod
    def of(
        cls,
        data: Path,
        second: Path | None,
        roles: groups.Roles,
        reading: groups.Reading,
        drop: list[str] | None = None,
        images: str | None = None,
    ) -> Self:
        columns = Columns(
            roles.target,
            roles.sensitive,
            roles.private,
            roles.person,
            drop,
            images,
            roles.distinct_people,
        )
        return cls(data, second, columns, dialect(reading))

    @property
    def paths(self) -> list[Path | None]:
        return [self.data, self.second]

    def read(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        training = self.columns.split(read_table(self.data, self.dialect), self.data)
        if self.second is None:
            return training, None
        table = read_table(self.second, self.dialect)
        try:
            return training, self.columns.split(table, self.second, is_test=True)
        except InputError as error:
            raise InputError(f"{self.second}: {error}") from error

    def tables(self) -> list[pd.DataFrame]:
        """Two files are paired row by row, so an empty row counts in them."""
        if self.second is None:
            return [read_table(self.data, self.dialect, empty_rows="skip")]
        return [
            read_table(path, self.dialect, empty_rows="keep")
            for path in (self.data, self.second)
        ]

    def paired(
        self, tables: list[pd.DataFrame], wanted: list[str] | None = None
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The `wanted` columns of DATA, or all, and the arguments from the labels."""
        assert self.second is not None
        table, labels = tables
        if len(table) != len(labels):
            raise InputError(
                f"{self.data} has {len(table):,} rows and {self.second} has "
                f"{len(labels):,}. They must be the same rows, in one order."
            )
        # A column to drop may be in either file.
        dropped = self.columns.drop or []
        present = column_positions(table)
        in_data = [name for name in dropped if name_key(name) in present]
        in_labels = [
            name
            for name in dropped
            if name not in in_data or name_key(name) in column_positions(labels)
        ]
        arguments = replace(self.columns, drop=in_labels).split(labels, self.second)
        if wanted:
            z = select(table, wanted)
        else:
            z = table.drop(columns=select(table, in_data).columns)
        person = self.columns.person
        if person and name_key(person) in present:
            own = select(table, [person])
            if id_text(own) != id_text(arguments["ids"]):
                raise InputError(
                    f"The two files list {person!r} in different orders. Sort both the "
                    "same way."
                )
            z = z.drop(columns=own.columns, errors="ignore")
        return z.set_axis(labels.index), arguments


def dialect(reading: groups.Reading) -> Dialect:
    names = None
    if reading.names:
        names = [name.strip() for name in reading.names.split(",")]
    elif reading.no_header:
        names = []
    return Dialect(reading.encoding, names, reading.decimal, reading.sheet)


def given(group: object) -> dict[str, Any]:
    """The options of a group that have a value. A flag that is off has none."""
    return {
        name: value
        for name, value in vars(group).items()
        if value is not None and value is not False
    }


def last_of_each(lists: dict[str, list[Any]]) -> dict[str, Any]:
    """Of an option that is repeated, the last counts, as with any other option."""
    return {name: values[-1] for name, values in lists.items()}


def _limit(text: str) -> float | str:
    try:
        return "lowest" if text.lower() == "lowest" else float(text)
    except ValueError:
        raise InputError(
            f"A limit is a fraction such as 0.05, or 'lowest'; not {text!r}."
        ) from None


def limit_lists(limits: groups.Limits) -> dict[str, list[Any]]:
    """By criterion."""
    return {name: list(map(_limit, texts)) for name, texts in given(limits).items()}


def numeric_limits(limits: groups.Limits) -> dict[str, float]:
    stated = last_of_each(limit_lists(limits))
    if "lowest" in stated.values():
        raise InputError("'lowest' is for fit. Give a number to check against.")
    return stated


def column_types(entries: list[str] | None) -> dict[str, str] | None:
    if bad := [entry for entry in entries or [] if "=" not in entry]:
        raise InputError(
            f"--type takes COL=TYPE, such as zip=category; not {bad[0]!r}."
        )
    return dict(entry.rsplit("=", 1) for entry in entries) if entries else None


def class_weight(entries: list[str]) -> dict[str, float] | str:
    if entries == ["balanced"]:
        return "balanced"
    weights = {}
    for entry in entries:
        label, _, weight = entry.rpartition("=")
        try:
            weights[label] = float(weight if label else "")
        except ValueError:
            raise InputError(
                "--class-weight takes CLASS=X, such as default=5, or balanced; not "
                f"{entry!r}."
            ) from None
    return weights


def preserve(entries: list[str]) -> dict[str, float]:
    """From COL or COL=WEIGHT. A name that holds "=" is given with its weight."""
    weights = {}
    for entry in entries:
        name, weight = entry.rsplit("=", 1) if "=" in entry else (entry, "1")
        try:
            weights[name] = float(weight)
        except ValueError:
            raise InputError(
                f"--preserve takes COL or COL=WEIGHT, such as age=2; not {entry!r}."
            ) from None
    return weights


def report_files(
    report: "Report", folder: Path, show_rows: bool = False
) -> dict[Path, bytes]:
    return {
        folder / "report.html": report.to_html(show_rows=show_rows).encode(),
        folder / "report.json": report.to_json().encode(),
    }
