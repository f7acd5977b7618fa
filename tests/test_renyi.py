import numpy as np
import pytest
import torch
from scipy import integrate, stats

import fairneck as fn
from fairneck.neural.renyi import log_variance_ceiling
from fairneck.neural.stack import Shape, Stack

ALPHAS = [1e-6, 0.01, 0.3, 0.9, 0.99999, 1, 1.00001, 1.5, 4]


def by_quadrature(mean, log_variance, alpha, gamma):
    sd = np.exp(log_variance / 2)
    z = np.union1d(np.linspace(-80, 80, 80_001), mean + sd * np.linspace(-12, 12, 4001))
    p = stats.norm.logpdf(z, mean, sd)
    q = stats.norm.logpdf(z, 0, gamma)
    if alpha == 1:
        return integrate.simpson(np.exp(p) * (p - q), x=z)
    return np.log(integrate.simpson(np.exp(alpha * p + (1 - alpha) * q), x=z)) / (
        alpha - 1
    )


@pytest.mark.parametrize("gamma", [0.5, 1, 2])
@pytest.mark.parametrize("alpha", ALPHAS)
def test_float32_matches_quadrature(alpha, gamma):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=4) * gamma
    log_variance = rng.uniform(-6, 0.1, 4) + 2 * np.log(gamma)
    found = fn.renyi_divergence(
        torch.tensor(mean).float(), torch.tensor(log_variance).float(), alpha, gamma
    )
    assert found.dtype == torch.float32
    expected = sum(
        by_quadrature(*each, alpha, gamma)
        for each in zip(mean, log_variance, strict=True)
    )
    assert float(found) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_float32_gradient_matches_finite_differences(alpha):
    point = torch.tensor(
        [[0.7, -1.5, 0.0], [-4.0, 0.1, -0.5]], dtype=torch.float64, requires_grad=True
    )
    assert torch.autograd.gradcheck(
        lambda both: fn.renyi_divergence(*both, alpha), point
    )
    single = point.detach().float().requires_grad_()
    exact, rough = (
        torch.autograd.grad(fn.renyi_divergence(*each, alpha), each)[0]
        for each in (point, single)
    )
    np.testing.assert_allclose(rough, exact, atol=1e-4, rtol=1e-4)


def test_remark_2_the_limit_at_one_is_kl_and_at_zero_is_zero():
    mean, log_variance = torch.randn(
        2, 5, 3, generator=torch.Generator().manual_seed(0)
    )
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(
        normal(mean, (log_variance / 2).exp()), normal(0, 1)
    ).sum(-1)
    for alpha in (1, 1 - 1e-7, 1 + 1e-7):
        np.testing.assert_allclose(
            fn.renyi_divergence(mean, log_variance, alpha), kl, rtol=1e-4
        )
    assert not fn.renyi_divergence(mean, 8 * log_variance, 0).any()


def test_it_grows_with_alpha_and_takes_arrays():
    mean, log_variance = np.random.default_rng(1).normal(size=(2, 200, 3))
    values = np.array(
        [
            fn.renyi_divergence(mean, log_variance, alpha)
            for alpha in (0, 0.1, 0.5, 1, 1.1, 3)
        ]
    )
    assert (values[1:] >= values[:-1]).all()
    assert fn.renyi_divergence([0.0], [np.log(2.1)], 2) == np.inf
    with pytest.raises(fn.InputError, match="alpha"):
        fn.renyi_divergence(mean, log_variance, -1)


@pytest.mark.parametrize("alpha", [1.00001, 1.5, 50])
def test_the_encoder_cannot_break_equation_5_21(alpha):
    stack = Stack(
        Shape(3, [], 4, "relu", []),
        [0, 0],
        [log_variance_ceiling(alpha), log_variance_ceiling(0.5)],
    )
    channel = stack(
        1e4 * torch.randn(100, 3, generator=torch.Generator().manual_seed(0))
    )
    assert channel.log_variance[0].exp().max() < alpha / (alpha - 1)
