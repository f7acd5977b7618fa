"""Where networks run."""

import torch

from fairneck.errors import InputError


def device_named(name: str) -> torch.device:
    choices = ["auto", "cpu"]
    if torch.cuda.is_available():
        choices.append("cuda")
        choices += [f"cuda:{at}" for at in range(torch.cuda.device_count())]
    if name not in choices:
        raise InputError(f"The device {name!r} is not available. Use one of {choices}.")
    if name == "auto":
        return torch.device("cuda" if "cuda" in choices else "cpu")
    return torch.device(name)
