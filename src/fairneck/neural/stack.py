"""A stack of encoders with their heads and decoders. A single model is a stack of one."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh, softplus

from fairneck.models.gaussian import LEAST_LOG_VARIANCE
from fairneck.neural.backbone import Backbone
from fairneck.neural.channel import Channel
from fairneck.neural.image_decoder import ImageDecoder
from fairneck.neural.layers import StackedMLP
from fairneck.neural.predictor import Outputs, Predictor
from fairneck.neural.rows import Batch

_CHUNK_ROWS = 4096
_ADVERSARY_WIDTH = 64
_FIRST_INPUT_NOISE = 0.1


@dataclass(frozen=True)
class Shape:
    """The sizes that the members of a stack share. A part that is None is not built."""

    n_inputs: int
    hidden: list[int]
    latent: int
    activation: str
    head_hidden: list[int]
    head: Outputs | None = None
    fair_head: Outputs | None = None
    decoder: Outputs | None = None
    n_prior_inputs: int = 0
    adversary: Outputs | None = None
    n_pseudo_inputs: int = 0
    noise: str = "gaussian"

    @property
    def n_inner(self) -> int:
        """How many standard normal draws a row takes inside the encoder, before those of the channel."""
        return {"gaussian": 0, "additive": self.n_inputs, "propagated": self.latent}[
            self.noise
        ]


class Stack(nn.Module):
    """Every parameter but the backbone's has the models on its first axis. Z is in units of the prior's scale."""

    def __init__(
        self, shape: Shape, seeds: Sequence[int], ceilings: Sequence[float]
    ) -> None:
        """`ceilings` cap each member's log-variance, so that eq. 5.21 holds by construction."""
        super().__init__()
        self.shape = shape
        self.ceilings = list(ceilings)
        # The variance of extra noise on each member's Z. It can only bring groups closer.
        self.blurs = [0.0] * len(ceilings)

        def seeds_of(part: int) -> list[int]:
            return [8 * seed + part for seed in seeds]

        def predictor(
            name: str, outputs: Outputs | None, hidden: list[int], part: int
        ) -> Predictor | None:
            return (
                None
                if outputs is None
                else Predictor(name, shape.latent, hidden, outputs, seeds_of(part))
            )

        first = shape.n_inputs + shape.n_inner * (shape.noise == "propagated")
        last = shape.latent * (1 if shape.n_inner else 2)
        self.encoder = StackedMLP(
            [first, *shape.hidden, last], seeds_of(0), shape.activation
        )
        if shape.n_inner:
            # A last noise, the same for every row, gives Z the density that a certificate needs.
            self.log_variance = nn.Parameter(
                torch.full((len(seeds), shape.latent, 1), -1.0)
            )
        if shape.noise == "additive":
            self.log_input_noise = nn.Parameter(
                torch.full((len(seeds), first, 1), math.log(_FIRST_INPUT_NOISE))
            )
        if shape.n_pseudo_inputs:
            generators = [
                torch.Generator("cpu").manual_seed(seed) for seed in seeds_of(6)
            ]
            self.pseudo_inputs = nn.Parameter(
                torch.stack(
                    [
                        torch.randn(first, shape.n_pseudo_inputs, generator=each) / 2
                        for each in generators
                    ]
                )
            )
        self.head = predictor("head", shape.head, shape.head_hidden, 1)
        self.fair_head = predictor("fair_head", shape.fair_head, shape.head_hidden, 2)
        self.decoder: Predictor | ImageDecoder | None
        if shape.decoder and shape.decoder.image_size:
            self.decoder = ImageDecoder(shape.latent, shape.decoder, seeds_of(3))
        else:
            self.decoder = predictor("decoder", shape.decoder, shape.hidden[::-1], 3)
        self.adversary = predictor("adversary", shape.adversary, [_ADVERSARY_WIDTH], 5)
        # Only while a backbone is fine-tuned, in a stack of one.
        self.backbone: Backbone | None = None
        self.prior = (
            StackedMLP([shape.n_prior_inputs, shape.latent], seeds_of(4))
            if shape.n_prior_inputs
            else None
        )

    def __len__(self) -> int:
        return len(self.ceilings)

    def inputs_of(self, batch: Batch) -> Tensor:
        """What the encoder reads of a batch, as (rows, features)."""
        if self.backbone is None:
            return batch["inputs"]
        return torch.cat([self.backbone(batch["pixels"]), batch["inputs"]], dim=1)

    def forward(self, inputs: Tensor, inner: Tensor | None = None) -> Channel:
        """`inputs` is (rows, features) and `inner` is (n_inner, rows). Without it, the inner noise is zero."""
        if self.shape.noise == "propagated":
            inner = (
                inputs.new_zeros(self.shape.n_inner, len(inputs))
                if inner is None
                else inner
            )
            inputs = torch.cat([inputs, inner.T], dim=1)
        elif self.shape.noise == "additive" and inner is not None:
            inputs = torch.addcmul(inputs.T, self.log_input_noise.exp(), inner)
        return self.channel_of(self.encoder(inputs))

    def vamp_prior(self) -> Channel:
        """The prior's components, as the rows of a channel."""
        return self.channel_of(self.encoder(self.pseudo_inputs))

    def channel_of(self, outputs: Tensor) -> Channel:
        """From the encoder's last layer."""
        mean, log_variance = (
            (outputs, self.log_variance.to(outputs.dtype).expand_as(outputs))
            if self.shape.n_inner
            else outputs.chunk(2, dim=1)
        )
        highest = max(self.ceilings)
        if min(self.ceilings) < 30:
            ceiling = outputs.new_tensor(self.ceilings)[:, None, None]
            log_variance = (log_variance - softplus(log_variance - ceiling)).minimum(
                ceiling
            )
        log_variance = hardtanh(log_variance, LEAST_LOG_VARIANCE, highest)
        if any(self.blurs):
            # Shrinking the blurred Z towards the prior's mean keeps it readable by the heads.
            blur = outputs.new_tensor(self.blurs)[:, None, None]
            return Channel(
                mean / (1 + blur), (log_variance.exp() + blur).log() - 2 * blur.log1p()
            )
        return Channel(mean, log_variance)

    @torch.no_grad()
    def encode(self, inputs: Tensor) -> Channel:
        """`forward` for any number of rows, without gradients."""
        parts = [self(chunk) for chunk in inputs.split(_CHUNK_ROWS)]
        return Channel(
            *(
                torch.cat(each, -1)
                for each in zip(*((p.mean, p.log_variance) for p in parts), strict=True)
            )
        )

    def member_parameters(self) -> list[Tensor]:
        return [
            values
            for name, values in self.named_parameters()
            if not name.startswith("backbone.")
        ]

    @torch.no_grad()
    def copy_from(self, other: "Stack", members: list[int], into: list[int]) -> None:
        for kept, current in zip(
            self.member_parameters(), other.member_parameters(), strict=True
        ):
            kept[into] = current[members]
        if members and self.backbone is not None and other.backbone is not None:
            self.backbone.load_state_dict(other.backbone.state_dict())

    def select(self, members: Sequence[int]) -> "Stack":
        """A new stack with copies of these members."""
        chosen = {
            id(values): nn.Parameter(values.detach()[list(members)])
            for values in self.member_parameters()
        }
        stack = copy.deepcopy(self, chosen)
        stack.ceilings = [self.ceilings[member] for member in members]
        stack.blurs = [self.blurs[member] for member in members]
        return stack
