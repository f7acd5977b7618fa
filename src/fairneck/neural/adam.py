"""Fused Adam whose state can follow a shrinking stack. `torch.optim.Adam` also costs a second to import."""

import torch
from torch import Tensor

from fairneck.neural.stack import Stack


class Adam:
    def __init__(self, stack: Stack, decay: float, trunk_rate_share: float) -> None:
        self.decay, self.trunk_rate_share = decay, trunk_rate_share
        self.weights = stack.member_parameters()
        self.n_own = len(self.weights)
        self.weights += [] if stack.trunk is None else list(stack.trunk.parameters())
        self.means = [torch.zeros_like(values) for values in self.weights]
        self.squares = [torch.zeros_like(values) for values in self.weights]
        self.count, self.one = (
            self.weights[0].new_zeros(()),
            self.weights[0].new_ones(()),
        )

    def state(self) -> list[Tensor]:
        return [*self.means, *self.squares, self.count]

    def keep(self, stack: Stack, members: list[int]) -> None:
        self.weights = stack.member_parameters()
        self.means = [values[members] for values in self.means]
        self.squares = [values[members] for values in self.squares]

    def gradients(self, losses: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(
            losses.sum(), self.weights, materialize_grads=True
        )
        # The fused kernel walks memory, so a gradient must be laid out as its weight is.
        return [
            gradient
            if gradient.stride() == values.stride()
            else torch.empty_like(values).copy_(gradient)
            for values, gradient in zip(self.weights, gradients, strict=True)
        ]

    def step(self, gradients: list[Tensor], learning_rate: float) -> None:
        self.count += self.one
        self._update(slice(self.n_own), gradients, learning_rate)
        if len(gradients) > self.n_own:
            self._update(
                slice(self.n_own, None),
                gradients,
                learning_rate * self.trunk_rate_share,
            )

    def _update(self, part: slice, gradients: list[Tensor], rate: float) -> None:
        weights = self.weights[part]
        # The kernel itself: on a small model, the checks of `torch.optim` take three times as long.
        torch._fused_adam_(
            *(
                weights,
                gradients[part],
                self.means[part],
                self.squares[part],
                [],
                [self.count] * len(weights),
            ),
            amsgrad=False,
            beta1=0.9,
            beta2=self.decay,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
