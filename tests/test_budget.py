import contextlib

import numpy as np
import pandas as pd
import pytest
from conftest import make_people, quick
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import fairneck as fn
from fairneck.metrics import demographic_parity_gap, equalized_odds_gap
from fairneck.openmp import load_lightgbm


def wide_table(n, n_columns, seed=0):
    """The groups differ greatly, in every column a little."""
    rng = np.random.default_rng(seed)
    s = rng.random(n) < 0.35
    X = rng.normal(size=(n, n_columns)) + 3 * s[:, None] / n_columns**0.5
    return (
        X,
        X[:, :10].sum(axis=1)
        - X[:, 10:15].sum(axis=1)
        + 7 * s
        + 2 * rng.logistic(size=n)
        > 3,
        s,
    )


def test_fit_keeps_its_promise_on_the_population():
    (X_new, _, s_new), gaps = make_people(60_000, seed=99), []
    for seed in range(20):
        X, y, s = make_people(4000, seed)
        with contextlib.suppress(fn.BudgetError):
            model = fn.FairClassifier(fn.Budget(0.12), random_state=seed).fit(
                X, y, sensitive_features=s
            )
            gaps.append(
                demographic_parity_gap(
                    None, model.predict(X_new), sensitive_features=s_new
                )
            )
    assert len(gaps) >= 18
    assert (np.array(gaps) > 0.12).sum() <= 2
    assert np.mean(gaps) > 0.03


def test_a_budget_is_met_on_new_and_on_fitted_rows(budgeted, new_people):
    X, y, s = new_people
    certificate = budgeted.certificate_
    assert certificate.demographic_parity == 0.1
    assert certificate.fitted_rows["demographic_parity"] <= 0.1
    assert budgeted.n_fitted_rows_ + certificate.n_rows == 8000
    assert (
        budgeted.certify(X, y, sensitive_features=s).observed["demographic_parity"]
        <= 0.1
    )
    Z = budgeted.transform(X)
    assert LogisticRegression().fit(Z, y).score(Z, y) > 0.8


def test_three_limits_at_once_with_three_private_groups(new_people):
    X, y, s = make_people(14_000)
    budget = fn.Budget(
        demographic_parity=0.2, equalized_odds=0.2, attacker_accuracy=0.58
    )
    encoder = fn.FairEncoder(budget, random_state=0).fit(
        X, y, sensitive_features=s, private_features=X.job
    )
    assert encoder.certificate_.limits == budget.limits
    X, y, s = new_people
    observed = encoder.certify(
        X, y, sensitive_features=s, private_features=X.job
    ).observed
    assert all(observed[field] <= limit for field, limit in budget.limits.items())


def test_with_no_target_the_release_keeps_x_and_hides_the_attribute(new_people):
    (X, _, s), (X_new, _, s_new) = make_people(8000), new_people
    encoder = fn.FairEncoder(fn.Budget(attacker_accuracy=0.58), random_state=0).fit(
        X, private_features=s
    )
    Z = encoder.transform(X_new)
    assert fn.audit(X_new, private_features=s_new).leakage.balanced_accuracy > 0.8
    assert fn.audit(Z, private_features=s_new).leakage.balanced_accuracy < 0.58
    assert LinearRegression().fit(Z, X_new.skill).score(Z, X_new.skill) > 0.6


@pytest.mark.parametrize("has_target", [True, False])
def test_the_fitted_rows_resist_attack_where_an_encoder_can_memorise(has_target):
    X, y, s = wide_table(4000, 400)
    encoder = fn.FairEncoder(fn.Budget(attacker_accuracy=0.6), random_state=0)
    encoder.fit(X, y if has_target else None, private_features=s)
    fitted = np.setdiff1d(np.arange(4000), encoder.certifying_rows_)
    # The attacker knows the very rows, and sees many draws of each.
    draws = np.vstack([encoder.transform(X[fitted]) for _ in range(10)])
    attacker = (
        load_lightgbm()
        .LGBMClassifier(n_jobs=1, class_weight="balanced", verbosity=-1)
        .fit(draws, np.tile(s[fitted], 10))
    )
    assert (
        balanced_accuracy_score(
            s[fitted], attacker.predict(encoder.transform(X[fitted]))
        )
        < 0.6
    )


@pytest.mark.parametrize(
    ("field", "gap"),
    [
        ("demographic_parity", demographic_parity_gap),
        ("equalized_odds", equalized_odds_gap),
    ],
)
def test_the_classifier_holds_its_limit_where_groups_differ_greatly(field, gap):
    (X, y, s), (X_new, y_new, s_new) = (
        wide_table(20_000, 150),
        wide_table(40_000, 150, seed=1),
    )
    assert (
        gap(
            y_new,
            LogisticRegression().fit(X, y).predict(X_new),
            sensitive_features=s_new,
        )
        > 0.1
    )
    model = fn.FairClassifier(fn.Budget(**{field: 0.06}), random_state=0).fit(
        X, y, sensitive_features=s
    )
    assert gap(y_new, model.predict(X_new), sensitive_features=s_new) <= 0.06
    assert gap(y, model.predict(X), sensitive_features=s) <= 0.06
    assert model.score(X_new, y_new) > 0.65


def test_decisions_are_deterministic_and_agree_with_the_probabilities(
    classifier, new_people
):
    X, y, s = new_people
    probabilities = classifier.predict_proba(X)
    np.testing.assert_array_equal(classifier.predict(X), probabilities.argmax(axis=1))
    np.testing.assert_array_equal(
        classifier.predict(X[::-7]), classifier.predict(X)[::-7]
    )
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    bound = classifier.certify(X, y, sensitive_features=s)
    assert bound.covers == "decisions"
    for threshold in (0.1, 0.5, 0.9):
        gap = demographic_parity_gap(
            y, probabilities[:, 1] > threshold, sensitive_features=s
        )
        assert gap < bound.any_threshold["demographic_parity"]


@pytest.mark.parametrize("objective", [fn.Budget(0.15), fn.CFB()], ids=repr)
def test_four_classes_come_back_in_the_users_labels(objective):
    X, _, s = make_people(4000)
    y = pd.cut(
        X.skill + X.proxy / 4,
        [-9, -0.5, 0.3, 1, 9],
        labels=["Poor", "Fair", "Good", "Top"],
    ).astype(str)
    model = quick(objective, fn.FairClassifier).fit(X, y, sensitive_features=s)
    assert set(model.predict(X)) == set(model.classes_) == set(y)
    assert model.score(X, y) > 0.6


def test_a_table_of_few_distinct_rows_is_learned():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.choice(list("pq"), 3000), "b": rng.choice(list("uv"), 3000)}
    )
    y = ((X.a == "p") ^ (X.b == "u")) ^ (rng.random(3000) < 0.1)
    assert (
        fn.FairClassifier(random_state=0)
        .fit(X, y, sensitive_features=rng.random(3000) < 0.5)
        .score(X, y)
        > 0.87
    )


def test_too_few_rows_are_refused_with_advice_that_works():
    X, y, s = make_people(200)
    encoder = quick(fn.VIB()).fit(X, y)
    with pytest.raises(
        fn.BudgetError, match=r"too few.*sex = f.*tightest limit.*needs about"
    ) as caught:
        encoder.set_params(objective=fn.Budget(0.08)).fit(X, y, sensitive_features=s)
    with pytest.raises(NotFittedError):
        encoder.transform(X)
    advice = caught.value
    assert advice.reason == "too_few_rows"
    assert (
        fn.FairEncoder(fn.Budget(advice.tightest_limit), random_state=0)
        .fit(X, y, sensitive_features=s)
        .certificate_
    )
    X, y, s = make_people(advice.rows_needed)
    assert (
        fn.FairEncoder(fn.Budget(0.08), random_state=0)
        .fit(X, y, sensitive_features=s)
        .certificate_
    )


@pytest.mark.parametrize("kind", [fn.FairEncoder, fn.FairClassifier])
def test_a_group_of_three_is_named_as_the_obstacle(kind, new_people):
    X, y, s = new_people
    with pytest.raises(fn.BudgetError, match=r"sex = x, with 3 .*merge") as caught:
        kind(fn.Budget(0.1), random_state=0).fit(
            X, y, sensitive_features=s.mask(s.index < 3, "x")
        )
    assert caught.value.obstacle == "sex = x"


@pytest.mark.parametrize("kind", [fn.FairEncoder, fn.FairClassifier])
def test_a_collapsed_model_is_never_a_success(kind, new_people):
    X, _, s = new_people
    coin = np.random.default_rng(0).random(len(s)) < 0.2
    with pytest.raises(fn.BudgetError, match="collapsed"):
        kind(fn.Budget(0.15), random_state=0).fit(X, coin, sensitive_features=s)
    with pytest.warns(fn.FairneckWarning, match="collapsed"):
        assert kind(random_state=0).fit(X, coin, sensitive_features=s).collapsed_


def test_a_limit_that_only_noise_can_meet_is_refused():
    rng = np.random.default_rng(0)
    s = rng.random(8000) < 0.5
    X, y = (20 * s + rng.normal(size=8000))[:, None], s ^ (rng.random(8000) < 0.05)
    with pytest.raises(fn.BudgetError, match="was missed") as caught:
        fn.FairEncoder(fn.Budget(0.1), random_state=0).fit(X, y, sensitive_features=s)
    assert caught.value.reason == "collapsed"
    assert (
        fn.FairEncoder(fn.Budget(0.6), random_state=0)
        .fit(X, y, sensitive_features=s)
        .certificate_
    )


def test_the_default_is_the_fairest_useful_model(new_people):
    X, y, s = make_people(6000)
    encoder = fn.FairEncoder(random_state=0).fit(X, y, sensitive_features=s)
    assert not encoder.certificate_.limits
    assert (
        encoder.certificate_.demographic_parity
        > encoder.certificate_.observed["demographic_parity"]
    )
    X, y, s = new_people
    assert (
        encoder.certify(X, sensitive_features=s).observed["demographic_parity"] < 0.06
    )
    Z = encoder.transform(X)
    assert LogisticRegression().fit(Z, y).score(Z, y) > 0.78


def test_a_small_change_of_a_row_seldom_changes_its_decision():
    X, y, s = make_people(4000)
    X = X.drop(columns="job")
    X_new = make_people(20_000, seed=1)[0].drop(columns="job")
    nudges = np.random.default_rng(0).normal(size=(len(X_new), 2))
    nudged = X_new.copy()
    nudged[["skill", "proxy"]] += 0.001 * nudges
    ours = fn.FairClassifier(fn.Budget(0.1), random_state=0)
    ours.fit(X, y, sensitive_features=s)
    plain = load_lightgbm().LGBMClassifier(n_jobs=1, verbosity=-1).fit(X, y)
    flips = [
        (each.predict(X_new) != each.predict(nudged)).sum() for each in (ours, plain)
    ]
    assert flips[0] <= 3 * flips[1]


@pytest.mark.parametrize("kind", [fn.FairEncoder, fn.FairClassifier])
def test_two_equal_groups_need_under_4500_rows_for_a_limit_of_5_points(kind):
    X, y, s = make_people(4500)
    X_new, _, s_new = make_people(40_000, seed=1)
    model = kind(fn.Budget(0.05), random_state=0).fit(X, y, sensitive_features=s)
    observed = model.certify(X_new, sensitive_features=s_new).observed
    assert observed["demographic_parity"] <= 0.05


def test_a_graded_z_has_no_noise_and_more_levels_with_more_rows(budgeted, new_people):
    X, y, s = make_people(1500)
    small = fn.FairEncoder(fn.Budget(0.1), random_state=0).fit(
        X, y, sensitive_features=s
    )
    Z = budgeted.transform(new_people[0])
    np.testing.assert_array_equal(Z, budgeted.transform(new_people[0]))
    assert len(np.unique(small.transform(X))) < len(np.unique(Z)) <= 8


def test_reading_s_keeps_more_accuracy_and_needs_s(new_people):
    X, y, s = make_people(4000)
    X_new, y_new, s_new = new_people
    blind, reading = (
        fn.FairClassifier(fn.Budget(0.08), reads_sensitive=reads, random_state=0).fit(
            X.drop(columns="proxy").assign(skill=X.skill + (s == "m")),
            y,
            sensitive_features=s,
        )
        for reads in (False, True)
    )
    X_new = X_new.drop(columns="proxy").assign(skill=X_new.skill + (s_new == "m"))
    decisions = reading.predict(X_new, sensitive_features=s_new)
    assert demographic_parity_gap(None, decisions, sensitive_features=s_new) <= 0.08
    assert (decisions == y_new).mean() > blind.score(X_new, y_new) + 0.02
    with pytest.raises(fn.InputError, match="reads S"):
        reading.predict(X_new)


def test_advice_on_a_small_table_is_true_and_not_far_too_high(shared):
    table = pd.read_csv(shared / "tables/german.data", sep=" ", header=None)[:750]
    y = table.pop(20)
    s = table.pop(8).isin(["A92", "A95"])

    def fit(limit):
        model = fn.FairClassifier(fn.Budget(limit), random_state=0)
        return model.fit(table, y, sensitive_features=s)

    with pytest.raises(fn.BudgetError) as caught:
        fit(0.03)
    advised = caught.value.tightest_limit
    assert fit(advised).certificate_.demographic_parity == advised
    with pytest.raises(fn.BudgetError):
        fit(advised / 2)


def test_the_certifying_classes_do_not_shape_a_rule_that_reads_s():
    """They set the sizes that say whether each group's scores can be cut by rank."""
    X, y, s = make_people(1000)
    model = fn.FairClassifier(
        fn.Budget(equal_opportunity="lowest"),
        pos_label=1,
        selection_rate=0.3,
        reads_sensitive=True,
        estimator=LinearDiscriminantAnalysis(),
        random_state=0,
    )

    def probabilities(y):
        model.fit(X[["skill", "proxy"]], y, sensitive_features=s)
        return model.predict_proba(X, sensitive_features=s)

    before = probabilities(y)
    y[model.certifying_rows_] = 0
    np.testing.assert_array_equal(probabilities(y), before)


def test_equal_opportunity_is_limited_where_a_group_lacks_the_other_class():
    X, y, s = make_people(1500)
    budget = fn.Budget(equalized_odds="lowest", equal_opportunity=0.2)
    model = fn.FairClassifier(budget, pos_label=1, random_state=0)
    model.fit(X, y.mask(s == "f", 1), sensitive_features=s)
    X, y, s = make_people(6000, seed=1)
    deserving = (y == 1) | (s == "f")
    rates = pd.Series(model.predict(X))[deserving].groupby(s).mean()
    assert np.ptp(rates) <= model.certificate_.equal_opportunity == 0.2


def test_a_regressors_advice_counts_the_gap_that_prices_cannot_close():
    """The scores pile up at 0 and 1, where the groups differ inside the ranges."""
    rng = np.random.default_rng(0)
    s = rng.random(1500) < 0.5
    X = rng.normal(size=(1500, 4)) + np.outer(s, [3, 0, 0, 0])
    y = (X[:, 1] + 0.3 * X[:, 0] > 0.4).astype(int)

    model = fn.FairRegressor(fn.Budget(0.15), random_state=0)
    with pytest.raises(fn.BudgetError, match="unlikely to help") as caught:
        model.fit(X, y, sensitive_features=s)
    # These rows refuse a limit of 0.33, and show one of 0.43.
    assert 0.43 <= caught.value.tightest_limit < 0.5


def test_lowest_closes_the_gap_when_few_people_have_a_known_group():
    X, y, s = make_people(12_000)
    is_known = np.arange(len(s)) < 600
    model = fn.FairClassifier(fn.Budget("lowest"), random_state=0, progress=False)
    decisions = model.fit(X, y, sensitive_features=s.where(is_known)).predict(X)
    gap = fn.metrics.demographic_parity_gap(y, decisions, sensitive_features=s)
    assert gap < 0.08
