"""The state of training in a file, so that a run that was stopped can resume."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fairneck.io.atomic import replacing


def save(path: Path, state: list[Tensor], generator: torch.Generator) -> None:
    tensors = [generator.get_state(), *state]
    numbered = {str(at): values.contiguous() for at, values in enumerate(tensors)}
    with replacing(path) as draft:
        safetensors.torch.save_file(numbered, draft)


def read(path: Path | None) -> dict[str, Tensor] | None:
    if path is None or not path.exists():
        return None
    # Read and not mapped, since Windows will neither replace nor delete a mapped file.
    return safetensors.torch.load(path.read_bytes())


def restore(
    saved: dict[str, Tensor], state: list[Tensor], generator: torch.Generator
) -> None:
    """Overwrite `state` and `generator` with what `save` was given."""
    generator.set_state(saved["0"])
    for at, values in enumerate(state, start=1):
        values.copy_(saved[str(at)])
