"""Optional dependencies."""

from importlib.util import find_spec

from fairneck.errors import InputError

_MODULES = {
    "dask": ["distributed"],
    "excel": ["python_calamine"],
    "onnx": ["onnx", "onnxscript"],
    "umap": ["umap"],
}


def require(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(
            f"{purpose} needs an optional extra. In a clone of fairneck, run: "
            f'pip install ".[{extra}]"'
        )
