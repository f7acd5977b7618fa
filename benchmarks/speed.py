"""Each path through the API beside its peer. Our times are of the whole call."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from fairlearn.metrics import MetricFrame, selection_rate, true_positive_rate
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler

import fairneck as fn
from benchmarks.common import adult, best_of, measured, simulated, timed
from benchmarks.peer_attackers import strongest_auc
from benchmarks.peer_reduction import as_categories, reduction
from benchmarks.peers import one_hot, plain_network, plain_z
from benchmarks.table_race import accuracies, our_features, quick_encoder, race

TABLES = {
    "Adult": (adult("train"), adult("test")),
    "simulated": (simulated(100_000), simulated(20_000, seed=1)),
}
(X, y, s), (X_test, y_test, s_test) = TABLES["Adult"]


def _training_cases():
    """The peer's features and our X, each for training and test; then the labels."""
    columns = one_hot(X)
    scaler = StandardScaler().fit(columns.transform(X))
    narrow = [
        scaler.transform(columns.transform(each)).clip(-5, 5).astype(np.float32)
        for each in (X, X_test)
    ]
    yield "Adult, one-hot", narrow, narrow, y, s, y_test
    for name, (train, test) in TABLES.items():
        features = our_features(*train, test[0])
        yield name, features, (train[0], test[0]), train[1], train[2], test[1]


def training(_):
    for name, features, given, y, s, _ in _training_cases():
        for batch_size, n_models in ((128, 1), (1024, 1), (128, 32)):
            row = race(features[0], given[0], y, s, batch_size, n_models)
            yield {"table": name, **row}


def accuracy_in_the_race(_):
    for name, *case in _training_cases():
        for batch_size in (128, 1024):
            yield {"table": name, **accuracies(*case, batch_size)}


def budgets(_):
    for name, ((X, y, s), (X_test, y_test, s_test)) in TABLES.items():
        both = as_categories(pd.concat([X, X_test]))
        peer = reduction()
        classifier, encoder = (
            kind(fn.Budget(0.05), random_state=0, progress=False)
            for kind in (fn.FairClassifier, fn.FairEncoder)
        )
        theirs = measured(peer.fit, both[: len(X)], y, sensitive_features=s)
        runs = {"fairlearn": theirs} | {
            type(each).__name__: measured(each.fit, X, y, sensitive_features=s)
            for each in (classifier, encoder)
        }
        decisions = (
            peer.predict(both[len(X) :], random_state=0),
            classifier.predict(X_test),
            LogisticRegression()
            .fit(encoder.transform(X), y)
            .predict(encoder.transform(X_test)),
        )
        for (model, (seconds, megabytes, _)), decided in zip(
            runs.items(), decisions, strict=True
        ):
            yield {
                "table": name,
                "model": model,
                "seconds": seconds,
                "speed-up": theirs[0] / seconds,
                "MB": megabytes,
                "accuracy": fn.metrics.accuracy(y_test, decided),
                "parity gap": fn.metrics.demographic_parity_gap(
                    y_test, decided, sensitive_features=s_test
                ),
            }


def transform(_):
    """The peer has no ramps, so its network is narrower than ours."""
    for name, (train, test) in TABLES.items():
        encoder = quick_encoder(*train)
        columns = one_hot(train[0])
        peer = plain_network(len(columns.get_feature_names_out()))
        for n_rows in (1, 1000, 500_000):
            rows = (
                test[0]
                .sample(n_rows, replace=True, random_state=0)
                .reset_index(drop=True)
            )
            calls = (
                partial(plain_z, peer, columns, rows),
                partial(encoder.transform, rows),
                partial(
                    encoder.transform, rows, ids=np.arange(n_rows), key=os.urandom(32)
                ),
            )
            theirs, fresh, keyed = (
                best_of(3 if n_rows > 1000 else 50, each) for each in calls
            )
            yield {
                "table": name,
                "rows": n_rows,
                "their ms": 1000 * theirs,
                "speed-up": theirs / fresh,
                "with keyed noise": theirs / keyed,
                "their MB": measured(calls[0])[1],
                "our MB": measured(calls[2])[1],
            }


def exported_row(_):
    budget = fn.FairEncoder(fn.Budget(0.1), random_state=0).fit(
        X, y, sensitive_features=s
    )
    for name, model in {"RFIB": quick_encoder(X, y, s), "budget": budget}.items():
        with tempfile.TemporaryDirectory() as folder:
            model.export(Path(folder, "model.onnx"))
            session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
        row = {
            column: cells.to_numpy(float if cells.dtype.kind == "i" else object)
            for column, cells in X[:1].items()
        }
        if "entropy" in [each.name for each in session.get_inputs()]:
            n_bytes = 8 * len(model.get_feature_names_out())
            row["entropy"] = np.frombuffer(os.urandom(n_bytes), np.uint32)[None]
        yield {
            "model": name,
            "ms a row": 1000 * best_of(200, partial(session.run, None, row)),
        }


def audit(_):
    for name, (train, _) in TABLES.items():
        Z = quick_encoder(*train).transform(train[0])
        groups = train[2]
        theirs = measured(strongest_auc, Z, groups)
        ours = measured(fn.audit, Z, sensitive_features=groups, progress=False)
        yield {
            "table": name,
            "their seconds": theirs[0],
            "speed-up": theirs[0] / ours[0],
            "their MB": theirs[1],
            "our MB": ours[1],
            "their AUC": theirs[2],
            "our AUC": ours[2].leakage.auc,
        }


def metrics(_):
    wanted = {
        "accuracy": accuracy_score,
        "selection": selection_rate,
        "recall": true_positive_rate,
    }
    for n_rows in (500, 5000):
        true = y_test[:n_rows]
        decisions = np.where(
            np.random.default_rng(0).random(n_rows) < 0.85, true, 1 - true
        )
        arguments = {
            "y_true": true,
            "y_pred": decisions,
            "sensitive_features": s_test[:n_rows],
        }
        theirs, frame = timed(
            MetricFrame,
            metrics=wanted,
            **arguments,
            n_boot=1000,
            ci_quantiles=[0.025, 0.975],
        )
        ours = partial(fn.metrics.summary, **arguments)
        yield {
            "rows": n_rows,
            "their seconds": theirs,
            "speed-up": theirs / best_of(3, ours),
            "their accuracy interval": [
                round(each["accuracy"], 3) for each in frame.overall_ci
            ],
            "ours": ours()
            .loc["accuracy", ["low", "high"]]
            .astype(float)
            .round(3)
            .tolist(),
        }


PARTS = [
    training,
    accuracy_in_the_race,
    budgets,
    transform,
    exported_row,
    audit,
    metrics,
]
