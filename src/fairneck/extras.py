"""Optional dependencies."""

from importlib.util import find_spec

from fairneck.errors import InputError

_MODULES = {"excel": ["python_calamine"], "onnx": ["onnx", "onnxscript"]}


def require(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(f'{purpose} needs an optional extra. In a clone of fairneck, run: pip install ".[{extra}]"')
