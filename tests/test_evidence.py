"""People are the evidence, codes are not quantities, a claim says whom it covers."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_people, quick

import fairneck as fn
from fairneck.data.persons import person_of_row
from fairneck.data.sample import gather

pytestmark = pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")


def limited(limit, seed=0, **settings):
    return fn.FairClassifier(fn.Budget(limit), random_state=seed, **settings)


def oversampled(n_rare, seed):
    """3,000 men, and `n_rare` women drawn again and again."""
    table = pd.concat(make_people(12_000, seed), axis=1)
    women = table[table.sex == "f"][:n_rare].sample(
        3000, replace=True, random_state=seed
    )
    return pd.concat([table[table.sex == "m"][:3000], women], ignore_index=True)


def n_people(table):
    return (
        person_of_row(
            gather(table.drop(columns=["hired", "sex"]), table.hired, table.sex)
        ).max()
        + 1
    )


def test_oversampling_buys_no_certificate_in_fit_certify_or_audit(classifier):
    table = oversampled(200, seed=1)
    with pytest.raises(fn.BudgetError, match="too few"):
        limited(0.05).fit(table, table.hired, sensitive_features=table.sex)
    for ids in (None, range(6000)):
        certificate = classifier.certify(table, sensitive_features=table.sex, ids=ids)
        assert certificate.group_sizes["demographic_parity"] == {
            "sex = f": 200,
            "sex = m": 3000,
        }
        assert "2,800 copies" in str(certificate)
    decisions = classifier.predict(table)
    counted = fn.audit_decisions(
        decisions, sensitive_features=table.sex, X=table.drop(columns="sex")
    )
    assert counted.findings.rows["scoring"] == 3200
    assert (
        sum(
            fn.audit(
                table[["skill", "proxy"]], sensitive_features=table.sex
            ).findings.rows.values()
        )
        == 3200
    )


def test_bounds_from_oversampled_rows_cover_the_true_gap(classifier):
    X, _, s = make_people(200_000, seed=99)
    true_gap = fn.metrics.demographic_parity_gap(
        None, classifier.predict(X), sensitive_features=s
    )
    tables = (oversampled(100, seed) for seed in range(1, 31))
    bounds = [
        classifier.certify(each, sensitive_features=each.sex).demographic_parity
        for each in tables
    ]
    assert np.sum(np.array(bounds) < true_gap) <= 3


def test_monthly_rows_count_once_or_ask_for_ids():
    people = pd.concat(make_people(500), axis=1)
    monthly = pd.concat([people] * 12, ignore_index=True)
    assert n_people(monthly) == n_people(monthly.assign(row=range(6000))) == 500
    with pytest.raises(fn.InputError, match="ids="):
        n_people(monthly.assign(reading=np.random.default_rng(0).normal(size=6000)))
    monthly = monthly.assign(
        skill=np.random.default_rng(0).normal(size=6000).round(1),
        proxy=np.arange(6000) // 500,
    )
    for customer in (np.arange(6000) % 500, [f"C{at % 500}" for at in range(6000)]):
        table = monthly.assign(customer=customer)
        with pytest.raises(
            fn.InputError, match=r"'customer' looks like an identifier.*ids="
        ):
            limited(0.1).fit(table, table.hired, sensitive_features=table.sex)


@pytest.mark.parametrize("seed", range(12))
def test_rows_that_coincide_honestly_all_count(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = rng.choice([300, 3000, 20_000]), rng.integers(1, 8)
    hidden = rng.normal(size=(n_rows, 1))
    levels = (
        rng.choice([0.3, 1, 3]) * (hidden + rng.normal(size=(n_rows, n_columns)))
    ).round()
    table = pd.DataFrame(levels).add_prefix("c")
    table = pd.get_dummies(table.astype(str)) if seed % 3 == 0 else table
    table = table.assign(
        hired=levels[:, 0] > 0,
        sex=hidden[:, 0] + rng.normal(size=n_rows) > rng.choice([0, 2]),
    )
    assert n_people(table) >= 0.99 * n_rows


def test_adult_without_its_weights_has_many_equal_rows_and_no_copies():
    table = fn.load_adult().drop(columns="fnlwgt").rename(columns={"income": "hired"})
    assert table.duplicated().sum() > 3000
    assert n_people(table) == len(table)


def test_a_pile_of_equal_rows_is_kept_if_both_groups_have_it_and_else_asked_about():
    table = pd.concat(make_people(3000), axis=1)
    inactive = table.index < 900
    table.loc[inactive, ["skill", "proxy", "hours", "job", "hired"]] = [
        0,
        0,
        0,
        "none",
        0,
    ]
    assert n_people(table) == 3000
    with pytest.raises(fn.InputError, match="occurs 900 times"):
        n_people(table.assign(sex=table.sex.mask(inactive, "f")))


@pytest.mark.parametrize("kind", [fn.FairClassifier, fn.FairEncoder])
def test_the_fitted_rows_figure_is_for_a_random_row_of_each_person(kind):
    rng = np.random.default_rng(0)
    X, y, s = make_people(2500)
    ids = np.repeat(np.arange(2500), rng.integers(1, 6, 2500))
    X = X.take(ids).reset_index(drop=True)
    X[["skill", "proxy"]] += rng.normal(0, 0.05, (len(ids), 2))
    y, s = y.to_numpy()[ids], s.to_numpy()[ids]
    model = kind(fn.Budget(0.2), random_state=0).fit(
        X, y, sensitive_features=s, ids=ids
    )
    figure = model.certificate_.fitted_rows["demographic_parity"]

    weights = 1 / np.bincount(ids)[ids]
    weights[model.certifying_rows_] = 0

    def gap(decisions):
        return abs(
            np.subtract(
                *(
                    np.average(decisions, weights=weights * (s == group))
                    for group in "mf"
                )
            )
        )

    if kind is fn.FairClassifier:
        assert figure == pytest.approx(gap(model.predict(X)))
    else:
        assert max(gap(z > np.median(z)) for z in model.transform(X).T) < figure + 0.02
    assert figure <= 0.2


def test_codes_are_groups_and_whole_numbers_are_asked_about(run, tmp_path):
    rng = np.random.default_rng(0)
    site = pd.Series(rng.integers(1, 26, 4000), name="site")
    decisions = pd.Series(
        rng.random(4000) < np.where(site % 6 == 1, 0.1, 0.5), name="decision"
    )
    true_gap = np.ptp(decisions.groupby(site).mean())
    for codes in (site.map("{:02d}".format), site.astype("category")):
        assert fn.metrics.demographic_parity_gap(
            None, decisions, sensitive_features=codes
        ) == pytest.approx(true_gap)
    for numbers in (site, site * 1.0, site.astype(str), site / 10):
        with pytest.raises(fn.InputError, match="codes of groups or a quantity"):
            fn.metrics.demographic_parity_gap(
                None, decisions, sensitive_features=numbers
            )

    pd.concat([decisions, site], axis=1).to_csv(tmp_path / "d.csv", index=False)
    audit = [
        "audit",
        tmp_path / "d.csv",
        "--decisions",
        "decision",
        "--sensitive",
        "site",
        "--max-dp",
        0.2,
    ]
    assert run(*audit)[0] == 2
    code, shown, _ = run(*audit, "--type", "site=category")
    assert code == 3
    assert f"site (25 groups) is {true_gap:.3f}" in shown
    assert (
        "site (bins: up to 6; over 6 to 12; over 12)"
        in run(*audit, "--type", "site=6,12")[1]
    )


def test_bins_are_stated_shown_in_every_claim_and_kept(tmp_path):
    X, y, s = make_people(4000)
    model = limited("lowest", column_types={"hours": np.array([25, 45])})
    model.fit(X, y, sensitive_features=pd.concat([s, X.hours], axis=1)).save(
        tmp_path / "model"
    )
    X, y, s = make_people(1000, seed=1)
    again = fn.load(tmp_path / "model").certify(X, y, sensitive_features=X.hours)
    for claim in (*model.certificate_.claims(), *again.claims()):
        assert "hours (bins: up to 25; over 25 to 45; over 45)" in claim
    with pytest.raises(fn.InputError, match="rising cut points"):
        model.certify(X, sensitive_features=X.hours, column_types={"hours": [45, 25]})


@pytest.mark.parametrize("container", [list, pd.Categorical])
def test_dotted_codes_are_apart(container):
    s = container(["1.1"] * 200 + ["1.10"] * 100 + ["1.2"] * 100)
    assert (
        fn.metrics.demographic_parity_gap(
            None, np.array(s) == "1.10", sensitive_features=s
        )
        == 1
    )


@pytest.mark.parametrize("n_unknown", [3, 2500])
def test_gaps_in_a_second_attribute_leave_nobody_out_of_the_claim_on_the_first(
    n_unknown,
):
    def people(n, seed):
        X, y, s = make_people(n, seed)
        race = pd.Series(np.where(X.hours % 2, "a", "b"), name="race")
        is_unknown = X.skill.abs().rank() <= n_unknown * n / 10_000
        return X, y, pd.concat([s, race.mask(is_unknown)], axis=1)

    X, y, S = people(10_000, 0)
    model = limited(0.15).fit(X, y, sensitive_features=S)
    X, y, S = people(50_000, 1)
    gap = fn.metrics.demographic_parity_gap(
        y, model.predict(X), sensitive_features=S.sex
    )
    assert model.certificate_.left_out["demographic_parity"] == 0
    assert gap <= 0.15


def test_a_gap_that_hides_among_people_with_a_missing_value_is_found():
    s = pd.DataFrame(
        {
            "sex": np.tile(["f", "m"], 10_000),
            "race": np.repeat(["a", "b", None], [8000, 8000, 4000]),
        }
    )
    s.loc[19_000:, "race"] = "b"
    decisions = s.race.isna() & (s.sex == "m")
    report = fn.audit_decisions(
        decisions, sensitive_features=s, limits={"demographic_parity": 0.05}
    )
    assert report.verdict.status == "failed"
    assert "is 0.150" in report.verdict.headline


@pytest.mark.parametrize("kind", [fn.FairClassifier, fn.FairEncoder])
def test_with_survey_weights_the_claim_says_so_and_shows_the_weighted_gap(kind):
    X, y, s = make_people(6000)
    weights = np.where((X.skill > 0) == (s == "m"), 4.0, 1.0)
    model = kind(fn.Budget(0.12), random_state=0).fit(
        X, y, sensitive_features=s, sample_weight=weights
    )
    figure = model.certificate_.weighted["demographic_parity"]
    assert (
        "counts each row once, whatever its weight; with the weights, these rows "
        f"measure {figure:.3f}" in str(model.certificate_)
    )
    assert figure > 0.25
    if kind is fn.FairClassifier:
        rows = model.certifying_rows_
        rates = [
            np.average(model.predict(X)[rows], weights=(weights * (s == group))[rows])
            for group in "mf"
        ]
        assert figure == pytest.approx(np.ptp(rates))


def test_a_number_constant_for_each_person_is_a_feature_and_a_second_id_is_not():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(300), 4)
    X = pd.DataFrame(
        {
            "baseline": rng.normal(size=300)[ids],
            "salary": rng.choice(10**6, 300, replace=False)[ids],
            "file_number": rng.permutation(300)[ids],
            "email": [f"p{at}@example.org" for at in ids],
        }
    )
    model = quick(fn.VIB()).fit(X, X.baseline.to_numpy() > 0, ids=ids)
    assert [name for name, kind in model.columns_.items() if kind == "number"] == [
        "baseline",
        "salary",
    ]
    assert (
        model.columns_["file_number"]
        == model.columns_["email"]
        == "ignored: copies the id"
    )


def test_people_who_are_alike_are_not_merged_into_another_population():
    X, y, s = make_people(6000)
    rng = np.random.default_rng(0)
    X = X[["skill", "proxy"]].assign(other=rng.normal(size=6000))
    alike = np.flatnonzero((s == "f") & (rng.random(6000) < 0.3))
    X.iloc[alike] = X.iloc[rng.choice(alike[:100], len(alike))].to_numpy()
    y.iloc[alike] = 0
    with pytest.raises(fn.InputError, match=r"more often than others.*ids="):
        limited(0.1).fit(X, y, sensitive_features=s)
    model = limited(0.1).fit(X, y, sensitive_features=s, ids=range(6000))
    assert model.certificate_.n_repeats == 0


def test_rows_that_chose_the_model_certify_nothing_more(classifier):
    X, _, _ = make_people(8000)
    kept = X.iloc[classifier.certifying_rows_]
    with pytest.raises(fn.InputError, match="kept aside"):
        classifier.certify(kept, private_features=kept.job)


def test_the_path_learns_nothing_from_the_certifying_rows_of_another_attribute():
    X, y, s = make_people(4000)
    budget = fn.Budget(demographic_parity=0.2, attacker_accuracy=0.6)

    def fit(private, weights):
        return fn.FairClassifier(budget, random_state=0).fit(
            X, y, sensitive_features=s, private_features=private, sample_weight=weights
        )

    private = X.job.to_numpy() == "trade"
    weights = np.ones(4000)
    first = fit(private, weights)
    private[first.certifying_rows_[:60]] = False
    weights[first.certifying_rows_] = 3
    second = fit(private, weights)
    np.testing.assert_array_equal(first.certifying_rows_, second.certifying_rows_)
    # The last candidate but two is the boldest of the path's anchors.
    np.testing.assert_allclose(
        first.fitted_.history["candidate_distance"][:-2],
        second.fitted_.history["candidate_distance"][:-2],
    )
