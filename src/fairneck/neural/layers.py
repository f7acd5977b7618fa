"""Layers that hold many models' weights. Activations are (models, features, rows)."""

import platform
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}
# PyTorch sends float32 products to MKL, which runs at half of oneDNN's speed on AMD processors.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in (
    "x86_64",
    "AMD64",
)
_WORTH_ONEDNN = 1 << 22


def _times_transpose(left: Tensor, right: Tensor) -> Tensor:
    if (
        _HAS_ONEDNN
        and left.is_cpu
        and left.dtype == torch.float32
        and left.numel() * len(right) > _WORTH_ONEDNN
    ):
        # It is a hundred times slower on rows with gaps between them.
        right = right if right.T.is_contiguous() else right.contiguous()
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            left.contiguous(), right, None, "none", [], ""
        )
        return product
    return left @ right.T


class _WideProduct(torch.autograd.Function):
    """The first layer of every model at once, as one product with the rows that they share."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
        context.save_for_backward(weight, rows)
        # oneDNN is faster on the transposed rows, which are cheap to copy beside a stack's weights.
        right = (
            rows.T.contiguous().T
            if weight.shape[0] * weight.shape[1] > 8 * rows.shape[0]
            else rows
        )
        # Detached, the result no longer counts as a view, and an activation may overwrite it.
        return (
            _times_transpose(weight.flatten(0, 1), right)
            .view(*weight.shape[:2], -1)
            .add_(bias)
            .detach()
        )

    @staticmethod
    def backward(
        context: Any, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        weight, rows = context.saved_tensors
        wide = upstream.flatten(0, 1)
        by_rows = wide.T @ weight.flatten(0, 1) if context.needs_input_grad[2] else None
        return (
            _times_transpose(wide, rows.T).view_as(weight),
            upstream.sum(-1, keepdim=True),
            by_rows,
        )


class StackedMLP(nn.Module):
    """One perceptron per seed. A member's first weights depend on its seed alone, not on the stack."""

    def __init__(
        self, widths: Sequence[int], seeds: Sequence[int], activation: str = "relu"
    ) -> None:
        super().__init__()
        self.activation = activation
        self.n_layers = len(widths) - 1
        generators = [torch.Generator("cpu").manual_seed(seed) for seed in seeds]
        for layer, (inputs, outputs) in enumerate(pairwise(widths)):
            weight, bias = (
                torch.empty(len(seeds), outputs, inputs),
                torch.empty(len(seeds), outputs, 1),
            )
            # On the meta device only sizes are wanted, and any arithmetic would load PyTorch's compiler.
            for member, generator in enumerate([] if weight.is_meta else generators):
                values = (
                    2 * torch.rand(outputs, inputs + 1, generator=generator) - 1
                ) / inputs**0.5
                weight[member], bias[member] = values[:, 1:], values[:, :1]
            self.register_parameter(f"weight{layer}", nn.Parameter(weight))
            self.register_parameter(f"bias{layer}", nn.Parameter(bias))

    def forward(self, values: Tensor) -> Tensor:
        """`values` is (models, features, rows), or (rows, features) if all models read the same."""
        return self.after_first(self._layer(0, values))

    def after_first(self, values: Tensor) -> Tensor:
        """From the first layer's output, before its activation."""
        for layer in range(1, self.n_layers):
            values = self._layer(layer, ACTIVATIONS[self.activation](values))
        return values

    def _layer(self, layer: int, values: Tensor) -> Tensor:
        weight, bias = getattr(self, f"weight{layer}"), getattr(self, f"bias{layer}")
        if weight.dtype != values.dtype:
            weight, bias = weight.to(values.dtype), bias.to(values.dtype)
        if values.ndim == 3:
            return torch.baddbmm(bias, weight, values)
        if weight.shape[0] == 1 and weight.numel() * values.shape[0] <= _WORTH_ONEDNN:
            return torch.baddbmm(bias, weight, values.T[None])
        product: Tensor = _WideProduct.apply(weight, bias, values)
        return product
