"""A fitted estimator as one ONNX model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairneck.errors import InputError
from fairneck.io.atomic import replace_together
from fairneck.models.export.graph import Graph
from fairneck.models.export.inputs import read_attribute, read_groups
from fairneck.models.fitted import Fitted
from fairneck.models.gaussian import GaussianEncoder


def write_onnx(fitted: Fitted, path: Path) -> None:
    graph = Graph()
    model = fitted.model
    table = fitted.reader.export(graph, fitted.schema)
    if model.reads_sensitive and fitted.roles.sensitive:
        read = read_attribute if isinstance(model, GaussianEncoder) else read_groups
        table = replace(table, sensitive=read(graph, fitted.roles.sensitive))
    result = model.export(graph, table)
    if model.decides:
        classes = fitted.classes
        if classes.dtype == object:
            classes = np.array([str(label) for label in classes], dtype=object)
        graph.output(
            "label",
            graph("Gather", classes, graph("ArgMax", result, axis=1, keepdims=0)),
            classes.dtype,
        )
        graph.output("probabilities", result, np.float64, model.n_outputs)
    else:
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
