"""Turn an estimator's parameters into training options, or say what is wrong."""

from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_random_state

from fairneck.data.images import MAX_SIZE
from fairneck.data.problem import MOST_CERTIFYING
from fairneck.data.sample import Sample
from fairneck.errors import InputError
from fairneck.objectives.budget import Budget
from fairneck.objectives.methods import VAE, VIB
from fairneck.objectives.settings import Method
from fairneck.options import Options

_MOST = {
    "latent_dim": 1024,
    "batch_size": 1 << 20,
    "max_epochs": 100_000,
    "patience": 100_000,
    "image_size": MAX_SIZE,
}
_LARGEST_FRACTIONS = {
    "learning_rate": 1,
    "validation_fraction": 0.5,
    "certify_fraction": MOST_CERTIFYING,
}
_MOST_WIDTH = 8192
_ACTIVATIONS = ("relu", "tanh")


def check_count(name: str, value: object, most: int = 10**9) -> None:
    if not (isinstance(value, Integral) and 0 < int(value) <= most):
        raise InputError(
            f"{name} must be a whole number from 1 to {most:,}, not {value!r}."
        )


def check_fraction(name: str, value: object, most: float) -> None:
    """None passes, as the setting is then chosen for the user."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) <= most):
        raise InputError(f"{name} must be above 0 and at most {most}, not {value!r}.")


def options_of(parameters: dict[str, Any], seed: int | None = None) -> Options:
    """Without `seed`, one is drawn from `random_state`."""
    for name, most in _MOST.items():
        if parameters[name] is not None:
            check_count(name, parameters[name], most)
    for name in ("hidden", "head_hidden"):
        if not isinstance(widths := parameters[name] or (), Sequence):
            raise InputError(
                f"{name} must list the layers' widths, such as (100,), not {widths!r}."
            )
        for width in widths:
            check_count(f"Each width in {name}", width, _MOST_WIDTH)
    for name, largest in _LARGEST_FRACTIONS.items():
        check_fraction(name, parameters[name], largest)
    if parameters["activation"] not in (None, *_ACTIVATIONS):
        raise InputError(
            f"activation must be one of {list(_ACTIVATIONS)}, not "
            f"{parameters['activation']!r}."
        )
    copied = (
        "latent_dim",
        "hidden",
        "head_hidden",
        "activation",
        "batch_size",
        "max_epochs",
        "patience",
        "learning_rate",
        "progress",
    )
    work_dir = parameters["work_dir"]
    return Options(
        **{name: parameters[name] for name in copied},
        device=_device(str(parameters["device"])),
        seed=seed_from(parameters["random_state"]) if seed is None else seed,
        work_dir=None if work_dir is None else Path(work_dir),
    )


def seed_from(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


def objective_for(objective: Any, sample: Sample, decides: bool) -> Budget | Method:
    if decides and sample.y is None:
        raise InputError(
            "FairClassifier requires y to be passed, but the target y is None."
        )
    if objective is None and sample.sensitive is None and sample.private is None:
        objective = VAE() if sample.y is None else VIB()
    elif objective is None:
        objective = Budget.lowest(
            sample.sensitive is not None, sample.private is not None
        )
    if not isinstance(objective, Budget | Method):
        raise InputError(
            "The objective must be a Budget or a method such as RFIB(), not "
            f"{objective!r}."
        )
    objective.check()
    if decides and isinstance(objective, Method) and objective.terms().reads_sensitive:
        raise InputError(
            f"{objective!r} reads S, and a FairClassifier decides without it. "
            "Use CFB or FairEncoder."
        )
    return objective


def _device(name: str) -> str:
    if name not in ("auto", "cpu"):
        # Only PyTorch knows which GPUs there are.
        from fairneck.neural.devices import device_named

        device_named(name)
    return name
