"""Build the networks that a fitted model's images need, from its plain weights."""

from collections.abc import Callable
from typing import TypeVar

import torch

from fairneck.models.images import ImageReader, Painter, Weights
from fairneck.neural.backbone import Backbone
from fairneck.neural.image_decoder import ImageDecoder
from fairneck.neural.predictor import Outputs

Network = TypeVar("Network", bound=torch.nn.Module)


def thawed_backbone(reader: ImageReader) -> Backbone:
    return _filled(lambda: Backbone(reader.architecture), reader.weights)


def thawed_decoder(painter: Painter) -> ImageDecoder:
    outputs = Outputs(0, [], painter.n_given, painter.image_size)
    return _filled(lambda: ImageDecoder(painter.latent, outputs, [0]), painter.weights)


def _filled(build: Callable[[], Network], weights: Weights) -> Network:
    # Sizes are checked on a network with no storage, so that a file cannot ask for
    # more memory than it fills.
    with torch.device("meta"):
        wanted = {
            name: tuple(values.shape) for name, values in build().state_dict().items()
        }
    for name in wanted.keys() | weights.keys():
        found = weights[name].shape if name in weights else None
        if found != wanted.get(name):
            raise ValueError(
                f"{name} has the shape {found}, "
                f"but the network needs {wanted.get(name)}"
            )
    network = build()
    network.load_state_dict(
        {name: torch.tensor(values) for name, values in weights.items()}
    )
    return network
