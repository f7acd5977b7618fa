"""How many members of a stack fit in the memory at hand."""

from pathlib import Path

import psutil
import torch

from fairneck.errors import InputError
from fairneck.neural.compression import INNER_DRAWS
from fairneck.neural.stack import Shape, Stack

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# The weights, their gradient, Adam's two moments, the best weights so far, and a copy while the stack shrinks.
_WEIGHT_COPIES = 6
_ACTIVATION_COPIES = 4
_EVALUATION_ROWS = 2048


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    free = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return (
        min(free, int(limit) - int(psutil.Process().memory_info().rss))
        if limit.isdigit()
        else free
    )


def members_that_fit(shape: Shape, batch_size: int, device: torch.device) -> int:
    """In half of the free memory, and at least one."""
    with torch.device("meta"):
        weights = dict(Stack(shape, [0], [0]).named_parameters())
    n_weights = sum(values.numel() for values in weights.values())
    per_row = shape.n_inner + sum(
        values.numel() for name, values in weights.items() if "bias" in name
    )
    n_values = (
        per_row
        * (INNER_DRAWS if shape.n_inner else 1)
        * max(batch_size, _EVALUATION_ROWS)
    )
    n_pixels = 3 * shape.decoder.image_size**2 * batch_size if shape.decoder else 0
    needed, free = (
        4
        * (_WEIGHT_COPIES * n_weights + _ACTIVATION_COPIES * (n_values + 2 * n_pixels)),
        free_bytes(device),
    )
    if 4 * _WEIGHT_COPIES * n_weights > free:
        raise InputError(
            f"One model with {n_weights:,} weights needs about {needed / 2**30:.1f} GB to train, and "
            f"{free / 2**30:.1f} GB "
            "are free. Use smaller hidden layers, or fewer columns."
        )
    return max(1, free // 2 // needed)
