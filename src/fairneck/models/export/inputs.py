"""The graph's preprocessing: from raw columns or pixels to what `data.schema.Table` holds."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import torch

from fairneck.data import routing
from fairneck.data.attributes import Attribute
from fairneck.data.features import Features
from fairneck.data.schema import FARTHEST, Schema
from fairneck.io.cells import MISSING, MISSING_LABELS
from fairneck.models.export.graph import OPSETS, Graph
from fairneck.neural.backbone import Backbone


@dataclass(frozen=True)
class GraphTable:
    """`numbers` is float32 (rows, columns), each of `codes` is int64 (rows, 1), and `pixels` is the image input."""

    numbers: str | None
    n_numbers: int
    codes: list[str]
    pixels: str | None = None
    n_pixels: int = 0


def read_table(graph: Graph, schema: Schema, backbone: Backbone | None) -> GraphTable:
    used = [
        at
        for at, column in enumerate(schema.columns)
        if column.kind in ("number", "date")
    ]
    raw, pixels, size = (
        None,
        None,
        0 if backbone is None else backbone.architecture.size,
    )
    if backbone is not None:
        pixels = graph.input("images", np.uint8, size, size, 3)
        raw = graph.columns(
            graph.cast(_embed(graph, backbone, pixels), np.float64), used
        )
    elif not schema.has_names and not schema.categories:
        raw = graph.columns(graph.input("X", np.float64, len(schema.columns)), used)
    elif used:
        raw = graph.beside(
            [
                graph.as_column(graph.input(column.name, np.float64))
                for column in schema.numbers
            ]
        )
    if raw is not None:
        rounded = graph.cast(graph.cast(raw, np.float32), np.float64)
        raw = graph(
            "Where", [column.is_rounded for column in schema.numbers], rounded, raw
        )
        centred = graph("Sub", raw, [column.mean for column in schema.numbers])
        scaled = graph("Div", centred, [column.scale for column in schema.numbers])
        # Clip need not keep NaN, so missing numbers go around it.
        raw = graph.cast(
            graph(
                "Where",
                graph("IsNaN", scaled),
                scaled,
                graph("Clip", scaled, -FARTHEST, FARTHEST),
            ),
            np.float32,
        )
    codes = [
        _codes(graph, column.name, column.categories, column.spellings)
        for column in schema.categories
    ]
    if codes:
        pooled = graph(
            "Equal",
            graph.beside(codes),
            [len(column.categories) for column in schema.categories],
        )
        graph.output(
            "unfamiliar",
            graph("ReduceSum", graph.cast(pooled, np.int64), [1], keepdims=0),
            np.int64,
        )
    return GraphTable(raw, len(used), codes, pixels, 3 * size**2)


def _codes(graph: Graph, name: str, keys: list[str], spellings: dict[str, int]) -> str:
    """ONNX cannot fold case or spacing everywhere, so the usual spellings are listed."""
    known = {key: code for code, key in enumerate(keys)} | spellings
    known |= {
        word: known[key]
        for word, key in (("true", "1"), ("false", "0"))
        if key in known and word not in known
    }
    known |= (
        dict.fromkeys(MISSING_LABELS, keys.index(MISSING)) if MISSING in keys else {}
    )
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


def _embed(graph: Graph, backbone: Backbone, pixels: str) -> str:
    size = backbone.architecture.size
    with warnings.catch_warnings():
        # The exporter warns of its own deprecations, which a user can do nothing about.
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            backbone,
            (torch.zeros(2, size, size, 3, dtype=torch.uint8), False),
            input_names=[pixels],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, None),
            opset_version=OPSETS[""],
            verbose=False,
        )
    assert program is not None
    exported: onnx.GraphProto = program.model_proto.graph
    for node in exported.node:
        # These notes hold stack traces, with the paths of the machine that exports.
        del node.metadata_props[:]
    graph.nodes += exported.node
    graph.constants += exported.initializer
    return str(exported.output[0].name)


def dense(graph: Graph, features: Features, table: GraphTable) -> list[str]:
    """`Features.__call__`, as float32 parts."""
    parts = []
    if table.numbers is not None:
        numbers = graph.filled(table.numbers, 0)
        parts.append(
            graph(
                "Clip", numbers, np.float32(-features.clip), np.float32(features.clip)
            )
        )
        source, starts, widths = features.ramps
        if source:
            ramps = graph(
                "Div", graph("Sub", graph.columns(numbers, source), starts), widths
            )
            parts.append(graph("Clip", ramps, np.float32(0), np.float32(1)))
        if features.with_gaps:
            parts.append(
                graph.cast(
                    graph("IsNaN", graph.columns(table.numbers, features.with_gaps)),
                    np.float32,
                )
            )
    return parts + [
        _one_hot(graph, codes, count - 1)
        for codes, count in zip(table.codes, features.class_counts, strict=True)
    ]


def sensitive(graph: Graph, attribute: Attribute) -> list[str]:
    """`Attribute.features`, as float32 parts."""
    parts = []
    for at, variable in enumerate(attribute.variables):
        name = variable.name or f"sensitive{at}"
        if variable.is_continuous:
            centred = graph(
                "Sub", graph.as_column(graph.input(name, np.float64)), variable.mean
            )
            parts.append(
                graph.filled(
                    graph.cast(graph("Div", centred, variable.scale), np.float32), 0
                )
            )
        else:
            spellings = {str(label): code for code, label in enumerate(variable.labels)}
            parts.append(
                _one_hot(
                    graph,
                    _codes(graph, name, variable.keys, spellings),
                    len(variable.keys),
                )
            )
    return parts


def _one_hot(graph: Graph, codes: str, width: int) -> str:
    return graph.cast(
        graph("Equal", codes, np.arange(width, dtype=np.int64)), np.float32
    )


def fold(graph: Graph, table: GraphTable, n_folds: int) -> str:
    """`scores.fold_of`, as int64 (rows, 1)."""
    integers, width = list(table.codes), table.n_numbers + len(table.codes)
    if table.pixels is not None:
        integers, width = (
            [graph.cast(graph("Flatten", table.pixels), np.int64)],
            table.n_pixels,
        )
    elif table.numbers is not None:
        most = np.float32(routing.MOST_STEPS)
        steps = graph(
            "Floor",
            graph(
                "Mul",
                table.numbers,
                np.float32(routing.steps_per_unit(table.n_numbers)),
            ),
        )
        steps = graph(
            "Where",
            graph("IsNaN", steps),
            np.float32(0),
            graph("Add", graph("Clip", steps, -most, most), most + 1),
        )
        integers.insert(0, graph.cast(steps, np.int64))
    total = graph(
        "Mod",
        graph("MatMul", graph.beside(integers), routing.factors(width)[:, None]),
        routing.PRIME,
    )
    mixed = graph(
        "Mul", graph("Mod", graph("Add", total, routing.OFFSET), routing.PRIME), total
    )
    return graph("Mod", graph("Mod", mixed, routing.PRIME), n_folds)
