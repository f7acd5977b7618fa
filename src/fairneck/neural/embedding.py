"""Embed each image once per backbone.

The results are kept in memory, and in the work folder if there is one.
"""

import secrets
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from fairneck.data.images import Pixels
from fairneck.data.sample import Sample
from fairneck.io.atomic import replacing
from fairneck.neural.backbone import RAW_PIXELS, Backbone
from fairneck.neural.devices import device_named
from fairneck.options import Options

# 512 MB holds the default backbone's embeddings of about 350,000 images.
_MEMORY_BYTES = 1 << 29
# A run that is stopped loses the work on at most this many images.
_SHARD_IMAGES = 8192

# Embeddings, by the backbone's digest followed by the image's identity.
_Cache = dict[bytes, NDArray[np.float32]]
_remembered: OrderedDict[bytes, NDArray[np.float32]] = OrderedDict()


def embedded(sample: Sample, backbone: Backbone, options: Options) -> Sample:
    """The sample with its images' embeddings as X."""
    assert sample.images is not None
    values = _embeddings(backbone, sample.images, options)
    return replace(sample, X=pd.DataFrame(values, index=sample.X.index, copy=False))


def _embeddings(
    backbone: Backbone, pixels: Pixels, options: Options
) -> NDArray[np.float32]:
    device = device_named(options.device)
    if backbone.architecture.name == RAW_PIXELS:
        return backbone.embed(pixels, device)
    keys = _keys(backbone, pixels.identity)
    found = {key: _remembered[key] for key in keys if key in _remembered}
    folder = None
    if options.work_dir is not None:
        folder = options.work_dir / f"embeddings-{backbone.digest.hex()}"
        if len(found) < len(set(keys)):
            found |= _read_shards(folder, backbone)
    # One row for each missing image, however often it occurs.
    row_of = {key: row for row, key in enumerate(keys) if key not in found}
    missing = np.array(list(row_of.values()), dtype=np.intp)
    for start in range(0, len(missing), _SHARD_IMAGES):
        some = pixels.take(missing[start : start + _SHARD_IMAGES])
        values = backbone.embed(some, device, options.progress)
        found |= zip(_keys(backbone, some.identity), values, strict=True)
        if folder is not None:
            _write_shard(folder, {"identity": some.identity, "values": values})
    _remember(keys, found)
    return np.stack([found[key] for key in keys])


def _keys(backbone: Backbone, identity: NDArray[np.uint32]) -> list[bytes]:
    return [backbone.digest + words.tobytes() for words in identity]


def _read_shards(folder: Path, backbone: Backbone) -> _Cache:
    found: _Cache = {}
    # A name with a leading dot is a draft.
    for path in folder.glob("[!.]*.safetensors"):
        shard = safetensors.numpy.load_file(path)
        found |= zip(_keys(backbone, shard["identity"]), shard["values"], strict=True)
    return found


def _write_shard(folder: Path, shard: dict[str, NDArray[Any]]) -> None:
    with replacing(folder / f"{secrets.token_hex(8)}.safetensors") as draft:
        safetensors.numpy.save_file(shard, draft)


def _remember(keys: list[bytes], found: _Cache) -> None:
    """Keep as many as there is room for, and forget the oldest."""
    room = _MEMORY_BYTES // found[keys[0]].nbytes
    _remembered.update((key, found[key]) for key in keys[:room])
    while len(_remembered) > room:
        _remembered.popitem(last=False)
