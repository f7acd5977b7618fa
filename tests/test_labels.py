"""Users' values are read as what they are, and come back as they were given."""

import io
import os
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import sklearn
import torch
from conftest import make_people, quick
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import fairneck as fn

KEY = bytes(32)


def fitted(X, y, s, **settings):
    return fn.FairClassifier(fn.Budget(0.3), random_state=0, **settings).fit(
        X, y, sensitive_features=s
    )


def exported(model, X, folder):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.export(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feeds = {
        each.name: X[each.name].astype(str).to_numpy(object)
        if "string" in each.type
        else X[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    return session.run(["label", "probabilities"], feeds)


@pytest.mark.parametrize(
    "labels",
    [
        ("no", "Yes"),
        ("Absent", "AD"),
        (" <=50K", " >50K"),
        (0.0, 1.0),
        (False, True),
        ("9", "10"),
    ],
)
def test_classes_are_numpy_s_and_predictions_are_the_user_s_own_values(
    labels, people, tmp_path
):
    X, y, s = people
    y = np.array(labels)[y]
    model = fitted(X, y, s)
    assert model.classes_.tolist() == np.unique(y).tolist()
    assert model.score(X, y) == (model.predict(X) == y).mean() > 0.8
    assert get_scorer("roc_auc")(model, X, y) > 0.9
    assert exported(model, X, tmp_path)[0].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("dtype", [int, bool])
def test_a_target_from_a_file_is_predicted_in_its_own_type(
    dtype, people, run, tmp_path
):
    X, y, s = people
    pd.concat([X, y.astype(dtype), s], axis=1).to_csv(tmp_path / "t.csv", index=False)
    words = [
        "--target",
        "hired",
        "--sensitive",
        "sex",
        "--classifier",
        "--max-dp",
        0.3,
        "--out",
        tmp_path,
    ]
    assert run("fit", tmp_path / "t.csv", *words)[0] == 0
    predicted = fn.load(tmp_path / "model.fairneck").predict(X)
    assert predicted.dtype == dtype
    assert (predicted == y).mean() > 0.8


def test_booleans_are_one_column_in_every_spelling(people, tmp_path):
    X, y, s = people
    flags = X.skill > 0
    spellings = [
        flags,
        flags.astype(int),
        flags * 1.0,
        flags.astype(str).str.upper(),
        flags.astype(object),
    ]
    for at_fit in spellings[:2]:
        model = fitted(X.assign(skill=at_fit), y, s)
        expected = model.predict(X.assign(skill=at_fit))
        assert (expected == y).mean() > 0.75
        for later in spellings:
            np.testing.assert_array_equal(
                model.predict(X.assign(skill=later)), expected
            )
        np.testing.assert_array_equal(
            exported(model, X.assign(skill=flags), tmp_path)[0], expected
        )
    with pytest.warns(fn.FairneckWarning, match="1 of 2,000 rows"):
        assert fn.metrics.accuracy(flags.astype(object).mask(X.index == 0), flags) == 1


@pytest.mark.parametrize("spelling", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y"])
def test_a_year_without_its_century_is_refused(spelling, people):
    X, y, s = people
    born = pd.Timestamp("1955-03-14") + pd.to_timedelta(X.hours * 100, "D")
    with pytest.raises(fn.InputError, match=r"ambiguous.*four digits"):
        fitted(X.assign(born=born.dt.strftime(spelling)), y, s)
    with pytest.raises(fn.InputError, match="four digits"):
        fitted(X.assign(born=born), y, s).predict(
            X.assign(born=born.dt.strftime(spelling))
        )


def test_times_of_day_are_read_in_their_usual_spellings(people):
    X, y, s = people
    seen = pd.Timestamp("2020-01-01") + pd.to_timedelta((X.skill * 3e6).round(), "s")
    model = fitted(X.assign(skill=seen), y, s)
    for spelling in (
        "%m/%d/%Y %I:%M:%S %p",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %I:%M:%S %p",
        "%Y-%m-%dT%H:%M:%SZ",
    ):
        found = model.predict_proba(X.assign(skill=seen.dt.strftime(spelling)))
        np.testing.assert_array_equal(found, model.predict_proba(X.assign(skill=seen)))


def test_a_float32_table_gets_one_keyed_draw_however_it_is_stored(people):
    X, y, s = people
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(2000, 12)).astype("float32")
    ).add_prefix("e")
    encoder = quick(fn.RFIB()).fit(X, y, sensitive_features=s)
    as_text = pd.read_csv(io.StringIO(X.to_csv(index=False)), dtype=str)
    draws = [
        encoder.transform(each, ids=X.index, key=KEY)
        for each in (X, as_text, as_text.astype(float))
    ]
    np.testing.assert_array_equal(draws[0], draws[1])
    np.testing.assert_array_equal(draws[0], draws[2])


def test_large_numbers_that_differ_little_are_not_rounded_together(people):
    X, y, s = people
    X = X.assign(skill=1e9 + X.skill)
    assert fitted(X, y, s).score(X, y) > 0.8


def test_all_that_a_classifier_returns_is_within_its_limit_on_attackers(tmp_path):
    X, y, s = make_people(8000)
    model = fn.FairClassifier(fn.Budget(attacker_accuracy=0.55), random_state=0).fit(
        X, y, private_features=s
    )
    X, y, s = make_people(20_000, seed=1)
    probabilities = model.predict_proba(X)
    assert len(np.unique(probabilities, axis=0)) == 2
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X))
    assert probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
    assert fn.audit(probabilities, private_features=s).leakage.balanced_accuracy < 0.55
    assert "decisions and probabilities" in str(model.certificate_)
    np.testing.assert_allclose(exported(model, X, tmp_path)[1], probabilities)


def test_other_containers_work_or_are_named(people):
    X, y, s = people
    numbers = torch.tensor(X[["skill", "proxy"]].to_numpy())
    tables = [
        polars.from_pandas(X).lazy(),
        numbers.bfloat16(),
        numbers.clone().requires_grad_(),
        X.to_dict("list"),
    ]
    for table in tables:
        assert (
            fitted(table, y.to_numpy(), {"sex": s.to_numpy()[:, None]}).score(
                table, y.to_numpy()
            )
            > 0.8
        )
    for lists in (
        numbers.tolist(),
        pd.array(numbers.tolist(), pd.ArrowDtype(pa.list_(pa.float64()))),
    ):
        with pytest.raises(fn.InputError, match="'vector' holds lists"):
            fitted(X.assign(vector=lists), y, s)


def test_binary_ids_key_the_noise(encoder, people):
    rows = people[0].iloc[[0, 0, 0]]
    Z = encoder.transform(rows, ids=[b"\xff\x00", b"\xff\x00", b"\xff\x01"], key=KEY)
    assert (Z[0] == Z[1]).all()
    assert (Z[0] != Z[2]).all()


def test_a_summary_at_the_stated_limits_needs_little_memory():
    y, decisions, s = np.random.default_rng(0).integers(200, size=(3, 50_000))
    tracemalloc.start()
    summary = fn.metrics.summary(y, decisions, sensitive_features=pd.Categorical(s))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.value["accuracy"] == (y == decisions).mean()
    assert peak < 1e9


def test_a_subclass_of_a_method_is_saved_as_its_terms(people, tmp_path):
    @dataclass(repr=False)
    class Stricter(fn.RFIB):
        parity: float = 5.0

        def terms(self):
            return replace(super().terms(), parity=self.parity)

    X, y, s = people
    model = quick(fn.AD(base=Stricter()), fn.FairClassifier).fit(
        X, y, sensitive_features=s
    )
    model.save(tmp_path / "model")
    loaded = fn.load(tmp_path / "model")
    assert loaded.objective.terms() == model.objective.terms()
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_resumed_sweep_s_member_can_be_reported_on(people, tmp_path):
    X, y, s = people
    roles = {"sensitive_features": s, "ids": np.arange(2000) // 2}
    template = fn.FairClassifier(random_state=0)
    first, resumed = (
        fn.sweep(
            template, [fn.Budget(0.3)], X, y, **roles, checkpoint=tmp_path
        ).encoders[0]
        for _ in "12"
    )
    np.testing.assert_array_equal(resumed.certifying_rows_, first.certifying_rows_)
    assert fn.report_on(resumed, X, y, **roles).verdict.status == "met"


@pytest.mark.parametrize("decides", [True, False])
def test_cross_validate_routes_ids(decides, people):
    X, y, s = people
    model = (
        quick(fn.RFIB(), fn.FairClassifier)
        if decides
        else make_pipeline(quick(fn.RFIB()), LogisticRegression())
    )
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"sensitive_features": s, "ids": np.arange(2000) // 2}
        scores = cross_validate(model, X, y, params=params, cv=2, error_score="raise")[
            "test_score"
        ]
    assert scores.min() > 0.7


def test_a_name_that_the_terminal_cannot_show_does_not_end_the_command(
    people, tmp_path
):
    X, y, s = people
    pd.concat(
        [X.rename(columns={"job": "zawód_ł"}), y, s.rename("płeć")], axis=1
    ).to_csv(tmp_path / "t.csv", index=False)
    words = [
        "fit",
        "t.csv",
        "--target",
        "hired",
        "--sensitive",
        "płeć",
        "--classifier",
        "--out",
        "model",
    ]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    subprocess.run(
        [sys.executable, "-m", "fairneck", *words],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    assert "zawód_ł" in fn.load(tmp_path / "model/model.fairneck").columns_
