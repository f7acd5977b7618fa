"""The graph's preprocessing: from raw columns or pixels to a `data.schema.Table`."""

from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from fairneck.data import routing
from fairneck.data.attributes import Attribute
from fairneck.data.schema import FARTHEST, Schema
from fairneck.data.variables import Variable
from fairneck.io.cells import MISSING, MISSING_LABELS, TRUTH_VALUES, name_key
from fairneck.models.export.graph import Graph


@dataclass(frozen=True)
class GraphTable:
    """The preprocessed inputs.

    `numbers` is float32 (rows, columns), each of `codes` is int64 (rows, 1), and
    `sensitive` is float32 parts.

    `route` is the integers that pick a row's fold, and their number, where they are not
    the numbers and codes. `raw` has the numbers as they were given, in float64, and
    `raw_columns` has the keys of their names.
    """

    numbers: str | None
    n_numbers: int
    codes: list[str]
    sensitive: list[str] = field(default_factory=list)
    route: tuple[str, int] | None = None
    raw: str | None = None
    raw_columns: list[str] = field(default_factory=list)


def read_columns(graph: Graph, schema: Schema, block: str | None = None) -> GraphTable:
    """`Schema.read`, from an input per column or one float64 `block` of them all."""
    used = [
        at
        for at, column in enumerate(schema.columns)
        if column.kind in ("number", "date")
    ]
    if block is None and not schema.has_names and not schema.categories:
        block = graph.input("X", np.float64, len(schema.columns))
    raw = None
    if block is not None:
        raw = graph.columns(block, used)
    elif used:
        inputs = [graph.input(column.name, np.float64) for column in schema.numbers]
        raw = graph.beside([graph.as_column(each) for each in inputs])
    numbers = None if raw is None else _standardised(graph, schema, raw)
    codes = [
        _codes(graph, column.name, column.categories, column.spellings)
        for column in schema.categories
    ]
    if codes:
        rare_codes = [len(column.categories) for column in schema.categories]
        is_rare = graph.cast(graph("Equal", graph.beside(codes), rare_codes), np.int64)
        n_rare = graph("ReduceSum", is_rare, [1], keepdims=0)
        graph.output("unfamiliar", n_rare, np.int64)
    keys = [name_key(column.name) for column in schema.numbers]
    return GraphTable(numbers, len(used), codes, raw=raw, raw_columns=keys)


def _standardised(graph: Graph, schema: Schema, raw: str) -> str:
    rounded = graph.cast(graph.cast(raw, np.float32), np.float64)
    raw = graph("Where", [column.is_rounded for column in schema.numbers], rounded, raw)
    centred = graph("Sub", raw, [column.mean for column in schema.numbers])
    scaled = graph("Div", centred, [column.scale for column in schema.numbers])
    clipped = graph("Clip", scaled, -FARTHEST, FARTHEST)
    # Clip need not keep NaN, so missing numbers go around it.
    numbers = graph("Where", graph("IsNaN", scaled), scaled, clipped)
    return graph.cast(numbers, np.float32)


def _codes(graph: Graph, name: str, keys: list[str], spellings: dict[str, int]) -> str:
    """ONNX cannot fold case or spacing everywhere, so list the usual spellings."""
    known = {key: code for code, key in enumerate(keys)} | spellings
    for word, key in TRUTH_VALUES.items():
        if key in known:
            known.setdefault(word, known[key])
    if MISSING in keys:
        known |= dict.fromkeys(sorted(MISSING_LABELS), keys.index(MISSING))
    table = {
        padding.format(case): code
        for text, code in known.items()
        for case in (text, text.lower(), text.upper(), text.title(), text.capitalize())
        for padding in ("{}", " {}", "{} ")
    }
    encoded = graph(
        "LabelEncoder",
        graph.input(name, object),
        keys_strings=list(table),
        values_int64s=list(table.values()),
        default_int64=len(keys),
    )
    return graph.as_column(encoded)


def read_attribute(graph: Graph, attribute: Attribute) -> list[str]:
    """`Attribute.features`, as float32 parts."""
    parts = []
    for at, variable in enumerate(attribute.variables):
        values = _read_variable(graph, variable, at)
        if variable.is_continuous:
            scaled = graph("Div", graph("Sub", values, variable.mean), variable.scale)
            parts.append(graph.filled(graph.cast(scaled, np.float32), 0))
        else:
            parts.append(graph.one_hot(values, len(variable.keys)))
    return parts


def read_groups(graph: Graph, attribute: Attribute) -> list[str]:
    """`Groups.indicators`, as one float32 part."""
    matches = []
    for at, variable in enumerate(attribute.variables):
        values = _read_variable(graph, variable, at)
        # Here a value that is not known has the code after the last.
        unknown = len(variable.keys)
        if variable.is_continuous:
            passed = graph.cast(graph("Greater", values, variable.edges), np.int64)
            bins = graph("ReduceSum", passed, [1])
            values = graph("Where", graph("IsNaN", values), unknown, bins)
        wanted = [each[at] % (unknown + 1) for each in attribute.combinations]
        matches.append(graph.cast(graph("Equal", values, wanted), np.float32))
    return [reduce(partial(graph, "Mul"), matches)]


def _read_variable(graph: Graph, variable: Variable, at: int) -> str:
    """(rows, 1) of a quantity's numbers, or of labels' codes."""
    name = variable.name or f"sensitive{at}"
    if variable.is_continuous:
        return graph.as_column(graph.input(name, np.float64))
    spellings = {str(label): code for code, label in enumerate(variable.labels)}
    return _codes(graph, name, variable.keys, spellings)


def fold(graph: Graph, table: GraphTable, n_folds: int) -> str:
    """The fold that `Table.routes` picks, as int64 (rows, 1)."""
    integers = list(table.codes)
    width = table.n_numbers + len(table.codes)
    if table.route is not None:
        route, width = table.route
        integers = [route]
    elif table.numbers is not None:
        most = np.float32(routing.MOST_STEPS)
        per_unit = np.float32(routing.steps_per_unit(table.n_numbers))
        steps = graph("Floor", graph("Mul", table.numbers, per_unit))
        counted = graph("Add", graph("Clip", steps, -most, most), most + 1)
        steps = graph("Where", graph("IsNaN", steps), np.float32(0), counted)
        integers.insert(0, graph.cast(steps, np.int64))
    total = graph("MatMul", graph.beside(integers), routing.factors(width)[:, None])
    total = graph("Mod", total, routing.PRIME)
    shifted = graph("Mod", graph("Add", total, routing.OFFSET), routing.PRIME)
    hashed = graph("Mod", graph("Mul", shifted, total), routing.PRIME)
    return graph("Mod", hashed, n_folds)
