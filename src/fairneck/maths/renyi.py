"""The Rényi divergence from a diagonal Gaussian to a spherical one."""

import math
from typing import Any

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
        tensors = (torch.tensor(np.asarray(values) * 1.0) for values in (mean, log_variance))
        return renyi_divergence(*tensors, alpha, gamma).numpy()  # type: ignore[call-arg]
    alpha, gamma = (torch.as_tensor(each, dtype=torch.float64, device=mean.device) for each in (alpha, gamma))
    if not ((alpha >= 0) & alpha.isfinite()).all() or not (gamma > 0).all():
        raise InputError(f"alpha must be at least 0 and gamma above 0, not {alpha.tolist()} and {gamma.tolist()}.")
    gamma = gamma.to(mean.dtype)
    terms = renyi_terms(mean / gamma, log_variance - 2 * gamma.log(), *orders(alpha, mean.dtype))
    return terms.sum(-1)


def orders(alpha: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """alpha and 1 - alpha. The difference is taken in the caller's precision, where it is still exact."""
    return alpha.to(dtype), (1 - alpha).to(dtype)


def log_variance_ceiling(alpha: float) -> float:
    """A log-variance, relative to the prior's, that is safely inside eq. 5.21."""
    return math.log(alpha / (alpha - 1)) - 0.02 if alpha > 1 else 30.0


def renyi_terms(mean: Tensor, log_variance: Tensor, alpha: Tensor, complement: Tensor) -> Tensor:
    """Each dimension's divergence to N(0, 1)."""
    terms: Tensor = _Renyi.apply(mean, log_variance, alpha, complement)
    return terms


class _Renyi(torch.autograd.Function):
    """Eq. 5.20 rearranged so that neither value nor gradient cancels near alpha = 1 or alpha = 0."""

    @staticmethod
    def forward(context: Any, mean: Tensor, log_variance: Tensor, alpha: Tensor, complement: Tensor) -> Tensor:
        variance = log_variance.exp()
        excess = variance - 1
        blend = torch.addcmul(alpha, complement, variance)
        # log(blend) / (1 - alpha) is excess times this ratio, which is smooth and tends to 1 at alpha = 1.
        ratio = blend.log().div_(blend - 1).nan_to_num_(nan=1)
        slope = alpha * mean / blend
        context.save_for_backward(slope, (alpha * excess - complement * variance * slope * mean) / (2 * blend))
        terms = (torch.addcmul(ratio.mul_(excess), slope, mean) - log_variance) * ((alpha > 0) / 2)
        return terms.masked_fill_(blend <= 0, math.inf)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        by_mean, by_log_variance = context.saved_tensors
        return upstream * by_mean, upstream * by_log_variance, None, None
