"""Coverage by simulation, where the true total variation is known."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_people, quick
from scipy import integrate, stats

import fairneck as fn
from fairneck.certificates import evidence as evidence_module
from fairneck.certificates.certificate import round_up
from fairneck.certificates.evidence import ChannelEvidence, LevelEvidence
from fairneck.criteria import ATTACK, PARITY
from fairneck.data.attributes import Groups
from fairneck.data.contrasts import Contrast
from fairneck.maths.channel import Channel
from fairneck.maths.margins import (
    hoeffding_margin,
    rate_gap_bound,
    rates_are_within,
    ratios_are_within,
    sampling_margin,
)
from fairneck.maths.mixtures import separation

DELTA = 0.05


def contrast_of(sizes):
    return Contrast(
        Groups(
            np.repeat(np.arange(len(sizes)), sizes),
            [str(at) for at in range(len(sizes))],
        )
    )


def channel_at(means, log_variance=0.0):
    mean = np.atleast_2d(means).T.astype(float)
    return Channel(mean, np.zeros_like(mean) + np.reshape(log_variance, (-1, 1)))


def miss_rate(sizes, rates, trials):
    """Rows sit at one of two far points, so TV is the gap in rates.

    This is the case in which Hoeffding is tightest.
    """
    rng, contrast = np.random.default_rng(0), contrast_of(sizes)
    misses = 0
    for trial in range(trials):
        means = 40.0 * (rng.random(sum(sizes)) < np.repeat(rates, sizes))
        misses += ChannelEvidence(channel_at(means), trial).find(
            PARITY, contrast, DELTA
        ).bound < np.ptp(rates)
    return misses / trials


@pytest.mark.parametrize(
    ("sizes", "rates"),
    [
        ((200, 200), (0.4, 0.6)),
        ((25, 400), (0.5, 0.15)),
        ((5, 8), (0.05, 0.95)),
        ((80, 40, 120), (0.3, 0.7, 0.5)),
    ],
)
def test_the_bound_covers_the_true_total_variation(sizes, rates):
    assert miss_rate(sizes, rates, 400) <= DELTA


def test_the_coverage_test_fails_if_the_margin_is_halved(monkeypatch):
    monkeypatch.setattr(
        evidence_module,
        "sampling_margin",
        lambda *arguments: sampling_margin(*arguments) / 2,
    )
    assert miss_rate((200, 200), (0.4, 0.6), 400) > DELTA


def test_the_bound_covers_and_is_tight_for_gaussian_groups():
    rng, sizes = np.random.default_rng(0), (14_000, 26_000)
    means = rng.normal(size=(2, sum(sizes))) + np.repeat([0, 0.3], sizes) * [[1], [0]]
    truth = 2 * stats.norm.cdf(0.3 / 2 / 2**0.5) - 1
    assert (
        truth
        <= ChannelEvidence(channel_at(means), 0)
        .find(PARITY, contrast_of(sizes), DELTA)
        .bound
        <= truth + 0.03
    )


def test_total_variation_and_information_match_quadrature():
    rng, z = np.random.default_rng(0), np.linspace(-15, 15, 6001)
    parameters = [
        (rng.normal(size=n) + shift, rng.uniform(-3, 1, n))
        for n, shift in ((30, 0), (90, 1), (2500, -0.5))
    ]
    densities = np.array(
        [
            stats.norm.pdf(z[:, None], m, np.exp(v / 2)).mean(axis=1)
            for m, v in parameters
        ]
    )
    found = separation(
        [channel_at(*each) for each in parameters],
        20_000,
        rng,
    )
    expected = integrate.simpson(abs(densities[:, None] - densities), x=z) / 2
    np.testing.assert_allclose(found.total_variation, expected, atol=0.006)
    shares = np.array([30, 90, 2500]) / 2620
    information = shares @ integrate.simpson(
        densities * np.log(densities / (shares @ densities)), x=z
    )
    assert float(found.information) == pytest.approx(information, abs=0.003)


def test_a_nearly_noiseless_encoder_gets_no_bound():
    means = 300 + np.random.default_rng(0).normal(size=(32, 400))
    assert (
        ChannelEvidence(channel_at(means, -12.0), 0)
        .find(PARITY, contrast_of((200, 200)), DELTA)
        .bound
        == 1
    )


@pytest.mark.parametrize("sizes", [(12, 12), (4, 45), (30, 7)])
def test_the_rate_bound_has_exact_coverage(sizes):
    counts = [np.arange(size + 1) for size in sizes]
    bounds = np.array(
        [
            [
                rate_gap_bound(np.array([[a], [b]]), np.array(sizes), DELTA)
                for b in counts[1]
            ]
            for a in counts[0]
        ]
    )
    rates, worst = np.linspace(0, 1, 51), 0
    for first in rates:
        for second in rates:
            mass = np.outer(
                stats.binom.pmf(counts[0], sizes[0], first),
                stats.binom.pmf(counts[1], sizes[1], second),
            )
            worst = max(worst, mass[bounds < abs(first - second) - 1e-12].sum())
    assert DELTA / 2 < worst <= DELTA


@pytest.mark.parametrize(
    ("sizes", "gap"), [((30, 30), 0.3), ((8, 60), 0.4), ((70, 12), 0.25)]
)
def test_the_studentised_test_has_exact_size(sizes, gap):
    counts = [np.arange(size + 1) for size in sizes]
    first_ahead = np.array([[False, True], [False, False]])
    passes = np.array(
        [
            [
                rates_are_within(
                    np.array([[a], [b]]), np.array(sizes), gap, DELTA, first_ahead
                )
                for b in counts[1]
            ]
            for a in counts[0]
        ]
    )
    chances = [
        stats.binom.pmf(counts[0], sizes[0], min(1, rate + gap + beyond))
        @ passes
        @ stats.binom.pmf(counts[1], sizes[1], rate)
        for rate in np.linspace(0, 1 - gap, 200)
        for beyond in (0, 0.02)
    ]
    assert DELTA / 2 < max(chances) <= DELTA


def test_the_rate_bound_covers_in_large_samples_and_beats_hoeffding():
    rng, sizes = np.random.default_rng(0), np.array([2000, 6000])
    bounds = np.array(
        [
            rate_gap_bound(rng.binomial(sizes, [0.1, 0.14])[:, None], sizes, DELTA)
            for _ in range(200)
        ]
    )
    assert (bounds < 0.04).mean() <= DELTA + 0.03
    assert bounds.mean() - 0.04 < 0.55 * hoeffding_margin(sizes, DELTA)[0, 1]


def test_the_bound_over_all_thresholds_adds_a_margin_to_the_ks_distance():
    scores = np.random.default_rng(0).beta(np.repeat([2, 3], 500), 2).round(2)
    evidence = LevelEvidence.of_decisions(np.column_stack([1 - scores, scores]))
    found = evidence.find(PARITY, contrast_of((500, 500)), DELTA).any_threshold
    assert found == pytest.approx(
        stats.ks_2samp(scores[:500], scores[500:]).statistic
        + sampling_margin(np.array([500, 500]), DELTA)[0, 1]
    )


def test_an_attacker_on_decisions_may_use_any_set_of_classes():
    decisions = np.repeat([0, 1, 2, 3, 0, 1, 2, 3], [30, 30, 20, 20, 20, 20, 30, 30])
    evidence, contrast = (
        LevelEvidence.of_decisions(np.eye(4)[decisions]),
        contrast_of((100, 100)),
    )
    assert evidence.on_these_rows(PARITY, contrast, DELTA) == pytest.approx(0.1)
    assert evidence.on_these_rows(ATTACK, contrast, DELTA) == pytest.approx(0.2)


def test_no_attacker_beats_the_certificate(encoder, new_people):
    X, y, s = new_people
    bound = encoder.certify(X, y, sensitive_features=s)
    result = fn.audit(encoder.transform(X), y, sensitive_features=s)
    assert result.leakage.attacks[0].auc.low > 0.5
    assert result.leakage.balanced_accuracy < bound.attacker_accuracy
    assert bound.attacker_accuracy == pytest.approx((1 + bound.demographic_parity) / 2)
    assert (
        result.metrics.value["Linear model on Z", "equalized_odds_gap"]
        < bound.equalized_odds
    )
    assert 0 < bound.information["I(Z;S)"] < bound.information["I(Z;X)"]
    assert (
        encoder.certify(X, y, sensitive_features=s, n_candidates=20).demographic_parity
        > bound.demographic_parity
    )


def test_rows_that_were_fitted_on_are_refused(encoder, people):
    with pytest.raises(fn.InputError, match="fitted on"):
        encoder.certify(people[0], sensitive_features=people[2])


def test_rows_that_repeat_by_chance_are_not_taken_for_fitted_ones():
    def coarse(seed):
        X, y, s = make_people(6000, seed)
        return X.round(0), y, s

    (X, y, _), (X_new, _, s_new) = coarse(0), coarse(1)
    assert len(X.drop_duplicates().merge(X_new)) > 3000
    assert (
        quick(fn.VIB()).fit(X, y).certify(X_new, sensitive_features=s_new).n_rows
        == 6000
    )


def test_repeated_rows_of_one_person_count_once(encoder, people, new_people):
    X, _, s = (
        each[:300].loc[np.repeat(range(300), 10)].reset_index(drop=True)
        for each in new_people
    )
    bound = encoder.certify(X, sensitive_features=s, ids=np.repeat(range(300), 10))
    assert bound.n_rows == 300
    assert bound.demographic_parity - bound.observed[PARITY.name] > 0.13
    with pytest.raises(fn.InputError, match="fitted with ids"):
        quick(fn.VIB()).fit(*people[:2], ids=np.arange(2000) // 2).certify(
            X, sensitive_features=s
        )


def test_a_group_seen_in_fit_and_absent_here_leaves_the_bound_undefined(
    people, new_people
):
    (X, y, s), (X_new, y_new, s_new) = people, new_people
    encoder = quick(fn.CFB()).fit(X, y, sensitive_features=s.mask(s.index < 3, "x"))
    for attribute in (s_new, s_new.to_numpy()):
        bound = encoder.certify(X_new, y_new, sensitive_features=attribute)
        assert np.isnan(
            [bound.demographic_parity, bound.equalized_odds, bound.attacker_accuracy]
        ).all()
        assert "no rows for sex = x" in str(bound)


def test_an_empty_cell_leaves_only_equalized_odds_undefined(encoder, new_people):
    X, y, s = new_people
    bound = encoder.certify(
        X, y.mask(s == "f", 0), sensitive_features=s.mask(s.index < 50)
    )
    assert np.isnan(bound.equalized_odds)
    assert "sex = f with hired = 1" in bound.undefined["equalized_odds"]
    assert bound.demographic_parity < 1
    assert "50 rows with no value were left out" in str(bound)


def test_new_attributes_are_binned_on_rows_that_do_not_certify(encoder, new_people):
    X, y, s = new_people
    age = pd.Series(np.random.default_rng(0).integers(18, 80, len(s)), name="age")
    bound = encoder.certify(
        X,
        y,
        sensitive_features=age,
        private_features=pd.concat([s, X.job], axis=1),
        column_types={"age": "number"},
    )
    assert len(bound.group_sizes[PARITY.name]) == 4
    assert len(bound.group_sizes[ATTACK.name]) == 6
    assert "age (bins: up to 3" in str(bound)
    assert bound.n_rows == 5400


def test_bounds_are_rounded_up():
    assert [round_up(each) for each in (0.05, 0.0501, 0.525)] == [
        "0.050",
        "0.051",
        "0.525",
    ]


def test_the_fewest_people_for_a_limit_are_as_the_manual_says():
    def fewest(is_shown):
        return next(n for n in range(300, 1000, 10) if is_shown(np.array([n, n])))

    assert fewest(lambda n: rates_are_within(n[:, None] // 2, n, 0.05, DELTA)) == 600
    assert fewest(lambda n: rates_are_within(n[:, None] // 5, n, 0.05, DELTA)) == 380
    assert fewest(lambda n: ratios_are_within(n[:, None] // 5, n, 0.8, DELTA)) == 470
    assert fewest(lambda n: sampling_margin(n, DELTA)[0, 1] <= 0.05) == 930
