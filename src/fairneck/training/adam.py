"""Fused Adam whose state can follow a shrinking stack. `torch.optim.Adam` also costs a second to import."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from fairneck.networks.stack import Stack


class Adam:
    def __init__(self, stack: Stack, decay: float, trunk_rate_share: float) -> None:
        self.decay, self.trunk_rate_share = decay, trunk_rate_share
        self.weights = stack.member_parameters()
        self.n_own = len(self.weights)
        self.weights += [] if stack.trunk is None else list(stack.trunk.parameters())
        self.means = [torch.zeros_like(values) for values in self.weights]
        self.squares = [torch.zeros_like(values) for values in self.weights]
        self.steps = [values.new_zeros(()) for values in self.weights]

    def state(self) -> list[Tensor]:
        return [*self.means, *self.squares, *self.steps]

    def keep(self, stack: Stack, members: list[int]) -> None:
        self.weights = stack.member_parameters()
        self.means = [values[members] for values in self.means]
        self.squares = [values[members] for values in self.squares]

    def step(self, losses: Tensor, learning_rate: float) -> None:
        gradients = torch.autograd.grad(losses.sum(), self.weights, materialize_grads=True)
        with torch.no_grad():
            # The fused kernel walks memory, so a gradient must be laid out as its weight is.
            aligned = [
                gradient if gradient.stride() == values.stride() else torch.empty_like(values).copy_(gradient)
                for values, gradient in zip(self.weights, gradients, strict=True)
            ]
            self._update(slice(self.n_own), aligned, learning_rate)
            if len(aligned) > self.n_own:
                self._update(slice(self.n_own, None), aligned, learning_rate * self.trunk_rate_share)

    def _update(self, part: slice, gradients: list[Tensor], rate: float) -> None:
        adam(
            *(self.weights[part], gradients[part], self.means[part], self.squares[part], [], self.steps[part]),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.decay,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
