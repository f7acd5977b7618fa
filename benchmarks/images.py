"""Fine-tuning beside a plain loop, and the choice of the default backbone.

The plain loop decodes its JPEGs every epoch.
"""

from unittest import mock

import numpy as np
import pandas as pd
import timm
from sklearn.linear_model import LogisticRegression
from torchvision import transforms

import fairneck as fn
from benchmarks.common import measured, timed
from benchmarks.peers import PlainRFIB, Rows, train_plainly
from fairneck.models.images import DEFAULT_BACKBONE
from fairneck.neural import backbone, published


def fine_tuning(data, n_images=384, epochs=2):
    """ResNet-50 at 128 pixels and batch 64.

    The whole call also loads, decodes and embeds once.
    """
    table = pd.read_csv(data / "celeba/train.csv")[:n_images]
    paths = [data / "celeba" / file for file in table.file]
    name = "resnet50.a1_in1k"
    steps = [
        transforms.Resize(128),
        transforms.CenterCrop(128),
        transforms.ToTensor(),
        transforms.Normalize(0.45, 0.225),
    ]
    rows = Rows(
        paths,
        table.old.to_numpy(),
        table.dark_skin.to_numpy(),
        transforms.Compose(steps),
    )
    peer = PlainRFIB(
        timm.create_model(name, pretrained=True, num_classes=0), 2048, 32, alpha=0.3
    )
    theirs, their_megabytes, _ = measured(train_plainly, peer, rows, 64, epochs, 1e-3)
    encoder = fn.FairEncoder(
        fn.RFIB(),
        backbone=name,
        image_size=128,
        fine_tune=True,
        batch_size=64,
        max_epochs=epochs,
        patience=None,
        progress=False,
    )
    train = published.train
    loops = []

    def timed_train(*arguments, **named):
        loops.append(timed(train, *arguments, **named))
        return loops[-1][1]

    for precision, gains in {
        "as detected": backbone._gains_from_bfloat16,
        "float32": lambda _: False,
    }.items():
        with (
            mock.patch.object(backbone, "_gains_from_bfloat16", gains),
            mock.patch.object(published, "train", timed_train),
        ):
            whole, megabytes, _ = measured(
                encoder.fit, paths, table.old, sensitive_features=table.dark_skin
            )
        yield {
            "precision": precision,
            "their images/s": n_images * epochs / theirs,
            "speed-up": theirs / loops[-1][0],
            "whole call": theirs / whole,
            "their MB": their_megabytes,
            "our MB": megabytes,
        }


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


PARTS = [fine_tuning, alpha_sweep, backbones]
