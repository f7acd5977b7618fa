"""A fitted estimator as one ONNX model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairneck.errors import InputError
from fairneck.io.atomic import replace_together
from fairneck.models.export.graph import Graph
from fairneck.models.export.inputs import GraphTable, read_attribute, read_groups
from fairneck.models.fitted import Fitted
from fairneck.models.gaussian import GaussianEncoder
from fairneck.models.protocol import Model
from fairneck.models.rule import Rule


def write_onnx(fitted: Fitted, path: Path) -> None:
    graph = Graph()
    model = fitted.model
    table = fitted.reader.export(graph, fitted.schema)
    if model.reads_sensitive and fitted.roles.sensitive:
        read = read_attribute if isinstance(model, GaussianEncoder) else read_groups
        table = replace(table, sensitive=read(graph, fitted.roles.sensitive))
    if model.decides:
        decision, result = _decision(graph, model, table)
        classes = fitted.classes
        if classes.dtype == object:
            classes = np.array([str(label) for label in classes], dtype=object)
        graph.output("label", graph("Gather", classes, decision), classes.dtype)
        graph.output("probabilities", result, np.float64, model.n_outputs)
    elif fitted.regresses:
        result = graph("Squeeze", model.export(graph, table), [1])
        graph.output("prediction", result, np.float64)
    else:
        result = model.export(graph, table)
        graph.output("z", graph.cast(result, np.float32), np.float32, model.n_outputs)

    # The main result comes first.
    graph.outputs.sort(key=lambda each: each.name == "unfamiliar")
    names = [each.name for each in (*graph.inputs, *graph.outputs)]
    if clash := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"The exported model needs the name {clash.pop()!r} itself. Rename that "
            "column, and fit again."
        )
    properties = {
        "fingerprint": fitted.fingerprint,
        "certificate": str(fitted.certificate or "none"),
        "dates": json.dumps(
            [column.name for column in fitted.schema.numbers if column.kind == "date"]
        ),
    }
    replace_together({path: graph.model(properties).SerializeToString()})


def _decision(graph: Graph, model: Model, table: GraphTable) -> tuple[str, str]:
    """As `Fitted.decide`."""
    if isinstance(model, Rule):
        return model.export_decision(graph, table)
    probabilities = model.export(graph, table)
    return graph("ArgMax", probabilities, axis=1, keepdims=0), probabilities
