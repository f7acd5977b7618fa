"""The model file: safetensors arrays, with versioned JSON in the header. docs/deploying.md describes it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from fairneck.certificates.certificate import Certificate
from fairneck.data.overlap import Sketch
from fairneck.data.roles import Roles
from fairneck.data.schema import Schema
from fairneck.errors import InputError
from fairneck.estimators.codec import Arrays, decode, encode
from fairneck.maths.margins import Floats
from fairneck.networks.model import Encoder, Probe, Rule
from fairneck.neural.backbone import Backbone
from fairneck.objectives import settings
from fairneck.objectives.budget import Budget

FORMAT_VERSION = 2
MAX_BYTES = 8 << 30
_OBJECTIVES: dict[str, Any] = {
    "Budget": Budget,
    **{each.__name__: each for each in settings.METHODS},
}


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`. `seed` governed training and evaluation; release noise never uses it.

    `id_column` is None if fit had no ids, and empty if they had no name.
    """

    schema: Schema
    roles: Roles
    model: Encoder | Probe | Rule
    backbone: Backbone | None
    fingerprint: str
    id_column: str | None
    image_column: str
    certificate: Certificate | None
    sketch: Sketch
    seed: int
    rows: dict[str, int]
    collapsed: bool
    history: dict[str, Floats]


@dataclass(frozen=True)
class Contents:
    parameters: dict[str, Any]
    fitted: Fitted


def fingerprint(*parts: Any) -> str:
    arrays: Arrays = {}
    return _digest(json.dumps(encode(parts, arrays)), arrays)


def to_bytes(contents: Contents) -> bytes:
    arrays: Arrays = {}
    text = json.dumps(encode(contents, arrays))
    header = {
        "format": "fairneck",
        "version": str(FORMAT_VERSION),
        "model": text,
        "sha256": _digest(text, arrays),
    }
    return safetensors.numpy.save(arrays, header)


def read(path: Path) -> Contents:
    if not path.is_file():
        raise InputError(
            f"{path} is not a file. Give the path of a model.fairneck file."
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES >> 30} GB, more than any fairneck model. Check the path."
        )
    with blaming(path), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != "fairneck":
            raise ValueError("it has no fairneck header")
        version = int(header["version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this fairneck reads up to {FORMAT_VERSION}. Upgrade fairneck."
        )
    with blaming(path):
        arrays = safetensors.numpy.load_file(path)
        if _digest(header["model"], arrays) != header["sha256"]:
            raise ValueError("its checksum does not match")
        contents: Contents = decode(
            json.loads(
                header["model"], object_hook=_upgraded if version == 1 else None
            ),
            Contents,
            arrays,
        )
        contents.parameters["objective"] = _objective(contents.parameters["objective"])
    return contents


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a file is taken in, the file is the cause."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a fairneck model: {str(error)[:300]}. Copy it anew, or fit again."
        ) from error


def _upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 told True from 1."""
    name = {"Column": "categories", "Variable": "keys"}.get(record.get("type", ""))
    if name and not {"0", "1"} & set(record[name]):
        record[name] = [
            {"true": "1", "false": "0"}.get(key, key) for key in record[name]
        ]
    return record


def _objective(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return _OBJECTIVES[data.pop("type")](
        **{name: _objective(value) for name, value in data.items()}
    )


def _digest(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(arrays.items()):
        digest.update(f"{name}{values.dtype.name}{values.shape}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()
