"""The model file: safetensors arrays, with versioned JSON records in the header.

docs/deploying.md describes it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from fairneck.data.schema import Table
from fairneck.errors import InputError
from fairneck.models.fitted import Fitted, sensitive_input
from fairneck.models.migration import Arrays, from_format_1
from fairneck.models.noise import seeded_noise
from fairneck.models.own.attaching import own_score
from fairneck.models.records.conversion import from_record, to_record
from fairneck.models.records.file import FileRecord

FORMAT_VERSION = 2
# Far above any backbone, so that a wrong path is refused before it fills the memory.
MAX_BYTES = 8 << 30
# Enough different rows to reach each of a scorer's folds.
_TRIAL_ROWS = 128


@dataclass(frozen=True)
class Contents:
    """`parameters` are the estimator's settings, in the types of JSON."""

    parameters: dict[str, Any]
    fitted: Fitted


def fingerprint(*parts: Any) -> str:
    """SHA-256 of some parts of a model."""
    return checksum(*_encoded(to_record(list(parts))))


def to_bytes(contents: Contents) -> bytes:
    text, arrays = _encoded(FileRecord(contents.parameters, to_record(contents.fitted)))
    header = {
        "format": "fairneck",
        "version": str(FORMAT_VERSION),
        "model": text,
        "sha256": checksum(text, arrays),
    }
    return safetensors.numpy.save(arrays, header)


def read(path: Path) -> Contents:
    if not path.is_file():
        raise InputError(
            f"{path} is not a file. Give the path of a model.fairneck file."
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES >> 30} GB, more than any fairneck model. Check "
            "the path."
        )
    with blaming(path), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != "fairneck":
            raise ValueError("it has no fairneck header")
        version = int(header["version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this fairneck reads up to "
            f"{FORMAT_VERSION}. Upgrade fairneck."
        )
    with blaming(path):
        arrays = safetensors.numpy.load_file(path)
        if checksum(header["model"], arrays) != header["sha256"]:
            raise ValueError("its checksum does not match")
        text = header["model"]
        is_old = version == 1
        data = from_format_1(text, arrays) if is_old else msgspec.json.decode(text)
        record = msgspec.convert(data, FileRecord, dec_hook=lambda _, key: arrays[key])
        fitted: Fitted = from_record(record.fitted)
        _try_out(fitted)
    return Contents(record.parameters, fitted)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a file is taken in, the file is the cause."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a fairneck model: {str(error)[:300]}. Copy "
            "it anew, or fit again."
        ) from error


def checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(arrays.items()):
        digest.update(f"{name}{values.dtype.name}{values.shape}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def _encoded(record: Any) -> tuple[str, Arrays]:
    arrays: Arrays = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(
                f"A model file cannot hold the setting {value!r}. Give it as a number, "
                "a text or a list."
            )
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return key

    return msgspec.json.encode(record, enc_hook=encode).decode(), arrays


def _try_out(fitted: Fitted) -> None:
    """Answer made-up rows, so that parts which do not fit fail here and not in use."""
    fitted.reader.check()
    if fitted.painter is not None:
        _ = fitted.painter.decoder
    schema = fitted.schema
    model = fitted.model
    rng = np.random.default_rng(0)
    sensitive = None
    if attribute := fitted.roles.sensitive:
        first_group = pd.DataFrame(attribute.examples()[:1] * _TRIAL_ROWS)
        sensitive = sensitive_input(model, attribute, first_group)
    own_scores = None
    if own := own_score(model):
        own_scores = rng.random((_TRIAL_ROWS, 1, len(own.calibrations)))
    table = Table(
        rng.standard_normal((_TRIAL_ROWS, len(schema.numbers)), dtype=np.float32),
        rng.integers(
            schema.class_counts,
            size=(_TRIAL_ROWS, len(schema.categories)),
            dtype=np.int32,
        ),
        sensitive=sensitive,
        own_scores=own_scores,
    )
    with np.errstate(all="ignore"):
        answers = model.apply(table, seeded_noise(rng))
    if not np.isfinite(answers).all():
        raise ValueError("its answers are not numbers")
    if fitted.decoder is not None:
        fitted.decoder(answers.astype(np.float64), seeded_noise(rng))
    if model.decides and answers.shape[1] != len(fitted.classes):
        raise ValueError("the answers do not match the classes")
