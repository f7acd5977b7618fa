"""A second device for machines with no GPU. It computes on the CPU.

Like a GPU, it refuses to mix its tensors with the host's, or to hand them to NumPy. So
it finds a tensor on the wrong device. It says nothing of CUDA's kernels or their speed.

PyTorch documents this way to extend it, but keeps the two names for it private.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# The one other device that every build of PyTorch knows.
DEVICE = torch.device("meta")
_COPIES = {"_to_copy", "copy_"}
# A GPU accepts positions from the host here.
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class _Away(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        away = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=DEVICE
        )
        away.held = values
        return away

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), named=None):
        raise AssertionError("A tensor has outlived the stand-in device.")


class _FromPython(TorchFunctionMode):
    """PyTorch would drop Python's numbers on their way to the meta device."""

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = named or {}
        name = function.__name__
        if name in ("tensor", "as_tensor") and named.get("device") == DEVICE:
            return function(*arguments, **named | {"device": "cpu"}).to(DEVICE)
        is_away = bool(arguments) and isinstance(arguments[0], _Away)
        if is_away and name == "new_tensor":
            return torch.tensor(arguments[1]).to(arguments[0])
        if is_away and name in ("__getitem__", "__setitem__"):
            tensor, index, *values = arguments
            if isinstance(index, list):
                return function(tensor, torch.tensor(index, dtype=torch.long), *values)
        return function(*arguments, **named)


class _Computing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        named = dict(named or {})
        name = operation.__name__.split(".")[0]
        given = [
            each for each in tree_leaves((arguments, named)) if torch.is_tensor(each)
        ]
        away = [each for each in given if isinstance(each, _Away)]
        ends_away = (named.get("device") or (DEVICE if away else None)) == DEVICE
        if not away and not ends_away:
            return operation(*arguments, **named)
        at_home = [each for each in given if not isinstance(each, _Away) and each.ndim]
        if at_home and name not in _COPIES | _INDEXING:
            raise RuntimeError(f"{operation} was given tensors on two devices.")
        if name in _INDEXING and not isinstance(arguments[0], _Away):
            raise RuntimeError("A tensor on the host has positions on the device.")
        if at_home or not ends_away or name == "_local_scalar_dense":
            self.counts["transfers"] += 1
        elif not operation.is_view:
            self.counts["operations"] += 1
        if "device" in named:
            named["device"] = torch.device("cpu")
        held, held_named = tree_map_only(
            _Away, lambda each: each.held, (arguments, named)
        )
        result = operation(*held, **held_named)
        if name.endswith("_") and torch.is_tensor(result):
            return arguments[0]
        return tree_map_only(torch.Tensor, _Away, result) if ends_away else result


@contextmanager
def stand_in_device():
    """Counts the device's "operations", and the "transfers" that a host waits for."""
    with _FromPython(), _Computing() as computing:
        yield computing.counts
