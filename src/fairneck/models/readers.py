"""How a model takes in X. There is one reader for each kind of input."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from fairneck.data.sample import Sample, gather
from fairneck.data.schema import Schema
from fairneck.errors import InputError
from fairneck.io.cells import label_key, parse_numbers
from fairneck.options import Options

if TYPE_CHECKING:
    from fairneck.models.export.graph import Graph
    from fairneck.models.export.inputs import GraphTable


class Reader(Protocol):
    @property
    def digest(self) -> str:
        """Of any weights that it has."""

    def gather(self, X: Any, roles: tuple[Any, ...], options: Options) -> Sample:
        """Line X up with the `roles`, the further arguments of `sample.gather`."""

    def tabulate(self, sample: Sample, options: Options) -> Sample:
        """The sample with an X of numbers and categories."""

    def select(self, table: pd.DataFrame, path: Path, schema: Schema) -> Any:
        """X, from the table in the file at `path`."""

    def describe(self, schema: Schema) -> dict[str, str]:
        """How each column of X is understood."""

    def check(self) -> None:
        """Raise an error if its parts do not fit together."""

    def export(self, graph: "Graph", schema: Schema) -> "GraphTable":
        """Add the inputs to an ONNX graph."""


@dataclass(frozen=True)
class TableReader:
    """For tables and embeddings, which are columns already."""

    digest = ""

    def gather(self, X: Any, roles: tuple[Any, ...], options: Options) -> Sample:
        return gather(X, *roles)

    def tabulate(self, sample: Sample, options: Options) -> Sample:
        return sample

    def select(self, table: pd.DataFrame, path: Path, schema: Schema) -> pd.DataFrame:
        names = [column.name for column in schema.columns]
        # In a file, a column that has no name is given a number.
        unnamed = [
            name
            for name in table.columns
            if re.fullmatch(r"column \d+", name) and name not in names
        ]
        if "" in names and len(unnamed) == 1:
            table = table.rename(columns={unnamed[0]: ""})
        if schema.has_names:
            return table
        # A model fitted on an array knows its columns by number, as they are named in a
        # file saved from it. Any other file's are taken by position.
        if set(names) <= set(table.columns):
            return table[names]
        if _is_a_row(list(table.columns), schema):
            raise InputError(
                f"The header of {path} reads as a row: {list(table.columns)[:5]}. If "
                "it is one, add --no-header. If not, give the columns names that are "
                "words."
            )
        return table

    def describe(self, schema: Schema) -> dict[str, str]:
        return {
            each.name: f"{each.kind}: {each.note}" if each.note else each.kind
            for each in schema.columns
        }

    def check(self) -> None:
        pass

    def export(self, graph: "Graph", schema: Schema) -> "GraphTable":
        # It needs the onnx extra.
        from fairneck.models.export.inputs import read_columns

        return read_columns(graph, schema)


def _is_a_row(header: list[str], schema: Schema) -> bool:
    """Whether most of the names could be cells of the model's columns."""
    if header == [str(at + 1) for at in range(len(header))]:
        return False
    is_number = ~np.isnan(parse_numbers(pd.Series(header))[0])
    is_cell = [
        number or label_key(name) in column.categories
        for name, number, column in zip(header, is_number, schema.columns, strict=False)
    ]
    return bool(np.mean(is_cell) > 0.5)
