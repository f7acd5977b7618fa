"""Load LightGBM so that it can share a process with PyTorch.

On macOS the two bring a copy of OpenMP each, and the one that is loaded second crashes
when it starts threads (LightGBM issue 6595, PyTorch issue 121101). So there PyTorch is
loaded first, and LightGBM keeps to one thread.
"""

import platform
from importlib import import_module
from types import ModuleType

from fairneck.errors import InputError


def load_lightgbm() -> ModuleType:
    """Call it where trees are fitted.

    A saved model then runs on a machine with no OpenMP of its own.
    """
    if _is_macos():
        import_module("torch")
    try:
        return import_module("lightgbm")
    except OSError as error:
        if _is_macos():
            raise InputError(
                "LightGBM cannot be loaded. On macOS it needs OpenMP. "
                "Run: brew install libomp"
            ) from error
        raise


def lightgbm_threads(wanted: int | None) -> int | None:
    """The threads that one LightGBM call may use. None leaves it to LightGBM."""
    return 1 if _is_macos() else wanted


def _is_macos() -> bool:
    return platform.system() == "Darwin"
