"""What a reviewer is shown, against fairlearn, scikit-learn and simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import make_people
from fairlearn import metrics as theirs
from scipy.stats import ks_2samp
from sklearn.metrics import precision_score, r2_score, recall_score, roc_auc_score

import fairneck as fn
from fairneck.evaluation.cost import changes_in_picks
from fairneck.evaluation.group_figures import Picks, ratio_of, share
from fairneck.evaluation.selection import standing

RATIO = {"impact_ratio": 0.8}


@pytest.fixture(scope="module")
def loans():
    """Race and sex each look even. Women of race b and men of race a are refused more,
    and the 30 people of race c are always approved."""
    rng = np.random.default_rng(0)
    n = 8000
    race = np.where(np.arange(n) < 30, "c", rng.choice(["a", "b"], n))
    sex = rng.choice(["f", "m"], n)
    chance = np.where((race == "a") == (sex == "f"), 0.6, 0.3)
    score = (chance + rng.uniform(-0.25, 0.25, n)).round(4)
    return pd.DataFrame(
        {
            "race": pd.Series(race).mask(np.arange(n) >= n - 400),
            "sex": sex,
            "score": score,
            "repaid": np.where(rng.random(n) < score, "yes", "no"),
            "decision": np.where((score > 0.45) | (race == "c"), "yes", "no"),
        }
    )


@pytest.fixture(autouse=True)
def quick_attackers(monkeypatch):
    """They take most of a report's time, and have their own tests."""
    monkeypatch.setattr("fairneck.evaluation.attacks.Attackers._usable", ["linear"])


def audit(table, **settings):
    settings = {"pos_label": "yes"} | settings
    groups = table[["race", "sex"]]
    return fn.audit_decisions(
        table.decision, table.repaid, sensitive_features=groups, **settings
    )


@pytest.mark.parametrize("label", ["yes", "no"])
def test_the_two_metrics_match_fairlearn(loans, label):
    known = loans[30:].dropna()
    groups = {"sensitive_features": known[["race", "sex"]]}
    classes = (known.repaid, known.decision)
    flags = (known.repaid == label, known.decision == label)
    assert fn.metrics.impact_ratio(
        *classes, **groups, pos_label=label
    ) == pytest.approx(theirs.demographic_parity_ratio(*flags, **groups))
    assert fn.metrics.equal_opportunity(
        *classes, **groups, pos_label=label
    ) == pytest.approx(theirs.equal_opportunity_difference(*flags, **groups))


@pytest.mark.parametrize("name", ["impact_ratio", "equal_opportunity"])
def test_the_favourable_class_is_never_guessed(name):
    y = [0, 1, 1, 1] * 10
    groups = {"sensitive_features": ["a"] * 20 + ["b"] * 20}
    with pytest.raises(fn.InputError, match="pos_label"):
        getattr(fn.metrics, name)(y, y, **groups)
    for examine in (fn.audit_decisions, fn.audit):
        with pytest.raises(fn.InputError, match="pos_label"):
            examine(y, y, **groups, limits={name: 0.8})
        with pytest.raises(fn.InputError, match="pos_label"):
            examine(y, y, **groups, limits={name: 0.8}, pos_label=2)


def test_a_ratio_is_about_the_named_decision_and_needs_someone_to_get_it():
    flagged = [1] * 20 + [0] * 980 + [1] * 80 + [0] * 920
    settings = {"sensitive_features": ["f"] * 1000 + ["m"] * 1000, "limits": RATIO}
    assert fn.audit_decisions(flagged, **settings, pos_label=0).verdict.status == "met"
    report = fn.audit_decisions(flagged, **settings, pos_label=1)
    assert report.verdict.status == "failed"
    assert " is 0.250 " in report.verdict.headline
    nobody = fn.audit_decisions([0] * 2000, flagged, **settings, pos_label=1)
    assert nobody.verdict.status == "inconclusive"


def test_attackers_cannot_show_a_ratio_for_a_rich_z():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=3000)
    # The groups are alike but for the top 2%, which has only one of them.
    z = rng.normal(size=3000) + 9 * (s & (rng.random(3000) < 0.04))
    for output in (z, np.digitize(z, [0, 5])):
        report = fn.audit(output, sensitive_features=s, limits={"impact_ratio": 0.5})
        assert report.verdict.status == ("inconclusive" if output is z else "failed")


def test_every_group_has_its_rates_and_the_unknown_are_counted(loans):
    report = audit(loans, y_score=loans.score, min_group_size=100)
    table = report.groups.set_index(["attribute", "group"])
    own = loans[(loans.race == "b") & (loans.sex == "f")]
    best = (
        loans[30:].groupby(["race", "sex"]).decision.agg(lambda x: (x == "yes").mean())
    )
    truth = own.repaid == "yes"
    selected = own.decision == "yes"
    expected = {
        "people": len(own),
        "selection_rate": selected.mean(),
        "impact_ratio": selected.mean() / best.max(),
        "true_positive_rate": recall_score(truth, selected),
        "false_positive_rate": theirs.false_positive_rate(truth, selected),
        "precision": precision_score(truth, selected),
        "auc": roc_auc_score(truth, own.score),
        "calibration_gap": own.score.mean() - truth.mean(),
    }
    row = table.loc["race and sex", "race = b, sex = f"]
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert table.people["race", "Unknown"] == 400
    assert table.people.groupby("attribute").sum().eq(len(loans)).all()
    assert table.left_out["race", "race = c"]
    assert table.impact_ratio["race", "race = c"] > 1


def test_separately_and_min_group_size_set_who_is_compared(loans):
    assert audit(loans, limits=RATIO, separately=True).verdict.status == "failed"
    assert audit(loans, limits=RATIO, min_group_size=100).verdict.status == "failed"
    report = audit(loans, limits=RATIO, separately=True, min_group_size=100)
    assert report.verdict.status == "met"
    rates = (loans.decision == "yes").groupby(loans.race).mean()
    assert f"race = c (30 rows here, impact ratio {rates.min():.3f} " in str(report)
    assert report.metrics.value["These decisions", "impact_ratio"] > 0.9
    # The limit passes over the combinations, and the reviewer must still hear of them.
    assert "below four fifths for race = a, sex = m" in report.verdict.sentences[0]
    assert "race = c (30 rows" in str(audit(loans, min_group_size=100))
    nobody = audit(loans, limits=RATIO, min_group_size=10_000)
    assert nobody.verdict.status == "inconclusive"
    assert "undefined" in nobody.to_html()


def test_a_group_that_lacks_one_value_is_shown_where_it_fails_the_limit(loans):
    lacks_race = loans.race.isna() & (loans.sex == "f")
    approved = np.where(lacks_race, "no", "yes")
    report = audit(loans.assign(decision=approved), limits=RATIO)
    assert report.verdict.status == "failed"
    assert "four fifths for race unknown, sex = f (0.000)" in str(report)
    assert "of whom race unknown, sex = f" in report.to_html()


def test_people_whose_class_is_unknown_count_in_the_rates(loans):
    """Only those who were approved can repay."""
    table = loans.assign(repaid=loans.repaid.mask(loans.decision == "no"))
    figures = [audit(each).metrics.value["These decisions"] for each in (loans, table)]
    for name in ("impact_ratio", "demographic_parity_gap"):
        assert figures[0][name] == figures[1][name]


def test_with_no_favourable_class_both_are_shown_and_neither_is_judged(loans):
    report = audit(loans, pos_label=None)
    assert set(report.groups.outcome) == {"yes", "no"}
    assert "four fifths" not in report.to_html()


def test_the_intervals_of_a_ratio_and_of_a_change_cover():
    rng = np.random.default_rng(0)
    ratios = []
    changes = []
    for _ in range(300):
        ratios.append(
            ratio_of(share(rng.random(120) < 0.05), share(rng.random(400) < 0.1))
        )
        score = rng.random(500)
        truth = (rng.random(500) < score).astype(float)
        picks = [
            Picks("", "", True, score > cut, score > -1, truth) for cut in (0.4, 0.6)
        ]
        changes.append(changes_in_picks(*picks)["precision"].difference)
    assert np.mean([each.low <= 0.5 <= each.high for each in ratios]) > 0.92
    assert 0.92 < np.mean([each.low <= -0.1 <= each.high for each in changes]) < 0.98
    exact = ratio_of(share(np.arange(100) < 56), share(np.arange(100) < 70))
    assert standing(exact) == "Above, not certain"


def test_the_cost_is_beside_the_same_model_at_the_same_operating_point(
    people, new_people, run, tmp_path
):
    X, y, s = people
    budget = fn.Budget(impact_ratio=0.8)
    model = fn.FairClassifier(budget, pos_label=1, selection_rate=0.3, random_state=0)
    model.fit(X, y, sensitive_features=s)
    X, y, s = (each[:3000] for each in new_people)
    use = "Shortlists <b>only</b>."
    test = {"X": X, "y": y, "sensitive_features": s}
    report = fn.report_on(model, test=test, intended_use=use)
    assert report.verdict.status == "met"
    cost = report.cost
    assert cost.limited["precision"] == precision_score(y, model.predict(X))
    assert cost.unlimited["selection_rate"] == pytest.approx(0.3, abs=0.04)
    assert report.findings.cost.metrics["impact_ratio"].high < 0.8
    women = report.groups.set_index("group").loc["sex = f"]
    scores = model.predict_proba(X)[:, 1]
    assert women.auc == pytest.approx(roc_auc_score(y[s == "f"], scores[s == "f"]))
    assert report.importance.index[0] == "skill"
    adjustment = report.findings.importance.in_adjustment
    assert max(adjustment, key=adjustment.get) == "proxy"
    page = report.to_html()
    assert "Shortlists &lt;b&gt;only" in page
    assert (
        page.index("Selection rates")
        < page.index("cost</h2>")
        < page.index("Signature")
    )
    with pytest.raises(fn.InputError, match="favourable"):
        fn.report_on(model, test=test, pos_label=0)

    model.save(tmp_path / "model.fairneck")
    pd.concat([X, y, s], axis=1).to_csv(tmp_path / "new.csv", index=False)
    files = (tmp_path / "model.fairneck", tmp_path / "new.csv", "--out", tmp_path)
    assert run("report", *files, "--min-ratio", 0.99, "--intended-use", use)[0] == 3
    written = json.loads(Path(tmp_path / "report.json").read_text())
    assert written["statement"]["intended_use"] == use
    assert (
        written["findings"]["cost"] == json.loads(report.to_json())["findings"]["cost"]
    )


def test_a_risk_score_is_checked_at_every_cutoff_and_split_at_its_median(people):
    X, y, s = people
    model = fn.FairRegressor(fn.Budget(0.2), pos_label=0, random_state=0)
    model.fit(X, y, sensitive_features=s)
    X, y, s = make_people(2000, seed=2)
    report = fn.report_on(model, test={"X": X, "y": y, "sensitive_features": s})
    scores = model.predict(X)
    assert report.verdict.status == "met"
    assert report.cost.limited["r2"] == pytest.approx(r2_score(y, scores))
    figures = report.metrics.value["These predictions"]
    assert figures["r2"] == pytest.approx(r2_score(y, scores))
    assert figures["demographic_parity_gap"] == pytest.approx(
        ks_2samp(scores[s == "f"], scores[s == "m"]).statistic
    )
    women = report.groups.set_index("group").loc["sex = f"]
    assert women.selection_rate == (scores <= np.median(scores))[s == "f"].mean()
    assert women.auc == pytest.approx(roc_auc_score(y[s == "f"], scores[s == "f"]))
    assert report.importance.index[0] == "skill"
    X = X.assign(skill=X.skill + 2 * (s == "m"))
    report = fn.report_on(model, test={"X": X, "y": y, "sensitive_features": s})
    assert report.verdict.status == "failed"
    assert "differ from those of fit in (prediction); skill." in str(report)


def test_a_sweep_of_ratios_is_judged_by_the_ratio(people, new_people):
    X, y, s = people
    model = fn.FairClassifier(pos_label=1, random_state=0, progress=False)
    budgets = fn.grid(fn.Budget, impact_ratio=[0.5, 0.8])
    frontier = fn.sweep(model, budgets, X, y, sensitive_features=s)
    X, y, s = (each[:3000] for each in new_people)
    table = frontier.evaluate(X, y, sensitive_features=s, attack=False, limits=RATIO)
    decisions = frontier.encoders[1].predict(X)
    assert table.impact_ratio[1] == pytest.approx(
        theirs.demographic_parity_ratio(y, decisions, sensitive_features=s)
    )
    assert table.status[0] == "failed" != table.status[1]
    assert f" is {table.impact_ratio[1]:.3f} " in table.verdict[1]
    assert "Fairest on the front: Budget(impact_ratio=0.8)" in str(
        frontier.report(table)
    )


def test_a_model_fitted_with_ids_is_never_judged_on_rows_without_them():
    X, y, s = make_people(1500)
    own = {"X": X, "y": y, "sensitive_features": s}
    model = fn.FairClassifier(fn.Budget(0.3), random_state=0)
    model.fit(**own, ids=np.arange(1500))
    # Forty people with 30 rows each would pass for 1,200.
    ids = np.repeat(np.arange(40), 30)
    X, y, s = (each.take(ids).reset_index(drop=True) for each in make_people(40, 1))
    X["skill"] += np.random.default_rng(0).normal(0, 0.01, len(X))
    test = {"X": X, "y": y, "sensitive_features": s}
    for rows in (own, own | {"ids": np.arange(1500), "test": test}):
        with pytest.raises(fn.InputError, match="fitted with ids"):
            fn.report_on(model, **rows)
    with pytest.raises(fn.InputError, match=r"It has .*'id'"):
        fn.report_on(model, test=test | {"id": ids})
    report = fn.report_on(model, test=test | {"ids": ids})
    assert report.findings.performances[0].n_rows == 40


def test_one_answer_for_all_is_never_met(classifier):
    X, y, s = make_people(400, seed=1)
    limits = {"demographic_parity": 0.1}
    X = X.assign(skill=X.skill / 100 - 3)
    assert not classifier.predict(X).any()
    for report in (
        fn.report_on(classifier, test={"X": X, "y": y, "sensitive_features": s}),
        fn.audit_decisions([0] * 400, sensitive_features=s, limits=limits),
        fn.audit(np.zeros((400, 2)), sensitive_features=s, limits=limits),
    ):
        assert report.verdict.status == "inconclusive"
        assert "all 400 people get the same output" in report.verdict.headline


def test_the_baselines_get_no_column_that_fit_lacked(classifier):
    X, y, s = make_people(400, seed=1)
    figures = [
        fn.report_on(classifier, test={"X": each, "y": y, "sensitive_features": s})
        for each in (X, X.assign(salary=y + X.skill / 100))
    ]
    pd.testing.assert_frame_equal(figures[0].metrics, figures[1].metrics)


def test_a_report_says_when_its_rows_lack_a_certified_group(classifier):
    X, y, s = make_people(400, seed=1)
    men = {"X": X[s == "m"], "y": y[s == "m"], "sensitive_features": s[s == "m"]}
    assert "certified demographic parity gap, as there are no rows for sex = f" in str(
        fn.report_on(classifier, test=men)
    )
