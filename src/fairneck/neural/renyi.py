"""The Rényi divergence from a diagonal Gaussian to a spherical one."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fairneck.errors import InputError

# The cap where eq. 5.21 sets none. It keeps the variance far from overflowing float32.
LARGEST_LOG_VARIANCE = 30.0
# The divergence is infinite at the bound of eq. 5.21, so variances stay 2% short of it.
_CLEARANCE = 0.02


def renyi_divergence(mean: Any, log_variance: Any, alpha: Any, gamma: Any = 1.0) -> Any:
    """The Rényi divergence from a diagonal Gaussian to N(0, gamma² I), in nats.

    This is Gronowski's eq. 5.20, the compression term of `RFIB`.

    Parameters
    ----------
    mean, log_variance : array-like or Tensor of shape (..., dimensions)
        The diagonal Gaussian.
    alpha : float or array-like
        The order, of at least 0. Order 1 is the KL divergence, and order 0 gives 0.
    gamma : float or array-like, default=1.0
        The standard deviation of the spherical Gaussian.

    Returns
    -------
    ndarray or Tensor of shape (...)
        The sum over the dimensions, which is infinite where a variance breaks
        eq. 5.21. If `mean` is a tensor, so is the result, and it has a gradient.

    Examples
    --------
    >>> import fairneck as fn
    >>> fn.renyi_divergence([[2.0, 0.0]], [[0.0, 0.0]], alpha=0.5)
    array([1.])
    """
    if not isinstance(mean, Tensor):
        # The product makes whole numbers floats, and leaves float32 as it is.
        mean = torch.tensor(np.asarray(mean) * 1.0)
        log_variance = torch.tensor(np.asarray(log_variance) * 1.0)
        return renyi_divergence(mean, log_variance, alpha, gamma).numpy()
    alpha = torch.as_tensor(alpha, dtype=torch.float64, device=mean.device)
    gamma = torch.as_tensor(gamma, dtype=torch.float64, device=mean.device)
    if not ((alpha >= 0) & alpha.isfinite()).all() or not (gamma > 0).all():
        raise InputError(
            "alpha must be at least 0 and gamma above 0, "
            f"not {alpha.tolist()} and {gamma.tolist()}."
        )
    orders = Orders.of(alpha, mean.dtype)
    gamma = gamma.to(mean.dtype)
    mean, log_variance, _ = torch.broadcast_tensors(
        mean / gamma, log_variance - 2 * gamma.log(), alpha
    )
    is_outside = (orders.alpha + orders.complement * log_variance.exp() <= 0).any(-1)
    sums = renyi_sums(mean, log_variance, orders, axis=-1)
    return sums.masked_fill(is_outside, math.inf)


@dataclass(frozen=True)
class Orders:
    """Alpha and the formula's constants. `half` is zero where alpha is.

    The constants are tensors, since a Python number is converted at each use.
    """

    alpha: Tensor
    complement: Tensor
    half: Tensor
    one: Tensor

    @classmethod
    def of(cls, alpha: Tensor, dtype: torch.dtype) -> Self:
        """1 - alpha is taken in the caller's precision, where it is still exact."""
        return cls(
            alpha=alpha.to(dtype),
            complement=(1 - alpha).to(dtype),
            half=((alpha > 0) / 2).to(dtype),
            one=alpha.new_ones((), dtype=dtype),
        )


def log_variance_ceiling(alpha: float) -> float:
    """A log-variance, relative to the prior's, that is safely inside eq. 5.21."""
    if alpha <= 1:
        return LARGEST_LOG_VARIANCE
    return math.log(alpha / (alpha - 1)) - _CLEARANCE


def renyi_sums(mean: Tensor, log_variance: Tensor, orders: Orders, axis: int) -> Tensor:
    """The divergence to N(0, I), summed over `axis`. Variances must obey eq. 5.21."""
    sums: Tensor = _Renyi.apply(mean, log_variance, orders, axis)
    return sums


class _Renyi(torch.autograd.Function):
    """Eq. 5.20, arranged so that no value or gradient cancels near alpha 0 or 1."""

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
        # log(blend) / (1 - alpha) is `excess` times this ratio, which is smooth and
        # tends to 1 at alpha = 1.
        ratio = blend.log().div_(blend.sub_(orders.one)).nan_to_num_(nan=1)
        terms = torch.addcmul(square, ratio, excess)
        terms.sub_(log_variance).mul_(orders.half)
        by_log_variance = square.neg_().lerp_(excess, share).mul_(orders.half)
        context.save_for_backward(slope, by_log_variance)
        context.axis = axis
        return terms.sum(axis)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "The Rényi divergence has no second derivative here."
            )
        by_mean, by_log_variance = context.saved_tensors
        upstream = upstream.unsqueeze(context.axis)
        return upstream * by_mean, upstream * by_log_variance, None, None
