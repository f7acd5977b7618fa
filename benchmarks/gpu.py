"""A sweep of 256 models beside the plain loop on a GPU, and CUDA beside the CPU."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import fairneck as fn
from benchmarks.speed import X, X_test, our_features, race, s, s_test, y, y_test


def sweep(_):
    yield race(
        our_features(X, y, s, X_test), (X, X_test), y, s, y_test, 128, 256, "cuda"
    )


def agreement(_):
    """The devices draw different noise in training, so they agree as two seeds do."""
    keyed = {"ids": np.arange(len(X_test)), "key": bytes(32)}
    for device in ("cpu", "cuda"):
        encoder = fn.FairEncoder(fn.RFIB(), device=device, random_state=0).fit(
            X, y, sensitive_features=s
        )
        with tempfile.TemporaryDirectory() as folder:
            encoder.save(Path(folder, "model"))
            Z = (
                fn.load(Path(folder, "model"))
                .set_params(device="cpu")
                .transform(X_test, **keyed)
            )
        yield {
            "trained on": device,
            "accuracy": LogisticRegression()
            .fit(encoder.transform(X), y)
            .score(Z, y_test),
            "bound": encoder.certify(
                X_test, sensitive_features=s_test
            ).demographic_parity,
            "change on loading": abs(Z - encoder.transform(X_test, **keyed)).max(),
        }


PARTS = [sweep, agreement] if torch.cuda.is_available() else []
if not PARTS:
    print("\ngpu is skipped: there is no CUDA device")
