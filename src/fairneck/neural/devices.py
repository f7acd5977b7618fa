"""Where networks run."""

import torch

from fairneck.errors import InputError


def device_named(name: str) -> torch.device:
    gpus = []
    if torch.cuda.is_available():
        gpus = ["cuda", *(f"cuda:{at}" for at in range(torch.cuda.device_count()))]
    if name not in ("auto", "cpu", *gpus):
        raise InputError(
            f"The device {name!r} is not available. Use one of {['auto', 'cpu', *gpus]}."
        )
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    return torch.device(name)
