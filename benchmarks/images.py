"""Decoding and fine-tuning beside plain loops, and the choice of the backbone."""

from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import fairneck as fn
from benchmarks import image_race
from benchmarks.common import measured, timed
from fairneck.cores import n_threads
from fairneck.models.images import DEFAULT_BACKBONE
from fairneck.neural import backbone, embedding


def decoding(data):
    table = pd.read_csv(data / "celeba/train.csv")
    paths = [data / "celeba" / file for file in table.file]
    for n_workers in sorted({1, n_threads()}):
        yield image_race.decoding(paths, n_workers)


def fine_tuning(data, n_images=384):
    """ResNet-50 on the CPU. The plain loop's memory is without its workers'."""
    table = pd.read_csv(data / "celeba/train.csv")[:n_images]
    job = (
        [data / "celeba" / file for file in table.file],
        table.old.to_numpy(),
        table.dark_skin.to_numpy(),
        "resnet50.a1_in1k",
        "cpu",
    )
    theirs = image_race.plain_fine_tuning(*job)
    for precision, gains in {
        "as detected": backbone._gains_from_bfloat16,
        "float32": lambda _: False,
    }.items():
        with mock.patch.object(backbone, "_gains_from_bfloat16", gains):
            row = image_race.fine_tuning_race(*job, theirs)
        yield {"precision": precision, **row}


def alpha_sweep(data):
    """Figure 6.2's hundred models on cached ResNet-18 features, with its settings.

    Quality is at alpha 0.5.
    """
    train, test = (
        pd.read_csv(data / f"celeba/{split}.csv") for split in ("train", "test")
    )
    X, X_test = (
        fn.embed(
            [data / "celeba" / file for file in each.file],
            "resnet18.a1_in1k",
            128,
            progress=False,
        )
        for each in (train, test)
    )
    template = fn.FairEncoder(
        latent_dim=64,
        batch_size=64,
        learning_rate=1e-3,
        max_epochs=20,
        patience=5,
        random_state=0,
        progress=False,
    )
    objectives = fn.grid(
        fn.RFPIB, alpha=np.linspace(0, 1, 100), beta2=[0], beta3=[0.96]
    )
    seconds, megabytes, frontier = measured(
        fn.sweep, template, objectives, X, private_features=train.dark_skin
    )
    middle = frontier.encoders[50]
    accuracy = (
        LogisticRegression()
        .fit(middle.transform(X), train.old)
        .score(middle.transform(X_test), test.old)
    )
    yield {"seconds": seconds, "MB": megabytes, "accuracy": accuracy}


def backbones(data):
    """Accuracy on a fifth of the training rows; the test rows are not used."""
    # Embeddings that an earlier part left in memory would cost no time.
    embedding._remembered.clear()
    for name in (DEFAULT_BACKBONE, "resnet50.a1_in1k", "resnet18.a1_in1k"):
        row = {"backbone": name}
        for folder, target in (("utkface", "gender"), ("celeba", "old")):
            table = pd.read_csv(data / folder / "train.csv").sample(
                2000, random_state=0
            )
            paths = [data / folder / file for file in table.file]
            seconds, model = timed(
                fn.FairClassifier(backbone=name, random_state=0, progress=False).fit,
                paths[400:],
                table[target][400:],
            )
            row |= {
                f"{folder} {target}": model.score(paths[:400], table[target][:400]),
                "fitted images/s": 1600 / seconds,
            }
        yield row


PARTS = [decoding, fine_tuning, alpha_sweep, backbones]
