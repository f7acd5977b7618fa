import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as oracle
from sklearn.metrics import accuracy_score

import fairneck as fn
from fairneck import metrics


def decisions(seed, n_classes=2, n_groups=3, n=600):
    rng = np.random.default_rng(seed)
    s, y = rng.integers(0, n_groups, n), rng.integers(0, n_classes, n)
    return (
        y,
        np.where(rng.random(n) < 0.5 + s / 12, y, rng.integers(0, n_classes, n)),
        s,
    )


@pytest.mark.parametrize("seed", range(5))
def test_binary_metrics_match_fairlearn(seed):
    y, predicted, s = decisions(seed, n_groups=2 + seed)
    groups = {
        "sensitive_features": np.column_stack([s, np.arange(600) % 2])
        if seed % 2
        else s
    }
    frame = oracle.MetricFrame(
        metrics=accuracy_score, y_true=y, y_pred=predicted, **groups
    )
    expected = {
        metrics.accuracy: frame.overall,
        metrics.accuracy_gap: frame.difference(),
        metrics.min_group_accuracy: frame.group_min(),
        metrics.demographic_parity_gap: oracle.demographic_parity_difference(
            y, predicted, **groups
        ),
        metrics.equalized_odds_gap: oracle.equalized_odds_difference(
            y, predicted, **groups
        ),
        metrics.equal_opportunity_gap: oracle.equal_opportunity_difference(
            y, predicted, **groups
        ),
    }
    for metric, value in expected.items():
        assert metric(y, predicted, **groups) == pytest.approx(value), metric.__name__


def test_many_classes_take_the_worst_class():
    y, predicted, s = decisions(0, n_classes=4)
    words = np.array(list("abcd"))

    def parity(label, rows):
        chosen = (predicted[rows] == label).astype(int)
        return oracle.demographic_parity_difference(
            chosen, chosen, sensitive_features=s[rows]
        )

    expected = {
        metrics.demographic_parity_gap: max(
            parity(label, y >= 0) for label in range(4)
        ),
        metrics.equalized_odds_gap: max(
            parity(label, y == true) for label in range(4) for true in range(4)
        ),
        metrics.equal_opportunity_gap: max(
            parity(label, y == label) for label in range(4)
        ),
    }
    for metric, value in expected.items():
        assert metric(
            words[y], words[predicted], sensitive_features=s
        ) == pytest.approx(value)


def test_discrimination_and_cai_by_hand():
    y, s = [1, 1, 0, 0, 1, 1, 0, 0], list("aaaabbbb")
    scores = np.array([0.9, 0.7, 0.3, 0.1, 0.5, 0.3, 0.3, 0.1])
    assert metrics.discrimination(y, scores, sensitive_features=s) == pytest.approx(0.2)
    assert metrics.discrimination(
        y, np.column_stack([1 - scores, scores]), sensitive_features=s
    ) == pytest.approx(0.2)
    baseline, debiased = [1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0, 0]
    assert metrics.cai(
        y, debiased, baseline, sensitive_features=s, weight=0.75
    ) == pytest.approx(0.75 / 4 + 0.25 / 8)


def test_the_favourable_class_is_never_guessed():
    y, predicted, s = (
        ["approved", "denied"] * 2,
        ["approved", "denied", "denied", "denied"],
        list("aabb"),
    )
    with pytest.raises(fn.InputError, match="pos_label"):
        metrics.equal_opportunity_gap(y, predicted, sensitive_features=s)
    assert (
        metrics.equal_opportunity_gap(
            y, predicted, sensitive_features=s, pos_label="approved"
        )
        == 1
    )


@pytest.mark.parametrize(
    "container", [list, lambda v: np.array(v, dtype=object), pd.Series, pd.Categorical]
)
@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_missing_attribute_is_left_out_and_counted(container, gap):
    with pytest.warns(fn.FairneckWarning, match="1 of 5 rows"):
        found = metrics.demographic_parity_gap(
            [1] * 5, [1, 0, 1, 0, 0], sensitive_features=container([*"abab", gap])
        )
    assert found == 1


@pytest.mark.parametrize(
    "s",
    [
        ["Male", "male ", "f", "MALE"],
        [True, True, False, True],
        pd.Categorical(list("mmfm"), categories=list("fmx")),
    ],
)
def test_spellings_of_groups(s):
    assert metrics.demographic_parity_gap(
        None, [1, 1, 0, 0], sensitive_features=s
    ) == pytest.approx(2 / 3)


def test_series_are_aligned_by_index_or_refused():
    y, predicted, s = map(pd.Series, decisions(0))
    expected = metrics.equalized_odds_gap(y, predicted, sensitive_features=s)
    assert (
        metrics.equalized_odds_gap(y, predicted.to_numpy(), sensitive_features=s[::-1])
        == expected
    )
    with pytest.raises(fn.InputError, match="index"):
        metrics.equalized_odds_gap(
            y, predicted, sensitive_features=s.set_axis(s.index + 1)
        )


def test_a_group_with_no_positives_is_undefined_not_zero():
    arguments = ([1, 0, 0, 0], [1, 0, 0, 0])
    with pytest.warns(fn.FairneckWarning, match="no rows for b with target 1"):
        assert np.isnan(
            metrics.equalized_odds_gap(*arguments, sensitive_features=list("aabb"))
        )
    row = metrics.summary(*arguments, sensitive_features=list("aabb")).loc[
        "equalized_odds_gap"
    ]
    assert row[["value", "low", "high"]].isna().all()


def test_a_group_of_three_keeps_a_wide_interval():
    y = np.arange(500) % 2
    row = metrics.summary(y, y, sensitive_features=np.arange(500) < 3).loc[
        "accuracy_gap"
    ]
    assert row.value == row.low == 0
    assert row.high > 0.4


def test_a_measurement_is_binned():
    age = np.random.default_rng(0).uniform(18, 88, 2000)
    is_picked = age > 80
    gap = metrics.demographic_parity_gap(None, is_picked, sensitive_features=age)
    assert gap == pytest.approx(
        is_picked[age > np.quantile(age, 0.75)].mean(), abs=0.002
    )


@pytest.mark.parametrize("rates", [(0.3, 0.3, 0.3, 0.3), (0.2, 0.4, 0.3, 0.3)])
def test_gap_intervals_cover(rates):
    rng, s, covered = np.random.default_rng(0), np.arange(400) % 4, 0
    for _ in range(100):
        predicted = rng.random(400) < np.array(rates)[s]
        row = metrics.summary(
            rng.random(400) < 0.5, predicted, sensitive_features=s
        ).loc["demographic_parity_gap"]
        covered += row.low <= np.ptp(rates) <= row.high
    assert covered >= 92


def test_intervals_resample_people_not_rows():
    y, predicted, s = (np.repeat(each, 20) for each in decisions(0, n=200))
    by_row, by_person = (
        metrics.summary(y, predicted, sensitive_features=s, ids=ids)
        for ids in (None, np.arange(4000) // 20)
    )
    assert (by_person.high - by_person.low)["accuracy"] > 3 * (
        by_row.high - by_row.low
    )["accuracy"]


@pytest.mark.parametrize(
    ("predicted", "message"),
    [([0.2, 0.9], "not scores"), (["no", "yes"], "share no label")],
)
def test_predictions_of_another_kind_are_refused(predicted, message):
    with pytest.raises(fn.InputError, match=message):
        metrics.accuracy([0, 1], predicted)
