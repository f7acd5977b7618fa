import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from conftest import make_people, make_pictures, quick
from scipy import stats

import fairneck as fn
from fairneck import extras


def messy_people(n, seed=0):
    X, y, s = make_people(n, seed)
    rng = np.random.default_rng(seed)
    X["hours"] = X.hours.where(rng.random(n) < 0.9)
    X["job"] = X.job.str.title().where(rng.random(n) < 0.9)
    X["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        rng.integers(0, 900, n), "D"
    )
    return X, y, s


def feed(session, X):
    if not isinstance(X, pd.DataFrame):
        return {"X": X} if X.ndim == 2 else {"images": X}
    X = X.assign(joined=(X.joined - pd.Timestamp(0)) / pd.Timedelta(days=1))
    names = [each.name for each in session.get_inputs() if each.name != "entropy"]
    return {
        name: X[name].to_numpy(float)
        if X[name].dtype.kind == "f"
        else X[name].fillna("").to_numpy(object)
        for name in names
    }


def exported(model, tmp_path):
    model.export(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx")
    return onnxruntime.InferenceSession(tmp_path / "model.onnx")


def entropy(n_rows, latent):
    return np.frombuffer(os.urandom(8 * n_rows * latent), np.uint32).reshape(n_rows, -1)


@pytest.mark.parametrize(
    "objective", [fn.Budget(0.2), fn.Budget(0.2, 0.3), fn.RFIB(alpha=2)], ids=repr
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_gives_the_same_answers(objective, n_classes, tmp_path):
    (X, y, s), X_new = messy_people(3000), messy_people(1000, seed=1)[0]
    y = (
        y
        if n_classes == 2
        else pd.cut(X.skill + X.proxy / 3, [-9, 0, 0.8, 9], labels=list("abc"))
    )
    model = quick(objective, fn.FairClassifier).fit(X, y, sensitive_features=s)
    session = exported(model, tmp_path)
    labels, probabilities, unfamiliar = session.run(None, feed(session, X_new))
    np.testing.assert_allclose(probabilities, model.predict_proba(X_new), atol=1e-4)
    assert (labels == model.predict(X_new)).mean() > 0.998
    assert not unfamiliar.any()
    jobs = session.run(
        None,
        feed(
            session,
            X_new[[*X_new]].iloc[[0, 0, 0]].assign(job=["Care", " CARE", "pilot"]),
        ),
    )
    np.testing.assert_array_equal(jobs[1][0], jobs[1][1])
    assert jobs[2].tolist() == [0, 0, 1]


def test_embeddings_are_one_input(tmp_path):
    X = np.random.default_rng(0).normal(size=(2000, 40))
    model = quick(fn.Budget(equalized_odds="lowest"), fn.FairClassifier).fit(
        X, X[:, 0] + X[:, 1] ** 2 > 1, sensitive_features=X[:, 2] + X[:, 0] > 0
    )
    np.testing.assert_allclose(
        exported(model, tmp_path).run(None, {"X": X})[1],
        model.predict_proba(X),
        atol=1e-4,
    )


@pytest.mark.parametrize("objective", [None, fn.RFIB(alpha=3, gamma=2)], ids=repr)
def test_images_are_one_input(objective, backbone, tmp_path):
    X, y, s = make_pictures(400)
    settings = (
        {"backbone": "pixels"}
        if objective is None
        else {
            "backbone": backbone,
            "image_size": 16,
            "fine_tune": True,
            "batch_size": 32,
        }
    )
    model = quick(objective, fn.FairClassifier, **settings).fit(
        X, y, sensitive_features=s
    )
    assert (
        abs(
            exported(model, tmp_path).run(None, {"images": X})[1]
            - model.predict_proba(X)
        ).mean()
        < 0.01
    )
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "objective", [fn.CFB(), fn.VFIB(), fn.RFIB(alpha=3, gamma=2)], ids=repr
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_an_encoder_samples_the_same_channel_even_with_constant_entropy(
    objective, is_constant, tmp_path
):
    X, y, s = messy_people(3000)
    encoder = quick(objective, max_epochs=15).fit(X, y, sensitive_features=s)
    if isinstance(objective, fn.CFB):
        encoder.fitted_ = replace(
            encoder.fitted_, model=replace(encoder.fitted_.model, blur=0.3)
        )
    session = exported(encoder, tmp_path)
    fitted = encoder.fitted_
    channel = fitted.model.channel(fitted.read(fitted.gather(X, sensitive=s)))
    assert [each.name for each in session.get_outputs()] == ["z", "unfamiliar"]
    given = feed(session, X.assign(sex=s)) | {
        "entropy": entropy(3000, channel.mean.shape[1]) * (not is_constant)
    }
    noise = (session.run(["z"], given)[0] - channel.mean) / np.exp(
        channel.log_variance / 2
    )
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-6
    assert abs(np.corrcoef(noise.T) - np.eye(noise.shape[1])).max() < 0.11
    with pytest.raises(Exception, match=r"[Rr]eshape"):
        session.run(["z"], given | {"entropy": given["entropy"][:1]})


@pytest.mark.parametrize("noise", ["additive", "propagated"])
def test_inner_noise_is_exported(noise, tmp_path):
    X, y, s = messy_people(3000)
    encoder = quick(fn.Objective(beta1=30, noise=noise), latent_dim=2).fit(
        X, y, sensitive_features=s
    )
    model = encoder.fitted_.model
    # The last noise is made small, so that the spread of Z is that of the inner noise.
    model.log_variance.fill(-12)
    session, same = (
        exported(encoder, tmp_path),
        X.iloc[[0] * 3000].reset_index(drop=True),
    )
    z = session.run(
        ["z"], feed(session, same) | {"entropy": entropy(3000, 2 + model.n_inner)}
    )[0]
    assert z[:, 0].std() > 0.01
    assert stats.ks_2samp(z[:, 0], encoder.transform(same)[:, 0]).pvalue > 1e-6
    classifier = quick(encoder.objective, fn.FairClassifier).fit(X, y)
    session = exported(classifier, tmp_path)
    np.testing.assert_allclose(
        session.run(None, feed(session, X))[1], classifier.predict_proba(X), atol=1e-4
    )


def test_a_known_runtime_seed_replays_its_generator_but_not_the_exported_noise(
    tmp_path,
):
    X = np.random.default_rng(0).normal(size=(200, 3))
    quick(fn.VIB()).fit(X, X[:, 0] > 0).export(tmp_path / "model.onnx")
    code = """
import os, sys, numpy as np, onnxruntime
onnxruntime.set_seed(0)
session = onnxruntime.InferenceSession(sys.argv[1])
for random_bytes in (bytes(64), os.urandom(64)):
    print(session.run(None, {"X": np.zeros((1, 3)), \
"entropy": np.frombuffer(random_bytes, np.uint32)[None]})[0].sum())
assert "torch" not in sys.modules and "fairneck" not in sys.modules
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code, tmp_path / "model.onnx"]
        ).split()
        for _ in range(2)
    )
    assert first[0] == second[0]
    assert first[1] != second[1]


def test_a_missing_extra_gives_the_install_command(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(fn.InputError, match=r'pip install "\.\[onnx\]"'):
        encoder.export(tmp_path / "model.onnx")


@pytest.mark.parametrize("reads_sensitive", [False, True])
@pytest.mark.parametrize("kind", [fn.FairEncoder, fn.FairClassifier])
def test_a_rule_gives_the_same_answers_saved_and_exported(
    kind, reads_sensitive, tmp_path
):
    X, y, s = messy_people(3000)
    model = kind(fn.Budget(0.2), reads_sensitive=reads_sensitive, random_state=0)
    model.fit(X, y, sensitive_features=s).save(tmp_path / "model")
    call = "transform" if kind is fn.FairEncoder else "predict_proba"
    expected = getattr(model, call)(X, sensitive_features=s)
    loaded = getattr(fn.load(tmp_path / "model"), call)(X, sensitive_features=s)
    np.testing.assert_array_equal(loaded, expected)
    session = exported(model, tmp_path)
    assert "entropy" not in [each.name for each in session.get_inputs()]
    name = "z" if kind is fn.FairEncoder else "probabilities"
    (found,) = session.run([name], feed(session, X.assign(sex=s)))
    assert np.isclose(found, expected, atol=1e-4).all(axis=1).mean() > 0.998
