"""The Rényi divergence from a diagonal Gaussian to a spherical one."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fairneck.errors import InputError


def renyi_divergence(mean: Any, log_variance: Any, alpha: Any, gamma: Any = 1.0) -> Any:
    """D_alpha(N(mean, diag exp(log_variance)) || N(0, gamma² I)) in nats, summed over the last axis.

    Gronowski's eq. 5.20, with D_0 = 0 and D_1 = KL. It is infinite where a variance breaks eq. 5.21.
    Tensors give a differentiable tensor; anything else gives a NumPy array.
    """
    if not isinstance(mean, Tensor):
        tensors = (
            torch.tensor(np.asarray(values) * 1.0) for values in (mean, log_variance)
        )
        return renyi_divergence(*tensors, alpha, gamma).numpy()  # type: ignore[call-arg]
    alpha, gamma = (
        torch.as_tensor(each, dtype=torch.float64, device=mean.device)
        for each in (alpha, gamma)
    )
    if not ((alpha >= 0) & alpha.isfinite()).all() or not (gamma > 0).all():
        raise InputError(
            f"alpha must be at least 0 and gamma above 0, not {alpha.tolist()} and {gamma.tolist()}."
        )
    gamma = gamma.to(mean.dtype)
    log_variance, orders = log_variance - 2 * gamma.log(), Orders.of(alpha, mean.dtype)
    mean, log_variance, _ = torch.broadcast_tensors(mean / gamma, log_variance, alpha)
    is_outside = (orders.alpha + orders.complement * log_variance.exp() <= 0).any(-1)
    return renyi_sums(mean, log_variance, orders, axis=-1).masked_fill(
        is_outside, math.inf
    )


@dataclass(frozen=True)
class Orders:
    """`half` is zero where alpha is. Constants are tensors here, since a Python number is converted at each use."""

    alpha: Tensor
    complement: Tensor
    half: Tensor
    one: Tensor

    @classmethod
    def of(cls, alpha: Tensor, dtype: torch.dtype) -> Self:
        """The difference is taken in the caller's precision, where it is still exact."""
        return cls(
            *(
                each.to(dtype)
                for each in (alpha, 1 - alpha, (alpha > 0) / 2, alpha.new_ones(()))
            )
        )


def log_variance_ceiling(alpha: float) -> float:
    """A log-variance, relative to the prior's, that is safely inside eq. 5.21."""
    return math.log(alpha / (alpha - 1)) - 0.02 if alpha > 1 else 30.0


def renyi_sums(mean: Tensor, log_variance: Tensor, orders: Orders, axis: int) -> Tensor:
    """The divergence to N(0, I), with the dimensions on `axis`. The variance must be within eq. 5.21."""
    sums: Tensor = _Renyi.apply(mean, log_variance, orders, axis)
    return sums


class _Renyi(torch.autograd.Function):
    """Eq. 5.20 rearranged so that neither value nor gradient cancels near alpha = 1 or alpha = 0."""

    @staticmethod
    def forward(
        context: Any, mean: Tensor, log_variance: Tensor, orders: Orders, axis: int
    ) -> Tensor:
        excess = log_variance.exp()
        blend = torch.addcmul(orders.alpha, orders.complement, excess)
        excess -= orders.one
        share = orders.alpha / blend
        slope = share * mean
        square = slope * mean
        # log(blend) / (1 - alpha) is excess times this ratio, which is smooth and tends to 1 at alpha = 1.
        ratio = blend.log().div_(blend.sub_(orders.one)).nan_to_num_(nan=1)
        terms = (
            torch.addcmul(square, ratio, excess).sub_(log_variance).mul_(orders.half)
        )
        context.save_for_backward(
            slope, square.neg_().lerp_(excess, share).mul_(orders.half)
        )
        context.axis = axis
        return terms.sum(axis)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "The Rényi divergence has no second derivative here."
            )
        (by_mean, by_log_variance), upstream = (
            context.saved_tensors,
            upstream.unsqueeze(context.axis),
        )
        return upstream * by_mean, upstream * by_log_variance, None, None
