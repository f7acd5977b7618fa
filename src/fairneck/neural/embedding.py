"""Embed each image once per backbone: the results are kept in memory, and in the work folder if there is one."""

import secrets
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from numpy.typing import NDArray

from fairneck.data.images import Pixels
from fairneck.data.sample import Sample
from fairneck.io.atomic import replacing
from fairneck.neural.backbone import RAW_PIXELS, Backbone
from fairneck.neural.devices import device_named
from fairneck.options import Options

_MEMORY_BYTES = 1 << 29
_SHARD_IMAGES = 8192
_remembered: OrderedDict[bytes, NDArray[np.float32]] = OrderedDict()


def embedded(sample: Sample, backbone: Backbone, options: Options) -> Sample:
    """The sample with its images' embeddings as X."""
    assert sample.images is not None
    values = _embeddings(
        backbone,
        sample.images,
        device_named(options.device),
        options.work_dir,
        options.progress,
    )
    return replace(sample, X=pd.DataFrame(values, index=sample.X.index, copy=False))


def _embeddings(
    backbone: Backbone,
    pixels: Pixels,
    device: torch.device,
    folder: Path | None,
    progress: bool,
) -> NDArray[np.float32]:
    if backbone.architecture.name == RAW_PIXELS:
        return backbone.embed(pixels, device)
    model = backbone.digest
    keys = [model + words.tobytes() for words in pixels.identity]
    found = {key: _remembered[key] for key in keys if key in _remembered}
    shards = None if folder is None else folder / f"embeddings-{model.hex()}"
    for path in (
        shards.glob("[!.]*.safetensors")
        if shards and len(found) < len(set(keys))
        else ()
    ):
        shard = safetensors.numpy.load_file(path)
        found |= {
            model + words.tobytes(): values
            for words, values in zip(shard["identity"], shard["values"], strict=True)
        }
    missing = np.array(
        list({key: row for row, key in enumerate(keys) if key not in found}.values()),
        dtype=np.intp,
    )
    for start in range(0, len(missing), _SHARD_IMAGES):
        rows = missing[start : start + _SHARD_IMAGES]
        values = backbone.embed(pixels.take(rows), device, progress)
        found |= {
            keys[row]: embedding for row, embedding in zip(rows, values, strict=True)
        }
        if shards:
            with replacing(shards / f"{secrets.token_hex(8)}.safetensors") as draft:
                safetensors.numpy.save_file(
                    {"identity": pixels.identity[rows], "values": values}, draft
                )
    result = np.stack([found[key] for key in keys])
    room = _MEMORY_BYTES // result[0].nbytes
    _remembered.update((key, found[key]) for key in keys[:room])
    while len(_remembered) > room:
        _remembered.popitem(last=False)
    return result
