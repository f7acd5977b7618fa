"""An estimator's settings as the model file holds them."""

import os
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from fairneck.budget.preserving import stated_weights
from fairneck.objectives.budget import Budget
from fairneck.objectives.methods import METHODS
from fairneck.objectives.settings import Method, Objective

_OBJECTIVES: dict[str, Any] = {"Budget": Budget} | {
    kind.__name__: kind for kind in METHODS
}


def as_json(parameters: dict[str, Any]) -> dict[str, Any]:
    """What is about this machine or this process is left out."""
    return {name: _as_json(name, value) for name, value in parameters.items()}


def _as_json(name: str, value: Any) -> Any:
    if name == "device":
        return "auto"
    if value is None or name in ("work_dir", "estimator"):
        return None
    if name == "objective":
        return _objective_as_json(value)
    if name == "random_state":
        return value if isinstance(value, Integral) else None
    if name == "column_types":
        return {
            str(column): kind if isinstance(kind, str) else list(map(float, kind))
            for column, kind in value.items()
        }
    if name == "class_weight" and isinstance(value, Mapping):
        # The keys of a JSON object are text, and classes need not be.
        return list(value.items())
    if name == "preserve":
        weights = stated_weights(value)
        return weights if hasattr(value, "items") else list(weights)
    return os.fspath(value) if name == "backbone" else value


def from_json(saved: dict[str, Any]) -> dict[str, Any]:
    parameters = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in saved.items()
    }
    if isinstance(saved.get("class_weight"), list):
        parameters["class_weight"] = dict(saved["class_weight"])
    return parameters | {"objective": _objective_from_json(saved["objective"])}


def _objective_as_json(objective: Any) -> Any:
    """A user's subclass is saved as the built-in objective that it stands for."""
    if not isinstance(objective, Budget | Method):
        return objective
    kind: Any = type(objective)
    if isinstance(objective, Budget):
        kind = Budget
    elif kind not in METHODS:
        kind = Objective
        objective = objective.terms()
    settings = {
        name: _objective_as_json(getattr(objective, name))
        for name in kind().get_params(deep=False)
    }
    return {"type": kind.__name__, **settings}


def _objective_from_json(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    settings = {
        name: _objective_from_json(value)
        for name, value in data.items()
        if name != "type"
    }
    return _OBJECTIVES[data["type"]](**settings)
