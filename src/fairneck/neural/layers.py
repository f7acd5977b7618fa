"""Layers that hold many models' weights. Activations are (models, features, rows)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}


class StackedMLP(nn.Module):
    """One perceptron per seed. A member's first weights depend on its seed alone."""

    def __init__(
        self, widths: Sequence[int], seeds: Sequence[int], activation: str = "relu"
    ) -> None:
        super().__init__()
        self.activation = activation
        self.n_layers = len(widths) - 1
        generators = [torch.Generator("cpu").manual_seed(seed) for seed in seeds]
        for layer, (n_inputs, n_outputs) in enumerate(pairwise(widths)):
            weight, bias = _first_weights(n_inputs, n_outputs, generators)
            self.register_parameter(f"weight{layer}", nn.Parameter(weight))
            self.register_parameter(f"bias{layer}", nn.Parameter(bias))

    def forward(self, values: Tensor) -> Tensor:
        """`values` is (models, features, rows), or (rows, features) for all models."""
        values = self._layer(0, values)
        for layer in range(1, self.n_layers):
            values = self._layer(layer, _ACTIVATIONS[self.activation](values))
        return values

    def _layer(self, layer: int, values: Tensor) -> Tensor:
        weight: Tensor = getattr(self, f"weight{layer}").to(values.dtype)
        bias: Tensor = getattr(self, f"bias{layer}").to(values.dtype)
        if values.ndim == 3:
            return torch.baddbmm(bias, weight, values)
        if len(weight) == 1:
            return torch.baddbmm(bias, weight, values.T[None])
        # With rows that all models share, PyTorch makes this one wide product.
        return (weight @ values.T).add_(bias)


def _first_weights(
    n_inputs: int, n_outputs: int, generators: Sequence[torch.Generator]
) -> tuple[Tensor, Tensor]:
    """Weights and biases, uniform within 1 / sqrt(n_inputs) as in `nn.Linear`."""
    weight = torch.empty(len(generators), n_outputs, n_inputs)
    bias = torch.empty(len(generators), n_outputs, 1)
    # On the meta device only sizes are wanted, and arithmetic would load the compiler.
    if weight.is_meta:
        return weight, bias
    for member, generator in enumerate(generators):
        draws = torch.rand(n_outputs, n_inputs + 1, generator=generator)
        values = (2 * draws - 1) / n_inputs**0.5
        bias[member] = values[:, :1]
        weight[member] = values[:, 1:]
    return weight, bias
