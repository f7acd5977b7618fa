"""Dataclasses as JSON and arrays. Decoding follows the type hints, so a file can name no class but ours."""

import dataclasses
import math
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairneck.neural.backbone import Architecture, Backbone
from fairneck.neural.stack import Shape, Stack

Arrays = dict[str, NDArray[Any]]
Network = typing.TypeVar("Network", bound=torch.nn.Module)


def encode(value: Any, arrays: Arrays) -> Any:
    """The JSON for `value`. Its arrays are added to `arrays`."""
    if isinstance(value, Stack):
        weights = {name: values.numpy() for name, values in value.state_dict().items()}
        return encode(
            Weights(value.shape, value.ceilings, value.blurs, weights), arrays
        )
    if isinstance(value, Backbone):
        state = {name: values.numpy() for name, values in value.state_dict().items()}
        return encode(BackboneWeights(value.architecture, state), arrays)
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: encode(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, **fields}
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.asarray(value, order="C")
        return name
    if isinstance(value, dict):
        return {key: encode(each, arrays) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [encode(each, arrays) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def decode(data: Any, hint: Any, arrays: Arrays) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if data is None and type(None) in arguments:
            return None
        named = [
            each
            for each in arguments
            if isinstance(data, dict) and each.__name__ == data.get("type")
        ]
        return decode(data, (named or arguments)[0], arrays)
    if hint is Stack:
        record = decode(data, Weights, arrays)
        stack = _filled(
            lambda: Stack(record.shape, [0], record.ceilings), record.weights
        )
        stack.blurs = record.blurs
        return stack
    if hint is Backbone:
        record = decode(data, BackboneWeights, arrays)
        return _filled(lambda: Backbone(record.architecture), record.weights)
    if dataclasses.is_dataclass(hint) and isinstance(hint, type):
        hints = typing.get_type_hints(hint)
        # A field that an earlier format lacks takes its default.
        names = [field.name for field in dataclasses.fields(hint) if field.name in data]
        return hint(**{name: decode(data[name], hints[name], arrays) for name in names})
    # From NumPy 2.5 on, NDArray is an alias of its own.
    if origin in (np.ndarray, NDArray):
        return arrays[data]
    if origin is dict:
        return {key: decode(each, arguments[1], arrays) for key, each in data.items()}
    if origin is list:
        return [decode(each, arguments[0], arrays) for each in data]
    if hint is float:
        return math.nan if data is None else float(data)
    if hint in (int, str, bool) and not isinstance(data, hint):
        raise TypeError(f"expected {hint.__name__}, found {data!r:.40}")
    return data


@dataclasses.dataclass(frozen=True)
class Weights:
    shape: Shape
    ceilings: list[float]
    blurs: list[float]
    weights: Arrays


@dataclasses.dataclass(frozen=True)
class BackboneWeights:
    architecture: Architecture
    weights: Arrays


def _filled(build: Callable[[], Network], weights: Arrays) -> Network:
    # Sizes are checked on a network with no storage, so that a file cannot ask for more memory than it fills.
    with torch.device("meta"):
        wanted = {
            name: tuple(values.shape) for name, values in build().state_dict().items()
        }
    for name in wanted.keys() | weights.keys():
        if wanted.get(name) != (
            found := weights[name].shape if name in weights else None
        ):
            raise ValueError(
                f"{name} has the shape {found}, but the network needs {wanted.get(name)}"
            )
    network = build()
    network.load_state_dict(
        {name: torch.tensor(values) for name, values in weights.items()}
    )
    return network
