import pickle
import secrets

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import channel_of, make_people, quick
from scipy import stats

import fairneck as fn
from fairneck.data.problem import Cohort, Problem
from fairneck.data.sample import gather

KEY = secrets.token_bytes(32)


def noise_of(encoder, X, **arguments):
    mean, log_variance = channel_of(encoder, X)
    return (encoder.transform(X, **arguments) - mean) / np.exp(log_variance / 2)


@pytest.mark.parametrize("keyed", [False, True])
def test_transform_samples_the_channel(encoder, people, keyed):
    noise = noise_of(
        encoder, people[0], **({"ids": np.arange(2000), "key": KEY} if keyed else {})
    )
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-6
    assert abs(np.corrcoef(noise.T) - np.eye(noise.shape[1])).max() < 0.14


def test_no_seed_replays_release_noise(encoder, people, tmp_path):
    encoder.save(tmp_path / "model")
    draws = []
    for copy in (
        encoder,
        pickle.loads(pickle.dumps(encoder)),
        fn.load(tmp_path / "model"),
        fn.load(tmp_path / "model"),
    ):
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        draws.append(noise_of(copy, people[0]).ravel())
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 0.05


def test_the_key_is_never_stored(encoder, people, tmp_path):
    encoder.transform(people[0], ids=range(2000), key=KEY)
    encoder.save(tmp_path / "model")
    for stored in (pickle.dumps(encoder), (tmp_path / "model").read_bytes()):
        assert KEY not in stored
        assert KEY.hex().encode() not in stored


@pytest.mark.parametrize("name", ["encoder", "budgeted"])
def test_keyed_noise_repeats_in_any_batch_order_or_spelling(
    name, request, people, tmp_path
):
    encoder = request.getfixturevalue(name)
    X = people[0]
    ids = np.arange(2000)
    Z = encoder.transform(X, ids=ids, key=KEY)
    rows = [1500, 3, 77]
    encoder.save(tmp_path / "model")
    as_text = X.iloc[rows, ::-1].astype(str).rename(columns=str.upper)
    again = fn.load(tmp_path / "model").transform(
        as_text, ids=["1500", 3.0, " 77"], key=KEY
    )
    np.testing.assert_array_equal(again, Z[rows])


def test_keyed_noise_is_per_key_person_row_and_model(encoder, people):
    X, y, s = people
    ids = np.arange(2000)
    other_model = quick(fn.RFIB(alpha=0.31), max_epochs=8).fit(
        X, y, sensitive_features=s
    )
    draws = [
        noise_of(encoder, X, ids=ids, key=KEY),
        noise_of(encoder, X, ids=ids, key=KEY[::-1]),
        noise_of(encoder, X, ids=ids + 1, key=KEY),
        noise_of(encoder, X.assign(hours=X.hours + 1), ids=ids, key=KEY),
        noise_of(other_model, X, ids=ids, key=KEY),
    ]
    assert abs(np.corrcoef([each.ravel() for each in draws]) - np.eye(5)).max() < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": KEY}, "needs ids"),
        ({"ids": [1, 2]}, "secret key"),
        ({"ids": [1, 2], "key": b"42"}, "16 secret bytes"),
        ({"ids": [1, None], "key": KEY}, "id is missing"),
    ],
)
def test_half_a_keying_is_refused(encoder, people, arguments, message):
    with pytest.raises(fn.InputError, match=message):
        encoder.transform(people[0][:2], **arguments)


def test_roles_are_never_features_by_name_or_by_content(people):
    X, y, s = people
    ids = pd.Series(np.arange(2000) // 2 * 7, name="person")
    table = X.assign(
        SEX=s,
        hired=y,
        person=ids,
        male=(s == "m") * 1.0,
        outcome=y.map({0: "no", 1: "yes"}),
    )
    table = table.assign(row=range(2000), name=[f"n{at}" for at in range(2000)])
    with pytest.warns(
        fn.FairneckWarning,
        match="'male' copies a sens.*'outcome' copies the target.*"
        "'row' is an ident.*'name'",
    ):
        encoder = quick(fn.RFIB()).fit(table, y, sensitive_features=s, ids=ids)
    assert [
        name for name, kind in encoder.columns_.items() if "ignored" not in kind
    ] == list(X.columns)
    assert encoder.transform(X).shape == (2000, 8)


def test_an_encoder_that_reads_s_asks_for_it(people):
    X, y, s = people
    with pytest.raises(fn.InputError, match="sensitive_features"):
        quick(fn.VFIB()).fit(X, y, sensitive_features=s).transform(X)


def test_collapse_is_reported(people):
    X, y, s = people
    with pytest.warns(fn.FairneckWarning, match="collapsed"):
        assert (
            quick(fn.CFB(0.01), max_epochs=30)
            .fit(X, y, sensitive_features=s)
            .collapsed_
        )


def test_a_person_stays_on_one_side_and_certifies_with_one_row(people):
    X, y, s = people
    ids = np.random.default_rng(0).integers(0, 500, 2000)
    problem = Problem.of(Cohort.of(gather(X, y, s, ids=ids), 0, False), 0.2, [0.3], {})
    parts = [problem.fitting, problem.validation, problem.certifying]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(2000))
    assert sum(len(set(ids[part.rows])) for part in parts) == len(set(ids))
    assert sorted(ids[problem.certifying.one_each]) == sorted(
        set(ids[problem.certifying.rows])
    )


@pytest.mark.parametrize("kind", [fn.FairEncoder, fn.FairClassifier])
def test_nothing_is_fitted_on_the_certifying_rows(kind):
    X, y, s = make_people(1500)
    first = quick(None, kind, max_epochs=10).fit(X, y, sensitive_features=s)
    rows = first.certifying_rows_
    other = make_people(1500, seed=9)
    for own, new in zip((X, y, s), other, strict=True):
        own.iloc[rows] = new.iloc[rows]
    X.loc[rows, "job"] = "seen only there"
    second = quick(None, kind, max_epochs=10).fit(X, y, sensitive_features=s)
    assert second.fitted_.fingerprint == first.fitted_.fingerprint
