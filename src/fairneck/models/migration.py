"""Turn a model file of format 1 into the records of format 2.

They give the same answers and the same keyed noise.

Format 1 was the JSON of the first release's classes, with whole training networks.
`tests/releases` holds such files.
"""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Arrays = dict[str, NDArray[Any]]

_BOUNDS = ("demographic_parity", "equalized_odds", "attacker_accuracy")
_PARITY, _ODDS, _ = _BOUNDS
_SAME_FIELDS = {
    "Schema",
    "Attribute",
    "Roles",
    "Features",
    "Trees",
    "Score",
    "Architecture",
    "Sketch",
}


def from_format_1(text: str, arrays: Arrays) -> Json:
    """New arrays are added to `arrays`."""
    old = json.loads(text)
    fitted = _retagged(old["fitted"])
    model = fitted["model"]
    backbone = fitted.pop("backbone")
    column = fitted.pop("image_column")
    fitted["reader"] = {"record": "table"}
    if backbone is not None:
        fitted["reader"] = {
            "record": "images",
            "architecture": backbone["architecture"],
            "weights": backbone["weights"],
            "column": column,
        }
    fitted["painter"] = None
    if model["type"] == "Encoder":
        fitted["painter"] = _painter(model, fitted["roles"], arrays)
    convert = {"Encoder": _encoder, "Probe": _probe, "Rule": _rule}[model["type"]]
    fitted["model"] = convert(model, arrays)
    if fitted["certificate"] is not None:
        fitted["certificate"] = _certificate(fitted["certificate"], fitted["roles"])
    fitted["certifying_shares"] = []
    fitted["choosing_sketch"] = None
    del fitted["type"]
    return {"parameters": old["parameters"], "fitted": fitted | {"record": "fitted"}}


def _retagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_retagged(each) for each in value]
    if not isinstance(value, dict):
        return value
    record = {name: _retagged(each) for name, each in value.items()}
    kind = record.get("type")
    if kind == "Column":
        record |= {
            "categories": _with_truth_as_digits(record["categories"]),
            "is_rounded": False,
        }
    elif kind == "Variable":
        record["keys"] = _with_truth_as_digits(record["keys"])
    elif kind == "Booster":
        record["encodings"] = None
    elif kind == "Scorer":
        record |= {"reads_sensitive": False, "is_routed": True}
    elif kind not in _SAME_FIELDS:
        return record
    record["record"] = record.pop("type").lower()
    return record


def _with_truth_as_digits(keys: list[str]) -> list[str]:
    """Format 1 told True from 1."""
    if {"0", "1"} & set(keys):
        return keys
    return [{"true": "1", "false": "0"}.get(key, key) for key in keys]


def _stored(values: NDArray[Any], arrays: Arrays) -> str:
    key = f"migrated {len(arrays)}"
    arrays[key] = np.ascontiguousarray(values)
    return key


def _layers(stack: Json, arrays: Arrays) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Format 1 had (1, outputs, inputs) weights and (1, outputs, 1) biases."""
    weights = stack["weights"]
    return [
        (
            arrays[weights[f"encoder.weight{at}"]][0].T,
            arrays[weights[f"encoder.bias{at}"]][0, :, 0],
        )
        for at in range(len(stack["shape"]["hidden"]) + 1)
    ]


def _encoder(encoder: Json, arrays: Arrays) -> Json:
    stack = encoder["stack"]
    noises = {
        name: arrays[key][0, :, 0]
        for name, key in stack["weights"].items()
        if name.startswith("log_")
    }
    return {
        "record": "gaussian",
        "inputs": encoder["inputs"],
        "layers": [
            {
                "record": "layer",
                "weight": _stored(weight, arrays),
                "bias": _stored(bias, arrays),
            }
            for weight, bias in _layers(stack, arrays)
        ],
        "activation": stack["shape"]["activation"],
        "ceiling": stack["ceilings"][0],
        "blur": stack["blurs"][0],
        "scale": encoder["scale"],
        "reads_sensitive": encoder["reads_sensitive"],
        "noise": stack["shape"]["noise"],
        "log_variance": _stored(noises["log_variance"], arrays)
        if "log_variance" in noises
        else None,
        "input_noise": _stored(np.exp(noises["log_input_noise"]), arrays)
        if "log_input_noise" in noises
        else None,
    }


def _probe(probe: Json, arrays: Arrays) -> Json:
    return {
        "record": "probe",
        "encoder": _encoder(probe["encoder"], arrays),
        "weight": probe["weight"],
        "bias": probe["bias"],
    }


def _rule(rule: Json, arrays: Arrays) -> Json:
    """Format 1 listed each limit's prices in turn. Format 2 sums them by score."""
    scores = {score["name"]: score for score in rule["scorer"]["scores"]}
    remaining = arrays[rule["prices"]]
    prices: Arrays = {}
    for limit in rule["fields"]:
        name = next(each for each in (limit, _ODDS, _PARITY) if each in scores)
        n_given = max(1, scores[name]["n_given_classes"])
        n_groups = max(2, scores[name]["boosters"][0]["trees"]["n_outputs"])
        own, remaining = np.split(
            remaining, [n_groups * n_given if limit == _ODDS else n_groups]
        )
        own = own.reshape(-1, n_groups, own.shape[1])
        prices[name] = prices.get(name, 0) + np.broadcast_to(
            own, (n_given, *own.shape[1:])
        )
    n_classes = remaining.shape[1]
    pricing = {
        "record": "pricing",
        "utility": _stored(np.eye(n_classes), arrays),
        "offset": _stored(np.zeros(n_classes), arrays),
        "prices": {name: _stored(values, arrays) for name, values in prices.items()},
    }
    return {
        "record": "rule",
        "scorer": rule["scorer"],
        "pricing": pricing,
        # Its probabilities were the worths themselves, with a soft floor at zero.
        "calibration": {
            "record": "tempering",
            "scale": _stored(np.ones(n_classes), arrays),
            "shift": _stored(np.zeros(n_classes), arrays),
            "floor": 0.0,
            "power": 1.0,
        },
    }


def _painter(encoder: Json, roles: Json, arrays: Arrays) -> Json | None:
    stack = encoder["stack"]
    decoder = stack["shape"]["decoder"]
    if decoder is None or not decoder["image_size"]:
        return None
    is_private = roles["private"] and not encoder["decodes_given_sensitive"]
    given = "private" if is_private else "sensitive"
    pseudo_inputs = stack["weights"].get("pseudo_inputs")
    return {
        "record": "painter",
        "weights": {
            name.removeprefix("decoder."): key
            for name, key in stack["weights"].items()
            if name.startswith("decoder.")
        },
        "latent": stack["shape"]["latent"],
        "image_size": decoder["image_size"],
        "given": given if decoder["n_given"] else "",
        "n_given": decoder["n_given"],
        "pseudo_inputs": pseudo_inputs and _stored(arrays[pseudo_inputs][0].T, arrays),
    }


def _certificate(old: Json, roles: Json) -> Json:
    bounds = {name: old.pop(name) for name in _BOUNDS}
    del old["type"]
    attributes = {}
    for name in old["group_sizes"]:
        is_private = name == "attacker_accuracy" and roles["private"]
        variables = roles["private" if is_private else "sensitive"]["variables"]
        attributes[name] = " and ".join(map(_described, variables))
        if len(variables) > 1:
            # That release left out anyone who lacked one of several values.
            attributes[name] += ", combined, where all are known"
        if name == _ODDS:
            attributes[name] += " within each true class"
    return old | {
        "record": "certificate",
        "bounds": {name: bound for name, bound in bounds.items() if bound is not None},
        "information": {
            name: value
            for name, value in old["information"].items()
            if value is not None and math.isfinite(value)
        },
        "attributes": attributes,
        "at_least": {},
        "weighted": {},
        "n_repeats": 0,
        "covers_probabilities": False,
        "n_classes": 0,
    }


def _described(variable: Json) -> str:
    labels = "; ".join(map(str, variable["labels"]))
    return (
        f"{variable['name'] or 'the unnamed attribute'} "
        f"({'bins: ' if variable['edges'] else ''}{labels})"
    )
