import numpy as np
import pytest
import torch
from conftest import channel_of, quick
from scipy.stats import entropy, ks_2samp
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy

import fairneck as fn
from fairneck.neural.channel import Channel
from fairneck.neural.leak import leaks, squared_mmd
from fairneck.neural.loss import Loss, prepared
from fairneck.neural.predictor import Outputs, Predictor
from fairneck.neural.stack import Shape, Stack
from fairneck.objectives.methods import METHODS


@pytest.mark.parametrize(
    ("general", "special"),
    [
        (fn.RFIB(alpha=1, beta1=7, beta2=0), fn.VIB(beta=7)),
        (fn.RFIB(alpha=1, beta1=0, beta2=7), fn.CFB(beta=7)),
        (fn.RFPIB(alpha=1, beta1=7, beta2=0, beta3=0), fn.VIB(beta=7)),
        (fn.RFPIB(alpha=1, beta1=0, beta2=7, beta3=0), fn.CFB(beta=7)),
        (fn.RFPIB(alpha=1, beta1=0, beta2=0, beta3=7), fn.CPF(beta=7)),
        (
            fn.RFPIB(alpha=0.3, beta1=2, beta2=7, beta3=0),
            fn.RFIB(alpha=0.3, beta1=2, beta2=7),
        ),
    ],
    ids=repr,
)
def test_remarks_1_and_3_the_reductions_train_the_same_encoder(
    general, special, people
):
    X, y, s = people
    first, second = (
        quick(each).fit(X, y, sensitive_features=s, private_features=s)
        for each in (general, special)
    )
    np.testing.assert_array_equal(channel_of(first, X), channel_of(second, X))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("theorem", [6, 7])
@torch.no_grad()
def test_theorems_6_and_7_the_loss_is_the_thesis_objective_plus_its_variational_gaps(
    theorem, seed
):
    """The objective is computed as first stated, by quadrature over Z.

    The loss knows only its simplified form.
    """
    rng = np.random.default_rng(seed)
    people = rng.integers([2, 3, 2, 5], size=(40, 4))
    utility, fair_utility, reconstruction = rng.uniform(1, 5, 3)
    # Theorem 7 counts I(Z;X) twice, so the weights of its loss are halved.
    n_compressions = 1 if theorem == 6 else 2
    beta1 = (utility + 1) / n_compressions
    beta2 = fair_utility / n_compressions
    beta3 = 0 if theorem == 6 else (reconstruction + 1) / n_compressions
    method = (
        fn.RFIB(1, beta1, beta2) if theorem == 6 else fn.RFPIB(1, beta1, beta2, beta3)
    )
    heads = {
        "head": Outputs(0, [2]),
        "fair_head": Outputs(0, [2], 3),
        "decoder": Outputs(0, [5], 2) if beta3 else None,
    }
    stack = Stack(Shape(5, [], 1, "relu", [], **heads), [seed], [30])
    stack.encoder.weight0.copy_(torch.tensor(rng.normal(size=(1, 2, 5))))

    # Each person appears once for each quantile of the noise, so the batch's mean is
    # the expectation.
    n_draws = 2000
    y, s, p, x = torch.tensor(people).repeat_interleave(n_draws, dim=0).T
    noise = torch.special.ndtri((torch.arange(n_draws) + 0.5) / n_draws).repeat(
        len(people)
    )
    batch = {
        "inputs": torch.eye(5)[x],
        "sensitive": torch.eye(3)[s],
        "y_features": torch.eye(2)[y],
    }
    batch |= {"y_codes": y[:, None], "y_numbers": torch.empty(len(y), 0)}
    if beta3:
        batch |= {
            "given": torch.eye(2)[p],
            "x_codes": x[:, None],
            "x_numbers": torch.empty(len(x), 0),
        }
    loss = Loss([method.terms()], {}, torch.device("cpu"))(
        stack, prepared(stack, batch), noise[None]
    )[0][0]

    z = torch.linspace(-20, 20, 2001)
    channel = stack.encode(torch.eye(5))
    z_given_x = (
        Normal(channel.mean[0].T, (channel.log_variance[0].T / 2).exp())
        .log_prob(z)
        .double()
        .softmax(1)
    )
    source = np.zeros((2, 3, 2, 5))
    np.add.at(source, tuple(people.T), 1 / len(people))
    joint = source[..., None] * z_given_x.numpy()

    def marginal(names):
        return joint.sum(
            axis=tuple(at for at, name in enumerate("YSPXZ") if name not in names)
        )

    def uncertainty(names, given=""):
        return entropy(marginal(names + given), axis=None) - entropy(
            marginal(given), axis=None
        )

    def information(other, given=""):
        return uncertainty(other, given) - uncertainty(other, given + "Z")

    def log_chances(predictor, given):
        """(classes, z), from a predictor that is told the one-hot `given`."""
        inputs = torch.cat([z[None], given[:, None].expand(-1, len(z))])
        return predictor.layers(inputs[None])[0].log_softmax(0).numpy()

    objective = information("S", "Y") + information("X", "SY")
    objective -= utility * information("Y") + fair_utility * information("Y", "S")
    constant = beta1 * uncertainty("Y") + beta2 * uncertainty("Y", "S")
    gaps = entropy(marginal("Z"), Normal(0, 1).log_prob(z).double().softmax(0).numpy())
    head = log_chances(stack.head, torch.empty(0))
    gaps += beta1 * (-(marginal("YZ") * head).sum() - uncertainty("Y", "Z"))
    fair_head = np.stack(
        [log_chances(stack.fair_head, group) for group in torch.eye(3)], axis=1
    )
    gaps += beta2 * (-(marginal("YSZ") * fair_head).sum() - uncertainty("Y", "SZ"))
    if beta3:
        objective += information("P") - reconstruction * information("X", "P")
        constant += beta3 * uncertainty("X", "P")
        decoder = np.stack(
            [log_chances(stack.decoder, group) for group in torch.eye(2)]
        )
        gaps += beta3 * (-(marginal("PXZ") * decoder).sum() - uncertainty("X", "PZ"))
    assert float(loss) == pytest.approx(
        objective / n_compressions + constant + gaps, abs=0.003
    )


@pytest.mark.parametrize(
    "method",
    [fn.CFB(5), fn.VFIB(0.2), fn.VIB(5), fn.NonlinearIB(5), fn.CEB(5)],
    ids=repr,
)
def test_the_loss_is_the_papers_formula(method):
    terms = method.terms()
    generator = torch.Generator().manual_seed(0)
    heads = (
        {"fair_head": Outputs(0, [2], 1)} if terms.beta2 else {"head": Outputs(0, [2])}
    )
    stack = Stack(
        Shape(3, [5], 2, "relu", [], **heads, n_prior_inputs=2 * terms.class_prior),
        [0],
        [30],
    )
    x, s, noise = (torch.randn(40, width, generator=generator) for width in (3, 1, 2))
    y = torch.arange(40) % 2
    batch = {
        "inputs": x,
        "y_codes": y[:, None],
        "y_numbers": x[:, :0],
        "sensitive": s,
        "y_features": torch.eye(2)[y],
    }

    def layer(network, at, values):
        return (
            values @ getattr(network, f"weight{at}")[0].T
            + getattr(network, f"bias{at}")[0].T
        )

    mean, log_variance = layer(
        stack.encoder, 1, layer(stack.encoder, 0, x).relu()
    ).chunk(2, dim=1)
    sd = (log_variance / 2).exp()
    centre = layer(stack.prior, 0, torch.eye(2)[y]) if terms.class_prior else 0
    kl = kl_divergence(Normal(mean, sd), Normal(centre, 1)).sum(1).mean()
    z = mean + sd * noise
    logits = (
        layer(stack.fair_head.layers, 0, torch.cat([z, s], 1))
        if terms.beta2
        else layer(stack.head.layers, 0, z)
    )
    expected = (
        kl**2 if isinstance(method, fn.NonlinearIB) else kl
    ) + 5 * cross_entropy(logits, y)
    torch.testing.assert_close(
        Loss([terms], {}, torch.device("cpu"))(stack, prepared(stack, batch), noise.T)[
            0
        ][0],
        expected,
    )


def test_the_decoder_models_each_column_by_its_type_and_skips_gaps():
    decoder = Predictor("decoder", 2, [], Outputs(1, [3, 2]), [0])
    z = torch.randn(1, 2, 4, generator=torch.Generator().manual_seed(0))
    numbers = torch.tensor([[0.5], [torch.nan], [1], [2]])
    codes = torch.tensor([[0, 1], [2, -1], [1, 0], [0, 0]])
    out = decoder.layers(z)[0].T
    has_number = [0, 2, 3]
    has_code = [0, 2, 3]
    expected = (
        -Normal(out[has_number, 0], 1.02**0.5).log_prob(numbers[has_number, 0]).mean()
    )
    expected += cross_entropy(out[:, 1:4], codes[:, 0]) + cross_entropy(
        out[has_code, 4:], codes[has_code, 1]
    )
    torch.testing.assert_close(
        decoder(z, decoder.targets(numbers, codes, None, torch.ones(4)))[0] / 4,
        expected,
    )


@pytest.mark.parametrize("kind", [each for each in METHODS if each is not fn.Objective])
def test_every_method_fits_transforms_and_certifies(kind, people, new_people):
    X, y, s = people
    X_new, y_new, s_new = new_people
    # On four columns the reconstruction is worth too little for the default weights to
    # keep anything.
    method = {
        fn.CPF: fn.CPF(5),
        fn.VFAE: fn.VFAE(beta=0.2),
        fn.VAE: fn.VAE(0.2),
        fn.BetaVAE: fn.BetaVAE(0.3),
    }.get(kind, kind())
    encoder = quick(method).fit(X, y, sensitive_features=s)
    assert np.isfinite(encoder.transform(X, sensitive_features=s)).all()
    assert encoder.history_["training_loss"][-1] < encoder.history_["training_loss"][0]
    certificate = encoder.certify(
        X_new[:800], y_new[:800], sensitive_features=s_new[:800]
    )
    Z = encoder.transform(X_new, sensitive_features=s_new)
    is_male = (s_new == "m").to_numpy()
    # The worst threshold on any one column of Z is a decision, so its gap is one that
    # the bound must cover.
    gap = ks_2samp(Z[is_male], Z[~is_male]).statistic.max()
    assert gap < certificate.demographic_parity
    # The baselines compress nothing, so their noise is too faint to bound anything.
    assert (certificate.demographic_parity > 0.98) == (kind in (fn.Plain, fn.AD, fn.IA))


def test_gamma_sets_the_scale_of_z(people):
    X, y, s = people
    unit, wide = (
        channel_of(quick(fn.RFIB(gamma=each)).fit(X, y, sensitive_features=s), X)
        for each in (1, 3)
    )
    np.testing.assert_allclose(
        fn.renyi_divergence(*wide, 0.3, gamma=3), fn.renyi_divergence(*unit, 0.3)
    )


def test_the_leak_term_matches_quadrature():
    generator = torch.Generator().manual_seed(0)
    groups = torch.arange(800) % 2
    mean = torch.randn(1, 1, 800, generator=generator) + groups
    channel = Channel(mean, torch.full_like(mean, -1))
    points = channel.take(torch.arange(16_000) % 800).sample(
        torch.randn(1, 16_000, generator=generator)
    )
    z = torch.linspace(-8, 9, 2000)
    first, second = (
        Normal(mean[0, 0, groups == at], np.exp(-0.5))
        .log_prob(z[:, None])
        .exp()
        .mean(1)
        for at in (0, 1)
    )
    expected = (
        400 / 408 * torch.trapezoid((first - second).square() / (first + second), z)
    )
    assert float(leaks(channel, points, groups[:, None], [(1, 2)])) == pytest.approx(
        float(expected), rel=0.03
    )


@pytest.mark.parametrize("cells", [[0, 0, 0, 0], [-1, -1, -1, -1], [0, 1, 5, -1]])
def test_group_terms_stay_finite_when_a_batch_lacks_a_group_or_a_cell(cells):
    mean = torch.tensor([[[0.0, 50, -50, 3]]], requires_grad=True)
    channel, cells = Channel(mean, torch.full_like(mean, -10)), torch.tensor(cells)
    total = (
        leaks(channel, mean.detach(), cells[:, None], [(2, 3)]).sum()
        + squared_mmd(mean, cells, 6).sum()
    )
    assert total.isfinite()
    assert torch.autograd.grad(total, mean)[0].isfinite().all()


@pytest.mark.parametrize(
    ("plain", "weight", "field"),
    [
        ({"beta1": 30}, "parity", "demographic_parity"),
        ({"beta1": 30}, "odds", "equalized_odds"),
        ({"beta3": 30}, "privacy", "attacker_accuracy"),
        ({"beta1": 30}, "mmd", "demographic_parity"),
    ],
)
def test_each_group_term_lowers_its_leak(plain, weight, field, people, new_people):
    X, y, s = people
    X_new, y_new, s_new = new_people
    observed = [
        quick(
            fn.Objective(**plain, **{weight: value}),
            max_epochs=20,
            latent_dim=2,
            patience=None,
        )
        .fit(X, y, sensitive_features=s)
        .certify(X_new, y_new, sensitive_features=s_new)
        .observed[field]
        for value in (0, 300)
    ]
    assert observed[1] < observed[0] - 0.03


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (fn.RFIB(alpha=-1), "alpha"),
        (fn.VFIB(beta=0), "beta"),
        (fn.RFIB(beta1=0, beta2=0), "keep nothing"),
        (fn.CFB(), "sensitive_features"),
        (fn.CPF(), "private_features"),
        (fn.Budget(), "needs a limit"),
        (fn.Budget(demographic_parity=5), "fraction"),
        (fn.Budget(attacker_accuracy=0.05), "above 0.5"),
        (fn.Budget(demographic_parity=0.1), "sensitive"),
        ("rfib", "must be a Budget"),
    ],
    ids=repr,
)
def test_bad_objectives_name_the_mend(objective, message, people):
    with pytest.raises(fn.InputError, match=message):
        quick(objective).fit(*people[:2])


def test_objectives_that_differ_only_in_weights_share_a_structure():
    assert fn.VIB(5).terms().structure == fn.RFIB(2, 1, 30).terms().structure
    unused = fn.Objective(beta1=1, decoder_given="sensitive")
    assert unused.structure == fn.VIB().terms().structure
    different = [fn.VIB(), fn.CEB(), fn.VFIB(), fn.CPF(), fn.VAE(), fn.AD(), fn.IA()]
    assert len({each.terms().structure for each in different}) == len(different)
