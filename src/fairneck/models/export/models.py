"""A fitted estimator as one ONNX model."""

import json
from pathlib import Path

import numpy as np

from fairneck.data.roles import ODDS
from fairneck.errors import InputError
from fairneck.io.atomic import replacing
from fairneck.models.export import inputs, scores
from fairneck.models.export.graph import Graph
from fairneck.models.export.inputs import GraphTable
from fairneck.models.model_file import Fitted
from fairneck.models.scores import Scorer
from fairneck.networks.model import SOFTNESS, TARGET, Encoder, Probe, Rule, score_for
from fairneck.neural.stack import LEAST_LOG_VARIANCE


def write(fitted: Fitted, path: Path) -> None:
    graph, model = Graph(), fitted.model
    table = inputs.read_table(graph, fitted.schema, fitted.backbone)
    if isinstance(model, Encoder):
        latent, values = model.stack.shape.latent, _inputs(graph, model, table, fitted)
        draws = np.arange(latent + model.stack.shape.n_inner)
        noise = _noise(graph, graph.columns(values, 0 * draws), len(draws))
        mean, variance = _channel(
            graph,
            model,
            values,
            graph.columns(noise, draws[latent:]) if len(draws) > latent else None,
        )
        z = graph(
            "Add",
            mean,
            graph("Mul", graph("Sqrt", variance), graph.columns(noise, draws[:latent])),
        )
        graph.output("z", graph.cast(z, np.float32), np.float32, latent)
    else:
        assert fitted.roles.target is not None
        if isinstance(model, Probe):
            mean, _ = _channel(
                graph, model.encoder, _inputs(graph, model.encoder, table, fitted), None
            )
            probabilities = graph(
                "Softmax", graph.affine(mean, model.weight, model.bias), axis=1
            )
        else:
            probabilities = _rule(graph, model, table)
        labels = fitted.roles.target.variables[0].labels
        classes = (
            np.array(labels)
            if all(isinstance(label, int | float) for label in labels)
            else np.array(list(map(str, labels)), dtype=object)
        )
        graph.output(
            "label",
            graph(
                "Gather", classes, graph("ArgMax", probabilities, axis=1, keepdims=0)
            ),
            classes.dtype,
        )
        graph.output("probabilities", probabilities, np.float64, len(labels))
    # The main result comes first.
    graph.outputs.sort(key=lambda each: each.name == "unfamiliar")
    names = [each.name for each in (*graph.inputs, *graph.outputs)]
    if clash := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"The exported model needs the name {clash.pop()!r} itself. Rename that column, and fit again."
        )
    properties = {
        "fingerprint": fitted.fingerprint,
        "certificate": str(fitted.certificate or "none"),
    }
    properties["dates"] = json.dumps(
        [column.name for column in fitted.schema.numbers if column.kind == "date"]
    )
    with replacing(path) as draft:
        draft.write_bytes(graph.model(properties).SerializeToString())


def _inputs(graph: Graph, encoder: Encoder, table: GraphTable, fitted: Fitted) -> str:
    source = encoder.inputs
    parts = (
        scores.features(graph, source, table)
        if isinstance(source, Scorer)
        else inputs.dense(graph, source, table)
    )
    if encoder.reads_sensitive and fitted.roles.sensitive:
        parts += inputs.sensitive(graph, fitted.roles.sensitive)
    return graph.cast(graph.beside(parts), np.float64)


def _channel(
    graph: Graph, encoder: Encoder, values: str, inner: str | None
) -> tuple[str, str]:
    """The mean and the variance, as in `Stack.forward`."""
    stack, weights = encoder.stack, encoder.stack.encoder.state_dict()
    if inner is None:
        weights["weight0"] = weights["weight0"][..., : stack.shape.n_inputs]
    elif stack.shape.noise == "propagated":
        values = graph.beside([values, inner])
    else:
        values = graph(
            "Add",
            values,
            graph(
                "Mul", inner, stack.log_input_noise.detach().exp()[0].T.double().numpy()
            ),
        )
    for layer in range(stack.encoder.n_layers):
        if layer:
            values = (
                graph("Max", values, 0.0)
                if stack.shape.activation == "relu"
                else graph("Tanh", values)
            )
        values = graph.affine(
            values, weights[f"weight{layer}"][0].T, weights[f"bias{layer}"][0].T
        )
    if stack.shape.n_inner:
        mean, raw = (
            values,
            graph("Identity", stack.log_variance.detach()[0].T.double().numpy()),
        )
    else:
        mean, raw = (
            graph.columns(values, half)
            for half in np.arange(2 * stack.shape.latent).reshape(2, -1)
        )
    (ceiling,), (blur,) = stack.ceilings, stack.blurs
    # The soft cap x - softplus(x - ceiling) is the logarithm of this.
    variance = graph(
        "Div", 1.0, graph("Add", graph("Exp", graph("Neg", raw)), np.exp(-ceiling))
    )
    variance = graph(
        "Add", graph("Max", variance, np.exp(LEAST_LOG_VARIANCE)), float(blur)
    )
    scale = encoder.scale / (1 + blur)
    return graph("Mul", mean, scale), graph("Mul", variance, scale**2)


def _noise(graph: Graph, like: str, width: int) -> str:
    """Box-Muller on the caller's entropy.

    The runtime seeds its own generator from the clock, which an attacker can search. So entropy is a required
    input, and the runtime's numbers are only added to it, in case the caller passes a constant.
    """
    entropy = graph(
        "Div",
        graph.cast(graph.input("entropy", np.uint32, 2 * width), np.float64),
        2.0**32,
    )
    uniforms = []
    for half in np.arange(2 * width).reshape(2, -1):
        # Reshaping refuses entropy for too few rows, which broadcasting would share between them.
        total = graph(
            "Add",
            graph("Reshape", graph.columns(entropy, half), graph("Shape", like)),
            graph("RandomUniformLike", like),
        )
        uniforms.append(graph("Mod", total, 1.0, fmod=1))
    radius = graph(
        "Sqrt", graph("Mul", graph("Log", graph("Sub", 1.0, uniforms[0])), -2.0)
    )
    return graph("Mul", radius, graph("Sin", graph("Mul", uniforms[1], 2 * np.pi)))


def _rule(graph: Graph, rule: Rule, table: GraphTable) -> str:
    """`Rule.from_scores`."""
    values = scores.scores(graph, rule.scorer, table)
    (target,), cells = values[TARGET], []
    for field in rule.fields:
        joint = values[score_for(field, values)]
        if len(joint) > 1:
            joint = [
                graph("Mul", each, graph.columns(target, [given]))
                for given, each in enumerate(joint)
            ]
        cells += joint if field == ODDS else [graph("Sum", *joint)]
    adjusted = (
        graph("Sub", target, graph("MatMul", graph.beside(cells), rule.prices))
        if cells
        else target
    )
    if rule.by_decision is not None:
        return graph(
            "Gather", rule.by_decision, graph("ArgMax", adjusted, axis=1, keepdims=0)
        )
    sharp = graph("Max", graph("Div", adjusted, SOFTNESS), -600.0)
    small = graph("Exp", graph("Neg", graph("Abs", sharp)))
    # ONNX has no log1p, and log(1 + x) would round a tiny x away and tie the lowest scores.
    tail = graph(
        "Where",
        graph("Less", small, 1e-8),
        small,
        graph("Log", graph("Add", small, 1.0)),
    )
    positive = graph("Add", graph("Max", sharp, 0.0), tail)
    return graph("Div", positive, graph("ReduceSum", positive, [1]))
