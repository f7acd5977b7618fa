"""From pixels to embeddings, through a timm network or unchanged."""

import hashlib
import json
import os
import warnings
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fairneck.data.images import MAX_SIZE, Pixels
from fairneck.errors import InputError
from fairneck.models.images import DEFAULT_BACKBONE, Architecture
from fairneck.neural import ranks
from fairneck.progress import counted

DEFAULT_SIZE = 126
RAW_PIXELS = "pixels"
_MOST_RAW_SIZE = 64


class Backbone(nn.Module):
    """Takes uint8 (images, size, size, 3), which is already the channels-last layout."""

    def __init__(
        self, architecture: Architecture, network: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = (network or _empty_network(architecture)).to(
            memory_format=torch.channels_last
        )
        # While it is fine-tuned under torchrun, each rank embeds its share of a batch.
        self.is_shared = False
        self.eval()

    @property
    def width(self) -> int:
        size = self.architecture.size
        with torch.no_grad():
            return int(self(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape[1])

    @property
    def is_transformer(self) -> bool:
        """Transformers lose their pretraining at learning rates that suit convolutional networks."""
        return any("attn" in name for name, _ in self.named_modules())

    @cached_property
    def digest(self) -> bytes:
        """Of the weights as they are when it is first read. Fine-tuning works on a fresh `Backbone`."""
        hashed = hashlib.sha256(repr(self.architecture).encode())
        for values in self.state_dict().values():
            hashed.update(values.numpy().tobytes())
        return hashed.digest()[:12]

    def forward(self, pixels: Tensor, mixed_precision: bool = True) -> Tensor:
        if self.is_shared:
            return ranks.in_shares(
                lambda share: self._features(share, mixed_precision), pixels
            )
        return self._features(pixels, mixed_precision)

    def _features(self, pixels: Tensor, mixed_precision: bool) -> Tensor:
        mean, scale = (
            torch.tensor(each, device=pixels.device)
            for each in (self.architecture.mean, self.architecture.scale)
        )
        values = (
            pixels.float() if len(mean) == 3 else pixels.float().mean(-1, keepdim=True)
        )
        values = (values / 255 - mean).div_(scale).permute(0, 3, 1, 2)
        halved = mixed_precision and _gains_from_bfloat16(pixels.device)
        with (
            torch.autocast(pixels.device.type, torch.bfloat16)
            if halved
            else nullcontext()
        ):
            embeddings: Tensor = self.network(values)
        return embeddings.float()

    @torch.no_grad()
    def embed(
        self, pixels: Pixels, device: torch.device, progress: bool = False
    ) -> NDArray[np.float32]:
        batch = (
            256 if device.type == "cuda" or self.architecture.name == RAW_PIXELS else 16
        )
        self.eval().to(device)
        try:
            parts = [
                self(
                    torch.from_numpy(pixels[at * batch : (at + 1) * batch]).to(device)
                ).cpu()
                for at in counted(
                    -(-len(pixels) // batch), "Embedding batches of images", progress
                )
            ]
        finally:
            self.cpu()
        return torch.cat(parts).numpy()

    def to_onnx(self, input_name: str, opset: int) -> Any:
        """The float32 network as an ONNX graph."""
        size = self.architecture.size
        with warnings.catch_warnings():
            # The exporter warns of its own deprecations, which a user can do nothing about.
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                self,
                (torch.zeros(2, size, size, 3, dtype=torch.uint8), False),
                input_names=[input_name],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, None),
                opset_version=opset,
                verbose=False,
            )
        assert program is not None
        return program.model_proto.graph


def pretrained(
    source_name: str | os.PathLike[str] | None, size: int | None, first: Any
) -> Backbone:
    """A timm model by name or from a folder, or "pixels". `first` is the first image, whose shape that one takes."""
    name = None if source_name is None else os.fspath(source_name)
    if size is not None and not 8 <= size <= (
        _MOST_RAW_SIZE if name == RAW_PIXELS else MAX_SIZE
    ):
        raise InputError(
            f"image_size must be from 8 to {MAX_SIZE} ({_MOST_RAW_SIZE} for raw pixels), not {size}."
        )
    if name == RAW_PIXELS:
        shape = getattr(first, "shape", (32, 32, 3))
        channels = 1 if len(shape) == 2 or 1 in shape else 3
        return Backbone(
            Architecture(
                name,
                {},
                size or min(shape[1], _MOST_RAW_SIZE),
                [0.0] * channels,
                [1.0] * channels,
            )
        )
    import timm  # Takes seconds, and tables never need it.

    name, size = (
        name or DEFAULT_BACKBONE,
        size or (DEFAULT_SIZE if name in (None, DEFAULT_BACKBONE) else None),
    )
    source = f"local-dir:{name}" if Path(name).is_dir() else name
    try:
        configuration: Any
        arguments: dict[str, Any] = {}
        if source != name:
            configuration = timm.create_model(source).pretrained_cfg
            arguments = (
                json.loads(Path(name, "config.json").read_bytes()).get("model_args")
                or {}
            )
        elif registered := timm.models.get_pretrained_cfg(name):
            configuration = registered.to_dict()
        else:
            raise ValueError("timm has no such model.")
        if configuration.get("fixed_input_size"):
            arguments["img_size"] = size = size or configuration["input_size"][-1]
        arguments.pop("num_classes", None)
        network = timm.create_model(source, pretrained=True, num_classes=0, **arguments)
        own: Any = network.pretrained_cfg
        backbone = Backbone(
            Architecture(
                own["architecture"],
                arguments,
                size or 128,
                list(own["mean"]),
                list(own["std"]),
            ),
            network,
        )
        if backbone.width < 1:
            raise ValueError("It has no features.")
    except (
        Exception
    ) as error:  # timm and the hub raise many kinds, and all mean the same to the user.
        raise InputError(
            f"The backbone {name!r} cannot be loaded{f' at {size} pixels' if size else ''}: {str(error)[:200]} Give a "
            "timm name such as resnet50.a1_in1k, or a folder with timm's config.json and model.safetensors."
        ) from error
    return backbone


def _empty_network(architecture: Architecture) -> nn.Module:
    if architecture.name == RAW_PIXELS:
        return nn.Flatten()
    import timm

    # timm would follow a hub address or a checkpoint path, and a model file must not make it.
    takes_paths = any(
        word in key
        for key in architecture.arguments
        for word in ("pretrained", "checkpoint", "cache")
    )
    if not timm.is_model(architecture.name) or takes_paths:
        raise ValueError(
            f"this timm has no architecture {architecture.name!r} with these arguments"
        )
    network: nn.Module = timm.create_model(
        architecture.name, pretrained=False, num_classes=0, **architecture.arguments
    )
    return network


def _gains_from_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
