"""A limit is "met" only if what the user handed in is shown to meet it."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import make_people

import fairneck as fn

PARITY = {"demographic_parity": 0.05}


def biased(n, gap, seed=0):
    """Decisions, true classes and groups. Men are approved more often by `gap`."""
    rng = np.random.default_rng(seed)
    s = pd.Series(rng.choice(["f", "m"], n), name="sex")
    y = pd.Series(rng.random(n) < 0.2, name="repaid").astype(int)
    return (
        pd.Series(rng.random(n) < 0.15 + gap * (s == "m") + 0.2 * y, name="decision"),
        y,
        s,
    )


def spelt(decisions, rng):
    """The same decisions, in one of the ways that people write them."""
    no, yes = [
        (0, 1),
        (False, True),
        ("deny", "approve"),
        (2, 1),
        (0.25, 0.75),
        (None, "x"),
        (np.nan, 1.0),
        ("FALSE", "TRUE"),
        ("1.1", "1.10"),
        (10**9, 10**9 + 1),
        (pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-02")),
    ][rng.integers(11)]
    column = pd.Series([yes if each else no for each in decisions], name="decision")
    if column.dtype.kind in "if" and rng.random() < 0.5:
        column = column.mask(column.index == 7, rng.choice([-1, 1e12]))
    if no == "deny" and rng.random() < 0.5:
        column = (
            column
            + " "
            + pd.Series(
                rng.integers(0, rng.choice([5, 40, 10**6]), len(column))
            ).astype(str)
        )
    return column.astype("category") if rng.random() < 0.2 else column


def surrounded(column, rng):
    n = len(column)
    extras = {
        "row": np.arange(n),
        "reference": [f"A-{code:08x}" for code in rng.integers(2**32, size=n)],
        "branch": rng.choice(list("abcdefghij"), n),
        "constant": 1,
    }
    frame = pd.DataFrame(
        {name: values for name, values in extras.items() if rng.random() < 0.4},
        column.index,
    )
    noise = pd.DataFrame(rng.normal(size=(n, rng.choice([0, 0, 3, 60])))).add_prefix(
        "noise"
    )
    return pd.concat([frame, column, noise], axis=1)


@pytest.mark.parametrize("seed", range(24))
def test_a_gap_well_over_the_limit_never_passes(seed):
    rng = np.random.default_rng(seed)
    decisions, y, s = biased(2000, 0.4, seed)
    column = spelt(decisions, rng)
    y = y if seed % 2 else None
    limits = {"demographic_parity": 0.15}
    assert (
        fn.audit(
            surrounded(column, rng), y, sensitive_features=s, limits=limits
        ).verdict.status
        == "failed"
    )
    if column.nunique() <= 200:
        assert (
            fn.audit_decisions(
                column, y, sensitive_features=s, limits=limits
            ).verdict.status
            == "failed"
        )


def test_fair_decisions_pass_and_are_counted_on_all_rows():
    decisions, y, s = biased(8000, 0)
    gap = fn.metrics.demographic_parity_gap(y, decisions, sensitive_features=s)
    for examine in (fn.audit, fn.audit_decisions):
        for truth in (None, y):
            verdict = examine(
                decisions, truth, sensitive_features=s, limits=PARITY
            ).verdict
            assert verdict.status == "met"
            assert f"for sex (f; m) is {gap:.3f}" in verdict.headline
            assert "on 8,000 rows" in verdict.headline


@pytest.mark.parametrize("n_values", [2, 4, 20])
def test_decisions_just_over_the_limit_seldom_pass_and_those_under_it_seldom_fail(
    n_values,
):
    rng = np.random.default_rng(n_values)
    s = np.arange(3000) % 3

    def statuses(gap):
        for _ in range(60):
            is_odd = rng.random(3000) < 0.4 + gap * (s == 0)
            decisions = 2 * rng.integers(n_values // 2, size=3000) + is_odd
            yield fn.audit_decisions(
                decisions, sensitive_features=s, limits={"demographic_parity": 0.1}
            ).verdict.status

    assert list(statuses(0.101)).count("met") <= 4
    assert list(statuses(0.099)).count("failed") <= 4


def test_odds_are_judged_within_classes_however_the_decisions_are_spelt():
    rng = np.random.default_rng(0)
    y, s = rng.random((2, 6000)) < 0.5
    # The gaps in the two classes cancel, so parity holds.
    decisions = np.where(rng.random(6000) < 0.3 + 0.4 * (y == s), "approve", "deny")
    for z in (decisions, pd.DataFrame({"decision": decisions, "row": range(6000)})):
        statuses = [
            fn.audit(z, y, sensitive_features=s, limits={name: 0.15}).verdict.status
            for name in ("demographic_parity", "equalized_odds")
        ]
        assert statuses == ["met", "failed"]
    with pytest.raises(fn.InputError, match="true classes"):
        fn.audit_decisions(
            decisions, sensitive_features=s, limits={"equalized_odds": 0.1}
        )


def test_a_small_group_is_never_passed_over():
    rng = np.random.default_rng(0)
    s = np.repeat(["a", "b", "rare"], [3000, 3000, 2])
    for z in (rng.normal(size=(6002, 2)), rng.random(6002) < 0.5):
        assert (
            fn.audit(
                z, sensitive_features=s, limits={"demographic_parity": 0.2}
            ).verdict.status
            == "inconclusive"
        )


@pytest.mark.parametrize("kind", ["names", "many codes"])
def test_text_is_attacked(kind):
    rng = np.random.default_rng(0)
    s = rng.random(4000) < 0.5
    codes = [
        f"{code * 7919 % 2003:x}k" for code in 2 * rng.integers(700, size=4000) + s
    ]
    names = [f"{'Mr' if is_male else 'Mrs'} P{at}" for at, is_male in enumerate(s)]
    z = pd.DataFrame(
        {"a": rng.normal(size=4000), "text": names if kind == "names" else codes}
    )
    report = fn.audit(
        z, sensitive_features=s, ids=range(4000), limits={"attacker_auc": 0.6}
    )
    assert report.verdict.status == "failed"
    assert report.leakage.auc > 0.85


def test_a_sound_month_is_inconclusive_and_says_how_many_rows_would_do():
    s = np.repeat(["f", "m"], 2000)
    decisions = np.concatenate([np.arange(2000) < 600, np.arange(2000) < 694])
    verdict = fn.audit_decisions(decisions, sensitive_features=s, limits=PARITY).verdict
    assert verdict.status == "inconclusive"
    assert "0.047" in verdict.headline
    assert f"{verdict.rows_needed:,} rows" in verdict.headline

    def status(n_rows):
        times = -(-n_rows // 4000)
        return fn.audit_decisions(
            np.tile(decisions, times),
            sensitive_features=np.tile(s, times),
            limits=PARITY,
        ).verdict.status

    assert [status(verdict.rows_needed * 9 // 10), status(verdict.rows_needed)] == [
        "inconclusive",
        "met",
    ]


@pytest.mark.parametrize(("good", "bad"), [("approved", "denied"), (1, 2)])
def test_the_favourable_class_is_never_guessed(good, bad):
    s = np.repeat(["f", "m"], 200)
    y = np.tile(np.repeat([good, bad], 100), 2)
    decisions = np.where(np.arange(400) < 40, bad, y)
    report = fn.audit_decisions(decisions, y, sensitive_features=s)
    for figures in (
        fn.metrics.summary(y, decisions, sensitive_features=s),
        report.metrics.loc["These decisions"],
    ):
        assert figures.value[f"equal_opportunity_gap[{good}]"] == pytest.approx(0.4)
        assert figures.value[f"equal_opportunity_gap[{bad}]"] == 0
        assert figures.value["equal_opportunity_gap"] == pytest.approx(0.4)
    assert f"Equal opportunity gap, class {good}" in report.to_html()
    named = fn.audit_decisions(decisions, y, sensitive_features=s, pos_label=bad)
    assert named.metrics.value["These decisions", "equal_opportunity_gap"] == 0
    with pytest.raises(fn.InputError, match="pos_label"):
        fn.metrics.equal_opportunity_gap(y, decisions, sensitive_features=s)


@pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")
@pytest.mark.parametrize("name", ["classifier", "budgeted"])
def test_a_report_fails_when_its_rows_refute_the_certificate_or_are_about_others(
    name, request
):
    model = request.getfixturevalue(name)
    X, y, s = make_people(8000)
    X_new, y_new, s_new = make_people(3000, seed=1)

    def verdict(X_test=X_new, own=s, new=s_new):
        test = {"X": X_test, "y": y_new, "sensitive_features": new}
        return fn.report_on(model, X, y, sensitive_features=own, test=test).verdict

    assert verdict().headline.startswith(
        "Met: the demographic parity gap for sex (f; m) is certified"
    )
    shifted = X_new.assign(skill=X_new.skill + (s_new == "m"))
    assert verdict(shifted).status == "failed"
    other = verdict(
        own=(X.hours > 30).rename("full_time"),
        new=(X_new.hours > 30).rename("full_time"),
    )
    assert other.status == "failed"
    assert "about sex (f; m), not about 'full_time'" in other.headline
    assert verdict(new=s_new.mask(s_new.index < 5, "x")).status == "inconclusive"
    with pytest.raises(fn.InputError, match="fitted on"):
        fn.report_on(model, X[::-1], y, sensitive_features=s)


@pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")
@pytest.mark.parametrize("name", ["classifier", "budgeted"])
def test_certify_tells_a_breach_from_too_few_rows(name, request):
    model = request.getfixturevalue(name)
    X, _, s = make_people(6000, seed=1)

    def status(X):
        certificate = model.certify(X, sensitive_features=s[: len(X)])
        return certificate.verdict({"demographic_parity": 0.12}).status

    assert status(X) == "met"
    assert status(X[:100]) == "inconclusive"
    assert status(X.assign(skill=X.skill + 2 * (s == "m"))) == "failed"


def test_the_command_line_exits_with_3_unless_limits_are_met(
    run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    gate = ["--sensitive", "sex", "--max-dp", 0.05]
    pd.concat(biased(4000, 0.4), axis=1).to_csv("biased.csv")
    pd.concat(biased(8000, 0), axis=1).to_csv("fair.csv")
    assert run("audit", "biased.csv", "--target", "repaid", *gate)[0] == 3
    assert (
        run("audit", "biased.csv", "--decisions", "decision", *gate, "--out", "audit")[
            0
        ]
        == 3
    )
    assert (
        json.loads((tmp_path / "audit/report.json").read_text())["verdict"]["status"]
        == "failed"
    )
    assert run("audit", "fair.csv", "--decisions", "decision", *gate)[0] == 0

    pd.concat(make_people(3000), axis=1).to_csv("train.csv", index=False)
    later = pd.concat(make_people(2000, seed=1), axis=1)
    later.assign(skill=later.skill + (later.sex == "m")).to_csv(
        "later.csv", index=False
    )
    fit = [
        "fit",
        "train.csv",
        "--target",
        "hired",
        "--sensitive",
        "sex",
        "--classifier",
        "--max-dp",
        0.15,
    ]
    code, _, errors = run(*fit, "--test", "later.csv", "--out", "model")
    assert code == 3
    assert "Failed: the demographic parity gap for sex" in errors
    assert (
        run(
            "predict",
            "model/model.fairneck",
            "later.csv",
            "--probabilities",
            "--out",
            "scores.csv",
        )[0]
        == 0
    )
    assert (
        run("audit", "scores.csv", "--labels", "later.csv", "--target", "hired", *gate)[
            0
        ]
        == 3
    )
