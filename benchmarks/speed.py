"""Each path on Adult beside its peer, in one run. Our times are of the whole call."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from fairlearn.metrics import MetricFrame, selection_rate, true_positive_rate
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import fairneck as fn
from benchmarks.common import adult, best_of, timed
from benchmarks.peers import PlainRFIB, Rows, train_plainly

EPOCHS = 10
(X, y, s), (X_test, y_test, s_test) = adult("train"), adult("test")
ENCODER = fn.FairEncoder(fn.RFIB(), max_epochs=2, random_state=0).fit(X, y, sensitive_features=s)


def plain_network(width):
    return PlainRFIB(nn.Sequential(nn.Linear(width, 100), nn.ReLU()), 100, 8, alpha=0.3)


def training(_):
    """Both train the same network on the same rows. The peer is handed its features ready made."""
    fitted, plain = ENCODER.fitted_, one_hot().fit(X)
    ours = [fitted.model.inputs(fitted.schema.read(each)) for each in (X, X_test)]
    narrow = [
        StandardScaler().fit(plain.transform(X)).transform(plain.transform(each)).clip(-5, 5).astype(np.float32)
        for each in (X, X_test)
    ]

    def accuracy(Z, Z_test):
        return LogisticRegression().fit(Z, y).score(Z_test, y_test)

    for features, given in ((ours, (X, X_test)), (narrow, narrow)):
        train, test = map(torch.from_numpy, features)
        rows = Rows(train, y.to_numpy(), (s == "Male").to_numpy())
        train_plainly(plain_network(train.shape[1]), rows, 4096, 1, 1e-3)
        for batch_size, n_models in ((128, 1), (1024, 1), (128, 32)):
            theirs, peer = timed(train_plainly, plain_network(train.shape[1]), rows, batch_size, EPOCHS, 2e-3)
            template = fn.FairEncoder(
                batch_size=batch_size,
                max_epochs=EPOCHS,
                patience=None,
                learning_rate=2e-3,
                progress=False,
                random_state=0,
            )
            objectives = fn.grid(fn.RFIB, alpha=np.linspace(0.3, 1, n_models))
            seconds, frontier = timed(fn.sweep, template, objectives, given[0], y, sensitive_features=s)
            yield {
                "features": train.shape[1],
                "batch": batch_size,
                "models": n_models,
                "their seconds a model": theirs,
                "speed-up a model": theirs * n_models / seconds,
                "their accuracy": accuracy(*(peer.sample(each)[0].detach() for each in (train, test))),
                "our accuracy": accuracy(*map(frontier.encoders[0].transform, given)),
            }


def one_hot():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((encoder, list(X.select_dtypes(exclude="number"))), remainder=StandardScaler())


def transform(_):
    """The peer's ColumnTransformer has no ramps, so its network is narrower than ours."""
    columns = one_hot()
    peer = plain_network(columns.fit_transform(X).shape[1]).requires_grad_(False)
    for n_rows in (1, 1000, 500_000):
        rows = X_test.sample(n_rows, replace=True, random_state=0).reset_index(drop=True)
        ids, key, repeats = np.arange(n_rows), os.urandom(32), 3 if n_rows > 1000 else 30
        theirs = best_of(repeats, lambda rows=rows: peer.sample(torch.from_numpy(columns.transform(rows)).float()))
        fresh = best_of(repeats, lambda rows=rows: ENCODER.transform(rows))
        keyed = best_of(repeats, lambda rows=rows, ids=ids, key=key: ENCODER.transform(rows, ids=ids, key=key))
        yield {
            "rows": n_rows,
            "their ms": 1000 * theirs,
            "speed-up": theirs / fresh,
            "with keyed noise": theirs / keyed,
        }


def exported_row(_):
    for name, model in {
        "RFIB": ENCODER,
        "budget": fn.FairEncoder(fn.Budget(0.1), random_state=0).fit(X, y, sensitive_features=s),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            model.export(Path(folder, "model.onnx"))
            session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
        row = {column: cells.to_numpy(float if cells.dtype.kind == "i" else object) for column, cells in X[:1].items()}
        row["entropy"] = np.frombuffer(os.urandom(8 * len(model.get_feature_names_out())), np.uint32)[None]
        yield {"model": name, "ms a row": 1000 * best_of(200, lambda session=session, row=row: session.run(None, row))}


def metrics(_):
    decisions = np.where(np.random.default_rng(0).random(len(y_test)) < 0.85, y_test, 1 - y_test)
    wanted = {"accuracy": accuracy_score, "selection": selection_rate, "recall": true_positive_rate}
    arguments = {"y_true": y_test, "y_pred": decisions, "sensitive_features": s_test}
    theirs = timed(MetricFrame, metrics=wanted, **arguments, n_boot=1000, ci_quantiles=[0.025, 0.975])[0]
    yield {"their seconds": theirs, "speed-up": theirs / best_of(3, lambda: fn.metrics.summary(**arguments))}


def commands(_):
    with tempfile.TemporaryDirectory() as folder:
        pd.concat([X, y, s], axis=1).to_csv(Path(folder, "adult.csv"), index=False)
        roles = "--target income --sensitive sex"
        for words in (
            "--help",
            "demo --out demo",
            f"fit adult.csv {roles} --max-dp 0.1 --out fit",
            "transform fit/model.fairneck adult.csv --out z.csv",
            f"audit z.csv --labels adult.csv {roles}",
        ):
            seconds, _ = timed(
                subprocess.run,
                [sys.executable, "-m", "fairneck", *words.split()],
                cwd=folder,
                check=True,
                capture_output=True,
            )
            yield {"command": words.split()[0], "seconds": seconds}


PARTS = [training, transform, exported_row, metrics, commands]
